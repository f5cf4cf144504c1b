//! A function's basic blocks: the map's when it has them, and otherwise those that the listing itself shows.

use super::body::Body;
use super::source::Piece;
use super::unit::Unit;
use crate::arch::{Flow, Instruction};
use crate::elf::Address;
use crate::map::Tables;

#[derive(Clone, Copy, serde::Serialize)]
pub struct Extent {
    pub size: u64,
    pub fixups: usize,
}

/// Each block with its address, in order.
pub fn of(unit: &Unit, piece: &Piece, body: &Body) -> Vec<(Address, Extent)> {
    if let Some(map) = unit.source.map(piece).filter(|map| map.tables.has(Tables::BLOCKS)) {
        let blocks = map.blocks_in(piece.range()).iter();
        return blocks.map(|it| (it.address, Extent { size: it.size.into(), fixups: it.fixups as usize })).collect();
    }
    let is_data = |instruction: &Instruction| instruction.flow == Flow::Invalid;
    let continues = |last: &Instruction, next: &Instruction| {
        !last.ends_block() && is_data(last) == is_data(next) && body.labels.binary_search(&next.address).is_err()
    };
    let mut is_reached = true;
    let block = |run: &[Instruction]| {
        let (first, last) = (run.first()?, run.last()?);
        let size = last.end().since(first.address);
        let is_entered = is_reached || body.labels.binary_search(&first.address).is_ok();
        let is_filler =
            is_data(first) || !is_entered && unit.is_padding(piece.code().from(first.address).take(size).bytes);
        is_reached = !is_filler && last.falls_through();
        (!is_filler)
            .then(|| (first.address, Extent { size, fixups: body.operands_in(first.address..last.end()).len() }))
    };
    body.instructions.chunk_by(continues).filter_map(block).collect()
}
