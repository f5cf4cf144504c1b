//! `ldmark show`

use std::io::{self, Write};

use anyhow::Result;

use crate::cli::output::{Out, QueryStatus, table, tell};
use crate::cli::records::Reader;
use crate::cli::subject::basis::Basis;
use crate::cli::subject::{ANY_FILE, Subject};
use crate::map::{Address, Document, Mark, MarkView, OutputView, ReturnSets, Status, Tables, json};
use crate::query::names::printable;
use crate::query::{Pattern, Patterns, Places, counted};

/// Print a file's map
#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help(ANY_FILE)))]
#[command(
    after_help = "Examples:\n  ldmark show app\n  ldmark show app --status unresolved\n  ldmark show app.ldmark --json"
)]
pub struct Show {
    #[command(flatten)]
    subject: Subject,
    /// Only marks with this name or glob. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    mark: Vec<Pattern>,
    /// Only marks with one of these statuses
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = ["live", "discarded", "unresolved"])]
    status: Vec<String>,
    /// Print the whole map as a JSON document
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

impl Show {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let basis = Basis::of(&self.subject)?;
        let mut map = match &basis {
            Basis::Map(file) => file.document(),
            Basis::Objects => with_offsets(basis.work_out(&self.subject, Tables::MARKS)?),
            Basis::Program => {
                let map =
                    basis.work_out(&self.subject, Tables(Tables::CALLS.0 | Tables::BLOCKS.0 | Tables::FIXUPS.0))?;
                tell(format_args!(
                    "{}: only a map has marks; link through ldmark, or name one with --map",
                    self.subject
                ));
                map
            }
        };
        let is_filtered = !self.mark.is_empty() || !self.status.is_empty();
        let summary = summary(&map, &self.subject);
        if is_filtered {
            let names = Patterns::new(&self.mark);
            let marks = map.marks.iter().copied().filter(|mark| self.keeps(&map, &names, mark)).collect();
            map.set_marks(marks);
        }
        if self.json {
            json::write(&map, out)?;
        } else {
            write_marks(out, &Reader::new(&map, !self.no_demangle))?;
            writeln!(out, "{summary}")?;
            write_uncovered(out, &map)?;
        }
        Ok(QueryStatus::found_if(!is_filtered || !map.marks.is_empty(), || format!("{}: no marks match", self.subject)))
    }

    fn keeps(&self, map: &Document, names: &Patterns, mark: &Mark) -> bool {
        (names.is_empty() || names.matches(map.bytes(mark.name)))
            && (self.status.is_empty() || self.status.iter().any(|status| status == mark.status().name()))
    }
}

/// Turns the made-up addresses of objects' marks into offsets.
fn with_offsets(mut map: Document) -> Document {
    let places = Places::of(&map);
    let marks = map.marks.iter().map(|mark| Mark {
        address: places.shown(mark.address).unwrap_or_default(),
        end: places.shown(mark.end).unwrap_or_default(),
        ..*mark
    });
    map.marks = marks.collect::<Vec<_>>().into();
    map
}

fn write_marks(out: &mut Out, reader: &Reader) -> io::Result<()> {
    let map = reader.map;
    let headings =
        ["SECTION", "ADDRESS", "END", "LOAD", "MARK", "FUNCTION", "INSTRUCTION", "VALUE", "SOURCE", "NOTE", "REMARK"];
    table::write(out, &headings, &map.marks, |mark, cells| {
        let view = MarkView::of(map, mark);
        cells.push_text(if reader.places.are_linked() { "" } else { view.section.as_deref().unwrap_or_default() });
        match view.address {
            Some(address) => cells.push(address),
            None => cells.push(view.status.name()),
        }
        cells.push_optional(view.end);
        cells.push_optional(view.load_address);
        cells.push_text(&view.name);
        cells.push(reader.names.get(mark.function));
        cells.push_text(&view.instruction.unwrap_or_default());
        cells.push_optional(view.value.map(Address));
        cells.push_text(&view.source.or(view.object).unwrap_or_default());
        cells.push_text(&view.note.unwrap_or_default());
        cells.push_words([
            (view.folded, "folded"),
            (view.reason.is_some(), &printable(&view.reason.unwrap_or_default())),
        ]);
    })
}

fn summary(map: &Document, subject: &Subject) -> String {
    let mut counts = Vec::new();
    if map.tables.has(Tables::MARKS) {
        counts.push(counted(map.live_marks().len(), "live mark"));
    }
    for status in [Status::Discarded, Status::Unresolved] {
        let count = map.marks.iter().filter(|mark| mark.status() == status).count();
        if count > 0 {
            counts.push(format!("{count} {}", status.name()));
        }
    }
    let sizes = [
        (Tables::CALLS, map.calls.len(), "call"),
        (Tables::BLOCKS, map.blocks.len(), "block"),
        (Tables::FIXUPS, map.fixups.len(), "fixup"),
    ];
    for (table, count, noun) in sizes {
        if map.tables.has(table) {
            counts.push(counted(count, noun));
        }
    }
    if let Some(returns) = ReturnSets::decode(&map.returns) {
        counts.push(counted(returns.sets.len(), "return set"));
    }
    let output = OutputView::of(map);
    let path = if map.has_names() { output.path } else { subject.to_string().into() };
    let file = format!("{} ({} {})", path, output.arch, output.kind);
    format!("{}: {}", printable(&file), counts.join(", "))
}

fn write_uncovered(out: &mut Out, map: &Document) -> io::Result<()> {
    table::write(out, &["UNCOVERED", "SIZE", "REASON"], &map.uncovered, |span, cells| {
        cells.push(span.address);
        cells.push(span.size);
        cells.push_text(&map.string(span.text));
    })
}
