//! `ldmark blocks`

use std::ops::Range;

use crate::cli::output::located::Located;
use crate::cli::output::table::Cells;
use crate::cli::records::{Reader, Records, TableQuery};
use crate::map::json_text::JsonText;
use crate::map::rows::BlockRow;
use crate::map::{Address, Block, BlockView, Document, Tables};

/// List basic blocks with their sizes and fixup counts
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark blocks app --function 'parse_*'\n  ldmark blocks app --min-size 64 --json")]
pub struct Blocks {
    #[command(flatten)]
    pub(super) records: Records,
    /// Only blocks of at least this many bytes
    #[arg(long, value_name = "BYTES")]
    min_size: Option<u32>,
}

impl TableQuery for Blocks {
    type Record = Block;
    const NAME: &str = "blocks";
    const TABLE: Tables = Tables::BLOCKS;
    const HEADINGS: &[&str] = &["SIZE", "FIXUPS", "ID", "REMARK", "FUNCTION", "SUCCESSORS"];

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Block] {
        map.blocks_in(range)
    }

    fn address(block: &Block) -> Address {
        block.address
    }

    fn filter(&self, _map: &Document) -> impl Fn(&Block) -> bool + Sync {
        |block| self.min_size.is_none_or(|least| block.size >= least)
    }

    fn fill(reader: &Reader, block: &Block, cells: &mut Cells) {
        let view = BlockView::of(reader.map, block);
        let successors: Vec<String> =
            view.successors.iter().map(|to| reader.places.spell(block.address, *to)).collect();
        cells.push(view.size);
        cells.push(view.fixups);
        cells.push_optional(view.id);
        cells.push_words([(view.open, "open"), (view.landing_pad, "landing-pad")]);
        cells.push_name(&reader.names, block.function);
        cells.push_text(&successors.join(" "));
    }

    fn row<'a>(reader: &Reader<'a>, block: &Block, source: String) -> impl JsonText + use<'a> {
        let mut located = row(reader, block);
        located.row.source = source.into();
        located
    }
}

pub fn row<'a>(reader: &Reader<'a>, block: &Block) -> Located<'a, BlockRow<'a>> {
    let Reader { map, places, .. } = *reader;
    let mut located = reader.locate(block.address, BlockRow::of(map, block));
    let row = &mut located.row;
    row.address = places.shown_hex(row.address).unwrap_or_default();
    row.successors = row.successors.iter().filter_map(|successor| places.shown_hex(*successor)).collect();
    let successors = map.successors_of(block);
    if successors.iter().any(|successor| places.other_section(block.address, *successor).is_some()) {
        let sections = successors.iter().filter_map(|successor| places.section(*successor));
        located.successor_sections = sections.map(|section| map.string(section.section)).collect();
    }
    located
}
