//! `ldmark show`

use std::io::{self, Write};

use anyhow::Result;

use super::subject::Subject;
use super::table::{self, optional, words};
use super::{Out, Outcome};
use crate::map::{Address, Document, Mark, Status, Tables, json};
use crate::query::counted;
use crate::query::names::{Names, printable};

/// Print a file's map
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark show app\n  ldmark show app.ldmark --json")]
pub struct Show {
    #[command(flatten)]
    subject: Subject,
    /// Print the whole map as a JSON document
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

impl Show {
    pub(super) fn run(self, out: &mut Out) -> Result<Outcome> {
        let file = self.subject.open()?;
        let map = file.document();
        if self.json {
            json::write(&map, out)?;
        } else {
            write_marks(out, &map, &Names::new(&map, !self.no_demangle))?;
            write_summary(out, &map)?;
        }
        Ok(Outcome::Found)
    }
}

fn write_marks(out: &mut Out, map: &Document, names: &Names) -> io::Result<()> {
    let headings = ["ADDRESS", "END", "LOAD", "MARK", "FUNCTION", "INSTRUCTION", "VALUE", "SOURCE", "NOTE", "REMARK"];
    let row = |mark: &Mark| {
        let (source, reason) = (map.string(mark.source), map.string(mark.reason));
        [
            if mark.is_live() { mark.address.to_string() } else { mark.status().name().into() },
            optional(mark.has(Mark::HAS_END).then_some(mark.end)),
            optional(mark.has(Mark::HAS_LOAD_ADDRESS).then_some(mark.load_address)),
            map.string(mark.name).into(),
            names.get(mark.function),
            map.string(mark.instruction).into(),
            optional(mark.has(Mark::HAS_VALUE).then_some(Address(mark.value))),
            if source.is_empty() { map.string(mark.object) } else { source }.into(),
            map.string(mark.note).into(),
            words([(mark.has(Mark::FOLDED), "folded"), (!reason.is_empty(), &reason)]),
        ]
    };
    table::write(out, headings, map.marks.iter().map(row))
}

fn write_summary(out: &mut Out, map: &Document) -> io::Result<()> {
    let mut counts = vec![counted(map.live_marks().len(), "live mark")];
    for status in [Status::Discarded, Status::Unresolved] {
        let count = map.marks.iter().filter(|mark| mark.status() == status).count();
        counts.extend((count > 0).then(|| format!("{count} {}", status.name())));
    }
    counts.extend(map.tables.has(Tables::CALLS).then(|| counted(map.calls.len(), "call")));
    counts.extend(map.tables.has(Tables::BLOCKS).then(|| counted(map.blocks.len(), "block")));
    counts.extend(map.tables.has(Tables::FIXUPS).then(|| counted(map.fixups.len(), "fixup")));
    let [path, arch, kind] = [map.output.path, map.output.arch, map.output.kind].map(|text| map.string(text));
    writeln!(out, "{}: {}", printable(&format!("{path} ({arch} {kind})")), counts.join(", "))?;
    let uncovered = map.uncovered.iter();
    let rows = uncovered.map(|span| [span.address.to_string(), span.size.to_string(), map.string(span.text).into()]);
    table::write(out, ["UNCOVERED", "SIZE", "REASON"], rows)
}
