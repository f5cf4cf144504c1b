//! Searches in lists that are sorted by address.

use std::ops::Range;

use crate::format::Address;

/// The part of a sorted list that lies in `range`.
pub fn within<'l, T>(sorted: &'l [T], range: &Range<Address>, address: impl Fn(&T) -> Address) -> &'l [T] {
    let rest = &sorted[sorted.partition_point(|item| address(item) < range.start)..];
    &rest[..rest.partition_point(|item| address(item) < range.end)]
}

/// The range that holds `address`, in a list of ranges that do not overlap.
pub fn range_over(sorted: &[Range<Address>], address: Address) -> Option<&Range<Address>> {
    sorted[..sorted.partition_point(|range| range.start <= address)].last().filter(|range| address < range.end)
}

pub fn addresses_within<'l>(sorted: &'l [Address], range: &Range<Address>) -> &'l [Address] {
    within(sorted, range, |address| *address)
}
