//! `ldmark calls`

use std::ops::Range;

use crate::cli::output::located::Located;
use crate::cli::output::table::Cells;
use crate::cli::records::{Reader, Records, TableQuery};
use crate::map::json_text::JsonText;
use crate::map::rows::CallRow;
use crate::map::{Address, Call, CallView, Dispatch, Document, Tables, Text};
use crate::query::{Pattern, SymbolFilter};

/// List call sites and their return addresses
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark calls app --function main\n  ldmark calls app --callee 'mem*' --lines\n  \
                        ldmark calls app --kind virtual,likely-virtual --json")]
pub struct Calls {
    #[command(flatten)]
    pub(super) records: Records,
    /// Only calls of functions with this name or glob
    #[arg(long, value_name = "GLOB")]
    callee: Option<Pattern>,
    /// Only calls of any of these kinds
    #[arg(long, value_delimiter = ',')]
    kind: Vec<KindFilter>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KindFilter {
    Direct,
    Indirect,
    Tail,
    Returning,
    Virtual,
    LikelyVirtual,
}

impl KindFilter {
    fn describes(self, call: &Call) -> bool {
        match self {
            KindFilter::Direct => !call.has(Call::INDIRECT),
            KindFilter::Indirect => call.has(Call::INDIRECT),
            KindFilter::Tail => call.has(Call::TAIL),
            KindFilter::Returning => !call.has(Call::TAIL),
            KindFilter::Virtual => call.has(Call::VIRTUAL),
            KindFilter::LikelyVirtual => call.has(Call::LIKELY_VIRTUAL) && !call.has(Call::VIRTUAL),
        }
    }
}

impl TableQuery for Calls {
    type Record = Call;
    const NAME: &str = "calls";
    const TABLE: Tables = Tables::CALLS;
    const HEADINGS: &[&str] = &["RETURN", "KIND", "SLOT", "CLASS", "FUNCTION", "CALLEE"];

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Call] {
        map.calls_in(range)
    }

    fn address(call: &Call) -> Address {
        call.address
    }

    fn filter(&self, map: &Document) -> impl Fn(&Call) -> bool + Sync {
        let callee = self.callee.as_ref().map(|pattern| SymbolFilter::new(map, std::slice::from_ref(pattern)));
        move |call| {
            (self.kind.is_empty() || self.kind.iter().any(|kind| kind.describes(call)))
                && callee.as_ref().is_none_or(|filter| {
                    filter.matches(map, call.callee, (!call.has(Call::INDIRECT)).then_some(call.target))
                })
        }
    }

    fn fill(reader: &Reader, call: &Call, cells: &mut Cells) {
        let kind = match CallView::dispatch_of(call) {
            Some(Dispatch::Virtual) => "virtual",
            Some(Dispatch::LikelyVirtual) => "likely-virtual",
            None if call.has(Call::INDIRECT) => "indirect",
            None => "direct",
        };
        cells.push_address(call.return_address().and_then(|address| reader.places.shown(address)));
        cells.push_words([(true, kind), (call.has(Call::TAIL), "tail")]);
        cells.push_optional(call.has(Call::HAS_SLOT).then_some(call.slot));
        cells.push_string(reader.map, call.class);
        cells.push_name(&reader.names, call.function);
        if call.callee == Text::default() && !call.has(Call::INDIRECT) {
            cells.push_text(&reader.places.spell(call.address, call.target));
        } else {
            cells.push_name(&reader.names, call.callee);
        }
    }

    fn row<'a>(reader: &Reader<'a>, call: &Call, source: String) -> impl JsonText + use<'a> {
        let mut located = row(reader, call);
        located.row.source = source.into();
        located
    }
}

pub fn row<'a>(reader: &Reader<'a>, call: &Call) -> Located<'a, CallRow<'a>> {
    let places = reader.places;
    let mut located = reader.locate(call.address, CallRow::of(reader.map, call));
    let row = &mut located.row;
    row.address = places.shown_hex(row.address).unwrap_or_default();
    row.return_address = row.return_address.and_then(|address| places.shown_hex(address));
    if let Some(target) = row.target {
        row.target = places.shown_hex(target);
        located.target_section = places.other_section(call.address, call.target);
    }
    located
}
