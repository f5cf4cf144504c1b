//! What `calls`, `blocks` and `fixups` share: choosing records by place, and printing them.

use std::ops::Range;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;

use super::subject::{Subject, table_name};
use super::{Out, Outcome, table, write_json_array};
use crate::map::{Address, Document, Tables};
use crate::query::names::Names;
use crate::query::{EVERYWHERE, Pattern, SourceLines, parse_address, ranges_of};

#[derive(clap::Args)]
pub struct Records {
    #[command(flatten)]
    pub subject: Subject,
    /// Only in functions with this name or glob, mangled or demangled. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    function: Vec<Pattern>,
    /// Only in code from input objects whose path matches
    #[arg(long, value_name = "GLOB")]
    object: Option<Pattern>,
    /// Only at these addresses; the end is excluded
    #[arg(long, value_name = "START..END", value_parser = address_range)]
    addresses: Option<Range<Address>>,
    /// Add each record's source line, from the file's DWARF
    #[arg(long, short)]
    lines: bool,
    /// Print a JSON array, one record a line
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

pub fn address_range(text: &str) -> Result<Range<Address>> {
    let bound = |text: &str, default| if text.is_empty() { Some(Address(default)) } else { parse_address(text) };
    let range = text.split_once("..").and_then(|(start, end)| Some(bound(start, 0)?..bound(end, u64::MAX)?));
    range.filter(|range| range.start <= range.end).context("write a range such as 0x1000..0x1040")
}

/// A table of the map, as one subcommand presents it in `N` columns.
pub trait Report<const N: usize> {
    type Record: Sync + 'static;
    const TABLE: Tables;
    const HEADINGS: [&str; N];

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Self::Record];
    fn address(record: &Self::Record) -> Address;
    /// Whether the subcommand's own filters keep the record.
    fn keeps(&self, map: &Document, record: &Self::Record) -> bool;
    fn cells(map: &Document, names: &Names, record: &Self::Record, source: String) -> [String; N];
    fn row(map: &Document, record: &Self::Record, source: String) -> impl Serialize;
}

impl Records {
    pub fn print<const N: usize, R>(&self, out: &mut Out, report: &R) -> Result<Outcome>
    where
        R: Report<N> + Sync,
    {
        let file = &self.subject.open()?;
        let map = &file.document();
        self.subject.require(map, R::TABLE)?;
        let lines = self.lines.then(|| self.subject.with_image(file, |_, path| SourceLines::load(path))).transpose()?;
        let source = |record| lines.as_ref().and_then(|lines| lines.at(R::address(record))).unwrap_or_default();
        let limits = self.addresses.clone().unwrap_or(EVERYWHERE);
        let clip = |range: Range<Address>| range.start.max(limits.start)..range.end.min(limits.end);
        let placed = ranges_of(map, &self.function).into_par_iter().flat_map(|range| R::within(map, clip(range)));
        let is_wanted = |record: &&R::Record| self.is_in_object(map, R::address(record)) && report.keeps(map, record);
        let records: Vec<_> = placed.filter(is_wanted).collect();
        if self.json {
            write_json_array(out, records.iter().map(|record| R::row(map, record, source(record))))?;
        } else {
            let names = Names::new(map, !self.no_demangle);
            table::write(out, R::HEADINGS, records.iter().map(|record| R::cells(map, &names, record, source(record))))?;
        }
        Ok(Outcome::found_if(!records.is_empty(), || format!("{}: no {} match", self.subject, table_name(R::TABLE))))
    }

    fn is_in_object(&self, map: &Document, address: Address) -> bool {
        let holds = |pattern: &Pattern| map.section_at(address).is_some_and(|it| pattern.matches(map.bytes(it.object)));
        self.object.as_ref().is_none_or(holds)
    }
}
