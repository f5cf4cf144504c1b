//! COFF's and Mach-O's relocations, turned into the ELF ones that mean the same.
//!
//! Both formats keep the addend in the field, and count a relative field from its end. After this, one table a CPU
//! describes them all. A relocation with no counterpart becomes one whose field is only known to change.

use anyhow::{Context, Result};

use crate::format::{Binary, NativeReloc, NativeTarget, Reloc, RelocKind, SectionIndex, SymbolIndex};

/// A section whose relocations are being translated.
pub struct NativeSection<'n> {
    pub file: &'n Binary<'n>,
    pub index: SectionIndex,
    pub bytes: &'n [u8],
}

impl NativeSection<'_> {
    /// The `size` bytes of a field, as a signed number.
    pub(super) fn stored(&self, reloc: &NativeReloc, size: u8) -> Result<i64> {
        let number =
            self.file.number(self.bytes, reloc.offset, size).context("a relocation lies outside its section")?;
        Ok(super::sign_extend(number, 8 * u32::from(size)))
    }

    /// A relocation whose field holds `stored`. If that is an address in the object, and not a distance from a symbol,
    /// it is led back to the atom that holds it.
    pub(super) fn reloc(&self, native: &NativeReloc, kind: RelocKind, stored: i64) -> Result<Reloc> {
        let (symbol, addend) = match native.target {
            NativeTarget::Symbol(symbol) => (symbol, stored),
            NativeTarget::Number(section) => self
                .file
                .atoms()
                .and_then(|atoms| atoms.symbol_for(section, stored as u64))
                .context("a relocation names no section")?,
        };
        Ok(Reloc { offset: native.offset, kind, symbol, addend: Some(addend) })
    }
}

/// A field of a `kind` that is never read back. It still counts as a reference to its symbol.
pub(super) fn opaque(native: &NativeReloc, kind: RelocKind) -> Reloc {
    let symbol = match native.target {
        NativeTarget::Symbol(symbol) => symbol,
        NativeTarget::Number(_) => SymbolIndex::NULL,
    };
    Reloc { offset: native.offset, kind, symbol, addend: Some(0) }
}
