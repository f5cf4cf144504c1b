//! `ldmark returns`

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use crate::cli::output::{Out, QueryStatus, table, write_json_array, write_json_rows_by};
use crate::cli::subject::Subject;
use crate::map::rows::Hex;
use crate::map::{Address, Document, Function, Tables};
use crate::query::names::Names;
use crate::query::returns::{CallGraph, Returns};
use crate::query::vtables::VirtualCallers;
use crate::query::{Pattern, functions_matching};

/// A row may list a great many addresses, and some dozens of tasks are in memory at once.
const ROWS_PER_TASK: usize = 16;

/// List where each function may return to (link with emit=calls,blocks,fixups)
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark returns app --function parse\n  ldmark returns app --shared --json")]
pub struct ReturnsQuery {
    #[command(flatten)]
    subject: Subject,
    /// Only functions with this name or glob, mangled or demangled. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    function: Vec<Pattern>,
    /// List instead the return addresses that all address-taken functions share
    #[arg(long, conflicts_with = "function")]
    shared: bool,
    /// Print a JSON array, one function a line
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

#[derive(Serialize)]
struct ReturnsRow<'a> {
    function: Cow<'a, str>,
    address: Hex,
    return_addresses: Vec<Hex>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    address_taken: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    virtual_return_addresses: Option<Vec<Hex>>,
}

impl ReturnsQuery {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let file = self.subject.open()?;
        let map = &file.document();
        self.require_whole(map)?;
        if self.shared {
            return self.write_shared(out, &CallGraph::of(map, None).shared_addresses());
        }
        let mut virtuals = None;
        if file.program.is_some() {
            virtuals = self.subject.with_image(&file, |image, _| Ok(VirtualCallers::of(map, image)))?;
        }
        let functions = if self.function.is_empty() {
            map.functions.iter().collect()
        } else {
            functions_matching(map, &self.function)
        };
        let graph = CallGraph::of(map, virtuals);
        if self.json {
            let row = |function: &&Function, page: &mut Vec<u8>| {
                Ok(serde_json::to_writer(page, &json_row(map, function, &graph.returns_of(function)))?)
            };
            write_json_rows_by(ROWS_PER_TASK, out, &functions, row)?;
        } else {
            let names = Names::new(map, !self.no_demangle);
            let headings = ["ADDRESS", "FUNCTION", "REMARK", "RETURNS TO", "VIRTUAL"];
            table::write_by(ROWS_PER_TASK, out, &headings, &functions, |function, cells| {
                let returns = graph.returns_of(function);
                cells.push(function.address);
                cells.push(names.get(function.name));
                cells.push_words([(returns.address_taken, "address-taken")]);
                cells.push(spaced(&returns.addresses));
                cells.push_optional(returns.virtual_addresses.as_deref().map(spaced));
            })?;
        }
        Ok(QueryStatus::found_if(!functions.is_empty(), || format!("{}: no function matches", self.subject)))
    }

    fn write_shared(&self, out: &mut Out, addresses: &[Address]) -> Result<QueryStatus> {
        if self.json {
            write_json_array(out, addresses, |address| Hex(address.0))?;
        } else {
            table::write(out, &["RETURNS TO"], addresses, |address, cells| cells.push(address))?;
        }
        Ok(QueryStatus::found_if(!addresses.is_empty(), || format!("{}: no return address is shared", self.subject)))
    }

    /// A set that lacks an address would make a check kill a correct program.
    fn require_whole(&self, map: &Document) -> Result<()> {
        let subject = &self.subject;
        ensure!(
            Tables::ANALYSES.iter().all(|(table, _)| map.tables.has(*table))
                && map.sections.iter().all(|section| section.alignment().is_some()),
            "{subject}: this needs all three tables; link again with --ldmark-emit=calls,blocks,fixups"
        );
        if let Some(span) = map.uncovered.first() {
            bail!(
                "{subject}: the code at {} is not covered, so its calls are unknown: {}",
                span.address,
                map.string(span.text)
            );
        }
        Ok(())
    }
}

fn json_row<'a>(map: &'a Document, function: &Function, returns: &Returns) -> ReturnsRow<'a> {
    ReturnsRow {
        function: map.string(function.name),
        address: Hex(function.address.0),
        return_addresses: in_hex(&returns.addresses),
        address_taken: returns.address_taken,
        virtual_return_addresses: returns.virtual_addresses.as_deref().map(in_hex),
    }
}

fn in_hex(addresses: &[Address]) -> Vec<Hex> {
    addresses.iter().map(|address| Hex(address.0)).collect()
}

fn spaced(addresses: &[Address]) -> String {
    addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(" ")
}
