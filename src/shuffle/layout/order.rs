//! Random orders that are sure to fit, and how many there are.
//!
//! Let 16 be the greatest alignment in a bin. Two slots can change places if they have the same alignment and phase, and
//! their sizes differ by a multiple of 16, since all that lies between them then moves by a multiple of 16. So the slots
//! fall into classes, and each class is permuted. The less aligned slots between two most aligned ones are then a smaller
//! bin of their own. Where all slots have one alignment, as compiled functions mostly do, every order is equally likely.
//!
//! The entropy counts only those steps. The others permute layouts one to one, or choose evenly within a set of layouts
//! that is the same from each of its members. Neither makes the likeliest layout any likelier.

use std::ops::Range;

use super::{Bin, Leash, Slot, trades};
use crate::format::Address;
use crate::shuffle::seed::Random;

/// That of a cache line.
const USUAL_ALIGNMENT: u64 = 64;

/// A slot that may change places with the others of its class.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    /// Alignment, phase, and what matters of the room.
    class: (u64, u64, u64),
    /// The slots of a group are ordered again later, so their order counts for nothing now.
    group: usize,
    position: usize,
}

/// Returns the entropy in bits. Bins that touch are one afterwards.
pub(super) fn arrange_zone(slots: &mut [Slot], bins: &mut Vec<Bin>, random: &mut Random) -> f64 {
    let mut bits = 0.0;
    if bins.len() > 1 {
        let mut members = Vec::new();
        for (group, bin) in bins.iter().enumerate() {
            for position in bin.slots.clone().filter(|position| slots[*position].leash == Leash::NONE) {
                let slot = slots[position];
                members.push(Member { class: (slot.align, slot.phase, slot.room), group, position });
            }
        }
        bits += permute_classes(slots, members, random);
    }
    for bin in bins.iter() {
        bits += arrange(&mut slots[bin.slots.clone()], bin.range.start, random);
    }
    // A slot that is aligned much further than the others hardly moves, and parts them as a pinned one does.
    if bins.len() > 1 || slots.iter().any(|slot| slot.align > USUAL_ALIGNMENT) {
        trades::trade(slots, bins, random);
    }
    bits
}

/// Orders slots that lie side by side from `start` on. Returns the entropy in bits.
pub(super) fn arrange(slots: &mut [Slot], start: Address, random: &mut Random) -> f64 {
    if slots.len() < 2 {
        return 0.0;
    }
    let modulus = slots.iter().map(|slot| slot.align).max().unwrap_or(1);
    let are_one_group = |one: &Slot, next: &Slot| one.align < modulus && next.align < modulus;
    let mut members = Vec::with_capacity(slots.len());
    for (group, run) in slots.chunk_by(are_one_group).enumerate() {
        for slot in run {
            members.push(Member {
                class: (slot.align, slot.phase, slot.room % modulus),
                group,
                position: members.len(),
            });
        }
    }
    let mut bits = permute_classes(slots, members, random);

    let mut address = start;
    // Each call is for less aligned slots, so there are at most 64 levels.
    for run in slots.chunk_by_mut(are_one_group) {
        bits += arrange(run, address, random);
        address = address + run.iter().map(|slot| slot.room).sum();
    }
    change_the_last(slots, modulus, random);
    permute_runs(slots, start, modulus, random);
    bits
}

/// Returns the logarithm of the number of ways to share the members out among the groups.
fn permute_classes(slots: &mut [Slot], mut members: Vec<Member>, random: &mut Random) -> f64 {
    members.sort_unstable();
    let mut bits = 0.0;
    for class in members.chunk_by(|one, next| one.class == next.class) {
        random.permute(class.len(), |one, other| slots.swap(class[one].position, class[other].position));
        bits += log_factorial(class.len());
        for group in class.chunk_by(|one, next| one.group == next.group) {
            bits -= log_factorial(group.len());
        }
    }
    bits
}

fn log_factorial(count: usize) -> f64 {
    (2..=count).map(|factor| (factor as f64).log2()).sum()
}

