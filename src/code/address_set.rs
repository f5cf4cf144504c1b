//! A set of the addresses in one range, with a bit for each.

use std::ops::Range;

use crate::format::Address;

pub struct AddressSet {
    start: Address,
    words: Vec<u64>,
}

impl AddressSet {
    pub fn within(range: &Range<Address>) -> AddressSet {
        AddressSet { start: range.start, words: vec![0; range.end.since(range.start) as usize / 64 + 1] }
    }

    /// An address far outside the range is left out.
    #[inline]
    pub fn insert(&mut self, address: Address) {
        let offset = address.since(self.start);
        if let Some(word) = self.words.get_mut(offset as usize / 64) {
            *word |= 1 << (offset % 64);
        }
    }

    #[inline]
    pub fn contains(&self, address: Address) -> bool {
        let offset = address.since(self.start);
        self.words.get(offset as usize / 64).is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }

    /// The first from `address` on, or else `limit`.
    #[inline]
    pub fn next(&self, address: Address, limit: Address) -> Address {
        let mut offset = address.since(self.start);
        while self.start + offset < limit
            && let Some(word) = self.words.get(offset as usize / 64)
        {
            match word >> (offset % 64) {
                0 => offset = (offset + 1).next_multiple_of(64),
                bits => return limit.min(self.start + offset + bits.trailing_zeros().into()),
            }
        }
        limit
    }
}
