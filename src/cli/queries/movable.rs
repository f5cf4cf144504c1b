//! `ldmark movable`

use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Result, bail};
use serde::Serialize;

use super::subject::Subject;
use super::table::{self, optional};
use super::{Out, Outcome, write_json_array};
use crate::map::rows::{FixupRow, Hex};
use crate::map::{Address, Document, Mark, Tables, Text};
use crate::query::mobility::{self, Direction, Freedom, Tie};
use crate::query::names::{Names, printable};
use crate::query::{Pattern, counted, functions_matching, meaning, position};

/// List what leaves and enters some code, and how far the code may move (link with emit=fixups)
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("code").required(true))]
#[command(
    after_help = "Examples:\n  ldmark movable app --function hot_loop\n  ldmark movable app --range patch --json"
)]
pub struct Movable {
    #[command(flatten)]
    subject: Subject,
    /// The functions with this name or glob, mangled or demangled
    #[arg(long, short, value_name = "GLOB", group = "code")]
    function: Option<Pattern>,
    /// The code between LDMARK_BEGIN and LDMARK_END with this name or glob
    #[arg(long, value_name = "MARK", group = "code")]
    range: Option<Pattern>,
    /// Print a JSON array, one function or range a line
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

struct Stretch {
    name: Text,
    code: Range<Address>,
}

#[derive(Serialize)]
struct JsonStretch<'a> {
    name: String,
    address: Hex,
    size: u64,
    copy: Freedom,
    r#move: Freedom,
    references: Vec<JsonTie<'a>>,
}

#[derive(Serialize)]
struct JsonTie<'a> {
    direction: Direction,
    #[serde(flatten)]
    freedom: Freedom,
    #[serde(flatten)]
    fixup: FixupRow<'a>,
}

impl Movable {
    pub(super) fn run(self, out: &mut Out) -> Result<Outcome> {
        let file = self.subject.open()?;
        let map = &file.document();
        self.subject.require(map, Tables::FIXUPS)?;
        let stretches = self.stretches(map);
        stretches.iter().try_for_each(|stretch| self.require_covered(map, stretch))?;
        if self.json {
            write_json_array(out, stretches.iter().map(|stretch| stretch.json(map)))?;
        } else {
            let names = Names::new(map, !self.no_demangle);
            stretches.iter().try_for_each(|stretch| stretch.write(out, map, &names))?;
        }
        let wanted = if self.range.is_some() { "live range" } else { "function" };
        Ok(Outcome::found_if(!stretches.is_empty(), || format!("{}: no {wanted} matches", self.subject)))
    }

    fn stretches(&self, map: &Document) -> Vec<Stretch> {
        let functions = functions_matching(map, self.function.as_slice()).into_iter();
        let is_wanted = |mark: &&Mark| self.range.as_ref().is_some_and(|range| range.matches(map.bytes(mark.name)));
        let ranges = map.live_marks().iter().filter(|mark| mark.has(Mark::HAS_END)).filter(is_wanted);
        (functions
            .map(|function| Stretch { name: function.name, code: function.address..function.address + function.size }))
        .chain(ranges.map(|mark| Stretch { name: mark.name, code: mark.address..mark.end }))
        .collect()
    }

    /// Code that the map could not cover would seem to have no ties at all.
    fn require_covered(&self, map: &Document, Stretch { name, code }: &Stretch) -> Result<()> {
        match map.uncovered.iter().find(|span| span.address < code.end && code.start < span.address + span.size) {
            Some(span) => {
                let (name, reason) = (map.string(*name), map.string(span.text));
                bail!("{}: the map has no fixups for {name} from {}: {reason}", self.subject, span.address)
            }
            None => Ok(()),
        }
    }
}

impl Stretch {
    fn size(&self) -> u64 {
        self.code.end.since(self.code.start)
    }

    fn json<'a>(&self, map: &'a Document) -> JsonStretch<'a> {
        let ties = mobility::ties(map, &self.code);
        let reference =
            |&Tie { fixup, direction, freedom }| JsonTie { direction, freedom, fixup: FixupRow::of(map, fixup) };
        JsonStretch {
            name: map.string(self.name).into(),
            address: Hex(self.code.start.0),
            size: self.size(),
            copy: mobility::of_a_copy(&ties),
            r#move: mobility::of_a_move(&ties),
            references: ties.iter().map(reference).collect(),
        }
    }

    fn write(&self, out: &mut Out, map: &Document, names: &Names) -> io::Result<()> {
        let (ties, Range { start, end }) = (mobility::ties(map, &self.code), self.code.clone());
        writeln!(
            out,
            "{}: {start}..{end}, {}",
            printable(&names.get(self.name)),
            counted(self.size() as usize, "byte")
        )?;
        let row = |&Tie { fixup, direction, freedom }| {
            let ([down, up], other_end) = match direction {
                Direction::Enters => (limits(freedom), optional(position(map, names, fixup.address))),
                _ => (limits(freedom), meaning(names, fixup)),
            };
            let (direction, encoding) = (["leaves", "enters", "within"][direction as usize], fixup.encoding().name());
            [
                fixup.address.to_string(),
                direction.into(),
                encoding.into(),
                optional(fixup.target()),
                down,
                up,
                other_end,
            ]
        };
        table::write(out, ["ADDRESS", "WAY", "ENCODING", "TARGET", "DOWN", "UP", "OTHER END"], ties.iter().map(row))?;
        for (what, freedom) in [("A copy", mobility::of_a_copy(&ties)), ("The code itself", mobility::of_a_move(&ties))]
        {
            match freedom {
                Freedom::Unlimited => writeln!(out, "{what} may go anywhere."),
                Freedom::Limited { down, up } => writeln!(out, "{what} may go {down:#x} bytes down or {up:#x} up."),
                Freedom::Unknown => writeln!(out, "{what} is tied by a reference of unknown reach."),
            }?;
        }
        Ok(())
    }
}

fn limits(freedom: Freedom) -> [String; 2] {
    match freedom {
        Freedom::Unlimited => ["any"; 2].map(String::from),
        Freedom::Limited { down, up } => [down, up].map(|bytes| format!("{bytes:#x}")),
        Freedom::Unknown => ["unknown"; 2].map(String::from),
    }
}
