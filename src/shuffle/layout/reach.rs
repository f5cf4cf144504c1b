//! Operands that reach only so far, as AArch64's `adr` does: one megabyte.
//!
//! If an operand might not reach once its piece or its target has moved, both are put on a *leash*. `order` keeps them in
//! their bins, which are halved until the operand reaches from anywhere in one to anywhere in the other. `trades` then
//! takes them as far as the leash allows. Other pieces are not held back.

use std::collections::BTreeSet;
use std::ops::Range;

use rayon::prelude::*;

use super::Load;
use crate::format::Address;
use crate::map::{Document, Fixup};
use crate::tables::pieces::Locator;

/// What an operand counts from may be this far from its field, if it counts in pages.
const PAGE_MARGIN: i64 = 4096;
const MARGIN: i64 = 16;

/// The addresses at which a load may start.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Leash {
    lowest: Address,
    highest: Address,
}

impl Leash {
    pub const NONE: Leash = Leash { lowest: Address(0), highest: Address(u64::MAX) };

    pub fn allows(self, start: Address) -> bool {
        (self.lowest..=self.highest).contains(&start)
    }

    /// Lets a load that is at `start` move by no more than these distances. It can always stay.
    fn shorten(&mut self, start: Address, least: i64, greatest: i64) {
        self.lowest = self.lowest.max(Address(start.0.saturating_add_signed(least.min(0))));
        self.highest = self.highest.min(Address(start.0.saturating_add_signed(greatest.max(0))));
    }
}

pub(super) struct Leashes {
    pub of_loads: Vec<Leash>,
    /// The loads that start a bin, sorted.
    pub borders: Vec<usize>,
}

pub(super) fn leashes(map: &Document, loads: &[Load]) -> Leashes {
    let mut of_loads = vec![Leash::NONE; loads.len()];
    let (Some(first), Some(last)) = (loads.first(), loads.last()) else {
        return Leashes { of_loads, borders: Vec::new() };
    };
    let locator = Locator::new(loads.iter().map(|load| load.range.clone()).collect());
    let everywhere = first.range.start..last.range.start + last.room;
    let could_fall_short = |fixup: &&Fixup| {
        if !fixup.has(Fixup::PC_RELATIVE) {
            return false;
        }
        let Some(target) = fixup.target() else { return false };
        let extent =
            |address: Address| if everywhere.contains(&address) { everywhere.clone() } else { address..address };
        !reaches(fixup, &extent(fixup.address), &extent(target)) && locator.find(fixup.address) != locator.find(target)
    };
    let doubtful: Vec<&Fixup> = map.fixups.par_iter().filter(could_fall_short).collect();

    let zone_starts = (0..loads.len()).filter(|number| loads[*number].starts_a_zone);
    let zones = Borders { loads, firsts: zone_starts.chain([loads.len()]).collect() };
    let pinned = (0..loads.len()).filter(|number| loads[*number].is_pinned);
    let mut bins = Borders { loads, firsts: zones.firsts.clone() };
    bins.firsts.extend(pinned.flat_map(|number| [number, number + 1]));
    let mut kept_in_their_bins = Vec::new();
    for fixup in doubtful {
        let movable = |address| locator.find(address).filter(|number| !loads[*number].is_pinned);
        let ends = [(fixup.address, movable(fixup.address)), (fixup.target, movable(fixup.target))];
        let [fields, targets] = ends.map(|(address, load)| zones.extent_of(address, load));
        if reaches(fixup, &fields, &targets) {
            continue;
        }
        let Some((least, greatest)) = safe_reach(fixup) else {
            continue;
        };
        bins.narrow_for(fixup, ends);
        let distance = fixup.target.since(fixup.address) as i64;
        let (shorter, longer) = (least.saturating_sub(distance), greatest.saturating_sub(distance));
        match ends.map(|(_, load)| load) {
            [Some(own), None] => {
                of_loads[own].shorten(loads[own].range.start, longer.saturating_neg(), shorter.saturating_neg())
            }
            [None, Some(target)] => of_loads[target].shorten(loads[target].range.start, shorter, longer),
            both => kept_in_their_bins.extend(both.into_iter().flatten()),
        }
    }
    for number in kept_in_their_bins {
        let Range { start, end } = loads[number].range;
        let bin = bins.extent_of(start, Some(number));
        of_loads[number].shorten(start, bin.start.since(start) as i64, bin.end.since(end) as i64);
    }
    Leashes { of_loads, borders: bins.firsts.into_iter().collect() }
}

/// Whether the operand reaches from anywhere in `fields` to anywhere in `targets`.
fn reaches(fixup: &Fixup, fields: &Range<Address>, targets: &Range<Address>) -> bool {
    let Some((least, greatest)) = safe_reach(fixup) else { return true };
    targets.start.since(fields.end) as i64 >= least && targets.end.since(fields.start) as i64 <= greatest
}

/// The least and the greatest distance from the field to its target that are sure to fit.
fn safe_reach(fixup: &Fixup) -> Option<(i64, i64)> {
    let (least, greatest) = fixup.encoding().reach()?;
    let margin = if fixup.encoding().is_page() { PAGE_MARGIN } else { MARGIN };
    Some((least + margin, greatest - margin))
}

/// The loads, cut into runs.
struct Borders<'b> {
    loads: &'b [Load],
    /// The first load of each run, and then the number of loads.
    firsts: BTreeSet<usize>,
}

impl Borders<'_> {
    fn run_of(&self, load: usize) -> Range<usize> {
        let first = self.firsts.range(..=load).next_back().copied().unwrap_or(0);
        first..self.firsts.range(load + 1..).next().copied().unwrap_or(self.loads.len())
    }

    /// Where `address` can come to lie, if its `load` stays in its run.
    fn extent_of(&self, address: Address, load: Option<usize>) -> Range<Address> {
        let Some(run) = load.map(|load| self.run_of(load)).filter(|run| run.len() > 1) else { return address..address };
        let last = &self.loads[run.end - 1];
        self.loads[run.start].range.start..last.range.start + last.room
    }

    /// `ends` are the field and the target. At worst each load ends up alone in its run, and so stays where it is.
    fn narrow_for(&mut self, fixup: &Fixup, ends: [(Address, Option<usize>); 2]) {
        loop {
            let [fields, targets] = ends.map(|(address, load)| self.extent_of(address, load));
            let (_, wider) =
                if fields.end.since(fields.start) > targets.end.since(targets.start) { ends[0] } else { ends[1] };
            match wider.map(|load| self.run_of(load)) {
                Some(run) if run.len() > 1 && !reaches(fixup, &fields, &targets) => {
                    self.firsts.insert(run.start.midpoint(run.end));
                }
                _ => return,
            }
        }
    }
}
