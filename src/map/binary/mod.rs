//! The binary form, used for sidecars and embedded tables alike:
//!
//! ```text
//! header      magic, version, tables present, size, own address, output, coverage
//! directory   for each table: offset from the header, record count, record size
//! supplement  more entries of the directory, up to the first table; a reader passes over those that it does not know
//! tables      each aligned to 8 bytes
//! ```

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};

use super::vectored;
use super::{Chunks, Coverage, Document, FormatError, Output, Tables};
use crate::format::Address;

pub const MAGIC: [u8; 8] = *b"\x7fLDMARK\0";
pub const VERSION: u32 = 1;
const TABLE_COUNT: usize = 12;
/// In the header's `tables`: there are open blocks or landing pads. No other table of the supplement has a flag, since
/// running programs compare that word.
const HAS_BLOCK_FLAGS: Tables = Tables(1 << 16);
const TABLE_ALIGNMENT: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    version: u32,
    tables: Tables,
    /// Of the header and all the tables.
    pub size: u64,
    /// The link-time address of this header, in an embedded table. A reader gets the load bias from it.
    pub address: Address,
    output: Output,
    coverage: Coverage,
    directory: [DirectoryEntry; TABLE_COUNT],
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct DirectoryEntry {
    offset: u64,
    count: u32,
    record_size: u32,
}

impl DirectoryEntry {
    fn bytes_in(self, map: &[u8]) -> Option<&[u8]> {
        let start = usize::try_from(self.offset).ok()?;
        let length = (self.count as usize).checked_mul(self.record_size as usize)?;
        map.get(start..)?.get(..length)
    }
}

/// One table's records as bytes, in the chunks that they were made in.
struct TableBytes<'a> {
    chunks: Vec<&'a [u8]>,
    record_size: usize,
}

impl<'a> TableBytes<'a> {
    fn new<T: Pod>(records: &'a [T], more: &'a [Vec<T>]) -> TableBytes<'a> {
        let mut chunks = vec![bytemuck::cast_slice(records)];
        for chunk in more {
            chunks.push(bytemuck::cast_slice(chunk));
        }
        TableBytes { chunks, record_size: size_of::<T>() }
    }

    fn is_empty(&self) -> bool {
        self.chunks.iter().all(|chunk| chunk.is_empty())
    }
}

/// A document ready to be written.
pub struct Layout<'a> {
    header: Header,
    supplement: Vec<DirectoryEntry>,
    /// All that follows the directory: the tables' chunks, and the padding after each table.
    body: Vec<&'a [u8]>,
}

impl<'a> Layout<'a> {
    /// `address` is where an embedded table will be in the program. A sidecar's is 0.
    pub fn of(document: &'a Document, address: Address) -> Result<Layout<'a>> {
        static NONE: Chunks =
            Chunks { calls: Vec::new(), blocks: Vec::new(), successors: Vec::new(), fixups: Vec::new() };
        Layout::with_chunks(document, &NONE, address)
    }

    pub fn with_chunks(document: &'a Document, chunks: &'a Chunks, address: Address) -> Result<Layout<'a>> {
        let mut tables = vec![
            TableBytes::new(&document.strings, &[]),
            TableBytes::new(&document.marks, &[]),
            TableBytes::new(&document.by_name, &[]),
            TableBytes::new(&document.calls, &chunks.calls),
            TableBytes::new(&document.blocks, &chunks.blocks),
            TableBytes::new(&document.successors, &chunks.successors),
            TableBytes::new(&document.fixups, &chunks.fixups),
            TableBytes::new(&document.functions, &[]),
            TableBytes::new(&document.sections, &[]),
            TableBytes::new(&document.uncovered, &[]),
            TableBytes::new(&document.data, &[]),
            TableBytes::new(&document.code, &[]),
            TableBytes::new(&document.open_blocks, &[]),
            TableBytes::new(&document.landing_pads, &[]),
            TableBytes::new(document.identity.as_slice(), &[]),
            TableBytes::new(&document.extents, &[]),
            TableBytes::new(&document.pieces, &[]),
            TableBytes::new(document.shuffling.as_slice(), &[]),
            TableBytes::new(&document.aliases, &[]),
            TableBytes::new(&document.returns, &[]),
            TableBytes::new(&document.annexes, &[]),
            TableBytes::new(&document.unlisted, &[]),
        ];
        let last_in_use = tables.iter().rposition(|table| !table.is_empty()).unwrap_or(0);
        let has_block_flags = !document.open_blocks.is_empty() || !document.landing_pads.is_empty();
        // The flag promises both of its entries.
        tables.truncate((last_in_use + 1).max(if has_block_flags { TABLE_COUNT + 2 } else { TABLE_COUNT }));
        let mut header = Header {
            magic: MAGIC,
            version: VERSION,
            tables: document.tables,
            size: size_of::<Header>() as u64,
            address,
            output: document.output,
            coverage: document.coverage,
            directory: Default::default(),
        };
        if has_block_flags {
            header.tables.0 |= HAS_BLOCK_FLAGS.0;
        }
        let mut supplement = vec![DirectoryEntry::default(); tables.len() - TABLE_COUNT];
        header.size += size_of_val(&supplement[..]) as u64;
        let mut body = Vec::new();
        for (entry, table) in header.directory.iter_mut().chain(&mut supplement).zip(tables) {
            let length: usize = table.chunks.iter().map(|chunk| chunk.len()).sum();
            let count = u32::try_from(length / table.record_size).context("a table has more than 2^32 records")?;
            *entry = DirectoryEntry { offset: header.size, count, record_size: table.record_size as u32 };

            let padded_length = length.next_multiple_of(TABLE_ALIGNMENT);
            body.extend(table.chunks);
            body.push(&[0; TABLE_ALIGNMENT][..padded_length - length]);
            header.size += padded_length as u64;
        }
        Ok(Layout { header, supplement, body })
    }

