//! The index of return sets, which is made of 32-bit words. One search finds a function's set, which is a few ranges
//! of groups. Another finds the return address, which has the group of the function that its call leads to.

use crate::encoded::{partition_point, Array, EncodedMap};
use crate::fields::Fields;

const VERSION: u32 = 1;
/// Offsets in the header. A list has its position and its count, and one that is searched by address also has the
/// position of its buckets and their shift.
const CODE_SIZE: usize = 4;
const CODE_BASE: usize = 8;
const SETS: usize = 16;
const SITES: usize = 32;
const RANGES: usize = 48;
const MODULE: usize = 56;

#[derive(Clone, Copy)]
pub(crate) struct ReturnIndex<'a>(Fields<'a>);

impl<'a> ReturnIndex<'a> {
    pub fn of(map: EncodedMap<'a>) -> Option<Self> {
        let index = map.record(Array::Returns, 0);
        (map.count(Array::Returns) > 0 && index.u32(0) == VERSION).then_some(ReturnIndex(index))
    }

    /// The addresses are link-time ones.
    pub fn allows(self, from: usize, to: usize) -> bool {
        let base = self.0.u64(CODE_BASE) as usize;
        let source = from.wrapping_sub(base);
        let target = to.wrapping_sub(base);
        let holds_source = |set: &Fields| source.wrapping_sub(set.u32(0) as usize) < set.u32(4) as usize;
        let Some(set) = self.last_row(SETS, 16, source).filter(holds_source) else { return false };
        let is_shared = set.u32(12) & 1 != 0;
        match self.last_row(SITES, 8, target).filter(|site| site.u32(0) as usize == target) {
            Some(site) => is_shared && site.u32(4) & 1 != 0 || self.has_group(set, site.u32(4) >> 2),
            None => is_shared && !self.is_in_module(to),
        }
    }

    /// A row of the list whose position is at this offset of the header.
    fn row(self, list: usize, row_size: usize, index: usize) -> Fields<'a> {
        self.0.skip((self.0.u32(list) as usize).saturating_mul(4)).skip(index.saturating_mul(row_size))
    }

    /// The last row of a list that starts at or before `distance` into the code.
    fn last_row(self, list: usize, row_size: usize, distance: usize) -> Option<Fields<'a>> {
        if distance > self.0.u32(CODE_SIZE) as usize {
            return None;
        }
        let bucket = self.row(list + 8, 4, distance.checked_shr(self.0.u32(list + 12))?);
        let first = bucket.u32(0) as usize;
        let count = (bucket.u32(4) as usize).saturating_sub(first);
        let passed = partition_point(count, |step| self.row(list, row_size, first + step).u32(0) as usize <= distance);
        Some(self.row(list, row_size, (first + passed).checked_sub(1)?))
    }

    fn has_group(self, set: Fields, group: u32) -> bool {
        let range = |place: usize| self.row(RANGES, 8, place.saturating_add(set.u32(8) as usize));
        let count = (set.u32(12) >> 1) as usize;
        let place = partition_point(count, |place| range(place).u32(4) < group);
        place < count && range(place).u32(0) <= group
    }

    fn is_in_module(self, address: usize) -> bool {
        let mut ranges = (0..self.0.u32(MODULE + 4) as usize).map(|index| self.row(MODULE, 16, index));
        ranges.any(|range| address.wrapping_sub(range.u64(0) as usize) < range.u64(8) as usize)
    }
}