/// The last slot of a section has no padding, so it is alone in its class. It can still change places with one that
/// leaves it its padding.
fn change_the_last(slots: &mut [Slot], modulus: u64, random: &mut Random) {
    const TRIES: usize = 16;
    let last = slots.len() - 1;
    let padding = slots[last].room.wrapping_neg() % modulus;
    if padding == 0 || slots[last].align < modulus {
        return;
    }
    for _ in 0..TRIES {
        let position = random.below(slots.len());
        let other = slots[position];
        let is_alike = (other.align, other.phase) == (modulus, slots[last].phase) && other.room.is_multiple_of(modulus);
        if is_alike && other.room - other.size >= padding {
            slots[position].room -= padding;
            slots[last].room += padding;
            slots.swap(position, last);
        }
    }
}

/// Cuts the slots into runs at each multiple of `modulus`, and permutes those. This mixes the classes, so that cold code,
/// which is not aligned and comes first, does not stay there.
fn permute_runs(slots: &mut [Slot], start: Address, modulus: u64, random: &mut Random) {
    let mut borders = Vec::new();
    let mut address = start;
    for position in 0..=slots.len() {
        if address.0.is_multiple_of(modulus) {
            borders.push(position);
        }
        address = address + slots.get(position).map_or(0, |slot| slot.room);
    }
    let mut runs: Vec<Range<usize>> = borders.windows(2).map(|pair| pair[0]..pair[1]).collect();
    random.permute(runs.len(), |one, other| runs.swap(one, other));
    let permuted: Vec<Slot> = runs.into_iter().flat_map(|run| &slots[run]).copied().collect();
    if let Some(first) = borders.first() {
        slots[*first..][..permuted.len()].copy_from_slice(&permuted);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::shuffle::Seed;

    /// Slots as a linker would lay them out, in bins with a byte between them.
    fn made_up(random: &mut fastrand::Rng, count: usize) -> (Vec<Slot>, Vec<Bin>) {
        let mut slots: Vec<Slot> = Vec::new();
        let mut bins: Vec<Bin> = Vec::new();
        let mut end = 0x1000_u64;
        for load in 0..count {
            let align = [1, 1, 4, 4, 4, 16][random.usize(0..6)];
            let size = random.u64(1..10);
            let starts_a_bin = load == 0 || random.usize(0..6) == 0;
            let start = (end + u64::from(starts_a_bin)).next_multiple_of(align);
            match (slots.last_mut(), bins.last_mut()) {
                (Some(last), Some(bin)) if !starts_a_bin => {
                    last.room += start - end;
                    bin.slots.end += 1;
                    bin.range.end = Address(start + size);
                }
                _ => bins.push(Bin { slots: load..load + 1, range: Address(start)..Address(start + size) }),
            }
            slots.push(Slot { load, size, room: size, align, phase: 0, leash: Leash::NONE });
            end = start + size;
        }
        (slots, bins)
    }

    #[test]
    fn every_order_fits_and_none_is_likelier_than_the_entropy_says() {
        const DRAWS: usize = 1000;
        let mut shapes = fastrand::Rng::with_seed(1);
        let mut random = Seed::parse("1").unwrap().generator(b"");
        let mut total_bits = 0.0;
        for count in (2..9).cycle().take(21).chain([40]) {
            let (original, bins) = made_up(&mut shapes, count);
            let mut counts: HashMap<Vec<usize>, usize> = HashMap::new();
            let mut bits = 0.0;
            for _ in 0..DRAWS {
                let mut slots = original.clone();
                let mut bins = bins.clone();
                bits = arrange_zone(&mut slots, &mut bins, &mut random);
                for bin in &bins {
                    let mut address = bin.range.start;
                    for slot in &slots[bin.slots.clone()] {
                        assert!(address.0 % slot.align == slot.phase && slot.size <= slot.room);
                        address = address + slot.room;
                    }
                    assert_eq!(address, bin.range.end);
                }
                *counts.entry(slots.iter().map(|slot| slot.load).collect()).or_default() += 1;
            }
            let expected = DRAWS as f64 / bits.exp2();
            let commonest = *counts.values().max().unwrap() as f64;
            assert!(commonest <= expected + 5.0 * expected.sqrt() + 2.0, "{commonest} of {DRAWS}, at {bits} bits");
            total_bits += bits;
        }
        assert!(total_bits > 20.0, "{total_bits}");
    }
}
