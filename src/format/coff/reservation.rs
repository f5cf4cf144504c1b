//! An object file that adds room for the table to a link. It is what this would assemble to:
//!
//! ```text
//! .section .ldmtab,"dr"     the room, as zeros
//! .section .jcr,"dw"        its address
//! ```
//!
//! COFF has no flag that keeps a section from being collected. lld collects only COMDAT sections. GNU ld collects any
//! that nothing refers to, but its script keeps `.jcr`, which was for Java and which nothing reads any more.

use anyhow::Result;
use object::write::{Object, Relocation};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, elf, pe};

use super::TABLE_SECTION;
use crate::format::Image;

pub(in crate::format) fn reservation(image: &Image, size: u64) -> Result<Vec<u8>> {
    let is_arm = image.file.machine() == elf::EM_AARCH64;
    let architecture = if is_arm { Architecture::Aarch64 } else { Architecture::X86_64 };
    let mut object = Object::new(BinaryFormat::Coff, architecture, Endianness::Little);
    let room = object.add_section(Vec::new(), TABLE_SECTION.into(), SectionKind::ReadOnlyData);
    object.set_section_data(room, vec![0; usize::try_from(size)?], 8);

    let holder = object.add_section(Vec::new(), ".jcr".into(), SectionKind::Data);
    object.set_section_data(holder, vec![0; 4], 4);
    let typ = if is_arm { pe::IMAGE_REL_ARM64_ADDR32NB } else { pe::IMAGE_REL_AMD64_ADDR32NB };
    let symbol = object.section_symbol(room);
    object.add_relocation(holder, Relocation { offset: 0, symbol, addend: 0, flags: RelocationFlags::Coff { typ } })?;
    Ok(object.write()?)
}
