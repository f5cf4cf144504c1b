//! `ldmark profile`

mod groups;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use self::groups::{Group, Grouping, Groups};
use crate::cli::output::{Out, QueryStatus, table, tell, write_json_array};
use crate::cli::subject::basis::Basis;
use crate::cli::subject::loaded_at::LoadedAt;
use crate::cli::subject::opened::Opened;
use crate::cli::subject::{ANY_FILE, Subject};
use crate::map::rows::Hex;
use crate::map::{Address, MarkView, Tables, readable};
use crate::query::counted;
use crate::query::module::Module;
use crate::query::names::{Addend, demangled};
use crate::query::profile::{self, Samples};

/// The length of the bar for all the samples.
const WHOLE_BAR: f64 = 30.0;

/// Count the samples or the trace on stdin by function, block, marked range or mark
#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help(ANY_FILE).index(1)))]
#[command(after_help = "Examples:\n  perf script | ldmark profile app libshop.so\n  \
                        ldmark profile app --by mark <qemu.log\n  ldmark profile firmware --by block <pcs.txt")]
pub struct Profile {
    #[command(flatten)]
    subject: Subject,
    /// More files to count in, such as the program's libraries
    #[arg(value_name = "FILE", index = 2)]
    more_files: Vec<PathBuf>,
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

/// The row of the samples that are in no group has only `samples` and `share`.
#[derive(Clone, Default, Serialize)]
struct ProfileRow<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    section: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    samples: u64,
    share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    inclusive: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Cow<'a, str>>,
}

impl Profile {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let mut modules = self.open_files()?;
        let groups: Vec<Groups> = modules.iter().map(|module| Groups::new(self.by, module)).collect();
        let input = BufReader::with_capacity(64 << 10, io::stdin().lock());
        let profile = profile::Profile::read(input, &mut modules, &|number, module, address, extents| {
            extents.extend(groups[number].at(module, address)?.into_iter().map(|group| group.extent));
            Ok(())
        });
        let profile = profile.context("stdin")?;
        let total = profile.samples[0].total;
        if total == 0 {
            return Ok(QueryStatus::NotFound("stdin: there are no samples".into()));
        }
        self.check(&profile, &modules)?;

        let mut rows = Vec::new();
        let mut elsewhere = total;
        for (number, module) in modules.iter().enumerate() {
            let samples = &profile.samples[number];
            let callers = profile.inclusive.iter().flatten().filter(|((of, _), _)| *of == number);
            let addresses = samples.addresses().chain(callers.map(|((_, extent), _)| extent.start));
            let groups = groups[number].all(module, addresses.collect())?;
            elsewhere = elsewhere.saturating_sub(samples_in_any(&groups, samples));
            for group in &groups {
                let in_chains = profile.inclusive.as_ref().map(|counts| counts.get(&(number, group.extent.clone())));
                let inclusive = in_chains.map(|count| count.copied().unwrap_or(0));
                rows.push(ProfileRow { inclusive, ..self.row(group, module, samples) });
            }
        }
        let is_hit = |row: &ProfileRow| row.samples > 0 || row.inclusive > Some(0);
        let is_found = rows.iter().any(is_hit);
        rows.retain(|row| is_hit(row) || self.by == Grouping::Mark && is_found);
        rows.sort_by_key(|row| Reverse((row.samples, row.inclusive)));
        if elsewhere > 0 {
            rows.push(ProfileRow { samples: elsewhere, share: elsewhere as f64 / total as f64, ..Default::default() });
        }

