//! The parts of the output that no placed section claims. They show what is missing, and prove what is gone.

use super::location::Location;
use super::placement::{Gap, GapKind, Placement};
use crate::elf::{Image, Section};

/// The ranges, in the output sections that are `wanted`, that no location which `counts` covers. They are in order.
pub(super) fn unclaimed(
    image: &Image,
    placement: &Placement,
    wanted: impl Fn(&Section) -> bool,
    counts: impl Fn(&Location) -> bool,
) -> Vec<Gap> {
    let locations = placement.in_output_order().into_iter().map(|(_, location)| location);
    let counted = locations.filter(|location| counts(location));
    let claims: Vec<_> = counted.map(|location| (location.output, location.address, location.size)).collect();
    let mut gaps = Vec::new();
    for &(output, section) in image.loaded.iter().filter(|(_, section)| section.has_bytes() && wanted(section)) {
        let kind = if image.is_plt(&section) { GapKind::Stub } else { GapKind::Unknown };
        let first = claims.partition_point(|(holder, ..)| *holder < output);
        let inside = claims[first..].iter().take_while(|(holder, ..)| *holder == output);
        let ranges = inside.map(|(_, address, size)| (address.since(section.address), *size));
        let mut covered = 0;
        for (start, size) in ranges.chain([(section.size, 0)]) {
            if covered < start {
                gaps.push(Gap { output, range: section.address + covered..section.address + start, kind });
            }
            covered = covered.max(start + size);
        }
    }
    gaps
}

pub(super) fn bytes_of<'a>(image: &Image<'a>, gap: &Gap) -> &'a [u8] {
    let rest = image.section_bytes(gap.output, gap.range.start).unwrap_or_default();
    rest.get(..gap.size() as usize).unwrap_or_default()
}

/// The placement's gaps, with the code that refused sections have given up added as unknown.
pub(super) fn with_newly_unclaimed(image: &Image, placement: &Placement) -> Vec<Gap> {
    let mut known = placement.gaps.clone();
    known.sort_by_key(|gap| (gap.output, gap.range.start));
    let mut known = known.into_iter().peekable();
    let mut gaps = Vec::new();
    for mut rest in unclaimed(image, placement, Section::is_code, |_| true) {
        while let Some(gap) = known.next_if(|gap| (gap.output, gap.range.start) < (rest.output, rest.range.end)) {
            if gap.output != rest.output || gap.range.start < rest.range.start || gap.range.end > rest.range.end {
                continue;
            }
            if rest.range.start < gap.range.start {
                gaps.push(Gap { range: rest.range.start..gap.range.start, ..rest.clone() });
            }
            rest.range.start = gap.range.end;
            gaps.push(gap);
        }
        if rest.size() > 0 {
            gaps.push(rest);
        }
    }
    gaps
}
