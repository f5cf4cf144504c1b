//! `ldmark movable`

use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::cli::output::table;
use crate::cli::output::{Out, QueryStatus, write_json_array};
use crate::cli::subject::Subject;
use crate::map::rows::{FixupRow, Hex};
use crate::map::{Address, Document, Fixup, Mark, Tables, Text};
use crate::query::mobility::{self, Direction, Freedom, Tie};
use crate::query::names::Names;
use crate::query::obstacle::{LinkedCode, Obstacle};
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
    /// The functions with this name or glob, mangled or demangled. May be repeated
    #[arg(long, short, value_name = "GLOB", group = "code")]
    function: Vec<Pattern>,
    /// The code of the marked range with this name or glob (LDMARK_BEGIN, or `begin!` in Rust)
    #[arg(long, value_name = "MARK", group = "code")]
    range: Option<Pattern>,
    /// Print a JSON array, one function or range a line
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

/// Code that the user would like to move.
struct CodeToMove {
    name: Text,
    code: Range<Address>,
    /// Those that lie in the code or lead into it.
    fixups: Vec<Fixup>,
    is_function: bool,
    /// The other parts of a function.
    parts: Vec<Range<Address>>,
    /// To `ldmark_relocate_function` for a function, and to `ldmark_move` for a range.
    obstacle: Option<Obstacle>,
    /// To `ldmark_move`.
    range_obstacle: Option<Obstacle>,
}

#[derive(Serialize)]
struct JsonPart {
    address: Hex,
    size: u64,
}

#[derive(Serialize)]
struct JsonCodeToMove<'a> {
    name: String,
    address: Hex,
    size: u64,
    copy: Freedom,
    r#move: Freedom,
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<Obstacle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range_obstacle: Option<Obstacle>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<JsonPart>,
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
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let file = self.subject.open()?;
        let map = &file.document();
        self.subject.require(map, Tables::FIXUPS)?;
        let mut candidates = self.candidates(map);
        for candidate in &candidates {
            self.require_covered(map, candidate)?;
        }
        if file.program.is_some() {
            self.subject.with_image(&file, |image, _| {
                if let Some(program) = LinkedCode::new(map, image) {
                    candidates.iter_mut().for_each(|candidate| candidate.examine(&program));
                }
                Ok(())
            })?;
        }
        if self.json {
            write_json_array(out, &candidates, |candidate| candidate.json(map))?;
        } else {
            let names = Names::new(map, !self.no_demangle);
            for candidate in &candidates {
                candidate.write(out, map, &names)?;
            }
        }
        let wanted = if self.range.is_some() { "no live range matches" } else { "no function matches" };
        Ok(QueryStatus::found_if(!candidates.is_empty(), || self.subject.not_found(map, wanted)))
    }

    fn candidates(&self, map: &Document) -> Vec<CodeToMove> {
        let mut candidates = Vec::new();
        for function in functions_matching(map, &self.function) {
            let code = function.address..function.address + function.size;
            candidates.push(CodeToMove { is_function: true, ..CodeToMove::new(function.name, code) });
        }
        if let Some(pattern) = &self.range {
            for mark in map.live_marks() {
                if mark.has(Mark::HAS_END) && pattern.matches(map.bytes(mark.name)) {
                    candidates.push(CodeToMove::new(mark.name, mark.address..mark.end));
                }
            }
        }
        let ranges: Vec<_> = candidates.iter().map(|candidate| candidate.code.clone()).collect();
        for (candidate, fixups) in candidates.iter_mut().zip(mobility::fixups_touching(map, &ranges)) {
            candidate.fixups = fixups;
        }
        candidates
    }

    /// Code that the map could not cover would seem to have no ties at all.
    fn require_covered(&self, map: &Document, CodeToMove { name, code, .. }: &CodeToMove) -> Result<()> {
        match map.uncovered.iter().find(|span| span.address < code.end && code.start < span.address + span.size) {
            Some(span) => {
                let name = map.string(*name);
                let reason = map.string(span.text);
                bail!("{}: the map has no fixups for {name} from {}: {reason}", self.subject, span.address)
            }
            None => Ok(()),
        }
    }
}

impl CodeToMove {
    fn new(name: Text, code: Range<Address>) -> CodeToMove {
        let unknown = Some(Obstacle::Unknown);
        CodeToMove {
            name,
            code,
            fixups: Vec::new(),
            is_function: false,
            parts: Vec::new(),
            obstacle: unknown,
            range_obstacle: unknown,
        }
    }

