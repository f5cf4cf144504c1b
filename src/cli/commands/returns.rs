//! `ldmark returns`

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::cli::output::{Out, QueryStatus, table, write_json_array, write_json_rows_by};
use crate::cli::subject::Subject;
use crate::map::rows::Hex;
use crate::map::{Address, Call, Document, Function, MapFile, ReturnSets, ReturnSite, Tables};
use crate::query::names::Names;
use crate::query::vtables::VirtualCallers;
use crate::query::{Pattern, functions_matching};
use crate::tables::returns::{CallGraph, INGREDIENTS};

/// A row may list a great many addresses, and some dozens of tasks are in memory at once.
const ROWS_PER_TASK: usize = 16;

/// List where each function may return to (link with emit=returns)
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

/// The sets, ready to be listed.
struct Lister {
    sets: ReturnSets,
    /// The sites again, sorted by group.
    by_group: Vec<ReturnSite>,
    virtuals: Option<(VirtualCallers, CallGraph)>,
}

#[derive(Default)]
struct Returns {
    /// Sorted.
    addresses: Vec<Address>,
    /// It may also return to any shared address, or to another module.
    address_taken: bool,
    /// Where only vtables take its address: the return addresses of the virtual calls that can reach it, sorted.
    virtual_addresses: Option<Vec<Address>>,
}

impl Lister {
    fn new(sets: ReturnSets, virtuals: Option<(VirtualCallers, CallGraph)>) -> Lister {
        let mut by_group = sets.sites.clone();
        by_group.sort_by_key(|site| site.group);
        Lister { sets, by_group, virtuals }
    }

    fn returns_of(&self, function: &Function) -> Returns {
        let Some(set) = self.sets.set_at(function.address) else { return Returns::default() };
        let mut addresses = Vec::new();
        for groups in &set.groups {
            let later = &self.by_group[self.by_group.partition_point(|site| site.group < *groups.start())..];
            addresses.extend(later.iter().take_while(|site| site.group <= *groups.end()).map(|site| site.address));
        }
        addresses.sort_unstable();
        let mut virtual_addresses = None;
        if let Some((virtuals, graph)) = &self.virtuals
            && set.shared
        {
            virtual_addresses = virtuals.return_addresses(&graph.taken_donors(set));
        }
        Returns { addresses, address_taken: set.shared, virtual_addresses }
    }
}

impl ReturnsQuery {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let file = self.subject.open()?;
        let map = &file.document();
        let lister = self.lister(&file, map)?;
        if self.shared {
            let shared = lister.sets.sites.iter().filter(|site| site.shared);
            return self.write_shared(out, &shared.map(|site| site.address).collect::<Vec<_>>());
        }
        let functions = if self.function.is_empty() {
            map.functions.iter().collect()
        } else {
            functions_matching(map, &self.function)
        };
        if self.json {
            let row = |function: &&Function, page: &mut Vec<u8>| {
                Ok(serde_json::to_writer(page, &json_row(map, function, &lister.returns_of(function)))?)
            };
            write_json_rows_by(ROWS_PER_TASK, out, &functions, row)?;
        } else {
            let names = Names::new(map, !self.no_demangle);
            let headings = ["ADDRESS", "FUNCTION", "REMARK", "RETURNS TO", "VIRTUAL"];
            table::write_by(ROWS_PER_TASK, out, &headings, &functions, |function, cells| {
                let returns = lister.returns_of(function);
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

    /// From the link's own sets if it made them, and else from its other tables.
    fn lister(&self, file: &MapFile, map: &Document) -> Result<Lister> {
        let subject = &self.subject;
        let has_ingredients = map.tables.0 & INGREDIENTS.0 == INGREDIENTS.0
            && map.sections.iter().all(|section| section.alignment().is_some());
        let can_work_out = has_ingredients && map.has_names() && file.program.is_some();
        let has_virtual_calls = map.calls.iter().any(|call| call.has(Call::VIRTUAL));
        if map.tables.has(Tables::RETURNS) && !(can_work_out && has_virtual_calls) {
            let sets = ReturnSets::decode(&map.returns);
            return Ok(Lister::new(sets.with_context(|| format!("{subject}: its return sets are damaged"))?, None));
        }
        ensure!(
            has_ingredients,
            "{subject}: the map has no return sets; link again with --ldmark-emit=returns, or with \
             --ldmark-emit=calls,blocks,fixups"
        );
        ensure!(
            map.has_names(),
            "{subject}: the embedded table has no return sets, and no names to work them out with; pass the sidecar as \
             --map, or link again with --ldmark-emit=returns"
        );
        subject.with_image(file, |image, _| {
            let graph = CallGraph::of(map, image)?;
            Ok(Lister::new(graph.sets.clone(), VirtualCallers::of(map, image).map(|virtuals| (virtuals, graph))))
        })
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
