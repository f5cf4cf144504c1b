//! x86-64: COFF's and Mach-O's relocations.

use anyhow::{Result, bail};
use object::{elf, macho, pe};

use crate::arch::native::{NativeSection, opaque};
use crate::format::{FileFormat, NativeReloc, NativeTarget, Reloc, RelocKind};

pub(super) fn translate(section: &NativeSection, natives: &[NativeReloc]) -> Result<Vec<Reloc>> {
    let mut relocs = Vec::with_capacity(natives.len());
    let mut natives = natives.iter();
    while let Some(native) = natives.next() {
        if section.file.format() == FileFormat::Coff {
            relocs.push(from_coff(section, native)?);
        } else if native.kind == u16::from(macho::X86_64_RELOC_SUBTRACTOR.0) {
            // The next entry is the other term of the difference.
            relocs.push(opaque(natives.next().unwrap_or(native), changing(native.size)));
        } else {
            relocs.push(from_macho(section, native)?);
        }
    }
    Ok(relocs)
}

/// A kind that says nothing but the size of its field.
fn changing(size: u8) -> RelocKind {
    match size {
        1 => elf::R_X86_64_8,
        2 => elf::R_X86_64_16,
        4 => elf::R_X86_64_SIZE32,
        _ => elf::R_X86_64_SIZE64,
    }
}

fn from_coff(section: &NativeSection, native: &NativeReloc) -> Result<Reloc> {
    Ok(match pe::RelocationType(native.kind) {
        pe::IMAGE_REL_AMD64_ABSOLUTE => opaque(native, elf::R_X86_64_NONE),
        pe::IMAGE_REL_AMD64_ADDR64 => section.reloc(native, elf::R_X86_64_64, section.stored(native, 8)?)?,
        // Each of these has one more byte of the instruction after its field.
        kind if (pe::IMAGE_REL_AMD64_REL32.0..=pe::IMAGE_REL_AMD64_REL32_5.0).contains(&kind.0) => {
            let to_end = 4 + i64::from(kind.0 - pe::IMAGE_REL_AMD64_REL32.0);
            section.reloc(native, relative_kind(section, native), section.stored(native, 4)? - to_end)?
        }
        pe::IMAGE_REL_AMD64_ADDR32 | pe::IMAGE_REL_AMD64_ADDR32NB | pe::IMAGE_REL_AMD64_SECREL => {
            opaque(native, changing(4))
        }
        pe::IMAGE_REL_AMD64_SECTION => opaque(native, changing(2)),
        pe::IMAGE_REL_AMD64_SECREL7 => opaque(native, changing(1)),
        kind => bail!("relocation type {} is unknown", kind.0),
    })
}

/// COFF has no type for a call, so the opcode has to show one.
fn relative_kind(section: &NativeSection, native: &NativeReloc) -> RelocKind {
    let opcode = native.offset.checked_sub(1).and_then(|before| section.bytes.get(before as usize));
    let is_code = section.file.section(section.index).is_some_and(|header| header.is_code());
    if is_code && matches!(opcode, Some(0xe8 | 0xe9)) { elf::R_X86_64_PLT32 } else { elf::R_X86_64_PC32 }
}

fn from_macho(section: &NativeSection, native: &NativeReloc) -> Result<Reloc> {
    let (kind, after_field) = match macho::RelocationType(native.kind as u8) {
        macho::X86_64_RELOC_UNSIGNED if native.size == 8 => {
            return section.reloc(native, elf::R_X86_64_64, section.stored(native, 8)?);
        }
        macho::X86_64_RELOC_BRANCH if native.size == 4 => (elf::R_X86_64_PLT32, 0),
        macho::X86_64_RELOC_UNSIGNED | macho::X86_64_RELOC_BRANCH => return Ok(opaque(native, changing(native.size))),
        macho::X86_64_RELOC_SIGNED => (elf::R_X86_64_PC32, 0),
        macho::X86_64_RELOC_SIGNED_1 => (elf::R_X86_64_PC32, 1),
        macho::X86_64_RELOC_SIGNED_2 => (elf::R_X86_64_PC32, 2),
        macho::X86_64_RELOC_SIGNED_4 => (elf::R_X86_64_PC32, 4),
        macho::X86_64_RELOC_GOT_LOAD => (elf::R_X86_64_REX_GOTPCRELX, 0),
        macho::X86_64_RELOC_GOT => return Ok(opaque(native, changing(4))),
        macho::X86_64_RELOC_TLV => (elf::R_X86_64_GOTTPOFF, 0),
        kind => bail!("relocation type {} is unknown", kind.0),
    };
    let stored = section.stored(native, 4)?;
    // A distance from a symbol allows for the bytes after the field already. One within the object is to the target.
    let (value, to_end) = match native.target {
        NativeTarget::Symbol(_) => (stored, 4),
        NativeTarget::Number(_) => {
            let place =
                section.file.atoms().map_or(0, |atoms| atoms.start_of(section.index)).wrapping_add(native.offset);
            (stored.wrapping_add_unsigned(place).wrapping_add(4 + after_field), 4 + after_field)
        }
    };
    let reloc = section.reloc(native, kind, value)?;
    Ok(Reloc { addend: reloc.addend.map(|addend| addend.wrapping_sub(to_end)), ..reloc })
}
