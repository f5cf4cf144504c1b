//! What keeps units together or in place, and the pieces that result.

use std::ops::Range;

use rayon::prelude::*;

use super::Survey;
use crate::format::Address;
use crate::map::{Join, Piece, Pin};

#[derive(Clone, Copy)]
enum Tie {
    /// The range is a unit.
    Unit {
        align: u64,
        is_cut: bool,
    },
    Join(Join),
    Pin(Pin),
}

/// Each range ends up inside one piece, padding and all.
#[derive(Default)]
pub(super) struct Ties {
    ranges: Vec<(Range<Address>, Tie)>,
    open_ended: Vec<(Address, Join)>,
}

impl Ties {
    pub fn append(&mut self, mut other: Ties) {
        self.ranges.append(&mut other.ranges);
        self.open_ended.append(&mut other.open_ended);
    }

    pub fn merged(mut self, other: Ties) -> Ties {
        self.append(other);
        self
    }

    pub fn join(&mut self, range: Range<Address>, reason: Join) {
        self.ranges.push((range, Tie::Join(reason)));
    }

    /// Keeps two addresses at their distance.
    pub fn join_both(&mut self, one: Address, other: Address, reason: Join) {
        self.join(one.min(other)..one.max(other) + 1, reason);
    }

    /// Keeps `address` with the next unit, and with one that ends exactly there.
    pub fn join_with_next(&mut self, address: Address, reason: Join) {
        self.open_ended.push((address, reason));
    }

    pub fn pin(&mut self, address: Address, reason: Pin) {
        self.pin_range(address..address + 1, reason);
    }

    pub fn pin_range(&mut self, range: Range<Address>, reason: Pin) {
        self.ranges.push((range, Tie::Pin(reason)));
    }

    /// The map lists no pointer from data to data, so data among the code stays. Such a pointer may be to its very end.
    pub fn pin_data(&mut self, range: &Range<Address>) {
        self.pin_range(range.start..range.end + 1, Pin::Data);
    }

    pub fn into_pieces(mut self, survey: &Survey) -> Vec<Piece> {
        for (address, reason) in std::mem::take(&mut self.open_ended) {
            let start = if survey.unit_at(address.offset(-1)).is_some() { address.offset(-1) } else { address };
            let next = survey.units.get(survey.units.partition_point(|unit| unit.range.end <= address));
            // With nothing after it, the range runs out of its section, and so is pinned.
            self.join(start..next.map_or(Address(u64::MAX), |next| next.entry.max(address) + 1), reason);
        }
        let mut ranges = Vec::with_capacity(survey.units.len() + self.ranges.len());
        for unit in &survey.units {
            let is_cut = unit.range.start != unit.section.start;
            ranges.push((unit.range.clone(), Tie::Unit { align: unit.align, is_cut }));
        }
        for (range, tie) in self.ranges.into_iter().filter(|(range, _)| !range.is_empty()) {
            add_within_sections(survey, range, tie, &mut ranges);
        }
        // The sort is stable, so a unit comes before the ties that start with it.
        ranges.par_sort_by_key(|(range, _)| range.start);

        let mut pieces = Vec::with_capacity(survey.units.len());
        let mut rest = &ranges[..];
        while let [(first, _), ..] = rest {
            let mut end = first.end;
            let overlapping = rest.iter().take_while(|(range, _)| {
                let overlaps = range.start < end;
                if overlaps {
                    end = end.max(range.end);
                }
                overlaps
            });
            let (own, later) = rest.split_at(overlapping.count());
            pieces.push(piece_of(survey, first.start..end, own));
            rest = later;
        }
        pieces
    }
}

/// No piece crosses the border of an output section. A join that does so pins its two ends instead.
fn add_within_sections(survey: &Survey, range: Range<Address>, tie: Tie, ranges: &mut Vec<(Range<Address>, Tie)>) {
    if survey.section_at(range.start).is_some_and(|section| range.end <= section.end) {
        ranges.push((range, tie));
    } else if let Tie::Pin(_) = tie {
        let parts = survey.sections.iter().map(|section| range.start.max(section.start)..range.end.min(section.end));
        ranges.extend(parts.filter(|part| !part.is_empty()).map(|part| (part, tie)));
    } else {
        for end in [range.start, range.end.offset(-1)].into_iter().filter(|end| survey.is_movable(*end)) {
            ranges.push((end..end + 1, Tie::Pin(Pin::Border)));
        }
    }
}

fn piece_of(survey: &Survey, range: Range<Address>, parts: &[(Range<Address>, Tie)]) -> Piece {
    let mut greatest_align = survey.rewriter.granule();
    let mut unit_count = 0;
    let mut flags = 0;
    let mut pins = Vec::new();
    let mut joins = Vec::new();
    for (part, tie) in parts {
        match *tie {
            Tie::Unit { align, is_cut } => {
                if unit_count == 0 && is_cut {
                    flags |= Piece::CUT;
                }
                unit_count += 1;
                greatest_align = greatest_align.max(align);
            }
            Tie::Pin(reason) => pins.push(reason),
            Tie::Join(Join::Assembly) => joins.push(Join::Assembly),
            Tie::Join(reason) if survey.unit_at(part.start).is_none_or(|unit| unit.range.end < part.end) => {
                joins.push(reason)
            }
            Tie::Join(_) => {}
        }
    }
    if pins.contains(&Pin::Fence) {
        flags |= Piece::FENCE;
    }
    // A tie that takes in only padding joins nothing.
    joins.retain(|reason| unit_count > 1 || *reason == Join::Assembly);
    Piece {
        address: range.start,
        size: range.end.since(range.start),
        align_bits: greatest_align.ilog2() as u8,
        pinned: pins.iter().min().map_or(0, |reason| *reason as u8),
        joined: joins.iter().min().map_or(0, |reason| *reason as u8),
        flags,
        ..Piece::default()
    }
}
