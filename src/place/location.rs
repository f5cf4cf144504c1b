//! A placed section. This is the only place that turns an input offset into an address.

use std::ops::Range;

use crate::elf::{Address, SectionIndex};

/// Input bytes that the linker deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cut {
    /// Where the shrunken piece starts, where its deleted part starts, and where both end.
    pub piece: u64,
    pub start: u64,
    pub end: u64,
    /// By this cut and those before it.
    pub deleted: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// The output section. Overlays share addresses, so the address alone does not say where the bytes are.
    pub output: SectionIndex,
    pub address: Address,
    pub size: u64,
    /// Identical code folding merged the section into another.
    pub folded: bool,
    /// The bytes are certain, but another object's copy may be the one that was linked.
    pub one_of_copies: bool,
    /// The linker changed bytes that no relocation lets it, in a way that we know.
    pub is_patched: bool,
    cuts: Box<[Cut]>,
}

impl Location {
    pub(super) fn new(output: SectionIndex, address: Address, input_size: u64, cuts: Vec<Cut>) -> Location {
        let size = input_size - cuts.last().map_or(0, |cut| cut.deleted);
        Location { output, address, size, folded: false, one_of_copies: false, is_patched: false, cuts: cuts.into() }
    }

    pub fn range(&self) -> Range<Address> {
        self.address..self.address + self.size
    }

    #[inline]
    fn cut_before(&self, offset: u64) -> Option<&Cut> {
        self.cuts.first()?;
        self.cuts[..self.cuts.partition_point(|cut| cut.piece <= offset)].last()
    }

    /// The address of an input offset. A deleted byte has the address of the next one that remains.
    #[inline]
    pub fn address_of(&self, offset: u64) -> Address {
        let deleted =
            self.cut_before(offset).map_or(0, |cut| cut.deleted - (cut.end - offset.clamp(cut.start, cut.end)));
        self.address + (offset - deleted)
    }

    #[inline]
    pub fn is_deleted(&self, offset: u64) -> bool {
        self.cut_before(offset).is_some_and(|cut| (cut.start..cut.end).contains(&offset))
    }

    /// Whether the linker shortened the instructions that start at `offset`.
    pub fn is_shortened(&self, offset: u64) -> bool {
        self.cut_before(offset).is_some_and(|cut| cut.piece == offset)
    }
}
