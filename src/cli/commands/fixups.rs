//! `ldmark fixups`

use std::ops::Range;

use crate::cli::output::table::Cells;
use crate::cli::records::{Reader, Records, TableQuery};
use crate::map::json_text::JsonText;
use crate::map::rows::FixupRow;
use crate::map::{self, Address, Document, Fixup, FixupView, Part, Tables};
use crate::query::{Pattern, SymbolFilter, meaning, position};

/// List the operands that hold an address or a distance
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
    /// Only the inputs' relocations, what the assembler resolved, or what the linker made itself
    #[arg(long)]
    origin: Option<OriginFilter>,
    /// Only instructions that the linker rewrote
    #[arg(long)]
    relaxed: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OriginFilter {
    Relocation,
    Assembler,
    Linker,
}

impl OriginFilter {
    fn describes(self, fixup: &Fixup) -> bool {
        fixup.origin()
            == match self {
                OriginFilter::Relocation => map::Origin::Relocation,
                OriginFilter::Assembler => map::Origin::Assembler,
                OriginFilter::Linker => map::Origin::Linker,
            }
    }
}

impl TableQuery for Fixups {
    type Record = Fixup;
    const NAME: &str = "fixups";
    const TABLE: Tables = Tables::FIXUPS;
    const HEADINGS: &[&str] = &["SIZE", "TYPE", "ENCODING", "TARGET", "REMARK", "IN", "SYMBOL"];

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Fixup] {
        map.fixups_in(range)
    }

    fn address(fixup: &Fixup) -> Address {
        fixup.address
    }

    fn filter(&self, map: &Document) -> impl Fn(&Fixup) -> bool + Sync {
        let symbol = self.symbol.as_ref().map(|pattern| SymbolFilter::new(map, std::slice::from_ref(pattern)));
        move |fixup| {
            self.origin.is_none_or(|origin| origin.describes(fixup))
                && (!self.relaxed || fixup.has(Fixup::RELAXED))
                && self.kind.as_ref().is_none_or(|pattern| pattern.matches(map.bytes(fixup.kind)))
                && symbol.as_ref().is_none_or(|filter| filter.matches(map, fixup.symbol, fixup.target()))
        }
    }

    fn fill(reader: &Reader, fixup: &Fixup, cells: &mut Cells) {
        let view = FixupView::of(reader.map, fixup);
        cells.push(view.size);
        match view.origin {
            map::Origin::Assembler | map::Origin::Decoded => cells.push(format_args!("({})", view.origin.name())),
            _ => cells.push_text(&view.kind),
        }
        cells.push(view.encoding.name());
        cells.push_text(&view.target.map(|target| reader.places.spell(fixup.address, target)).unwrap_or_default());
        cells.push_words([
            (view.origin == map::Origin::Linker, "linker"),
            (view.part != Part::Whole, view.part.name()),
            (view.via_got, "via-got"),
            (view.relaxed, "relaxed"),
        ]);
        cells.push_optional(position(reader.map, &reader.names, fixup.address));
        cells.push(meaning(&reader.names, fixup));
    }

    fn row<'a>(reader: &Reader<'a>, fixup: &Fixup, source: String) -> impl JsonText + use<'a> {
        let places = reader.places;
        let mut row = FixupRow::of(reader.map, fixup);
        row.address = places.shown_hex(row.address).unwrap_or_default();
        row.target = row.target.and_then(|target| places.shown_hex(target));
        row.source = source.into();
        let mut located = reader.locate(fixup.address, row);
        located.target_section = fixup.target().and_then(|target| places.other_section(fixup.address, target));
        located
    }
}
