//! A placed section. This is the only place that turns an input offset into an address.

use std::ops::Range;

use crate::format::{Address, SectionIndex};

/// Input bytes that the linker deleted from the end of a shrinkable run of instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cut {
    /// Where the run starts.
    pub run: u64,
    /// Where its deleted part starts and ends.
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
    /// The bytes are certain, but they may have come from a twin in another object.
    pub one_of_twins: bool,
    /// The linker changed bytes that no relocation lets it, in a way that we know.
    pub is_patched: bool,
    cuts: Box<[Cut]>,
}

impl Location {
    pub(super) fn new(output: SectionIndex, address: Address, input_size: u64, cuts: Vec<Cut>) -> Location {
        let size = input_size - cuts.last().map_or(0, |cut| cut.deleted);
        Location { output, address, size, folded: false, one_of_twins: false, is_patched: false, cuts: cuts.into() }
    }

    pub(super) fn with_one_of_twins(&self, one_of_twins: bool) -> Location {
        Location { one_of_twins, ..self.clone() }
    }

    pub fn range(&self) -> Range<Address> {
        self.address..self.address + self.size
    }

    /// Whether the section's `offset` is at `address` of section `output`.
    pub(super) fn puts(&self, offset: u64, output: SectionIndex, address: Address) -> bool {
        self.output == output && self.address_of(offset) == address
    }

    #[inline]
    fn cut_before(&self, offset: u64) -> Option<&Cut> {
        if self.cuts.is_empty() {
            return None;
        }
        self.cuts[..self.cuts.partition_point(|cut| cut.run <= offset)].last()
    }

    /// The address of an input offset. A deleted byte has the address of the next one that remains.
    #[inline]
    pub fn address_of(&self, offset: u64) -> Address {
        let Some(cut) = self.cut_before(offset) else { return self.address + offset };
        let deleted_after = cut.end - offset.clamp(cut.start, cut.end);
        self.address + (offset - (cut.deleted - deleted_after))
    }

    #[inline]
    pub fn is_deleted(&self, offset: u64) -> bool {
        self.cut_before(offset).is_some_and(|cut| (cut.start..cut.end).contains(&offset))
    }

    /// Whether the linker shortened the instructions that start at `offset`.
    pub fn is_shortened(&self, offset: u64) -> bool {
        self.cut_before(offset).is_some_and(|cut| cut.run == offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_after_a_cut_move_down_and_those_in_it_go_to_what_follows() {
        let cuts = vec![Cut { run: 4, start: 8, end: 12, deleted: 4 }, Cut { run: 16, start: 16, end: 20, deleted: 8 }];
        let location = Location::new(SectionIndex(1), Address(0x100), 24, cuts);
        let addresses = [0, 4, 8, 10, 12, 16, 20, 24].map(|offset| location.address_of(offset).0);
        assert_eq!(addresses, [0x100, 0x104, 0x108, 0x108, 0x108, 0x10c, 0x10c, 0x110]);
        assert_eq!(location.size, 16);
        assert!(location.is_deleted(8) && !location.is_deleted(4) && location.is_shortened(4));
    }
}
