//! `ldmark profile`

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::cli::output::{Out, QueryStatus, table, write_json_array};
use crate::cli::subject::basis::Basis;
use crate::cli::subject::loaded_at::LoadedAt;
use crate::cli::subject::{ANY_FILE, Subject};
use crate::map::rows::Hex;
use crate::map::{Address, Document, Mark, Tables, readable};
use crate::query::counted;
use crate::query::loading::Loading;
use crate::query::names::{Addend, demangled};
use crate::query::profile::Samples;

/// The length of the bar for all the samples.
const WHOLE_BAR: f64 = 30.0;

/// Count the sampled addresses on stdin by function, block or marked range
#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help(ANY_FILE)))]
#[command(after_help = "Examples:\n  perf script -F ip,sym,symoff | ldmark profile app --by range\n  \
                        ldmark profile firmware --by block <pcs.txt")]
pub struct Profile {
    #[command(flatten)]
    subject: Subject,
    /// What to count by
    #[arg(long, default_value = "function")]
    by: Grouping,
    #[command(flatten)]
    loaded_at: LoadedAt,
    /// Print a JSON array, one row a line
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Grouping {
    Function,
    Block,
    /// Each copy of a marked range. A sample counts for every range that holds it
    Range,
}

/// A function, a block or a range.
struct Group<'a> {
    /// For a block, its function's.
    name: &'a [u8],
    /// From the start of what the name stands for.
    offset: u64,
    extent: Range<Address>,
}

#[derive(Clone, Serialize)]
struct ProfileRow<'a> {
    /// The row of the samples that are in no group has none of these four.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    section: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    samples: u64,
    share: f64,
}

impl Profile {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let subject = &self.subject;
        let basis = Basis::of(subject)?;
        let map = match (&basis, self.by) {
            (Basis::Objects, _) | (_, Grouping::Block) => basis.tables(subject, Tables::BLOCKS)?.into_owned(),
            (Basis::Map(file), _) => file.document(),
            (Basis::Program, Grouping::Function) => Document::default(),
            (Basis::Program, Grouping::Range) => bail!("{subject}: no map, so no ranges; link it through ldmark"),
        };
        let file = self.loaded_at.sampled_file(subject, &basis, &map)?;
        let samples = Samples::read(io::stdin().lock(), &file).context("stdin")?;
        if samples.total == 0 {
            return Ok(QueryStatus::NotFound("stdin: there are no samples".into()));
        }

        let groups = match self.by {
            Grouping::Function => function_groups(&file.functions, &samples),
            Grouping::Block => block_groups(&map, &file.functions, &samples),
            Grouping::Range => range_groups(&map),
        };
        let mut rows = Vec::new();
        for group in &groups {
            rows.push(self.row(group, &map, &file.loading, &samples));
        }
        rows.retain(|row| row.samples > 0);
        rows.sort_by_key(|row| Reverse(row.samples));
        let is_found = !rows.is_empty();
        let elsewhere = samples.total - samples_in_any(&groups, &samples);
        if elsewhere > 0 {
            let share = elsewhere as f64 / samples.total as f64;
            rows.push(ProfileRow { name: None, section: None, address: None, size: None, samples: elsewhere, share });
        }

        if self.json {
            write_json_array(out, &rows, ProfileRow::clone)?;
        } else {
            write_table(out, &rows)?;
        }
        Ok(QueryStatus::found_if(is_found, || {
            let count = counted(samples.total as usize, "sample");
            format!(
                "{subject}: no row holds any of the {count}; if the file was loaded elsewhere, pass --base or --pid"
            )
        }))
    }

    fn row<'a>(&self, group: &Group, map: &'a Document<'a>, loading: &Loading, samples: &Samples) -> ProfileRow<'a> {
        let is_as_in_file = self.json || self.no_demangle || self.by == Grouping::Range;
        let name = if is_as_in_file { readable(group.name) } else { demangled(group.name) };
        let shown = loading.shown(map, group.extent.start);
        let count = samples.within(group.extent.clone());
        ProfileRow {
            name: Some(format!("{name}{}", Addend(group.offset as i64))),
            section: shown.section.map(|section| map.string(section.section)),
            address: Some(Hex(shown.address.0)),
            size: Some(group.extent.end.since(group.extent.start)),
            samples: count,
            share: count as f64 / samples.total as f64,
        }
    }
}

fn function_groups<'a>(functions: &'a Document, samples: &Samples) -> Vec<Group<'a>> {
    let mut sampled: Vec<_> = samples.addresses().filter_map(|address| functions.function_at(address)).collect();
    sampled.dedup_by_key(|function| function.address);
    let mut groups = Vec::new();
    for function in sampled {
        let extent = function.address..function.address + function.size;
        groups.push(Group { name: functions.bytes(function.name), offset: 0, extent });
    }
    groups
}

fn block_groups<'a>(map: &Document, functions: &'a Document, samples: &Samples) -> Vec<Group<'a>> {
    let mut sampled: Vec<_> = samples.addresses().filter_map(|address| map.block_at(address)).collect();
    sampled.dedup_by_key(|block| block.address);
    let mut groups = Vec::new();
    for block in sampled {
        let extent = block.address..block.address + block.size.into();
        groups.push(match functions.function_at(block.address) {
            Some(function) => {
                Group { name: functions.bytes(function.name), offset: block.address.since(function.address), extent }
            }
            None => Group { name: b"", offset: 0, extent },
        });
    }
    groups
}

fn range_groups<'a>(map: &'a Document) -> Vec<Group<'a>> {
    let ranges = map.live_marks().iter().filter(|mark| mark.has(Mark::HAS_END));
    ranges.map(|mark| Group { name: map.bytes(mark.name), offset: 0, extent: mark.address..mark.end }).collect()
}

/// The groups are in the order of their addresses, and may overlap.
fn samples_in_any(groups: &[Group], samples: &Samples) -> u64 {
    let mut count = 0;
    let mut reached = Address(0);
    for group in groups {
        count += samples.within(group.extent.start.max(reached)..group.extent.end);
        reached = reached.max(group.extent.end);
    }
    count
}

fn write_table(out: &mut impl Write, rows: &[ProfileRow]) -> io::Result<()> {
    let width = rows.iter().map(|row| row.samples.to_string().len()).max().unwrap_or(0).max("SAMPLES".len());
    table::write(out, &["SAMPLES", " SHARE", "", "SECTION", "ADDRESS", "NAME"], rows, |row, cells| {
        cells.push(format_args!("{:width$}", row.samples));
        cells.push(format_args!("{:5.1}%", 100.0 * row.share));
        cells.push("#".repeat((WHOLE_BAR * row.share).round() as usize));
        cells.push_text(row.section.as_deref().unwrap_or_default());
        cells.push_optional(row.address.map(|address| Address(address.0)));
        cells.push_text(row.name.as_deref().unwrap_or("(elsewhere)"));
    })
}
