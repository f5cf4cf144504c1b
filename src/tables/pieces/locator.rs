//! Which of many ranges holds an address. A large program asks that ten million times, so it takes constant time.

use std::ops::Range;

use crate::format::Address;

pub struct Locator {
    ranges: Vec<Range<Address>>,
    base: Address,
    /// The addresses from `base` on are cut into buckets of `1 << shift` bytes.
    shift: u32,
    /// For each bucket, and then for the end of the last: how many ranges start before it.
    earlier: Vec<u32>,
}

impl Locator {
    /// The ranges are sorted by their starts.
    pub fn new(ranges: Vec<Range<Address>>) -> Locator {
        let base = ranges.first().map_or(Address(0), |first| first.start);
        let span = ranges.iter().map(|range| range.end.since(base)).max().unwrap_or(0);
        let shift = (span / (ranges.len() as u64 + 1)).max(1).ilog2();
        let mut earlier = vec![0; (span >> shift) as usize + 2];
        for range in &ranges {
            earlier[(range.start.since(base).min(span) >> shift) as usize + 1] += 1;
        }
        for bucket in 1..earlier.len() {
            earlier[bucket] += earlier[bucket - 1];
        }
        Locator { ranges, base, shift, earlier }
    }

    #[inline]
    pub fn find(&self, address: Address) -> Option<usize> {
        let bucket = usize::try_from(address.since(self.base) >> self.shift).ok()?;
        let [first, end, ..] = *self.earlier.get(bucket..)? else { return None };
        let inside = self.ranges[first as usize..end as usize].partition_point(|range| range.start <= address);
        let index = (first as usize + inside).checked_sub(1)?;
        (address < self.ranges[index].end).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_search() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 50] {
            let mut ranges = Vec::new();
            let mut end = Address(random.u64(0..50));
            for _ in 0..count {
                let start = end + random.u64(0..3).pow(random.u32(1..8));
                end = start + random.u64(1..40);
                ranges.push(start..end);
            }
            let locator = Locator::new(ranges.clone());
            for address in (0..end.0 + 300).chain([u64::MAX]).map(Address) {
                assert_eq!(locator.find(address), ranges.iter().position(|range| range.contains(&address)));
            }
        }
    }
}
