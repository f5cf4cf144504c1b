//! The answers of `lookup`, as lines and as JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use super::Answers;
use crate::cli::commands::{blocks, calls};
use crate::cli::output::located::Located;
use crate::cli::output::{Out, write_json_line};
use crate::cli::records::Reader;
use crate::map::rows::{BlockRow, CallRow, FunctionRow, Hex, MarkRow, PlacedRow};
use crate::map::{Address, Call, Mark, MarkView, readable};
use crate::query::loading::Loading;
use crate::query::lookup::Found;
use crate::query::names::{Addend, demangled, printable};
use crate::query::{SourceFrame, counted};

/// The source of the instruction at a map's address; empty if it is not known, or not wanted.
pub type FramesAt<'a> = dyn Fn(Address) -> Result<Vec<SourceFrame>> + 'a;

pub struct AnswerWriter<'a> {
    pub loading: &'a Loading,
    pub frames_at: &'a FramesAt<'a>,
    pub demangles: bool,
    pub json: bool,
}

#[derive(Serialize)]
struct JsonAnswer<'a> {
    query: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    section: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Hex>,
    #[serde(flatten)]
    record: Record<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Record<'a> {
    Mark(MarkRow<'a>),
    Range(MarkRow<'a>),
    After(MarkRow<'a>),
    Function(Located<'a, FunctionRow<'a>>),
    Block(Located<'a, BlockRow<'a>>),
    Object(PlacedRow<'a>),
    Call(Located<'a, CallRow<'a>>),
    Return(Located<'a, CallRow<'a>>),
    Line(FrameRow<'a>),
}

#[derive(Serialize)]
struct FrameRow<'a> {
    function: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    inlined: bool,
}

impl AnswerWriter<'_> {
    pub fn write(&self, out: &mut Out, query: &str, answers: &Answers) -> Result<()> {
        let Some((first_map, first)) = answers.records.first() else { return Ok(()) };
        let shown = answers.address.map(|address| self.loading.shown(first_map, address));
        let section = shown.and_then(|shown| shown.section).map(|section| first_map.string(section.section));
        let section = section.as_deref();
        let address = shown.map(|shown| Hex(shown.address.0));
        let place = match (first, section, shown) {
            (Found::Mark(mark), _, None) => mark.status().name().into(),
            (_, Some(section), Some(shown)) => format!("{section}+{}", shown.address),
            (_, _, shown) => shown.map(|shown| shown.address.to_string()).unwrap_or_default(),
        };

        for (map, found) in &answers.records {
            let reader = Reader::new(map, self.demangles);
            let call_source = self.source_of_call(*found)?;
            if self.json {
                let record = self.record(&reader, *found, call_source);
                write_json_line(out, &JsonAnswer { query, section, address, record })?;
            } else {
                let (kind, description) =
                    self.describe(&reader, answers.address.unwrap_or_default(), *found, call_source);
                write_line(out, &place, kind, &description)?;
            }
        }
        let frames = answers.instruction.map(self.frames_at).transpose()?.unwrap_or_default();
        for (depth, frame) in frames.iter().enumerate() {
            let inlined = depth + 1 < frames.len();
            if self.json {
                let row = FrameRow { function: readable(&frame.function), source: frame.source.as_deref(), inlined };
                write_json_line(out, &JsonAnswer { query, section, address, record: Record::Line(row) })?;
            } else {
                write_line(out, &place, if inlined { "inlined" } else { "line" }, &self.describe_frame(frame))?;
            }
        }
        Ok(())
    }

    fn record<'m>(&self, reader: &Reader<'m>, found: Found, call_source: Option<String>) -> Record<'m> {
        let Reader { map, places, .. } = *reader;
        match found {
            Found::Mark(mark) => Record::Mark(mark_row(reader, mark)),
            Found::Range(mark) => Record::Range(mark_row(reader, mark)),
            Found::After(mark) => Record::After(mark_row(reader, mark)),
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
            Found::Return(call) => {
                let mut located = calls::row(reader, call);
                located.row.source = call_source.unwrap_or_default().into();
                Record::Return(located)
            }
        }
    }

    /// The kind of an answer, and the rest of its line.
    fn describe(
        &self,
        reader: &Reader,
        address: Address,
        found: Found,
        call_source: Option<String>,
    ) -> (&'static str, String) {
        let map = reader.map;
        match found {
            Found::Mark(mark) => ("mark", self.describe_mark(reader, mark, mark.address)),
            Found::Range(mark) => ("range", self.describe_mark(reader, mark, address)),
            Found::After(mark) => ("after", self.describe_mark(reader, mark, address)),
            Found::Function(function) => {
                let distance = Addend(address.since(function.address) as i64);
                ("function", format!("{}{distance}", reader.names.get(function.name)))
            }
            Found::Block(block) => {
                let size = counted(block.size as usize, "byte");
                let fixups = counted(block.fixups as usize, "fixup");
                ("block", format!("{}: {size}, {fixups}", self.shown(reader, block.address)))
            }
            Found::Section(placed) => {
                let doubt = if PlacedRow::of(map, placed).one_of_copies {
                    ", or one of its twins in other objects"
                } else {
                    ""
                };
                ("object", format!("{} {}{doubt}", map.string(placed.object), map.string(placed.section)))
            }
            Found::Call(call) => ("call", self.callee(reader, call)),
            Found::Return(call) => {
                let mut line =
                    format!("from {}, called at {}", self.callee(reader, call), self.shown(reader, call.address));
                if let Some(source) = call_source {
                    line += &format!(", {source}");
                }
                ("return", line)
            }
        }
    }

    fn shown(&self, reader: &Reader, address: Address) -> Address {
        self.loading.shown(reader.map, address).address
    }

    /// A return address is on the line after its call as often as not, and a backtrace means the call.
    fn source_of_call(&self, found: Found) -> Result<Option<String>> {
        let Found::Return(call) = found else { return Ok(None) };
        Ok((self.frames_at)(call.address)?.into_iter().next().and_then(|frame| frame.source))
    }

    fn describe_mark(&self, reader: &Reader, mark: &Mark, address: Address) -> String {
        let view = MarkView::of(reader.map, mark);
        let details = [
            ("to", view.end.map(|end| self.shown(reader, end).to_string().into())),
            ("in", view.function.and(Some(reader.names.get(mark.function)))),
            ("at", view.source),
            ("value", view.value.map(|value| Address(value).to_string().into())),
            ("note:", view.note),
            ("reason:", view.reason),
        ];
        let mut line = format!("{}{}", view.name, Addend(address.since(mark.address) as i64));
        for (label, detail) in details {
            if let Some(detail) = detail {
                line += &format!("  {label} {detail}");
            }
        }
        line
    }

    fn describe_frame(&self, frame: &SourceFrame) -> String {
        let function = if self.demangles { demangled(&frame.function) } else { readable(&frame.function) };
        match &frame.source {
            Some(source) if function.is_empty() => source.clone(),
            Some(source) => format!("{function}  at {source}"),
            None => function.into(),
        }
    }

    fn callee(&self, reader: &Reader, call: &Call) -> String {
        match reader.names.get(call.callee) {
            name if !name.is_empty() => name.into(),
            _ if call.has(Call::INDIRECT) => "(indirect)".into(),
            _ => self.shown(reader, call.target).to_string(),
        }
    }
}

fn mark_row<'m>(reader: &Reader<'m>, mark: &Mark) -> MarkRow<'m> {
    let mut row = MarkRow::of(reader.map, mark);
    row.address = row.address.and_then(|address| reader.places.shown_hex(address));
    row.end = row.end.and_then(|end| reader.places.shown_hex(end));
    row
}

fn write_line(out: &mut Out, place: &str, kind: &str, description: &str) -> io::Result<()> {
    writeln!(out, "{}", printable(&format!("{place}  {kind:8}  {description}")))
}
