//! What `symbolize` adds to a frame's line:
//!
//! ```text
//! greet at main.c:5, inlined in work+0x30 at main.c:9; range hot+0x7 (value 0x2a, note: first try)
//! ```

use std::fmt::Write;

use anyhow::Result;

use crate::map::{Address, Document, Mark, MarkView, readable};
use crate::query::SourceFrame;
use crate::query::lookup::{self, Found, Ranges};
use crate::query::module::Module;
use crate::query::names::{Addend, demangled};
use crate::query::symbols::is_unnamed;

/// A frame whose place is known.
pub struct Annotation<'a> {
    pub module: &'a Module<'static>,
    pub ranges: &'a Ranges,
    /// As the frame has it.
    pub address: Address,
    /// The call, if `address` is where one returns.
    pub instruction: Address,
    /// From the innermost function.
    pub sources: Vec<SourceFrame>,
    pub demangles: bool,
}

impl Annotation<'_> {
    /// Empty if nothing is known about the place.
    pub fn text(&self) -> Result<String> {
        let functions = self.module.functions()?;
        let function = functions.function_at(self.instruction);
        let mut parts = Vec::new();
        let (outermost, inlined) = self.sources.split_last().map_or((None, &[][..]), |(last, rest)| (Some(last), rest));
        for frame in inlined {
            parts.push(with_source(self.spell(&frame.function), frame.source.as_deref()));
        }
        let name_in_dwarf = outermost.map(|frame| &frame.function[..]).filter(|name| !name.is_empty());
        let name = match (function, name_in_dwarf) {
            (Some(function), Some(name)) if is_unnamed(functions, function) => self.spell(name),
            (Some(function), _) if !functions.bytes(function.name).is_empty() => {
                let distance = Addend(self.address.since(function.address) as i64);
                format!("{}{distance}", self.spell(functions.bytes(function.name)))
            }
            (_, name) => self.spell(name.unwrap_or_default()),
        };
        parts.push(with_source(name, outermost.and_then(|frame| frame.source.as_deref())));

        let mut text = parts.join(", inlined in ");
        let map = &self.module.map;
        for found in lookup::marks_around(map, self.ranges, self.instruction, function.map(|it| it.address)) {
            let (kind, mark) = match found {
                Found::Mark(mark) => ("mark", mark),
                Found::Range(mark) => ("range", mark),
                Found::After(mark) => ("after", mark),
                _ => continue,
            };
            write!(text, "{}{kind} {}", if text.is_empty() { "" } else { "; " }, self.describe_mark(map, mark))?;
        }
        Ok(text)
    }

    fn describe_mark(&self, map: &Document, mark: &Mark) -> String {
        let view = MarkView::of(map, mark);
        let mut details = Vec::new();
        details.extend(view.value.map(|value| format!("value {value:#x}")));
        details.extend(view.note.map(|note| format!("note: {note}")));
        let name = format!("{}{}", view.name, Addend(self.instruction.since(mark.address) as i64));
        if details.is_empty() { name } else { format!("{name} ({})", details.join(", ")) }
    }

    fn spell(&self, symbol: &[u8]) -> String {
        if self.demangles { demangled(symbol) } else { readable(symbol) }.into()
    }
}

fn with_source(name: String, source: Option<&str>) -> String {
    match source {
        Some(source) if name.is_empty() => source.into(),
        Some(source) => format!("{name} at {source}"),
        None => name,
    }
}
