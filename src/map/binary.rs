//! The binary form, used for sidecars and embedded tables alike:
//!
//! ```text
//! header      magic, version, tables present, size, own address, output, coverage
//! directory   for each table: offset from the header, record count, record size
//! tables      each aligned to 8 bytes
//! ```

use std::borrow::Cow;
use std::io::{self, IoSlice, Write};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};

use super::{Address, Coverage, Document, Output, Pieces, Tables};

pub const MAGIC: [u8; 8] = *b"\x7fLDMARK\0";
pub const VERSION: u32 = 1;
const TABLE_COUNT: usize = 12;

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
    directory: [Entry; TABLE_COUNT],
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    offset: u64,
    count: u32,
    record_size: u32,
}

/// A document ready to be written.
pub struct Layout<'a> {
    header: Header,
    tables: [Vec<&'a [u8]>; TABLE_COUNT],
}

impl<'a> Layout<'a> {
    pub fn of(document: &'a Document, address: Address) -> Result<Layout<'a>> {
        static NONE: Pieces =
            Pieces { calls: Vec::new(), blocks: Vec::new(), successors: Vec::new(), fixups: Vec::new() };
        Layout::with_pieces(document, &NONE, address)
    }

    pub fn with_pieces(document: &'a Document, pieces: &'a Pieces, address: Address) -> Result<Layout<'a>> {
        fn table<'a, T: Pod>(records: &'a [T], more: &'a [Vec<T>]) -> (Vec<&'a [u8]>, usize) {
            (
                std::iter::once(records).chain(more.iter().map(Vec::as_slice)).map(bytemuck::cast_slice).collect(),
                size_of::<T>(),
            )
        }
        let tables = [
            table(&document.strings, &[]),
            table(&document.marks, &[]),
            table(&document.by_name, &[]),
            table(&document.calls, &pieces.calls),
            table(&document.blocks, &pieces.blocks),
            table(&document.successors, &pieces.successors),
            table(&document.fixups, &pieces.fixups),
            table(&document.functions, &[]),
            table(&document.sections, &[]),
            table(&document.uncovered, &[]),
            table(&document.data, &[]),
            table(&document.code, &[]),
        ];
        let (mut directory, mut size) = ([Entry::default(); TABLE_COUNT], size_of::<Header>() as u64);
        for (entry, (parts, record_size)) in directory.iter_mut().zip(&tables) {
            let length: usize = parts.iter().map(|part| part.len()).sum();
            let count = u32::try_from(length / record_size).context("a table has more than 2^32 records")?;
            *entry = Entry { offset: size, count, record_size: *record_size as u32 };
            size += length.next_multiple_of(8) as u64;
        }
        let Document { tables: present, output, coverage, .. } = *document;
        let header =
            Header { magic: MAGIC, version: VERSION, tables: present, size, address, output, coverage, directory };
        Ok(Layout { header, tables: tables.map(|table| table.0) })
    }

    pub fn size(&self) -> u64 {
        self.header.size
    }

    /// The encoding, part by part.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let padding =
            |entry: &Entry| &[0; 8][..(entry.count.wrapping_mul(entry.record_size).wrapping_neg() % 8) as usize];
        let tables = self
            .tables
            .iter()
            .zip(&self.header.directory)
            .flat_map(move |(parts, entry)| parts.iter().copied().chain([padding(entry)]));
        std::iter::once(bytemuck::bytes_of(&self.header)).chain(tables)
    }

    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let mut parts: Vec<IoSlice> = self.parts().filter(|part| !part.is_empty()).map(IoSlice::new).collect();
        let mut rest = &mut parts[..];
        while !rest.is_empty() {
            match out.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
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

pub fn header(bytes: &[u8]) -> Result<Header> {
    ensure!(bytes.starts_with(&MAGIC), "not a binary map");
    let header: Header =
        bytemuck::pod_read_unaligned(bytes.get(..size_of::<Header>()).context("the map is truncated")?);
    let version = header.version;
    ensure!(version == VERSION, "the map has format version {version}, and this ldmark reads {VERSION}; upgrade it");
    ensure!(header.size <= bytes.len() as u64, "the map is truncated: {} of {} bytes", bytes.len(), header.size);
    Ok(header)
}

/// Reads a map in place, in constant time.
pub fn read(bytes: &[u8]) -> Result<Document<'_>> {
    fn table<T: Pod>(bytes: &[u8], entry: Entry) -> Result<Cow<'_, [T]>> {
        let start = usize::try_from(entry.offset).ok().filter(|_| entry.record_size as usize == size_of::<T>());
        let records =
            start.and_then(|start| bytes.get(start..)?.get(..size_of::<T>().checked_mul(entry.count as usize)?));
        let records = records.context("the map is corrupt: a table lies outside it")?;
        // A table in a raw firmware image may start at any offset.
        Ok(bytemuck::try_cast_slice(records)
            .map(Cow::Borrowed)
            .unwrap_or_else(|_| records.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()))
    }
    let Header { tables, output, coverage, directory, .. } = header(bytes)?;
    Ok(Document {
        tables,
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
    })
}