    fn examine(&mut self, program: &LinkedCode) {
        self.range_obstacle = program.obstacle_to_range(&self.code);
        self.obstacle = self.range_obstacle;
        if self.is_function {
            self.obstacle = program.obstacle_to_function(self.code.start);
            self.parts = program.parts_of(self.code.start);
            self.parts.retain(|part| part.start != self.code.start);
        }
    }

    fn freedom_of_a_copy(&self, map: &Document, ties: &[Tie]) -> Freedom {
        match self.obstacle {
            Some(Obstacle::Unknown) | None => {
                mobility::of_a_copy(ties).and(mobility::of_parts_that_follow(map, &self.code, &self.parts))
            }
            Some(_) => Freedom::Tied,
        }
    }

    /// What enters the code is rewritten when it moves, so re-entry is no obstacle.
    fn freedom_of_a_move(&self, ties: &[Tie]) -> Freedom {
        if matches!(self.range_obstacle, Some(Obstacle::FallsThrough)) {
            Freedom::Tied
        } else {
            mobility::of_a_move(ties)
        }
    }

    fn size(&self) -> u64 {
        self.code.end.since(self.code.start)
    }

    fn json<'a>(&self, map: &'a Document) -> JsonCodeToMove<'a> {
        let ties = mobility::ties(map, &self.code, &self.fixups);
        JsonCodeToMove {
            name: map.string(self.name).into(),
            address: Hex(self.code.start.0),
            size: self.size(),
            copy: self.freedom_of_a_copy(map, &ties),
            r#move: self.freedom_of_a_move(&ties),
            obstacle: self.obstacle,
            range_obstacle: self.range_obstacle,
            parts: self
                .parts
                .iter()
                .map(|it| JsonPart { address: Hex(it.start.0), size: it.end.since(it.start) })
                .collect(),
            references: ties
                .iter()
                .map(|&Tie { fixup, direction, freedom }| JsonTie {
                    direction,
                    freedom,
                    fixup: FixupRow::of(map, fixup),
                })
                .collect(),
        }
    }

    fn write(&self, out: &mut Out, map: &Document, names: &Names) -> io::Result<()> {
        let ties = mobility::ties(map, &self.code, &self.fixups);
        let size = counted(self.size() as usize, "byte");
        writeln!(out, "{}: {}..{}, {size}", names.get(self.name), self.code.start, self.code.end)?;
        let headings = ["ADDRESS", "WAY", "ENCODING", "TARGET", "DOWN", "UP", "OTHER END"];
        table::write(out, &headings, &ties, |&Tie { fixup, direction, freedom }, cells| {
            cells.push(fixup.address);
            cells.push(match direction {
                Direction::Leaves => "leaves",
                Direction::Enters => "enters",
                Direction::Within => "within",
            });
            cells.push(fixup.encoding().name());
            cells.push_optional(fixup.target());
            for limit in limits(freedom) {
                cells.push(limit);
            }
            match direction {
                Direction::Enters => cells.push_optional(position(map, names, fixup.address)),
                Direction::Leaves | Direction::Within => cells.push(meaning(names, fixup)),
            }
        })?;
        for part in &self.parts {
            writeln!(out, "Its part at {}..{} goes with it.", part.start, part.end)?;
        }
        match self.obstacle {
            Some(Obstacle::TooManyParts) => writeln!(out, "The function has too many parts or jump tables.")?,
            Some(Obstacle::FallsThrough) => writeln!(out, "The code does not end in a jump or a return.")?,
            Some(Obstacle::Reentered { address }) => {
                let address = Address(address.0);
                writeln!(out, "The reference at {address} could lead from a copy back into the original.")?
            }
            Some(Obstacle::ExposesLabel { address }) => {
                let address = Address(address.0);
                writeln!(out, "The operand at {address} takes a label's address, which would differ in a copy.")?
            }
            Some(Obstacle::Unknown) => {
                writeln!(out, "Its instructions could not be read, so only its reach is known.")?
            }
            None if self.range_obstacle.is_some() => {
                writeln!(out, "A copy needs ldmark_relocate_function; ldmark_move would refuse it.")?
            }
            None => {}
        }
        let copy = self.freedom_of_a_copy(map, &ties);
        for (what, freedom) in [("A copy", copy), ("The code itself", self.freedom_of_a_move(&ties))] {
            match freedom {
                Freedom::Unlimited => writeln!(out, "{what} may go anywhere."),
                Freedom::Limited { down, up } => writeln!(out, "{what} may go {down:#x} bytes down or {up:#x} up."),
                Freedom::Unknown => writeln!(out, "{what} is tied by a reference of unknown reach."),
                Freedom::Tied => writeln!(out, "{what} would not run elsewhere as it is."),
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
        Freedom::Tied => ["none"; 2].map(String::from),
    }
}