    /// A table that is encoded already, at `address`.
    #[doc(hidden)]
    pub fn of_encoded(bytes: &'a [u8], address: Address) -> Layout<'a> {
        let (header, rest) = bytes.split_at(size_of::<Header>());
        Layout {
            header: Header { address, ..bytemuck::pod_read_unaligned(header) },
            supplement: Vec::new(),
            body: vec![rest],
        }
    }

    pub fn size(&self) -> u64 {
        self.header.size
    }

    /// The encoding, part by part.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let directory = [bytemuck::bytes_of(&self.header), bytemuck::cast_slice(&self.supplement)];
        directory.into_iter().chain(self.body.iter().copied())
    }

    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        vectored::write_all(&mut out, self.parts())?;
        out.flush()
    }

    /// The whole encoding, in words so that it is aligned.
    pub fn to_words(&self) -> Vec<u64> {
        let mut words = vec![0; self.size() as usize / 8];
        let mut rest: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        for part in self.parts() {
            let (room, after) = rest.split_at_mut(part.len());
            room.copy_from_slice(part);
            rest = after;
        }
        words
    }
}

/// Reads only the header, and checks that the rest of the map is there.
pub fn header(bytes: &[u8]) -> Result<Header> {
    Ok(header_of_version(bytes, VERSION)?)
}

/// The compact form has the same header, under another version.
pub(super) fn header_of_version(bytes: &[u8], version: u32) -> Result<Header, FormatError> {
    if !bytes.starts_with(&MAGIC) {
        return Err(FormatError::NotAMap("not a binary map".into()));
    }
    let size = bytes.len() as u64;
    let Some(header_bytes) = bytes.get(..size_of::<Header>()) else {
        return Err(FormatError::Truncated { size, needed: size_of::<Header>() as u64 });
    };
    let header: Header = bytemuck::pod_read_unaligned(header_bytes);
    if header.version != version {
        return Err(FormatError::UnsupportedVersion { found: header.version, supported: VERSION });
    }
    if header.size < size_of::<Header>() as u64 {
        return Err(FormatError::Corrupt("it is smaller than its own header".into()));
    }
    if header.size > size {
        return Err(FormatError::Truncated { size, needed: header.size });
    }
    Ok(header)
}

/// [`parse`], with an `anyhow` error.
pub fn read(bytes: &[u8]) -> Result<Document<'_>> {
    Ok(parse(bytes)?)
}

/// Reads a map in place, in constant time.
pub fn parse(bytes: &[u8]) -> Result<Document<'_>, FormatError> {
    let Header { tables, output, coverage, directory, .. } = header_of_version(bytes, VERSION)?;
    let Some(supplement) =
        usize::try_from(directory[0].offset).ok().and_then(|end| bytes.get(size_of::<Header>()..end))
    else {
        return Err(FormatError::Corrupt("a table lies outside it".into()));
    };
    Ok(Document {
        tables: Tables(tables.0 & !HAS_BLOCK_FLAGS.0),
        output,
        coverage,
        strings: table(bytes, directory[0])?,
        marks: table(bytes, directory[1])?,
        by_name: table(bytes, directory[2])?,
        calls: table(bytes, directory[3])?,
        blocks: table(bytes, directory[4])?,
        successors: table(bytes, directory[5])?,
        fixups: table(bytes, directory[6])?,
        functions: table(bytes, directory[7])?,
        sections: table(bytes, directory[8])?,
        uncovered: table(bytes, directory[9])?,
        data: table(bytes, directory[10])?,
        code: table(bytes, directory[11])?,
        open_blocks: later_table(bytes, supplement, 12)?,
        landing_pads: later_table(bytes, supplement, 13)?,
        identity: later_table(bytes, supplement, 14)?.first().copied(),
        extents: later_table(bytes, supplement, 15)?,
        pieces: later_table(bytes, supplement, 16)?,
        shuffling: later_table(bytes, supplement, 17)?.first().copied(),
        aliases: later_table(bytes, supplement, 18)?,
        returns: later_table(bytes, supplement, 19)?,
        annexes: later_table(bytes, supplement, 20)?,
        unlisted: later_table(bytes, supplement, 21)?,
    })
}

/// The table of the supplement that has this number in the directory. It is empty if the directory ends before it.
fn later_table<'a, T: Pod>(bytes: &'a [u8], supplement: &[u8], number: usize) -> Result<Cow<'a, [T]>, FormatError> {
    match supplement.chunks_exact(size_of::<DirectoryEntry>()).nth(number - TABLE_COUNT) {
        Some(entry) => table(bytes, bytemuck::pod_read_unaligned(entry)),
        None => Ok(Cow::Borrowed(&[])),
    }
}

fn table<T: Pod>(bytes: &[u8], entry: DirectoryEntry) -> Result<Cow<'_, [T]>, FormatError> {
    if entry.record_size as usize != size_of::<T>() {
        return Err(FormatError::Corrupt("a table's records have the wrong size".into()));
    }
    let Some(records) = entry.bytes_in(bytes) else {
        return Err(FormatError::Corrupt("a table lies outside it".into()));
    };
    match bytemuck::try_cast_slice(records) {
        Ok(aligned) => Ok(Cow::Borrowed(aligned)),
        // A table in a raw firmware image may start at any offset.
        Err(_) => Ok(records.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()),
    }
}
