//! Trading whole runs of slots between bins. A slot of a rare size finds no other to change places with, and would stay
//! between the two pinned pieces where the link put it.
//!
//! Take two stretches of code at some distance. Wherever a slot starts at the same offset in both, they can be cut, and the
//! runs between two cuts have the same length:
//!
//! ```text
//! |a a a|b|c c|d d d d|e|          |f|g g g|c c|j j|k k k|
//! |f|g g g|h|i|j j|k k k|    =>    |a a a|b|h|i|d d d d|e|
//! ^       ^   ^         ^
//! ```
//!
//! Each pair of runs is traded on the toss of a coin. That leaves the cuts where they were, so it takes nothing from the
//! entropy.

use std::ops::Range;

use super::{Bin, Leash, Slot};
use crate::format::Address;
use crate::shuffle::seed::Random;

/// A round moves fewer than half of the slots, so after this many hardly any has stayed.
const ROUNDS: usize = 12;

#[derive(Clone, Copy)]
struct Placed {
    start: Address,
    slot: Slot,
}

impl Placed {
    fn end(&self) -> Address {
        self.start + self.slot.room
    }
}

pub(super) fn trade(slots: &mut [Slot], bins: &mut Vec<Bin>, random: &mut Random) {
    let (Some(first), Some(last)) = (bins.first(), bins.last()) else { return };
    let zone = first.range.start..last.range.end;
    let span = zone.end.since(zone.start);
    // A slot that is aligned further than this stays, so that there are many distances to choose among.
    let step = slots.iter().map(|slot| slot.align).filter(|align| *align <= span / 16).max().unwrap_or(1);
    let shortest = (span / step / 8).max(1);
    let mut placed = Vec::with_capacity(slots.len());
    for bin in bins.iter() {
        let mut start = bin.range.start;
        for slot in &slots[bin.slots.clone()] {
            placed.push(Placed { start, slot: *slot });
            start = start + slot.room;
        }
    }

    for _ in 0..ROUNDS {
        let distance = step * (shortest + random.below(3 * shortest as usize) as u64);
        // Stretches of that length are paired from one end of the zone or from the other.
        let unpaired = if random.below(2) == 0 { 0 } else { span % (2 * distance) };
        let mut trader = Trader { placed: &mut placed, step, distance };
        for start in (unpaired..span).step_by(2 * distance as usize) {
            trader.trade_stretch(zone.start + start, random);
        }
        placed.sort_by_key(|it| it.start);
    }

    if placed.iter().any(|it| it.slot.leash != Leash::NONE) {
        trade_equals(&mut placed, random);
    }

    bins.dedup_by(|next, last| {
        let touches = last.range.end == next.range.start;
        if touches {
            last.range.end = next.range.end;
        }
        touches
    });
    for bin in bins {
        let position = |address: Address| placed.partition_point(|it| it.start < address);
        bin.slots = position(bin.range.start)..position(bin.range.end);
    }
    for (slot, it) in slots.iter_mut().zip(placed) {
        *slot = it.slot;
    }
}

/// A run seldom suits the leashes of all its slots, so single slots of one size change places too.
fn trade_equals(placed: &mut [Placed], random: &mut Random) {
    const TRIES_PER_SLOT: usize = 8;
    let mut classes: Vec<_> = placed
        .iter()
        .enumerate()
        .map(|(position, it)| ((it.slot.align, it.slot.phase, it.slot.room), position))
        .collect();
    classes.sort_unstable();
    for class in classes.chunk_by(|(one, _), (next, _)| one == next).filter(|class| class.len() > 1) {
        for (_, one) in class.iter().cycle().take(TRIES_PER_SLOT * class.len()) {
            let (_, other) = class[random.below(class.len())];
            let [near, far]: [Placed; 2] = [placed[*one], placed[other]];
            if near.slot.leash.allows(far.start) && far.slot.leash.allows(near.start) {
                placed[*one].slot = far.slot;
                placed[other].slot = near.slot;
            }
        }
    }
}

struct Trader<'t> {
    /// Sorted, but for the stretches that have traded in this round.
    placed: &'t mut [Placed],
    step: u64,
    distance: u64,
}

impl Trader<'_> {
    /// Trades between the stretch at `start` and the one that follows it.
    fn trade_stretch(&mut self, start: Address, random: &mut Random) {
        let position = |address: Address| self.placed.partition_point(|it| it.start < address);
        let middle = position(start + self.distance);
        let end = position(start + 2 * self.distance);
        let mut cuts = Vec::new();
        let mut far = middle;
        for near in position(start)..middle {
            let wanted = self.placed[near].start + self.distance;
            far += self.placed[far..end].iter().take_while(|it| it.start < wanted).count();
            if far < end && self.placed[far].start == wanted {
                cuts.push((near, far));
            }
        }
        let distance = self.distance as i64;
        for pair in cuts.windows(2) {
            let near = pair[0].0..pair[1].0;
            let far = pair[0].1..pair[1].1;
            if self.may_move(&near, distance) && self.may_move(&far, -distance) && random.below(2) == 0 {
                self.placed[near].iter_mut().for_each(|it| it.start = it.start.offset(distance));
                self.placed[far].iter_mut().for_each(|it| it.start = it.start.offset(-distance));
            }
        }
    }

    /// Whether a run reaches to the slot after it with no pinned piece on the way, and may move that far.
    fn may_move(&self, run: &Range<usize>, distance: i64) -> bool {
        self.placed[run.start..=run.end].windows(2).all(|pair| {
            let Placed { start, slot } = pair[0];
            pair[0].end() == pair[1].start && slot.align <= self.step && slot.leash.allows(start.offset(distance))
        })
    }
}
