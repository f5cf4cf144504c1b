//! The JSON form: one document, with one record a line so that `grep` and `diff` work on it.
//!
//! ```text
//! {"format":"ldmark","version":1,
//! "output":{"path":"app","arch":"x86_64",...},
//! "marks":[
//! {"name":"ready","status":"live","address":"0x1139",...}
//! ]}
//! ```

mod from_rows;
pub(crate) mod hex;
mod identity;
mod pieces;
mod returns;
pub mod rows;
pub(crate) mod text;

use std::io::{self, Write};

use serde::Deserialize;

use self::identity::IdentityRow;
use self::pieces::ShufflingRow;
use self::returns::{ModuleRow, SetRow, SiteRow};
use self::rows::{BlockRow, CallRow, FixupRow, FunctionRow, MarkRow, OutputRow, PieceRow, PlacedRow, SpanRow};
use self::text::JsonText;
use super::vectored;
use super::{Chunks, Coverage, Document, FormatError, ReturnSets, Status, Strings, Tables};
use crate::format::Address;

pub const VERSION: u32 = 1;
/// The JSON Schema of this form.
pub const SCHEMA: &str = include_str!("schema.json");

/// How many records one parallel task formats. Their text should still be in the cache when it is written.
const RECORDS_PER_TASK: usize = 512;
const TASKS_PER_BATCH: usize = 8;

pub fn write(map: &Document, out: &mut impl Write) -> io::Result<()> {
    write_with_chunks(map, &Chunks::default(), out)
}

/// The blocks' successors must be in `map`.
pub(super) fn write_with_chunks(map: &Document, chunks: &Chunks, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{\"format\":\"ldmark\",\"version\":{VERSION},\n\"output\":")?;
    serde_json::to_writer(&mut *out, &OutputRow::of(map))?;
    if let Some(identity) = &map.identity {
        out.write_all(b",\n\"identity\":")?;
        serde_json::to_writer(&mut *out, &IdentityRow::of(identity, &map.extents))?;
    }
    write_table(out, "code", &map.code, &[], |span| SpanRow::with_section(map, span))?;
    write_table(out, "marks", &map.marks, &[], |mark| MarkRow::of(map, mark))?;
    if map.tables.has(Tables::CALLS) {
        write_table(out, "calls", &map.calls, &chunks.calls, |call| CallRow::of(map, call))?;
    }
    if map.tables.has(Tables::BLOCKS) {
        write_table(out, "blocks", &map.blocks, &chunks.blocks, |block| BlockRow::of(map, block))?;
    }
    if map.tables.has(Tables::FIXUPS) {
        write_table(out, "fixups", &map.fixups, &chunks.fixups, |fixup| FixupRow::of(map, fixup))?;
    }
    if map.tables.has_analysis() {
        write_table(out, "functions", &map.functions, &[], |function| FunctionRow::of(map, function))?;
        write_table(out, "sections", &map.sections, &[], |section| PlacedRow::of(map, section))?;
        write_table(out, "data", &map.data, &[], |span| SpanRow::with_reason(map, span))?;
        write_table(out, "uncovered", &map.uncovered, &[], |span| SpanRow::with_reason(map, span))?;
        out.write_all(b",\n\"coverage\":")?;
        serde_json::to_writer(&mut *out, &map.coverage)?;
    }
    if map.tables.has(Tables::RETURNS) {
        let returns =
            ReturnSets::decode(&map.returns).ok_or_else(|| io::Error::other("its return sets are damaged"))?;
        write_table(out, "return_sets", &returns.sets, &[], SetRow::of)?;
        write_table(out, "return_sites", &returns.sites, &[], SiteRow::of)?;
        write_table(out, "module", &returns.module, &[], ModuleRow::of)?;
    }
    if let Some(shuffling) = &map.shuffling {
        write_table(out, "pieces", &map.pieces, &[], |piece| PieceRow::of(map, piece))?;
        out.write_all(b",\n\"shuffling\":")?;
        serde_json::to_writer(&mut *out, &ShufflingRow::of(map, shuffling))?;
    }
    out.write_all(b"}\n")
}

