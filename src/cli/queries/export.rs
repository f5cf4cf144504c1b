//! `ldmark export`

use std::io::Write;

use anyhow::{Result, ensure};

use super::subject::Subject;
use super::{Out, Outcome, tell};
use crate::arch;
use crate::elf::Image;
use crate::export::{csv, dot, gdb, uprobe};
use crate::map::{Document, MapFile, Mark, Status, Tables};
use crate::query::{Pattern, counted, functions_matching, ranges_of};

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
    to: Target,
    /// Only marks with this name or glob. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    mark: Vec<Pattern>,
    /// Only in functions with this name or glob, mangled or demangled. May be repeated
    #[arg(long, short, value_name = "GLOB", required_if_eq("to", "dot"))]
    function: Vec<Pattern>,
    /// The table that `--to csv` writes
    #[arg(long, default_value = "marks")]
    table: Table,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Target {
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
    pub(super) fn run(self, out: &mut Out) -> Result<Outcome> {
        ensure!(self.table == Table::Marks || self.to == Target::Csv, "--table goes with --to csv only");
        let file = self.subject.open()?;
        let map = &file.document();
        let count = match self.to {
            Target::Gdb | Target::Uprobe => self.write_stops(out, &file)?,
            Target::Csv => self.write_table(out, map)?,
            Target::Dot => {
                self.subject.require(map, Tables::BLOCKS)?;
                let functions = functions_matching(map, &self.function);
                dot::write(out, map, &functions, &self.marks(map))?;
                functions.len()
            }
        };
        Ok(Outcome::found_if(count > 0, || format!("{}: nothing to export", self.subject)))
    }

    fn marks<'a>(&self, map: &'a Document) -> Vec<&'a Mark> {
        let is_wanted = |mark: &&Mark| {
            let (name, function) = (map.bytes(mark.name), map.bytes(mark.function));
            (self.mark.is_empty() || self.mark.iter().any(|pattern| pattern.matches(name)))
                && (self.function.is_empty() || self.function.iter().any(|pattern| pattern.matches_symbol(function)))
        };
        map.marks.iter().filter(is_wanted).collect()
    }

    fn write_stops(&self, out: &mut Out, file: &MapFile) -> Result<usize> {
        let map = &file.document();
        let (text, count) = self.subject.with_image(file, |image, path| {
            let marks = self.stops(map, image);
            let text = if self.to == Target::Gdb {
                gdb::script(map, image, &marks)
            } else {
                uprobe::events(map, image, path, &marks)
            };
            Ok((text?, marks.len()))
        })?;
        out.write_all(&text)?;
        Ok(count)
    }

    /// The marks that a program can stop at. One with no instruction would stop in the next function, or in data.
    fn stops<'a>(&self, map: &'a Document, image: &Image) -> Vec<&'a Mark> {
        let has_sizes = arch::of(&image.elf).decoder().is_some();
        let can_stop = |mark: &&Mark| mark.is_live() && (mark.size > 0 || !has_sizes);
        let (stops, mut others): (Vec<_>, Vec<&Mark>) = self.marks(map).into_iter().partition(can_stop);
        others.retain(|mark| mark.status() != Status::Discarded);
        if let Some(first) = others.first() {
            let (count, name) = (counted(others.len(), "mark"), map.string(first.name));
            tell(format_args!(
                "warning: {}: left out {count} with no known instruction, starting with {name:?}",
                self.subject
            ));
        }
        stops
    }

    fn write_table(&self, out: &mut Out, map: &Document) -> Result<usize> {
        let ranges = |table| self.subject.require(map, table).map(|()| ranges_of(map, &self.function).into_iter());
        Ok(match self.table {
            Table::Marks => csv::marks(out, map, self.marks(map).into_iter()),
            Table::Calls => csv::calls(out, map, ranges(Tables::CALLS)?.flat_map(|range| map.calls_in(range))),
            Table::Blocks => csv::blocks(out, map, ranges(Tables::BLOCKS)?.flat_map(|range| map.blocks_in(range))),
            Table::Fixups => csv::fixups(out, map, ranges(Tables::FIXUPS)?.flat_map(|range| map.fixups_in(range))),
        }?)
    }
}
