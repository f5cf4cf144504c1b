//! `ldmark fixups`

use std::ops::Range;

use serde::Serialize;

use super::records::{Records, Report};
use super::table::{optional, words};
use crate::map::rows::FixupRow;
use crate::map::{Address, Document, Fixup, Tables};
use crate::query::names::Names;
use crate::query::{Pattern, meaning, position};

/// List the operands that hold an address or a distance (link with emit=fixups)
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark fixups app --function main\n  \
                        ldmark fixups app --symbol counter --origin relocation --json")]
pub struct Fixups {
    #[command(flatten)]
    pub(super) records: Records,
    /// Only references to symbols with this name or glob
    #[arg(long, value_name = "GLOB")]
    symbol: Option<Pattern>,
    /// Only fixups whose type matches, as in 'R_X86_64_*GOT*'
    #[arg(long = "type", value_name = "GLOB")]
    kind: Option<Pattern>,
    /// Only what the linker resolved, or only what the assembler did
    #[arg(long)]
    origin: Option<Origin>,
    /// Only instructions that the linker rewrote
    #[arg(long)]
    relaxed: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Origin {
    Relocation,
    Assembler,
}

impl Report<9> for Fixups {
    type Record = Fixup;
    const TABLE: Tables = Tables::FIXUPS;
    const HEADINGS: [&str; 9] = ["ADDRESS", "SIZE", "TYPE", "ENCODING", "TARGET", "REMARK", "IN", "SYMBOL", "SOURCE"];

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Fixup] {
        map.fixups_in(range)
    }

    fn address(fixup: &Fixup) -> Address {
        fixup.address
    }

    fn keeps(&self, map: &Document, fixup: &Fixup) -> bool {
        self.origin.is_none_or(|origin| (origin == Origin::Assembler) == fixup.has(Fixup::BY_ASSEMBLER))
            && (!self.relaxed || fixup.has(Fixup::RELAXED))
            && self.kind.as_ref().is_none_or(|pattern| pattern.matches(map.bytes(fixup.kind)))
            && self.symbol.as_ref().is_none_or(|pattern| pattern.matches_symbol(map.bytes(fixup.symbol)))
    }

    fn cells(map: &Document, names: &Names, fixup: &Fixup, source: String) -> [String; 9] {
        let row = FixupRow::of(map, fixup);
        [
            fixup.address.to_string(),
            fixup.size.to_string(),
            if fixup.has(Fixup::BY_ASSEMBLER) { "(assembler)".into() } else { row.r#type.into() },
            row.encoding.into(),
            optional(fixup.target()),
            words([(!row.part.is_empty(), &row.part), (row.via_got, "via-got"), (row.relaxed, "relaxed")]),
            optional(position(map, names, fixup.address)),
            meaning(names, fixup),
            source,
        ]
    }

    fn row(map: &Document, fixup: &Fixup, source: String) -> impl Serialize {
        FixupRow { source: source.into(), ..FixupRow::of(map, fixup) }
    }
}