/// A table is its `records` and then those of `chunks`.
fn write_table<T: Sync, R: JsonText>(
    out: &mut impl Write,
    name: &str,
    records: &[T],
    chunks: &[Vec<T>],
    row: impl Fn(&T) -> R + Sync,
) -> io::Result<()> {
    let mut tasks: Vec<&[T]> = records.chunks(RECORDS_PER_TASK).collect();
    tasks.extend(chunks.iter().flat_map(|chunk| chunk.chunks(RECORDS_PER_TASK)));
    write!(out, ",\n\"{name}\":[")?;
    let Some((first, rest)) = tasks.split_first() else { return out.write_all(b"]") };

    let mut ready = vec![Vec::new(); TASKS_PER_BATCH];
    let mut next = ready.clone();
    format_rows(first, &row, &mut ready[0]);
    // No comma comes before the first row.
    ready[0].remove(0);
    for batch in rest.chunks(TASKS_PER_BATCH) {
        // Other threads format one batch while this one writes the last.
        rayon::in_place_scope(|scope| {
            for (records, text) in batch.iter().zip(&mut next) {
                scope.spawn(|_| format_rows(records, &row, text));
            }
            write_and_clear(out, &mut ready)
        })?;
        std::mem::swap(&mut ready, &mut next);
    }
    write_and_clear(out, &mut ready)?;
    out.write_all(b"\n]")
}

fn format_rows<T, R: JsonText>(records: &[T], row: impl Fn(&T) -> R, room: &mut Vec<u8>) {
    // The threads' vectors are neighbours, so writing to one in place would take a cache line from the others.
    let mut text = std::mem::take(room);
    for record in records {
        text.extend_from_slice(b",\n");
        row(record).append_to(&mut text);
    }
    *room = text;
}

fn write_and_clear(out: &mut impl Write, texts: &mut [Vec<u8>]) -> io::Result<()> {
    vectored::write_all(out, texts.iter().map(Vec::as_slice))?;
    texts.iter_mut().for_each(Vec::clear);
    Ok(())
}

/// The fields that every version of the format has.
#[derive(Deserialize)]
struct FormatHeader {
    format: String,
    version: u32,
}

#[derive(Deserialize)]
struct JsonMap<'a> {
    format: String,
    version: u32,
    output: OutputRow<'a>,
    identity: Option<IdentityRow>,
    code: Vec<SpanRow<'a>>,
    marks: Vec<MarkRow<'a>>,
    calls: Option<Vec<CallRow<'a>>>,
    blocks: Option<Vec<BlockRow<'a>>>,
    fixups: Option<Vec<FixupRow<'a>>>,
    #[serde(default)]
    functions: Vec<FunctionRow<'a>>,
    #[serde(default)]
    sections: Vec<PlacedRow<'a>>,
    #[serde(default)]
    data: Vec<SpanRow<'a>>,
    #[serde(default)]
    uncovered: Vec<SpanRow<'a>>,
    #[serde(default)]
    coverage: Coverage,
    #[serde(default)]
    pieces: Vec<PieceRow<'a>>,
    shuffling: Option<ShufflingRow>,
    return_sets: Option<Vec<SetRow>>,
    #[serde(default)]
    return_sites: Vec<SiteRow>,
    #[serde(default)]
    module: Vec<ModuleRow>,
}

impl JsonMap<'_> {
    /// Searches rely on the order of addresses, and the file may have been through a tool that changed it.
    fn sort(&mut self) {
        self.code.sort_by_key(|row| row.address.0);
        self.calls.as_deref_mut().unwrap_or_default().sort_by_key(|row| row.address.0);
        self.blocks.as_deref_mut().unwrap_or_default().sort_by_key(|row| row.address.0);
        self.fixups.as_deref_mut().unwrap_or_default().sort_by_key(|row| row.address.0);
        self.functions.sort_by_key(|row| row.address.0);
        self.sections.sort_by_key(|row| row.address.0);
        self.data.sort_by_key(|row| row.address.0);
        self.pieces.sort_by_key(|row| row.address.0);
        self.uncovered.sort_by_key(|row| row.address.0);
    }

    fn blocks_where(&self, test: fn(&BlockRow) -> bool) -> Vec<Address> {
        let chosen = self.blocks.iter().flatten().filter(|row| test(row));
        let mut addresses: Vec<Address> = chosen.map(|row| Address(row.address.0)).collect();
        addresses.dedup();
        addresses
    }

    fn tables(&self) -> Tables {
        let mut tables = Tables::MARKS;
        if self.calls.is_some() {
            tables.0 |= Tables::CALLS.0;
        }
        if self.blocks.is_some() {
            tables.0 |= Tables::BLOCKS.0;
        }
        if self.fixups.is_some() {
            tables.0 |= Tables::FIXUPS.0;
        }
        if self.return_sets.is_some() {
            tables.0 |= Tables::RETURNS.0;
        }
        tables
    }
}

