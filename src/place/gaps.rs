//! The parts of the output that no placed section claims. They show what is missing, and prove what is gone.

use super::location::Location;
use super::placement::{Gap, GapKind, Placement};
use crate::format::{Image, Section};

/// The ranges, in the output sections that are `wanted`, that no location which `counts` covers. They are in order.
pub(super) fn unclaimed(
    image: &Image,
    placement: &Placement,
    wanted: impl Fn(&Section) -> bool,
    counts: impl Fn(&Location) -> bool,
) -> Vec<Gap> {
    let by_output = placement.by_output();
    let mut gaps = Vec::new();
    for &(output, section) in image.loaded.iter().filter(|(_, section)| section.has_bytes() && wanted(section)) {
        let kind = if image.is_plt(&section) { GapKind::Stub } else { GapKind::Unknown };
        let inside = by_output.get(&output).map_or(&[][..], Vec::as_slice);
        let counted = inside.iter().filter(|(_, location)| counts(location));
        let ranges = counted.map(|(_, location)| (location.address.since(section.address), location.size));
        gaps.reserve(inside.len() + 1);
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
    rest.get(..gap.size() as usize).unwrap_or(rest)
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
