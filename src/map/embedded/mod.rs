//! The table inside a program: finding its room, and what to write there.

mod plain;

use xxhash_rust::xxh3::Xxh3;

pub use self::plain::without_names;
use super::{binary, compact};
use crate::format::{FileOffset, Image};
pub use crate::format::{Room, reservation};

/// What the table holds, and in which layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// The layout of `Full`, with no name or path that stripping would remove.
    #[default]
    Plain,
    /// The whole map.
    Full,
    /// No names either, and packed.
    Compact,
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
