//! `ldmark functions`

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashSet;

use crate::cli::output::located::Located;
use crate::cli::output::table::Cells;
use crate::cli::records::{Reader, Records, TableQuery};
use crate::map::json_text::JsonText;
use crate::map::rows::FunctionRow;
use crate::map::{Address, Document, Function, Tables};
use crate::query::{EVERYWHERE, Pattern, functions_matching};

/// List functions with their sizes and other names
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ldmark functions app --function '*_Handler'\n  ldmark functions app --min-size 4096 --json"
)]
pub struct Functions {
    #[command(flatten)]
    pub(super) records: Records,
    /// Only functions of at least this many bytes
    #[arg(long, value_name = "BYTES")]
    min_size: Option<u64>,
}

impl TableQuery for Functions {
    type Record = Function;
    const NAME: &str = "functions";
    const TABLE: Tables = Tables::CALLS;
    const HEADINGS: &[&str] = &["SIZE", "REMARK", "FUNCTION", "ALIASES"];

    /// Each table comes with the functions.
    fn table(present: Tables) -> Tables {
        Tables::ANALYSES.iter().map(|(table, _)| *table).find(|table| present.has(*table)).unwrap_or(Self::TABLE)
    }

    /// Folded functions share their addresses, so only the filter can tell them apart.
    fn ranges(_map: &Document, _functions: &[Pattern]) -> Vec<Range<Address>> {
        vec![EVERYWHERE]
    }

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Function] {
        map.functions_in(range)
    }

    fn address(function: &Function) -> Address {
        function.address
    }

    fn filter(&self, map: &Document) -> impl Fn(&Function) -> bool + Sync {
        let patterns = &self.records.function;
        let matching = if patterns.is_empty() { Vec::new() } else { functions_matching(map, patterns) };
        let chosen: HashSet<_> = matching.iter().map(|function| (function.address, function.name)).collect();
        move |function| {
            self.min_size.is_none_or(|least| function.size >= least)
                && (patterns.is_empty() || chosen.contains(&(function.address, function.name)))
        }
    }

    fn fill(reader: &Reader, function: &Function, cells: &mut Cells) {
        let mut aliases: Vec<Cow<str>> =
            reader.map.aliases_of(function).iter().map(|alias| reader.names.get(alias.name)).collect();
        aliases.sort_unstable();
        cells.push(function.size);
        cells.push_words([
            (function.has(Function::THUMB), "thumb"),
            (function.has(Function::ADDRESS_TAKEN), "address-taken"),
        ]);
        cells.push_name(&reader.names, function.name);
        cells.push_text(&aliases.join(", "));
    }

    fn row<'a>(reader: &Reader<'a>, function: &Function, source: String) -> impl JsonText + use<'a> {
        let mut located = row(reader, function);
        located.row.source = source.into();
        located
    }
}

fn row<'a>(reader: &Reader<'a>, function: &Function) -> Located<'a, FunctionRow<'a>> {
    let mut located = reader.locate(function.address, FunctionRow::of(reader.map, function));
    located.row.address = reader.places.shown_hex(located.row.address).unwrap_or_default();
    located
}
