//! The bytes of a linked file that are reserved for the table, and the note that leads other modules to them.

use object::Endian;

use super::elf::TABLE_SECTION;
use super::{Address, FileFormat, FileOffset, Image};

/// The note through which another module finds the table. It holds the distance from its own contents.
pub(super) const NOTE_OWNER: &[u8] = b"ldmark";
pub(super) const NOTE_TYPE: u32 = 1;

/// The reserved bytes of a linked file.
#[derive(Clone, Copy)]
pub struct Room {
    pub address: Address,
    pub offset: FileOffset,
    pub size: u64,
}

impl Room {
    pub fn find(image: &Image) -> Option<Room> {
        let (_, section) = image
            .file
            .sections_named(image.file.table_section().as_bytes())
            .find(|(_, section)| section.has_bytes())?;
        // A Mach-O linker makes the section for any reader that asks where it is.
        if section.size == 0 && image.file.format() == FileFormat::MachO {
            return None;
        }
        Some(Room { address: section.address, offset: section.offset, size: section.stored_size })
    }

    /// Finds room that a linker script merged into another section, by the symbols that readers use.
    pub fn between_symbols(image: &Image) -> Option<Room> {
        let address = symbol_address(image, &format!("__start_{TABLE_SECTION}"))?;
        let end = symbol_address(image, &format!("__stop_{TABLE_SECTION}"))?;
        if end <= address {
            return None;
        }
        let size = end.since(address);
        let bytes_in_file = image.bytes_from(address)?.len() as u64;
        if size > bytes_in_file {
            return None;
        }
        Some(Room { address, offset: image.file_offset(address)?, size })
    }

    /// The bytes that make the note point here, and where they go.
    pub fn locator(&self, image: &Image) -> Option<(FileOffset, [u8; 4])> {
        let note = image.note(NOTE_OWNER, NOTE_TYPE)?;
        if note.len() != 4 {
            return None;
        }
        let offset = image.offset_of(note);
        let segment = image.loads().find(|segment| offset.0.wrapping_sub(segment.offset.0) < segment.file_size)?;
        let note_address = segment.address + (offset.0 - segment.offset.0);
        let distance = i32::try_from(self.address.since(note_address) as i64).ok()?;
        Some((offset, image.file.endian.write_i32(distance)))
    }
}

fn symbol_address(image: &Image, name: &str) -> Option<Address> {
    for (_, symbol) in image.file.symbols() {
        // Readers refer to these symbols weakly, so with no room they are left at 0.
        if symbol.value != 0 && image.file.symbol_name(&symbol) == name.as_bytes() {
            return Some(Address(symbol.value));
        }
    }
    None
}
