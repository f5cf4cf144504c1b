//! What `functions`, `calls`, `blocks` and `fixups` share: choosing records by place, and printing them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use rayon::prelude::*;

use super::output::located::Located;
use super::output::table::{self, Cells};
use super::output::{Out, QueryStatus, write_json_rows};
use super::subject::basis::Basis;
use super::subject::{ANY_FILE, Subject, table_name};
use crate::map::json_text::JsonText;
use crate::map::{Address, Document, Tables};
use crate::query::names::Names;
use crate::query::{EVERYWHERE, Pattern, Places, SourceLines, parse_address, ranges_of};

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help(ANY_FILE)))]
pub struct Records {
    #[command(flatten)]
    pub subject: Subject,
    /// Only in functions with this name or glob, mangled or demangled. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    pub function: Vec<Pattern>,
    /// Only in code from input objects whose path matches
    #[arg(long, value_name = "GLOB")]
    object: Option<Pattern>,
    /// Only at these addresses, which in an object are offsets; the end is excluded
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
    parse_range(text).context("write a range such as 0x1000..0x1040")
}

fn parse_range(text: &str) -> Option<Range<Address>> {
    let (start, end) = text.split_once("..")?;
    let start = if start.is_empty() { EVERYWHERE.start } else { parse_address(start)? };
    let end = if end.is_empty() { EVERYWHERE.end } else { parse_address(end)? };
    (start <= end).then_some(start..end)
}

/// A map, with the ways to show its names and addresses.
pub struct Reader<'a> {
    pub map: &'a Document<'a>,
    pub names: Names<'a>,
    pub places: Places<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(map: &'a Document<'a>, demangles: bool) -> Reader<'a> {
        Reader { map, names: Names::new(map, demangles), places: Places::of(map) }
    }

    /// Adds the object and the section to the row of a record at `address`, unless the file is linked.
    pub fn locate<Row>(&self, address: Address, row: Row) -> Located<'a, Row> {
        let section = self.places.section(address);
        Located {
            object: section.map(|section| self.map.string(section.object)),
            section: section.map(|section| self.map.string(section.section)),
            row,
            target_section: None,
            successor_sections: Vec::new(),
        }
    }
}

/// A table of the map, as one subcommand presents it.
pub trait TableQuery: Sync {
    type Record: Sync + 'static;
    /// What the records are called.
    const NAME: &str;
    /// The table that has them, or one of those that do.
    const TABLE: Tables;
    /// Those between the record's address and its source line.
    const HEADINGS: &[&str];

    /// The table to ask for, given those that the map has.
    fn table(_present: Tables) -> Tables {
        Self::TABLE
    }

    /// Where the records of the matching functions are.
    fn ranges(map: &Document, functions: &[Pattern]) -> Vec<Range<Address>> {
        ranges_of(map, functions)
    }

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Self::Record];
    fn address(record: &Self::Record) -> Address;
    /// Tells whether the subcommand's own filters keep a record.
    fn filter(&self, map: &Document) -> impl Fn(&Self::Record) -> bool + Sync;
    fn fill(reader: &Reader, record: &Self::Record, cells: &mut Cells);
    fn row<'a>(reader: &Reader<'a>, record: &Self::Record, source: String) -> impl JsonText + use<'a, Self>;
}

impl Records {
    pub fn print<R: TableQuery>(&self, out: &mut Out, report: &R) -> Result<QueryStatus> {
        let basis = Basis::of(&self.subject)?;
        let present = basis.map().map(|file| file.document().tables).unwrap_or_default();
        let map = basis.tables(&self.subject, R::table(present))?;
        let mut reader = Reader::new(&map, !self.no_demangle);
        let records = self.choose(&reader, report)?;
        let mut sources: HashMap<Address, String> = HashMap::default();
        if self.lines {
            ensure!(
                reader.places.are_linked(),
                "{}: only `ldmark disasm` reads an object's source lines",
                self.subject
            );
            let lines = basis.with_image(&self.subject, |_, path| SourceLines::load(path))?;
            for address in records.iter().map(|record| R::address(record)) {
                sources.extend(lines.at(address).map(|source| (address, source)));
            }
        }
        let source_of = |record: &R::Record| sources.get(&R::address(record)).map_or("", String::as_str);
        if self.json {
            write_json_rows(out, &records, |record, page| {
                R::row(&reader, record, source_of(record).to_owned()).append_to(page);
                Ok(())
            })?;
        } else {
            if records.len() > map.functions.len() {
                reader.names.expect_many();
            }
            write_table::<R>(out, &reader, &records, source_of)?;
        }
        let what = format!("no {} match", R::NAME);
        Ok(QueryStatus::found_if(!records.is_empty(), || self.subject.not_found(&map, &what)))
    }

    fn choose<'a, R: TableQuery>(&self, reader: &Reader<'a>, report: &R) -> Result<Vec<&'a R::Record>> {
        let map = reader.map;
        ensure!(
            self.object.is_none() || !map.sections.is_empty(),
            "{}: only a map knows the input objects; link again with --ldmark-emit={}",
            self.subject,
            table_name(R::TABLE)
        );
        let mut ranges = R::ranges(map, &self.function);
        if let Some(addresses) = &self.addresses {
            let limits = reader.places.ranges(addresses);
            ranges = ranges.iter().flat_map(|range| clipped(range, &limits)).collect();
        }
        let keeps = report.filter(map);
        let placed = ranges.into_par_iter().flat_map(|range| R::within(map, range));
        Ok(placed.filter(|record| self.is_in_object(map, R::address(record)) && keeps(record)).collect())
    }

    fn is_in_object(&self, map: &Document, address: Address) -> bool {
        let Some(pattern) = &self.object else { return true };
        map.section_at(address).is_some_and(|section| pattern.matches(map.bytes(section.object)))
    }
}

/// The parts of `range` that lie within `limits`, which are sorted.
fn clipped(range: &Range<Address>, limits: &[Range<Address>]) -> Vec<Range<Address>> {
    let later = limits[limits.partition_point(|limit| limit.end <= range.start)..].iter();
    let overlapping = later.take_while(|limit| limit.start < range.end);
    overlapping.map(|limit| range.start.max(limit.start)..range.end.min(limit.end)).collect()
}

fn write_table<'s, R: TableQuery>(
    out: &mut Out,
    reader: &Reader,
    records: &[&R::Record],
    source_of: impl Fn(&R::Record) -> &'s str + Sync,
) -> std::io::Result<()> {
    let map = reader.map;
    let has_members = map.sections.iter().any(|section| section.object != map.output.path);
    let headings = [&["OBJECT", "SECTION", "ADDRESS"], R::HEADINGS, &["SOURCE"]].concat();
    table::write(out, &headings, records, |record, cells| {
        let address = R::address(record);
        let section = reader.places.section(address);
        let object = if has_members { section.map(|section| section.object) } else { None };
        cells.push_string(map, object.unwrap_or_default());
        cells.push_string(map, section.map(|section| section.section).unwrap_or_default());
        cells.push_address(reader.places.shown(address));
        R::fill(reader, record, cells);
        cells.push_text(source_of(record));
    })
}
