//! An object file that adds room for the table to a link. It is what this would assemble to:
//!
//! ```text
//! .section ldmark_table,"aR"          the room, as zeros
//! .section .note.GNU-stack            as in the program
//! .section .note.gnu.property,"a"     a copy of the program's
//! .section .note.ldmark,"a"           a note that will hold the distance to the table
//! ```

use anyhow::Result;
use object::write::elf::{FileHeader, SectionHeader, Writer};
use object::{Endian, Endianness, elf};

use super::TABLE_SECTION;
use crate::format::room::{NOTE_OWNER, NOTE_TYPE};
use crate::format::{Binary, Image};

struct NewSection {
    name: &'static str,
    kind: elf::SectionType,
    flags: elf::SectionFlags,
    align: u64,
    bytes: Vec<u8>,
}

pub fn reservation(image: &Image, size: u64) -> Result<Vec<u8>> {
    let file = &image.file;
    let mut sections = vec![NewSection {
        name: TABLE_SECTION,
        kind: elf::SHT_PROGBITS,
        flags: elf::SHF_ALLOC | elf::SHF_GNU_RETAIN,
        align: 8,
        bytes: vec![0; usize::try_from(size)?],
    }];
    // One object without this section would make the stack executable.
    if image.segments.iter().any(|segment| segment.kind == elf::PT_GNU_STACK) {
        sections.push(NewSection {
            name: ".note.GNU-stack",
            kind: elf::SHT_PROGBITS,
            flags: elf::SectionFlags(0),
            align: 1,
            bytes: Vec::new(),
        });
    }
    // One object without these would switch off the hardware's control-flow protection for the whole program.
    for (index, section) in file.sections_named(b".note.gnu.property") {
        sections.push(NewSection {
            name: ".note.gnu.property",
            kind: elf::SHT_NOTE,
            flags: elf::SHF_ALLOC,
            align: section.align.max(4),
            bytes: file.contents(index)?.to_vec(),
        });
    }
    // Only a dynamic program has other modules to look from, and a stray note can upset a firmware script.
    let is_dynamic = image.segments.iter().any(|segment| segment.kind == elf::PT_DYNAMIC);
    if is_dynamic && image.note(NOTE_OWNER, NOTE_TYPE).is_none() {
        sections.push(NewSection {
            name: ".note.ldmark",
            kind: elf::SHT_NOTE,
            flags: elf::SHF_ALLOC,
            align: 4,
            bytes: empty_note(file.endian),
        });
    }
    write_object(file, &sections)
}

fn empty_note(endian: Endianness) -> Vec<u8> {
    let distance = [0; 4];
    let mut note = Vec::new();
    note.extend(endian.write_u32(NOTE_OWNER.len() as u32 + 1));
    note.extend(endian.write_u32(distance.len() as u32));
    note.extend(endian.write_u32(NOTE_TYPE));
    note.extend(NOTE_OWNER);
    note.push(0);
    note.resize(note.len().next_multiple_of(4), 0);
    note.extend(distance);
    note
}

/// An object with the class, byte order, machine and ABI flags of `program`, and an empty symbol table.
fn write_object(program: &Binary, sections: &[NewSection]) -> Result<Vec<u8>> {
    let mut object = Vec::new();
    let mut writer = Writer::new(program.endian, program.pointer_size() == 8, &mut object);

    // The writer wants to be told of everything first, and then to be given it in the same order.
    writer.reserve_file_header();
    let mut reserved = Vec::new();
    for section in sections {
        writer.reserve_section_index();
        let name = writer.add_section_name(section.name.as_bytes());
        let offset = writer.reserve(section.bytes.len() as u64, section.align);
        reserved.push((name, offset));
    }
    writer.reserve_null_symbol_index();
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        // GNU ld honours `SHF_GNU_RETAIN` only under this ABI.
        os_abi: elf::ELFOSABI_GNU,
        abi_version: 0,
        e_type: elf::ET_REL,
        e_machine: program.machine(),
        e_entry: 0,
        e_flags: program.flags(),
    })?;
    for section in sections {
        writer.write_align(section.align);
        writer.write(&section.bytes);
    }
    writer.write_null_symbol();
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (section, (name, offset)) in sections.iter().zip(reserved) {
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: section.kind,
            sh_flags: section.flags,
            sh_addr: 0,
            sh_offset: offset,
            sh_size: section.bytes.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: section.align,
            sh_entsize: 0,
        });
    }
    writer.write_symtab_section_header(writer.symbol_count());
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(object)
}
