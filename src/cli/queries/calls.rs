//! `ldmark calls`

use std::ops::Range;

use serde::Serialize;

use super::records::{Records, Report};
use super::table::{optional, words};
use crate::map::rows::CallRow;
use crate::map::{Address, Call, Document, Tables};
use crate::query::Pattern;
use crate::query::names::Names;

/// List call sites and their return addresses (link with emit=calls)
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
    kind: Vec<Kind>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Direct,
    Indirect,
    Tail,
    Returning,
    Virtual,
    LikelyVirtual,
}

impl Kind {
    fn describes(self, call: &Call) -> bool {
        match self {
            Kind::Direct => !call.has(Call::INDIRECT),
            Kind::Indirect => call.has(Call::INDIRECT),
            Kind::Tail => call.has(Call::TAIL),
            Kind::Returning => !call.has(Call::TAIL),
            Kind::Virtual => call.has(Call::VIRTUAL),
            Kind::LikelyVirtual => call.has(Call::LIKELY_VIRTUAL) && !call.has(Call::VIRTUAL),
        }
    }
}

impl Report<8> for Calls {
    type Record = Call;
    const TABLE: Tables = Tables::CALLS;
    const HEADINGS: [&str; 8] = ["ADDRESS", "RETURN", "KIND", "SLOT", "CLASS", "FUNCTION", "CALLEE", "SOURCE"];

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Call] {
        map.calls_in(range)
    }

    fn address(call: &Call) -> Address {
        call.address
    }

    fn keeps(&self, map: &Document, call: &Call) -> bool {
        (self.kind.is_empty() || self.kind.iter().any(|kind| kind.describes(call)))
            && self.callee.as_ref().is_none_or(|pattern| pattern.matches_symbol(map.bytes(call.callee)))
    }

    fn cells(map: &Document, names: &Names, call: &Call, source: String) -> [String; 8] {
        let (row, callee) = (CallRow::of(map, call), names.get(call.callee));
        [
            call.address.to_string(),
            optional(call.return_address()),
            words([(true, if row.dispatch.is_empty() { &row.kind } else { &row.dispatch }), (row.tail, "tail")]),
            optional(row.slot),
            row.class.into(),
            names.get(call.function),
            if callee.is_empty() { optional(row.target.map(|_| call.target)) } else { callee },
            source,
        ]
    }

    fn row(map: &Document, call: &Call, source: String) -> impl Serialize {
        CallRow { source: source.into(), ..CallRow::of(map, call) }
    }
}
