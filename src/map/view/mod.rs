//! A whole map, as views of its records. A table that the link did not make is `None`, so that "not looked for" cannot
//! be taken for "none found".

pub(super) mod records;

use std::ops::Range;

use super::{
    BlockView, CallView, Coverage, Document, FixupView, FunctionView, MarkView, OutputView, PieceView, PlacedView,
    ReturnSets, Tables, UncoveredView,
};
use crate::format::Address;

/// Records come in the order of their addresses, and searches take O(log n).
#[derive(Clone)]
pub struct MapView<'a> {
    map: Document<'a>,
}

impl<'a> MapView<'a> {
    pub fn new(map: Document<'a>) -> MapView<'a> {
        MapView { map }
    }

    pub fn output(&self) -> OutputView<'_> {
        OutputView::of(&self.map)
    }

    /// Every copy of every mark: the live ones by address, and then the others.
    pub fn marks(&self) -> impl ExactSizeIterator<Item = MarkView<'_>> {
        self.map.marks.iter().map(|mark| MarkView::of(&self.map, mark))
    }

    /// The live copies of a mark.
    pub fn marks_named(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = MarkView<'_>> {
        self.map.marks_named(name.as_ref()).map(|mark| MarkView::of(&self.map, mark))
    }

    /// The live marks in a range of addresses.
    pub fn marks_in(&self, range: Range<Address>) -> impl ExactSizeIterator<Item = MarkView<'_>> {
        self.map.marks_in(range).iter().map(|mark| MarkView::of(&self.map, mark))
    }

    /// Present if the link had `emit=calls`.
    pub fn calls(&self) -> Option<CallTable<'_>> {
        self.map.tables.has(Tables::CALLS).then_some(CallTable { map: &self.map })
    }

    /// Present if the link had `emit=blocks`.
    pub fn blocks(&self) -> Option<BlockTable<'_>> {
        self.map.tables.has(Tables::BLOCKS).then_some(BlockTable { map: &self.map })
    }

    /// Present if the link had `emit=fixups`.
    pub fn fixups(&self) -> Option<FixupTable<'_>> {
        self.map.tables.has(Tables::FIXUPS).then_some(FixupTable { map: &self.map })
    }

    /// Present if the link had any `emit`.
    pub fn functions(&self) -> Option<FunctionTable<'_>> {
        self.map.tables.has_analysis().then_some(FunctionTable { map: &self.map })
    }

    /// The input sections of code. Present if the link had any `emit`.
    pub fn sections(&self) -> Option<impl ExactSizeIterator<Item = PlacedView<'_>>> {
        let sections = self.map.sections.iter().map(|placed| PlacedView::of(&self.map, placed));
        self.map.tables.has_analysis().then_some(sections)
    }

    /// Present if the link had `emit=blocks,fixups`, and was for a CPU that ldmark can shuffle.
    pub fn pieces(&self) -> Option<impl ExactSizeIterator<Item = PieceView>> {
        let pieces = self.map.pieces.iter().map(|piece| PieceView::of(&self.map, piece));
        self.map.shuffling.is_some().then_some(pieces)
    }

    /// Present if the link had `emit=returns`. Each call decodes them anew.
    pub fn return_sets(&self) -> Option<ReturnSets> {
        ReturnSets::decode(&self.map.returns)
    }

    /// See [`Document::original_address`].
    pub fn original_address(&self, address: Address) -> Option<Address> {
        self.map.original_address(address)
    }

    /// The data among the code. Present if the link had any `emit`.
    pub fn data(&self) -> Option<impl ExactSizeIterator<Item = Range<Address>>> {
        let ranges = self.map.data.iter().map(|span| span.address..span.address + span.size);
        self.map.tables.has_analysis().then_some(ranges)
    }

    /// Present if the link had any `emit`.
    pub fn uncovered(&self) -> Option<impl ExactSizeIterator<Item = UncoveredView<'_>>> {
        let uncovered = self.map.uncovered.iter().map(|span| UncoveredView::of(&self.map, span));
        self.map.tables.has_analysis().then_some(uncovered)
    }

    /// Present if the link had any `emit`.
    pub fn coverage(&self) -> Option<Coverage> {
        self.map.tables.has_analysis().then_some(self.map.coverage)
    }
}

#[derive(Clone, Copy)]
pub struct CallTable<'a> {
    map: &'a Document<'a>,
}

impl<'a> CallTable<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = CallView<'a>> {
        self.map.calls.iter().map(|call| CallView::of(self.map, call))
    }

    /// The calls that start in a range of addresses.
    pub fn within(self, range: Range<Address>) -> impl ExactSizeIterator<Item = CallView<'a>> {
        self.map.calls_in(range).iter().map(|call| CallView::of(self.map, call))
    }

    pub fn returning_to(self, address: Address) -> Option<CallView<'a>> {
        self.map.call_returning_to(address).map(|call| CallView::of(self.map, call))
    }
}

#[derive(Clone, Copy)]
pub struct BlockTable<'a> {
    map: &'a Document<'a>,
}

impl<'a> BlockTable<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = BlockView<'a>> {
        self.map.blocks.iter().map(|block| BlockView::of(self.map, block))
    }

    /// The blocks that start in a range of addresses.
    pub fn within(self, range: Range<Address>) -> impl ExactSizeIterator<Item = BlockView<'a>> {
        self.map.blocks_in(range).iter().map(|block| BlockView::of(self.map, block))
    }

    pub fn containing(self, address: Address) -> Option<BlockView<'a>> {
        self.map.block_at(address).map(|block| BlockView::of(self.map, block))
    }
}

#[derive(Clone, Copy)]
pub struct FixupTable<'a> {
    map: &'a Document<'a>,
}

impl<'a> FixupTable<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = FixupView<'a>> {
        self.map.fixups.iter().map(|fixup| FixupView::of(self.map, fixup))
    }

    /// The fixups whose fields start in a range of addresses.
    pub fn within(self, range: Range<Address>) -> impl ExactSizeIterator<Item = FixupView<'a>> {
        self.map.fixups_in(range).iter().map(|fixup| FixupView::of(self.map, fixup))
    }
}

#[derive(Clone, Copy)]
pub struct FunctionTable<'a> {
    map: &'a Document<'a>,
}

impl<'a> FunctionTable<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = FunctionView<'a>> {
        self.map.functions.iter().map(|function| FunctionView::of(self.map, function))
    }

    pub fn containing(self, address: Address) -> Option<FunctionView<'a>> {
        self.map.function_at(address).map(|function| FunctionView::of(self.map, function))
    }
}
