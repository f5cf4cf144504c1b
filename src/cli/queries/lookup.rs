//! `ldmark lookup`

use std::borrow::Cow;
use std::io::{self, BufRead, Write};

use anyhow::{Context, Result};
use serde::Serialize;

use super::basis::Basis;
use super::records::{Located, Reader};
use super::subject::Subject;
use super::{Out, Outcome, blocks, calls, write_json_line};
use crate::arch;
use crate::elf::Image;
use crate::map::rows::{BlockRow, CallRow, FunctionRow, Hex, MarkRow, PlacedRow};
use crate::map::{Address, Call, Document, Mark, MarkView, Tables, readable};
use crate::query::lookup::{self, Answer, Found};
use crate::query::names::{Addend, printable};
use crate::query::{Pattern, bias, counted, parse_address};

/// What a file with no map is asked for.
const TABLES: Tables = Tables(Tables::CALLS.0 | Tables::BLOCKS.0);

/// Find the addresses of a name, or what is at an address, in any ELF file or archive
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark lookup app checkpoint 'probe_*' 0x1139\n  \
                        ldmark lookup app checkpoint --pid \"$(pidof app)\"")]
pub struct Lookup {
    #[command(flatten)]
    subject: Subject,
    /// A mark or function by name or glob, or an address starting with 0x. With none, reads one a line from stdin
    #[arg(value_name = "QUERY")]
    queries: Vec<String>,
    /// Take and give addresses as they are in this running process
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// Take and give addresses as they are with the file's first page at ADDR
    #[arg(long, value_name = "ADDR", conflicts_with = "pid", value_parser = base_address)]
    base: Option<Address>,
    /// Print one JSON object for each answer
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

/// `/proc/N/maps` writes addresses without `0x`.
fn base_address(text: &str) -> Result<Address> {
    parse_address(text).or_else(|| parse_address(&format!("0x{text}"))).context("write a hexadecimal address")
}

impl Lookup {
    pub(super) fn run(self, out: &mut Out) -> Result<Outcome> {
        let basis = Basis::of(&self.subject)?;
        let bias = self.bias(&basis)?;
        let map = match basis.map() {
            Some(file) => file.document(),
            None => basis.work_out(&self.subject, TABLES)?,
        };
        // A map of marks alone knows no functions. Decoding the file for them waits until the marks have no answer.
        let can_decode = !map.tables.has_analysis()
            && basis.with_image(&self.subject, |image, _| Ok(can_decode(image))).unwrap_or(false);
        let mut decoded = None;
        let session = self.session(&map, bias);
        let mut missing = Vec::new();
        for query in self.queries() {
            let query = query.context("stdin")?;
            if query.is_empty() {
                continue;
            }
            let answers = session.answers(&query);
            session.print(out, &query, &answers)?;
            let mut is_found = answers.iter().any(|answer| answer.address.is_some());
            if answers.is_empty() && can_decode {
                let decoded = match &mut decoded {
                    Some(decoded) => &*decoded,
                    None => decoded.insert(basis.work_out(&self.subject, TABLES)?),
                };
                let session = self.session(decoded, bias);
                let answers = session.answers(&query);
                session.print(out, &query, &answers)?;
                is_found = !answers.is_empty();
            }
            if !is_found {
                missing.push(format!("{query:?}"));
            }
            // Another program may be waiting for this answer before it asks again.
            out.flush()?;
        }
        Ok(Outcome::found_if(missing.is_empty(), || format!("{}: not found: {}", self.subject, missing.join(", "))))
    }

    fn queries(&self) -> Box<dyn Iterator<Item = io::Result<String>> + '_> {
        if self.queries.is_empty() {
            Box::new(io::stdin().lock().split(b'\n').map(|line| Ok(readable(line?.trim_ascii()).into())))
        } else {
            Box::new(self.queries.iter().cloned().map(Ok))
        }
    }

    fn bias(&self, basis: &Basis) -> Result<u64> {
        match (self.pid, self.base) {
            (Some(pid), _) => basis.with_image(&self.subject, |image, path| bias::in_process(image, path, pid)),
            (_, Some(base)) => basis.with_image(&self.subject, |image, _| bias::from_base(image, base)),
            _ => Ok(0),
        }
    }

    fn session<'a>(&self, map: &'a Document<'a>, bias: u64) -> Session<'a> {
        Session { reader: Reader::new(map, !self.no_demangle), bias, json: self.json }
    }
}

fn can_decode(image: &Image) -> bool {
    arch::of(&image.elf).decoder().is_some()
}

struct Session<'a> {
    reader: Reader<'a>,
    bias: u64,
    json: bool,
}

