//! One table as comma-separated values, with the fields and the spellings of the JSON map.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::map::rows::{BlockRow, CallRow, FixupRow, MarkRow};
use crate::map::{Block, Call, Document, Fixup, Mark};
use crate::query::names::printable;

pub fn marks<'a>(out: &mut impl Write, map: &Document, marks: impl Iterator<Item = &'a Mark>) -> io::Result<usize> {
    const COLUMNS: &str = "name,status,folded,address,file_offset,load_address,size,instruction,end,function,object,\
                           section,offset,value,note,source,origin,reason,thumb";
    write(out, COLUMNS, marks.map(|mark| MarkRow::of(map, mark)))
}

pub fn calls<'a>(out: &mut impl Write, map: &Document, calls: impl Iterator<Item = &'a Call>) -> io::Result<usize> {
    const COLUMNS: &str = "address,size,kind,return_address,tail,target,callee,function,dispatch,slot,class";
    write(out, COLUMNS, calls.map(|call| CallRow::of(map, call)))
}

pub fn blocks<'a>(out: &mut impl Write, map: &Document, blocks: impl Iterator<Item = &'a Block>) -> io::Result<usize> {
    const COLUMNS: &str = "address,size,fixups,successors,function,origin,id,open,landing_pad";
    write(out, COLUMNS, blocks.map(|block| BlockRow::of(map, block)))
}

pub fn fixups<'a>(out: &mut impl Write, map: &Document, fixups: impl Iterator<Item = &'a Fixup>) -> io::Result<usize> {
    const COLUMNS: &str = "address,size,type,encoding,pc_relative,target,symbol,addend,part,via_got,origin,relaxed";
    write(out, COLUMNS, fixups.map(|fixup| FixupRow::of(map, fixup)))
}

/// Returns the number of rows.
fn write(out: &mut impl Write, columns: &str, rows: impl Iterator<Item = impl Serialize>) -> io::Result<usize> {
    writeln!(out, "{columns}")?;
    let mut count = 0;
    for row in rows {
        let row = serde_json::to_value(row)?;
        let cells: Vec<String> = columns.split(',').map(|column| cell(&row[column])).collect();
        writeln!(out, "{}", cells.join(","))?;
        count += 1;
    }
    Ok(count)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => inert(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

/// Puts `'` before whatever would start a formula. In some locales a spreadsheet starts a new cell at each `;`.
fn inert(text: &str) -> String {
    let mut parts = Vec::new();
    for part in printable(text).split(';') {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        parts.push(if is_formula { format!("'{part}") } else { part.to_owned() });
    }
    let text = parts.join(";");
    if text.contains([',', '"', ';', ' ']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
