//! AArch64: COFF's and Mach-O's relocations.

use anyhow::{Result, bail};
use foldhash::HashSet;
use object::{elf, macho, pe};

use super::instructions::low_half;
use crate::arch::native::{NativeSection, opaque};
use crate::arch::sign_extend;
use crate::format::{FileFormat, NativeReloc, NativeTarget, Reloc, RelocKind, SymbolIndex};

pub(super) fn translate(section: &NativeSection, natives: &[NativeReloc]) -> Result<Vec<Reloc>> {
    if section.file.format() == FileFormat::Coff {
        return natives.iter().map(|native| from_coff(section, native)).collect();
    }
    let mut relocs = Vec::with_capacity(natives.len());
    let mut natives = natives.iter();
    let mut addend = 0;
    while let Some(native) = natives.next() {
        match (macho::RelocationType(native.kind as u8), native.target) {
            // Each of these two belongs to the entry after it.
            (macho::ARM64_RELOC_ADDEND, NativeTarget::Number(bits)) => addend = sign_extend(bits.into(), 24),
            (macho::ARM64_RELOC_SUBTRACTOR, _) => {
                relocs.push(opaque(natives.next().unwrap_or(native), changing(native.size)))
            }
            _ => relocs.push(from_macho(section, native, std::mem::take(&mut addend))?),
        }
    }
    // A hint lets the linker rewrite up to three instructions together, one of which may have no relocation.
    let hinted: HashSet<u64> =
        section.file.atoms().into_iter().flat_map(|atoms| atoms.hinted(section.index)).copied().collect();
    let mut unrelocated = hinted.clone();
    for reloc in relocs.iter_mut().filter(|reloc| hinted.contains(&reloc.offset)) {
        reloc.kind = changing(4);
        unrelocated.remove(&reloc.offset);
    }
    relocs.extend(unrelocated.into_iter().map(|offset| Reloc {
        offset,
        kind: changing(4),
        symbol: SymbolIndex::NULL,
        addend: Some(0),
    }));
    Ok(relocs)
}

/// A kind that says nothing but the size of its field.
fn changing(size: u8) -> RelocKind {
    match size {
        ..=2 => elf::R_AARCH64_ABS16,
        4 => elf::R_AARCH64_GOTREL32,
        _ => elf::R_AARCH64_GOTREL64,
    }
}

fn from_coff(section: &NativeSection, native: &NativeReloc) -> Result<Reloc> {
    let word = || section.stored(native, 4).map(|word| word as u32);
    // `adr` and `adrp` keep their addend in bytes, split over two fields.
    let split_addend = || word().map(|word| sign_extend((word >> 29 & 3 | word >> 3 & 0x1f_fffc).into(), 21));
    let (kind, addend) = match pe::RelocationType(native.kind) {
        pe::IMAGE_REL_ARM64_ABSOLUTE => return Ok(opaque(native, elf::R_AARCH64_NONE)),
        pe::IMAGE_REL_ARM64_ADDR64 => (elf::R_AARCH64_ABS64, section.stored(native, 8)?),
        pe::IMAGE_REL_ARM64_REL32 => (elf::R_AARCH64_PREL32, section.stored(native, 4)? - 4),
        pe::IMAGE_REL_ARM64_BRANCH26 => (elf::R_AARCH64_CALL26, 0),
        pe::IMAGE_REL_ARM64_BRANCH19 => (elf::R_AARCH64_CONDBR19, 0),
        pe::IMAGE_REL_ARM64_BRANCH14 => (elf::R_AARCH64_TSTBR14, 0),
        pe::IMAGE_REL_ARM64_PAGEBASE_REL21 => (elf::R_AARCH64_ADR_PREL_PG_HI21, split_addend()?),
        pe::IMAGE_REL_ARM64_REL21 => (elf::R_AARCH64_ADR_PREL_LO21, split_addend()?),
        pe::IMAGE_REL_ARM64_PAGEOFFSET_12A | pe::IMAGE_REL_ARM64_PAGEOFFSET_12L => match low_half(word()?) {
            Some(addend) => (elf::R_AARCH64_ADD_ABS_LO12_NC, addend),
            None => return Ok(opaque(native, changing(4))),
        },
        pe::IMAGE_REL_ARM64_SECTION => return Ok(opaque(native, changing(2))),
        pe::IMAGE_REL_ARM64_ADDR32
        | pe::IMAGE_REL_ARM64_ADDR32NB
        | pe::IMAGE_REL_ARM64_SECREL
        | pe::IMAGE_REL_ARM64_SECREL_LOW12A
        | pe::IMAGE_REL_ARM64_SECREL_HIGH12A
        | pe::IMAGE_REL_ARM64_SECREL_LOW12L => return Ok(opaque(native, changing(4))),
        kind => bail!("relocation type {} is unknown", kind.0),
    };
    section.reloc(native, kind, addend)
}

fn from_macho(section: &NativeSection, native: &NativeReloc, addend: i64) -> Result<Reloc> {
    let is_of_a_symbol = matches!(native.target, NativeTarget::Symbol(_));
    let kind = match macho::RelocationType(native.kind as u8) {
        macho::ARM64_RELOC_UNSIGNED if native.size == 8 => {
            return section.reloc(native, elf::R_AARCH64_ABS64, section.stored(native, 8)?);
        }
        macho::ARM64_RELOC_BRANCH26 if is_of_a_symbol => elf::R_AARCH64_CALL26,
        macho::ARM64_RELOC_PAGE21 if is_of_a_symbol => elf::R_AARCH64_ADR_PREL_PG_HI21,
        // Reading a low half back goes by its instruction, so one kind does for `add` and for every size of access.
        macho::ARM64_RELOC_PAGEOFF12 if is_of_a_symbol => elf::R_AARCH64_ADD_ABS_LO12_NC,
        macho::ARM64_RELOC_GOT_LOAD_PAGE21 if is_of_a_symbol => elf::R_AARCH64_ADR_GOT_PAGE,
        macho::ARM64_RELOC_GOT_LOAD_PAGEOFF12 if is_of_a_symbol => elf::R_AARCH64_LD64_GOT_LO12_NC,
        _ => return Ok(opaque(native, changing(native.size))),
    };
    section.reloc(native, kind, addend)
}
