//! The table inside a program: finding its room, and what to write there.

use object::Endian;
use xxhash_rust::xxh3::Xxh3;

use super::reservation::{NOTE_OWNER, NOTE_TYPE};
pub use super::reservation::{SECTION, reservation};
use super::{binary, compact};
use crate::format::{Address, FileOffset, Image};

/// The reserved bytes of a linked file.
#[derive(Clone, Copy)]
pub struct Room {
    pub address: Address,
    pub offset: FileOffset,
    pub size: u64,
}

impl Room {
    pub fn find(image: &Image) -> Option<Room> {
        let (_, section) = image.file.sections_named(SECTION.as_bytes()).find(|(_, section)| section.has_bytes())?;
        Some(Room { address: section.address, offset: section.offset, size: section.size })
    }

    /// Finds room that a linker script merged into another section, by the symbols that readers use.
    pub fn between_symbols(image: &Image) -> Option<Room> {
        let address = symbol_address(image, &format!("__start_{SECTION}"))?;
        let end = symbol_address(image, &format!("__stop_{SECTION}"))?;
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

/// Where a filled table starts in a linked file.
pub fn table_in(image: &Image) -> Option<usize> {
    let Some(room) = Room::find(image) else { return search_segments(image) };
    let start = usize::try_from(room.offset.0).ok()?;
    // A table of another version is returned too, so that reading it says what is wrong.
    let is_filled = image.file.data.get(start..)?.starts_with(&binary::MAGIC);
    is_filled.then_some(start)
}

/// Finds a table that has no section of its own. The magic number may occur by chance, as it does in the code that
/// reads tables, so a header counts only if it states its own address.
fn search_segments(image: &Image) -> Option<usize> {
    for segment in image.loads() {
        let Some(bytes) = image.file.bytes_at(segment.offset, segment.file_size) else { continue };
        for at in memchr::memmem::find_iter(bytes, &binary::MAGIC) {
            let start = segment.offset.0 as usize + at;
            let table = &image.file.data[start..];
            if let Some(header) = binary::header(table).ok().or_else(|| compact::header(table))
                && image.file_offset(header.address) == Some(FileOffset(start as u64))
            {
                return Some(start);
            }
        }
    }
    None
}

/// Where a table starts in a raw memory image, as `objcopy -O binary` writes.
pub fn table_in_raw(bytes: &[u8]) -> Option<usize> {
    let mut candidates = memchr::memmem::find_iter(bytes, &binary::MAGIC);
    candidates.find(|at| binary::parse(&bytes[*at..]).is_ok() || compact::header(&bytes[*at..]).is_some())
}

/// A build ID of the same length that depends on the old one and on the table, in every byte.
pub fn covering_build_id(old: &[u8], table: &binary::Layout) -> Vec<u8> {
    let mut hash = Xxh3::new();
    hash.update(old);
    for part in table.parts() {
        hash.update(part);
    }
    let mut new = Vec::new();
    while new.len() < old.len() {
        hash.update(b"more");
        new.extend(hash.digest128().to_le_bytes());
    }
    new.truncate(old.len());
    new
}
