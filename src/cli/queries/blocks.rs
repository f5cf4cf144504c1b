//! `ldmark blocks`

use std::ops::Range;

use serde::Serialize;

use super::records::{Records, Report};
use super::table::optional;
use crate::map::rows::BlockRow;
use crate::map::{Address, Block, Document, Tables};
use crate::query::names::Names;

/// List basic blocks with their sizes and fixup counts (link with emit=blocks)
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark blocks app --function 'parse_*'\n  ldmark blocks app --min-size 64 --json")]
pub struct Blocks {
    #[command(flatten)]
    pub(super) records: Records,
    /// Only blocks of at least this many bytes
    #[arg(long, value_name = "BYTES")]
    min_size: Option<u32>,
}

impl Report<7> for Blocks {
    type Record = Block;
    const TABLE: Tables = Tables::BLOCKS;
    const HEADINGS: [&str; 7] = ["ADDRESS", "SIZE", "FIXUPS", "ID", "FUNCTION", "SUCCESSORS", "SOURCE"];

    fn within<'a>(map: &'a Document, range: Range<Address>) -> &'a [Block] {
        map.blocks_in(range)
    }

    fn address(block: &Block) -> Address {
        block.address
    }

    fn keeps(&self, _map: &Document, block: &Block) -> bool {
        self.min_size.is_none_or(|least| block.size >= least)
    }

    fn cells(map: &Document, names: &Names, block: &Block, source: String) -> [String; 7] {
        [
            block.address.to_string(),
            block.size.to_string(),
            block.fixups.to_string(),
            optional((block.id != Block::DECODED).then_some(block.id)),
            names.get(block.function),
            map.successors_of(block).iter().map(Address::to_string).collect::<Vec<_>>().join(" "),
            source,
        ]
    }

    fn row(map: &Document, block: &Block, source: String) -> impl Serialize {
        BlockRow { source: source.into(), ..BlockRow::of(map, block) }
    }
}