        if self.json {
            write_json_array(out, &rows, ProfileRow::clone)?;
        } else {
            write_table(out, &rows)?;
        }
        Ok(QueryStatus::found_if(is_found, || {
            format!(
                "{}: no row holds any of the {}; if the file was loaded elsewhere, pass --base or --pid, or add `page` \
                 to qemu's -d",
                self.subject,
                counted(total as usize, "sample")
            )
        }))
    }

    fn open_files(&self) -> Result<Vec<Module<'static>>> {
        let more = self.more_files.iter().map(|file| Subject { file: file.clone(), map: None });
        let mut modules = Vec::new();
        for (number, subject) in std::iter::once(self.subject.clone()).chain(more).enumerate() {
            let loaded_at = self.loaded_at.for_file(number);
            let opened = Opened::of(&subject, &loaded_at)?;
            let map = match (opened.basis, self.by) {
                (_, Grouping::Block) => opened.basis.tables(opened.subject, Tables::BLOCKS)?.into_owned(),
                (Basis::Program, Grouping::Range | Grouping::Mark) => {
                    bail!("{subject}: no map, so no marks or ranges; link it through ldmark")
                }
                _ => opened.map(Tables::BLOCKS)?,
            };
            modules.push(opened.loaded_module(map, &loaded_at)?);
        }
        Ok(modules)
    }

    /// Says where the counts are not what the user would take them for.
    fn check(&self, profile: &profile::Profile, modules: &[Module]) -> Result<()> {
        const ONE_AT_A_TIME: &str = "run qemu with -one-insn-per-tb, or before 8.1 with -singlestep";
        if profile.has_blocks {
            ensure!(self.by != Grouping::Mark, "stdin: this trace has only the start of each block; {ONE_AT_A_TIME}");
            tell(format_args!("warning: stdin: this trace counts blocks; for instructions, {ONE_AT_A_TIME}"));
        }
        if profile.has_bare_offsets {
            tell(
                "warning: stdin: a frame with no name and no module could be in any file; add `dso` to perf script's -F",
            );
        }
        for number in &profile.strangers {
            tell(format_args!("warning: {}: the trace is of another program", modules[*number].path.display()));
        }
        Ok(())
    }

    fn row<'a>(&self, group: &Group<'a>, module: &'a Module, samples: &Samples) -> ProfileRow<'a> {
        let map = &module.map;
        let is_as_in_file = self.json || self.no_demangle || group.mark.is_some();
        let name = if is_as_in_file { readable(group.name) } else { demangled(group.name) };
        let shown = module.loading.shown(map, group.extent.start);
        let count = samples.within(group.extent.clone());
        let mut row = ProfileRow {
            name: Some(format!("{name}{}", Addend(group.offset as i64))),
            file: (!self.more_files.is_empty()).then(|| module.path.to_string_lossy()),
            section: shown.section.map(|section| map.string(section.section)),
            address: Some(Hex(shown.address.0)),
            size: Some(group.extent.end.since(group.extent.start)),
            samples: count,
            share: count as f64 / samples.total as f64,
            ..ProfileRow::default()
        };
        if self.by == Grouping::Mark
            && let Some(mark) = group.mark
        {
            let MarkView { value, note, source, .. } = MarkView::of(map, mark);
            row = ProfileRow { value: value.map(Hex), note, source, ..row };
        }
        row
    }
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
    const HEADINGS: [&str; 11] =
        ["SAMPLES", " SHARE", "", "INCLUSIVE", "FILE", "SECTION", "ADDRESS", "NAME", "VALUE", "NOTE", "SOURCE"];
    let width = rows.iter().map(|row| row.samples.to_string().len()).max().unwrap_or(0).max("SAMPLES".len());
    table::write(out, &HEADINGS, rows, |row, cells| {
        cells.push(format_args!("{:width$}", row.samples));
        cells.push(format_args!("{:5.1}%", 100.0 * row.share));
        cells.push("#".repeat((WHOLE_BAR * row.share).round() as usize));
        cells.push_optional(row.inclusive.map(|count| format!("{count:9}")));
        cells.push_text(row.file.as_deref().unwrap_or_default());
        cells.push_text(row.section.as_deref().unwrap_or_default());
        cells.push_optional(row.address.map(|address| Address(address.0)));
        cells.push_text(row.name.as_deref().unwrap_or("(elsewhere)"));
        cells.push_optional(row.value.map(|value| Address(value.0)));
        cells.push_text(row.note.as_deref().unwrap_or_default());
        cells.push_text(row.source.as_deref().unwrap_or_default());
    })
}
