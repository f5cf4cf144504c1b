//! `ldmark lookup`

use std::io::{self, BufRead, Write};

use anyhow::{Context, Result};
use serde::Serialize;

use super::subject::Subject;
use super::table::optional;
use super::{Out, Outcome, write_json_line};
use crate::map::rows::{BlockRow, CallRow, FunctionRow, Hex, MarkRow, PlacedRow};
use crate::map::{Address, Call, Document, MapFile, Mark, readable};
use crate::query::lookup::{self, Answer, Found};
use crate::query::names::{Addend, Names, printable};
use crate::query::{Pattern, bias, counted, parse_address};

/// Find the addresses of a name, or what is at an address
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
        let file = self.subject.open()?;
        let map = file.document();
        let names = Names::new(&map, !self.no_demangle);
        let session = Session { map: &map, names, bias: self.bias(&file)?, json: self.json };
        let mut missing = Vec::new();
        for query in self.queries() {
            let query = query.context("stdin")?;
            if !query.is_empty() && !session.answer(out, &query)? {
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

    fn bias(&self, file: &MapFile) -> Result<u64> {
        match (self.pid, self.base) {
            (Some(pid), _) => self.subject.with_image(file, |image, path| bias::in_process(image, path, pid)),
            (_, Some(base)) => self.subject.with_image(file, |image, _| bias::from_base(image, base)),
            _ => Ok(0),
        }
    }
}

struct Session<'a> {
    map: &'a Document<'a>,
    names: Names<'a>,
    bias: u64,
    json: bool,
}

#[derive(Serialize)]
struct JsonAnswer<'a> {
    query: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Hex>,
    #[serde(flatten)]
    record: Record<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Record<'a> {
    Mark(Box<MarkRow<'a>>),
    Function(FunctionRow<'a>),
    Block(BlockRow<'a>),
    Object(PlacedRow<'a>),
    Call(CallRow<'a>),
    Return(CallRow<'a>),
}

impl Session<'_> {
    /// Prints the answers to one query, and tells whether any has an address.
    fn answer(&self, out: &mut Out, query: &str) -> io::Result<bool> {
        let answers = match parse_address(query) {
            Some(address) => lookup::by_address(self.map, Address(address.0.wrapping_sub(self.bias))),
            None => lookup::by_name(self.map, &Pattern::new(query)),
        };
        for &(address, found) in &answers {
            if self.json {
                let address = address.map(|address| Hex((address + self.bias).0));
                write_json_line(out, &JsonAnswer { query, address, record: self.record(found) })?;
            } else {
                writeln!(out, "{}", printable(&self.line((address, found))))?;
            }
        }
        Ok(answers.iter().any(|(address, _)| address.is_some()))
    }

    fn record(&self, found: Found) -> Record<'_> {
        match found {
            Found::Mark(mark) => Record::Mark(MarkRow::of(self.map, mark).into()),
            Found::Function(function) => Record::Function(FunctionRow::of(self.map, function)),
            Found::Block(block) => Record::Block(BlockRow::of(self.map, block)),
            Found::Section(section) => Record::Object(PlacedRow::of(self.map, section)),
            Found::Call(call) => Record::Call(CallRow::of(self.map, call)),
            Found::Return(call) => Record::Return(CallRow::of(self.map, call)),
        }
    }

    fn line(&self, (address, found): Answer) -> String {
        let past = |start: Address| Addend(address.map_or(0, |address| address.since(start) as i64));
        let (kind, description) = match found {
            Found::Mark(mark) => ("mark", self.describe_mark(mark)),
            Found::Function(function) => {
                ("function", format!("{}{}", self.names.get(function.name), past(function.address)))
            }
            Found::Block(block) => {
                let (size, fixups) = (counted(block.size as usize, "byte"), counted(block.fixups as usize, "fixup"));
                ("block", format!("{}: {size}, {fixups}", block.address + self.bias))
            }
            Found::Section(placed) => {
                let (object, section) = (self.map.string(placed.object), self.map.string(placed.section));
                ("object", format!("{object} {section}"))
            }
            Found::Call(call) => ("call", self.callee(call)),
            Found::Return(call) => {
                ("return", format!("from {}, called at {}", self.callee(call), call.address + self.bias))
            }
        };
        let place = match found {
            Found::Mark(mark) if !mark.is_live() => mark.status().name().into(),
            _ => optional(address.map(|address| address + self.bias)),
        };
        format!("{place}  {kind:8}  {description}")
    }

    fn describe_mark(&self, mark: &Mark) -> String {
        let details = [
            ("", self.map.string(mark.name).into()),
            ("to ", optional(mark.has(Mark::HAS_END).then(|| mark.end + self.bias))),
            ("in ", self.names.get(mark.function)),
            ("at ", self.map.string(mark.source).into()),
            ("value ", optional(mark.has(Mark::HAS_VALUE).then_some(Address(mark.value)))),
            ("note: ", self.map.string(mark.note).into()),
            ("reason: ", self.map.string(mark.reason).into()),
        ];
        let present = details.into_iter().filter(|(_, detail)| !detail.is_empty());
        present.map(|(label, detail)| format!("{label}{detail}")).collect::<Vec<_>>().join("  ")
    }

    fn callee(&self, call: &Call) -> String {
        match self.names.get(call.callee) {
            name if !name.is_empty() => name,
            _ if call.has(Call::INDIRECT) => "(indirect)".into(),
            _ => (call.target + self.bias).to_string(),
        }
    }
}
