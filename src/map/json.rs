//! The JSON form: one document, with one record a line so that `grep` and `diff` work on it.
//!
//! ```text
//! {"format":"ldmark","version":1,
//! "output":{"path":"app","arch":"x86_64",...},
//! "marks":[
//! {"name":"ready","status":"live","address":"0x1139",...}
//! ]}
//! ```

use std::io::{self, Write};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::rows::{BlockRow, CallRow, FixupRow, FunctionRow, MarkRow, OutputRow, PlacedRow, SpanRow};
use super::{Coverage, Document, Strings, Tables};

pub const VERSION: u32 = 1;

pub fn write(map: &Document, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{\"format\":\"ldmark\",\"version\":{VERSION},\n\"output\":")?;
    serde_json::to_writer(&mut *out, &OutputRow::of(map))?;
    write_table(out, "code", &map.code, |span| SpanRow::with_section(map, span))?;
    write_table(out, "marks", &map.marks, |mark| MarkRow::of(map, mark))?;
    if map.tables.has(Tables::CALLS) {
        write_table(out, "calls", &map.calls, |call| CallRow::of(map, call))?;
    }
    if map.tables.has(Tables::BLOCKS) {
        write_table(out, "blocks", &map.blocks, |block| BlockRow::of(map, block))?;
    }
    if map.tables.has(Tables::FIXUPS) {
        write_table(out, "fixups", &map.fixups, |fixup| FixupRow::of(map, fixup))?;
    }
    if map.tables.has_analysis() {
        write_table(out, "functions", &map.functions, |function| FunctionRow::of(map, function))?;
        write_table(out, "sections", &map.sections, |section| PlacedRow::of(map, section))?;
        write_table(out, "data", &map.data, |span| SpanRow::with_reason(map, span))?;
        write_table(out, "uncovered", &map.uncovered, |span| SpanRow::with_reason(map, span))?;
        out.write_all(b",\n\"coverage\":")?;
        serde_json::to_writer(&mut *out, &map.coverage)?;
    }
    out.write_all(b"}\n")
}

fn write_table<T: Sync, R: Serialize>(
    out: &mut impl Write,
    name: &str,
    records: &[T],
    row: impl Fn(&T) -> R + Sync,
) -> io::Result<()> {
    /// Records formatted by one task, and tasks whose text is held at once.
    const PIECE: usize = 4096;
    const BATCH: usize = 16 * PIECE;
    write!(out, ",\n\"{name}\":[")?;
    let lines = |piece: &[T]| {
        let mut text = Vec::new();
        for record in piece {
            text.extend_from_slice(b",\n");
            serde_json::to_writer(&mut text, &row(record))?;
        }
        io::Result::Ok(text)
    };
    let mut comma = 1;
    for batch in records.chunks(BATCH) {
        for text in batch.par_chunks(PIECE).map(lines).collect::<Vec<_>>() {
            out.write_all(&text?[std::mem::take(&mut comma)..])?;
        }
    }
    out.write_all(if records.is_empty() { b"]" } else { b"\n]" })
}

#[derive(Deserialize)]
struct Identity {
    format: String,
    version: u32,
}

#[derive(Deserialize)]
struct Rows<'a> {
    format: String,
    version: u32,
    output: OutputRow<'a>,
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
}

fn check_identity(format: &str, version: u32) -> Result<()> {
    ensure!(format == "ldmark", "not an ldmark map: its format is {format:?}");
    ensure!(version == VERSION, "the map has format version {version}, and this ldmark reads {VERSION}; upgrade it");
    Ok(())
}

pub fn read(bytes: &[u8]) -> Result<Document<'static>> {
    let rows: Rows = serde_json::from_slice(bytes).or_else(|error| {
        // A later version's fields may differ, and the version is the better explanation.
        if let Ok(identity) = serde_json::from_slice::<Identity>(bytes) {
            check_identity(&identity.format, identity.version)?;
        }
        Err(anyhow::Error::new(error).context("the map is corrupt"))
    })?;
    check_identity(&rows.format, rows.version)?;
    ensure!(
        rows.marks.iter().all(|mark| mark.address.is_some() == (mark.status == super::Status::Live)),
        "the map is corrupt: exactly its live marks must have an address"
    );
    let (mut strings, mut successors) = (Strings::default(), Vec::new());
    let present = [true, rows.calls.is_some(), rows.blocks.is_some(), rows.fixups.is_some()];
    let marks = rows.marks.iter().map(|row| row.record(&mut strings)).collect();
    let mut document = Document {
        tables: Tables(present.iter().enumerate().map(|(bit, present)| u32::from(*present) << bit).sum()),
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
        strings: strings.finish()?.into(),
        ..Document::default()
    };
    document.set_marks(marks);
    Ok(document)
}
