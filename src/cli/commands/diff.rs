//! `ldmark diff`

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::table::{self, Cells};
use crate::cli::output::{Out, QueryStatus, write_json_array};
use crate::format::{Binary, Mapping};
use crate::map::rows::Hex;
use crate::map::{Address, MapFile, MapView, MarkView};
use crate::query::diff::{self, Change, Difference};
use crate::query::names::demangled;
use crate::query::{Pattern, Patterns, counted};

/// List the marks that differ between two builds, and exit with 1 if any do
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark diff old/app new/app\n  \
                        ldmark diff last.ldmark.json app --change removed,status")]
pub struct Diff {
    /// A linked file, or its sidecar
    old: PathBuf,
    /// Likewise
    new: PathBuf,
    /// Only marks with this name or glob. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    mark: Vec<Pattern>,
    /// Only these kinds of change
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    change: Vec<Change>,
    /// Print a JSON array, one difference a line
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

#[derive(Serialize)]
struct DifferenceRow<'a> {
    name: &'a str,
    change: Change,
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    old_end: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new_end: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
}

impl Diff {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let old_file = open(&self.old)?;
        let new_file = open(&self.new)?;
        let old_map = old_file.view();
        let new_map = new_file.view();
        let old_marks = self.marks_of(&old_map);
        let new_marks = self.marks_of(&new_map);
        let mut differences = diff::compare(&old_marks, &new_marks);
        differences.retain(|difference| self.change.is_empty() || self.change.contains(&difference.change));

        if self.json {
            write_json_array(out, &differences, json_row)?;
        } else {
            let headings = ["CHANGE", "MARK", "OLD", "NEW", "FUNCTION", "VALUE", "SOURCE", "NOTE"];
            table::write(out, &headings, &differences, |difference, cells| self.fill(difference, cells))?;
        }
        Ok(QueryStatus::found_if(differences.is_empty(), || {
            format!(
                "{} and {} differ in {}",
                self.old.display(),
                self.new.display(),
                counted(differences.len(), "mark")
            )
        }))
    }

    fn marks_of<'a>(&self, map: &'a MapView) -> Vec<MarkView<'a>> {
        let mut marks: Vec<MarkView> = map.marks().collect();
        if !self.mark.is_empty() {
            let patterns = Patterns::new(&self.mark);
            marks.retain(|mark| patterns.matches(mark.name.as_bytes()));
        }
        marks
    }

    fn fill(&self, difference: &Difference, cells: &mut Cells) {
        let mark = difference.mark;
        let function = mark.function.as_deref().unwrap_or_default();
        cells.push(difference.change.name());
        cells.push_text(&mark.name);
        cells.push_optional(difference.old.map(extent));
        cells.push_optional(difference.new.map(extent));
        cells.push_text(&if self.no_demangle { function.into() } else { demangled(function.as_bytes()) });
        cells.push_optional(mark.value.map(Address));
        cells.push_text(mark.source.as_deref().unwrap_or_default());
        cells.push_text(mark.note.as_deref().unwrap_or_default());
    }
}

/// A sidecar that was kept from an earlier build is stale by now, and that is the point of comparing it.
fn open(path: &Path) -> Result<MapFile> {
    if Binary::is_known(&Mapping::open(path)?) { MapFile::find(path, None) } else { MapFile::open(path) }
}

fn json_row<'a>(difference: &Difference<'a>) -> DifferenceRow<'a> {
    let mark = difference.mark;
    DifferenceRow {
        name: &mark.name,
        change: difference.change,
        old: difference.old.map(address_or_status),
        new: difference.new.map(address_or_status),
        old_end: difference.old.and_then(|old| old.end).map(|end| Hex(end.0)),
        new_end: difference.new.and_then(|new| new.end).map(|end| Hex(end.0)),
        function: mark.function.as_deref(),
        value: mark.value.map(Hex),
        note: mark.note.as_deref(),
        source: mark.source.as_deref(),
    }
}

fn address_or_status(mark: &MarkView) -> String {
    match mark.address {
        Some(address) => address.to_string(),
        None => mark.status.name().into(),
    }
}

fn extent(mark: &MarkView) -> String {
    match mark.end {
        Some(end) => format!("{}..{end}", address_or_status(mark)),
        None => address_or_status(mark),
    }
}
