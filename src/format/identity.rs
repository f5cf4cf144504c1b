//! The parts of a linked file that make it the program that it is.
//!
//! Tools edit a program after its link. `strip` drops what is not loaded. `patchelf`, `cmake --install` and
//! `meson install` rewrite and move the loader's strings, tables and notes. None of them touches the program's own code
//! and data, or changes which symbols and relocations it has, so those are what counts.

use std::ops::Range;

use object::elf;

use super::room::Room;
use crate::format::{Address, Binary, FileOffset, Image, Section};

impl<'a> Image<'a> {
    /// The program's data, as ranges of addresses, each with the address at which its first byte is stored. `room` and
    /// the notes are left out, since they are filled in last. A linker script may put either inside a section of data.
    pub fn data_ranges(&self, room: Option<Room>) -> Vec<(Range<Address>, Address)> {
        let notes = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        let mut holes: Vec<(FileOffset, u64)> = notes.map(|segment| (segment.offset, segment.file_size)).collect();
        holes.extend(room.map(|room| (room.offset, room.size)));
        holes.sort_unstable();

        let mut ranges = Vec::new();
        for section in self.data_sections().filter(|section| section.has_bytes()) {
            let Some(stored_at) = self.load_address(section.offset) else { continue };
            if self.file.section_name(section) == self.file.table_section().as_bytes() {
                continue;
            }
            for part in parts_outside(section, &holes) {
                ranges.push((section.address + part.start..section.address + part.end, stored_at + part.start));
            }
        }
        ranges
    }

    /// The bytes that run at `address` and are stored at `load_address`. Overlays differ only in the latter. This needs
    /// no section headers.
    pub fn stored_bytes(&self, address: Address, load_address: Address, size: u64) -> Option<&'a [u8]> {
        let holders = self.loads().filter(|segment| address.since(segment.address) < segment.file_size);
        let segment = holders.min_by_key(|it| it.load_address + address.since(it.address) != load_address)?;
        let offset = segment.offset.0.checked_add(address.since(segment.address))?;
        self.file.bytes_at(FileOffset(offset), size)
    }

    /// The size of each section of data, those that start as zeros included. In a program from mold, patchelf gives
    /// those a false address.
    pub fn data_sizes(&self) -> impl Iterator<Item = u64> {
        self.data_sections().map(|section| section.size)
    }

    /// The loader's relocations, which in a PIE stand for the pointers in its data.
    pub fn loader_fixup_tables(&self) -> impl Iterator<Item = &'a [u8]> {
        const ANDROID_PACKED: [u32; 3] = [0x6000_0001, 0x6000_0002, 0x6fff_ff00];
        let tables = self.loaded.iter().filter(|(_, section)| {
            let kind = section.elf_type();
            matches!(kind, elf::SHT_REL | elf::SHT_RELA | elf::SHT_RELR) || ANDROID_PACKED.contains(&kind.0)
        });
        tables.filter_map(|(index, _)| self.file.contents(*index).ok())
    }

    /// The names that the program imports and exports.
    pub fn loader_names(&self) -> Vec<&'a [u8]> {
        let Ok(file) = Binary::parse_dynamic(self.file.data) else { return Vec::new() };
        file.symbols().map(|(_, symbol)| file.symbol_name(&symbol)).collect()
    }

    /// Whether the link also wrote a debug file, which has the same build ID.
    pub fn names_a_debug_file(&self) -> bool {
        self.debug_file().is_some() || self.file.sections_named(b".gnu_debuglink").next().is_some()
    }

    fn data_sections(&self) -> impl Iterator<Item = &Section> {
        self.loaded.iter().map(|(_, section)| section).filter(|section| {
            // x86-64 and ARM give their unwind tables this same type.
            let is_unwind_table = section.elf_type() == elf::SHT_ARM_EXIDX;
            let is_own = section.has_program_bytes()
                || section.is_initializer_array()
                || !section.has_bytes()
                || is_unwind_table;
            // patchelf rewrites the first, and `strip` may remove Rust's `.debug_gdb_scripts` although it is loaded.
            let name = self.file.section_name(section);
            is_own && !section.is_code() && section.size > 0 && name != b".interp" && !name.starts_with(b".debug")
        })
    }
}

/// The offsets in a section that none of the `holes` covers. Each hole is a file offset and a size, and they are sorted.
fn parts_outside(section: &Section, holes: &[(FileOffset, u64)]) -> Vec<Range<u64>> {
    let in_section = |offset: u64| offset.saturating_sub(section.offset.0).min(section.stored_size);
    let mut parts = Vec::new();
    let mut start = 0;
    for (offset, size) in holes {
        parts.push(start..in_section(offset.0));
        start = start.max(in_section(offset.0.saturating_add(*size)));
    }
    parts.push(start..section.stored_size);
    parts.retain(|part| !part.is_empty());
    parts
}
