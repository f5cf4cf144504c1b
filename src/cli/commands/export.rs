//! `ldmark export`

use std::fs::File;
use std::io::{BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::arch;
use crate::cli::output::{Out, QueryStatus, tell};
use crate::cli::subject::Subject;
use crate::cli::subject::loaded_at::LoadedAt;
use crate::cli::subject::opened::Opened;
use crate::export::{csv, dot, gdb, uprobe};
use crate::format::Image;
use crate::map::{Address, Document, MapFile, Mark, Status, Tables};
use crate::query::profile::{Profile, Samples};
use crate::query::{Pattern, Patterns, SymbolFilter, counted, functions_matching, ranges_of};

/// Write a map in the format of another tool
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark export app --to gdb >marks.gdb && gdb -x marks.gdb app\n  \
                        ldmark export app --to csv --table calls\n  \
                        ldmark export app --to dot --function main | dot -Tpng >main.png")]
pub struct Export {
    #[command(flatten)]
    subject: Subject,
    /// The format
    #[arg(long)]
    to: ExportFormat,
    /// Only marks with this name or glob. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    mark: Vec<Pattern>,
    /// Only in functions with this name or glob, mangled or demangled. May be repeated
    #[arg(long, short, value_name = "GLOB", required_if_eq("to", "dot"))]
    function: Vec<Pattern>,
    /// The table that `--to csv` writes
    #[arg(long, default_value = "marks")]
    table: Table,
    /// With `--to dot`, colour the blocks by the addresses in FILE, which is as `ldmark profile` reads it
    #[arg(long, value_name = "FILE")]
    samples: Option<PathBuf>,
    #[command(flatten)]
    loaded_at: LoadedAt,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ExportFormat {
    /// A script that sets a breakpoint at each mark
    Gdb,
    /// One table, for a spreadsheet
    Csv,
    /// Lines for the kernel's uprobe_events, each with a path and a file offset
    Uprobe,
    /// A function's blocks, for Graphviz (link with emit=blocks)
    Dot,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    Marks,
    Calls,
    Blocks,
    Fixups,
}

impl Export {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        ensure!(self.table == Table::Marks || self.to == ExportFormat::Csv, "--table goes with --to csv only");
        ensure!(self.samples.is_none() || self.to == ExportFormat::Dot, "--samples goes with --to dot only");
        ensure!(self.samples.is_some() || !self.loaded_at.is_given(), "a load address goes with --samples only");
        let file = self.subject.open()?;
        let nothing = self.subject.not_found(&file.document(), "nothing to export");
        let count = match self.to {
            ExportFormat::Gdb | ExportFormat::Uprobe => self.write_stops(out, &file)?,
            ExportFormat::Csv => self.write_table(out, &file.document())?,
            ExportFormat::Dot => self.write_graph(out, &file.document())?,
        };
        Ok(QueryStatus::found_if(count > 0, || nothing))
    }

    fn marks<'a>(&self, map: &'a Document) -> Vec<&'a Mark> {
        let mut marks: Vec<&Mark> = map.marks.iter().collect();
        if !self.mark.is_empty() {
            let patterns = Patterns::new(&self.mark);
            marks.retain(|mark| patterns.matches(map.bytes(mark.name)));
        }
        if !self.function.is_empty() {
            let filter = SymbolFilter::new(map, &self.function);
            marks.retain(|mark| filter.matches(map, mark.function, mark.is_live().then_some(mark.address)));
        }
        marks
    }

    fn write_graph(&self, out: &mut Out, map: &Document) -> Result<usize> {
        self.subject.require(map, Tables::BLOCKS)?;
        let samples = self.samples.as_ref().map(|path| self.read_samples(path)).transpose()?;
        let functions = functions_matching(map, &self.function);
        dot::write(out, map, &functions, &self.marks(map), samples.as_ref())?;
        Ok(functions.len())
    }

    fn read_samples(&self, path: &Path) -> Result<Samples> {
        let opened = Opened::of(&self.subject, &self.loaded_at)?;
        ensure!(opened.subject.file == self.subject.file, "name the file that the process runs");
        let module = opened.loaded_module(opened.map(Tables::BLOCKS)?, &self.loaded_at)?;
        let input = File::open(path).with_context(|| path.display().to_string())?;
        let profile = Profile::read(BufReader::new(input), &mut [module], &|_, _, _, _| Ok(()));
        let samples = profile.with_context(|| path.display().to_string())?.samples.remove(0);
        if samples.is_empty() {
            tell(format_args!("warning: {}: no sample is in {}; pass --base or --pid", path.display(), self.subject));
        }
        Ok(samples)
    }

    fn write_stops(&self, out: &mut Out, file: &MapFile) -> Result<usize> {
        let map = &file.document();
        let (text, count) = self.subject.with_image(file, |image, path| {
            let marks = self.stops(map, image);
            let text = if self.to == ExportFormat::Gdb {
                gdb::script(map, image, &marks)?
            } else {
                uprobe::events(map, image, path, &marks)?
            };
            Ok((text, marks.len()))
        })?;
        out.write_all(&text)?;
        Ok(count)
    }

    /// The marks that a program can stop at. One with no instruction would stop in the next function, or in data.
    fn stops<'a>(&self, map: &'a Document, image: &Image) -> Vec<&'a Mark> {
        let has_sizes = arch::of(&image.file).decoder().is_some();
        let mut stops = Vec::new();
        let mut left_out = Vec::new();
        for mark in self.marks(map) {
            if mark.is_live() && (mark.size > 0 || !has_sizes) {
                stops.push(mark);
            } else if mark.status() != Status::Discarded {
                left_out.push(mark);
            }
        }
        if let Some(first) = left_out.first() {
            tell(format_args!(
                "warning: {}: left out {} with no known instruction, starting with {:?}",
                self.subject,
                counted(left_out.len(), "mark"),
                map.string(first.name)
            ));
        }
        stops
    }

    fn write_table(&self, out: &mut Out, map: &Document) -> Result<usize> {
        let count = match self.table {
            Table::Marks => csv::marks(out, map, self.marks(map).into_iter())?,
            Table::Calls => csv::calls(out, map, self.ranges(map, Tables::CALLS)?.flat_map(|at| map.calls_in(at)))?,
            Table::Blocks => csv::blocks(out, map, self.ranges(map, Tables::BLOCKS)?.flat_map(|at| map.blocks_in(at)))?,
            Table::Fixups => csv::fixups(out, map, self.ranges(map, Tables::FIXUPS)?.flat_map(|at| map.fixups_in(at)))?,
        };
        Ok(count)
    }

    /// The addresses to export of a table that the map must have.
    fn ranges(&self, map: &Document, table: Tables) -> Result<impl Iterator<Item = Range<Address>>> {
        self.subject.require(map, table)?;
        Ok(ranges_of(map, &self.function).into_iter())
    }
}