#[derive(Serialize)]
struct JsonAnswer<'a> {
    query: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    section: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Hex>,
    #[serde(flatten)]
    record: Record<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Record<'a> {
    Mark(MarkRow<'a>),
    Function(Located<'a, FunctionRow<'a>>),
    Block(Located<'a, BlockRow<'a>>),
    Object(PlacedRow<'a>),
    Call(Located<'a, CallRow<'a>>),
    Return(Located<'a, CallRow<'a>>),
}

impl<'a> Session<'a> {
    fn answers(&self, query: &str) -> Vec<Answer<'a>> {
        let Reader { map, places, .. } = self.reader;
        let Some(address) = parse_address(query) else { return lookup::by_name(map, &Pattern::new(query)) };
        let address = Address(address.0.wrapping_sub(self.bias));
        let mut candidates = places.ranges(&(address..address + 1));
        // An offset means a place in each section of code.
        candidates.retain(|range| places.are_linked() || map.function_at(range.start).is_some());
        candidates.iter().flat_map(|range| lookup::by_address(map, range.start)).collect()
    }

    fn print(&self, out: &mut Out, query: &str, answers: &[Answer]) -> io::Result<()> {
        for answer in answers {
            let section = answer.address.and_then(|address| self.reader.places.section(address));
            let section = section.map(|section| self.reader.map.string(section.section));
            let address = answer.address.map(|address| self.shown(address));
            if self.json {
                let address = address.map(|address| Hex(address.0));
                write_json_line(out, &JsonAnswer { query, section, address, record: self.record(answer.found) })?;
                continue;
            }
            let place = match (answer.found, section, address) {
                (Found::Mark(mark), _, None) => mark.status().name().into(),
                (_, Some(section), Some(offset)) => format!("{section}+{offset}"),
                (_, _, address) => address.unwrap_or_default().to_string(),
            };
            let (kind, description) = self.describe(answer);
            writeln!(out, "{}", printable(&format!("{place}  {kind:8}  {description}")))?;
        }
        Ok(())
    }

    fn shown(&self, address: Address) -> Address {
        self.reader.places.shown(address).unwrap_or_default() + self.bias
    }

    fn record(&self, found: Found) -> Record<'a> {
        let reader = &self.reader;
        let Reader { map, places, .. } = *reader;
        match found {
            Found::Mark(mark) => {
                let mut row = MarkRow::of(map, mark);
                row.address = row.address.and_then(|address| places.shown_hex(address));
                row.end = row.end.and_then(|end| places.shown_hex(end));
                Record::Mark(row)
            }
            Found::Function(function) => {
                let mut row = FunctionRow::of(map, function);
                row.address = places.shown_hex(row.address).unwrap_or_default();
                Record::Function(reader.locate(function.address, row))
            }
            Found::Section(section) => {
                let mut row = PlacedRow::of(map, section);
                row.address = places.shown_hex(row.address).unwrap_or_default();
                Record::Object(row)
            }
            Found::Block(block) => Record::Block(blocks::row(reader, block)),
            Found::Call(call) => Record::Call(calls::row(reader, call)),
            Found::Return(call) => Record::Return(calls::row(reader, call)),
        }
    }

    /// The kind of an answer, and the rest of its line.
    fn describe(&self, answer: &Answer) -> (&'static str, String) {
        let Reader { map, names, .. } = &self.reader;
        match answer.found {
            Found::Mark(mark) => ("mark", self.describe_mark(mark)),
            Found::Function(function) => {
                let distance = answer.address.map_or(0, |address| address.since(function.address));
                ("function", format!("{}{}", names.get(function.name), Addend(distance as i64)))
            }
            Found::Block(block) => {
                let size = counted(block.size as usize, "byte");
                let fixups = counted(block.fixups as usize, "fixup");
                ("block", format!("{}: {size}, {fixups}", self.shown(block.address)))
            }
            Found::Section(placed) => {
                ("object", format!("{} {}", map.string(placed.object), map.string(placed.section)))
            }
            Found::Call(call) => ("call", self.callee(call)),
            Found::Return(call) => {
                ("return", format!("from {}, called at {}", self.callee(call), self.shown(call.address)))
            }
        }
    }

    fn describe_mark(&self, mark: &Mark) -> String {
        let view = MarkView::of(self.reader.map, mark);
        let details = [
            ("to", view.end.map(|end| self.shown(end).to_string().into())),
            ("in", view.function.and(Some(self.reader.names.get(mark.function)))),
            ("at", view.source),
            ("value", view.value.map(|value| Address(value).to_string().into())),
            ("note:", view.note),
            ("reason:", view.reason),
        ];
        let mut line = view.name.into_owned();
        for (label, detail) in details {
            if let Some(detail) = detail {
                line += &format!("  {label} {detail}");
            }
        }
        line
    }

    fn callee(&self, call: &Call) -> String {
        match self.reader.names.get(call.callee) {
            name if !name.is_empty() => name.into(),
            _ if call.has(Call::INDIRECT) => "(indirect)".into(),
            _ => self.shown(call.target).to_string(),
        }
    }
}