fn check_format(format: &str, version: u32) -> Result<(), FormatError> {
    if format != "ldmark" {
        return Err(FormatError::NotAMap(format!("not an ldmark map: its format is {format:?}")));
    }
    if version != VERSION {
        return Err(FormatError::UnsupportedVersion { found: version, supported: VERSION });
    }
    Ok(())
}

/// [`parse`], with an `anyhow` error.
pub fn read(bytes: &[u8]) -> anyhow::Result<Document<'static>> {
    Ok(parse(bytes)?)
}

pub(super) fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub fn parse(bytes: &[u8]) -> Result<Document<'static>, FormatError> {
    let bytes = without_byte_order_mark(bytes);
    let mut rows: JsonMap = match serde_json::from_slice(bytes) {
        Ok(rows) => rows,
        Err(error) => {
            // A later version's fields may differ, and the version is the better explanation.
            if let Ok(header) = serde_json::from_slice::<FormatHeader>(bytes) {
                check_format(&header.format, header.version)?;
            }
            return Err(FormatError::Corrupt(error.to_string()));
        }
    };
    check_format(&rows.format, rows.version)?;
    if rows.marks.iter().any(|mark| mark.address.is_some() != (mark.status == Status::Live)) {
        return Err(FormatError::Corrupt("exactly its live marks must have an address".into()));
    }

    rows.sort();
    let mut strings = Strings::default();
    let mut successors = Vec::new();
    let marks = rows.marks.iter().map(|row| row.record(&mut strings)).collect();
    let aliases = rows.functions.iter().flat_map(|row| row.alias_records(&mut strings)).collect();
    let mut document = Document {
        tables: rows.tables(),
        output: rows.output.record(&mut strings),
        coverage: rows.coverage,
        calls: rows.calls.iter().flatten().map(|row| row.record(&mut strings)).collect(),
        blocks: rows.blocks.iter().flatten().map(|row| row.record(&mut strings, &mut successors)).collect(),
        fixups: rows.fixups.iter().flatten().map(|row| row.record(&mut strings)).collect(),
        functions: rows.functions.iter().map(|row| row.record(&mut strings)).collect(),
        sections: rows.sections.iter().map(|row| row.record(&mut strings)).collect(),
        uncovered: rows.uncovered.iter().map(|row| row.record(&mut strings)).collect(),
        data: rows.data.iter().map(|row| row.record(&mut strings)).collect(),
        code: rows.code.iter().map(|row| row.record(&mut strings)).collect(),
        successors: successors.into(),
        identity: rows.identity.as_ref().map(IdentityRow::record),
        extents: rows.identity.iter().flat_map(IdentityRow::extents).collect(),
        pieces: rows.pieces.iter().map(PieceRow::record).collect(),
        shuffling: rows.shuffling.as_ref().map(|row| row.record(&mut strings)),
        open_blocks: rows.blocks_where(|row| row.open).into(),
        landing_pads: rows.blocks_where(|row| row.landing_pad).into(),
        strings: strings.finish().map_err(|error| FormatError::Corrupt(error.to_string()))?.into(),
        ..Document::default()
    };
    document.set_marks(marks);
    document.set_aliases(aliases);
    if let Some(sets) = &rows.return_sets {
        let index = returns::from_rows(sets, &rows.return_sites, &rows.module).encode(&document.code);
        document.returns = index.map_err(|error| FormatError::Corrupt(error.to_string()))?.into();
    }
    Ok(document)
}
