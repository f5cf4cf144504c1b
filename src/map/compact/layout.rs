//! What writing and reading agree on. A packed table is:
//!
//! ```text
//! PackedHeader
//! templates     records of the table's usual size, the commonest first
//! groups        for every 64 records: u64 address of the first, u32 position of its first bit
//! bits          for each record: template, gap, [size], [ID], [target], [for each successor: template, [target]]
//! ```

use bytemuck::{Pod, Zeroable};

use crate::map::binary::{self, Header};

/// Version 1 of the second form. A reader that knows only the full form takes this for no table at all.
pub const VERSION: u32 = 0x101;
pub const GROUP_LENGTH: usize = 64;
pub const GROUP_ENTRY_SIZE: usize = 12;

pub const VERSION_OFFSET: usize = 8;
pub const SIZE_OFFSET: usize = 16;
const DIRECTORY_OFFSET: usize = 88;

/// The header of the compact table that `bytes` start with, if they do.
pub fn header(bytes: &[u8]) -> Option<Header> {
    binary::header_of_version(bytes, VERSION).ok()
}

/// The tables that are packed, numbered as in the directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packed {
    Calls = 3,
    Blocks = 4,
    /// It has only templates. Its numbers are among those of the blocks.
    Successors = 5,
    Fixups = 6,
    Functions = 7,
    Sections = 8,
    Data = 10,
    /// It is in the supplement, where running programs do not look.
    Pieces = 16,
}

impl Packed {
    pub const ALL: [Packed; 8] = [
        Packed::Calls,
        Packed::Blocks,
        Packed::Successors,
        Packed::Fixups,
        Packed::Functions,
        Packed::Sections,
        Packed::Data,
        Packed::Pieces,
    ];

    /// Where the directory has its offset, as 8 bytes, and then its count, as 4.
    pub fn directory_entry(self) -> usize {
        DIRECTORY_OFFSET + 16 * self as usize
    }

    /// Whether the directory of the table in `bytes` has an entry for it. The supplement ends where the strings start.
    pub fn is_listed_in(self, bytes: &[u8]) -> bool {
        let strings = bytes.get(DIRECTORY_OFFSET..).and_then(|entry| entry.first_chunk());
        let end = strings.map_or(0, |offset| u64::from_le_bytes(*offset)).min(bytes.len() as u64);
        self.directory_entry() as u64 + 16 <= end
    }

    /// Whether its records have a size after their address, rather than a target.
    pub fn has_sizes(self) -> bool {
        !matches!(self, Packed::Calls | Packed::Fixups | Packed::Successors)
    }
}

/// The kinds of number. Each has an order of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Template = 0,
    /// From the end of the record before, or from its address if it has no size.
    Gap = 1,
    /// A size, or an ID.
    Size = 2,
    /// From the last target that the group spelled out, or else from the group's address. A piece's target is where it
    /// came from.
    Target = 3,
    /// The template of a successor.
    Successor = 4,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PackedHeader {
    pub template_count: u32,
    /// For each [`Column`], and then zeros.
    pub orders: [u8; 12],
}
