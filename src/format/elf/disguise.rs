//! Passing the section of mark records off as debugging information.
//!
//! GNU ld's `-r --gc-sections` drops a section that is not loaded and has relocations, or else, if told to keep it, keeps
//! all the code that it refers to. Only debugging information is kept without keeping anything else. That linker knows
//! such a section by its name, and drops it all the same if it is flagged to be left out of a final link.

use object::{Endian, elf};

use super::RECORDS_SECTION;
use crate::format::Binary;

/// As long as the name that it stands in for, so that nothing in the file has to move.
const FALSE_NAME: &[u8; 7] = b".debugL";

/// Edits an object in place. Returns whether it has mark records.
pub fn disguise(object: &mut [u8]) -> bool {
    rename(object, RECORDS_SECTION, FALSE_NAME, false)
}

/// Undoes [`disguise`] in the output of a partial link.
pub fn reveal(object: &mut [u8]) -> bool {
    rename(object, FALSE_NAME, RECORDS_SECTION, true)
}

fn rename(object: &mut [u8], old: &[u8; 7], new: &[u8; 7], is_excluded: bool) -> bool {
    let Ok(file) = Binary::parse_headers(object) else { return false };
    let is_wide = file.pointer_size() == 8;
    let header_size = if is_wide {
        size_of::<elf::SectionHeader64<object::Endianness>>()
    } else {
        size_of::<elf::SectionHeader32<object::Endianness>>()
    };
    // The flags follow two words. In a wide, big-endian header, their low half comes second.
    let flags_offset = if is_wide && file.endian.is_big_endian() { 12 } else { 8 };
    let mut patches: Vec<(usize, Vec<u8>)> = Vec::new();
    for (index, section) in file.sections() {
        let name = file.section_name(&section);
        // The name of its table of relocations ends with its own.
        let Some(prefix) = name.strip_suffix(old).filter(|prefix| matches!(*prefix, b"" | b".rel" | b".rela")) else {
            continue;
        };
        patches.push((name.as_ptr().addr() - object.as_ptr().addr() + prefix.len(), new.to_vec()));
        if prefix.is_empty() {
            let others = section.elf_flags().0 & !elf::SHF_EXCLUDE.0;
            let flags = if is_excluded { others | elf::SHF_EXCLUDE.0 } else { others };
            let header = file.section_headers_offset().0 as usize + index.index() * header_size;
            patches.push((header + flags_offset, file.endian.write_u32(flags as u32).to_vec()));
        }
    }
    for (offset, bytes) in &patches {
        object[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    !patches.is_empty()
}
