//! Keeping code off the addresses at which a CPU runs it wrongly. The linker saw to that for its own layout, and is not
//! here to do it again. So where a piece lands badly, it and its neighbours are ordered anew.

use std::ops::Range;

use rayon::prelude::*;

use super::{Load, Slot, order};
use crate::arch::{Code, Rewriter};
use crate::format::{Address, Image};
use crate::shuffle::seed::Random;

/// Whether an address is a bad one depends only on its place in a page.
const PAGE_SIZE: u64 = 4096;
/// A load with this many sites lands badly more often than not, so it moves only by whole pages.
const MANY_SITES: usize = 256;
/// How many neighbours on each side are reordered at most. More would bring more sites to bad addresses.
const WIDEST: usize = 32;
const TRIES_PER_WIDTH: usize = 16;

pub(super) struct Hazards<'h> {
    rewriter: &'h dyn Rewriter,
    /// For each load: where it was, and the offsets of its instructions that must not come to lie at a bad address.
    sites: Vec<(Address, Vec<u64>)>,
}

impl<'h> Hazards<'h> {
    pub fn find(image: &Image, rewriter: &'h dyn Rewriter, loads: &mut [Load]) -> Hazards<'h> {
        let sites = loads.par_iter_mut().map(|load| {
            let start = load.range.start;
            let code = Code::new(image.bytes_from(start).unwrap_or_default(), start).slice(&load.range);
            let mut offsets: Vec<u64> = rewriter.erratum_sites(code).iter().map(|site| site.since(start)).collect();
            if offsets.len() >= MANY_SITES {
                load.align = load.align.max(PAGE_SIZE);
                offsets.clear();
            }
            (start, offsets)
        });
        Hazards { rewriter, sites: sites.collect() }
    }

    /// What ruling layouts out takes from the entropy. One site in 512 lands badly, and this allows a bit for one in 16.
    pub fn cost_in_bits(&self, loads: Range<usize>) -> f64 {
        self.sites[loads].iter().map(|(_, offsets)| offsets.len() as f64 / 16.0).sum()
    }

    /// Brings all the slots, which lie side by side from `start` on, to good addresses, or fails with a bad one.
    pub fn avoid(&self, slots: &mut [Slot], start: Address, random: &mut Random) -> Result<(), Address> {
        let mut address = start;
        for position in 0..slots.len() {
            if let Some(site) = self.bad_site(&slots[position], address) {
                address = self.mend(slots, position, address, random).ok_or(site)?;
            }
            address = address + slots[position].room;
        }
        Ok(())
    }

    /// Reorders ever more neighbours of the slot at `position` and `address`. Returns that position's new address.
    fn mend(&self, slots: &mut [Slot], position: usize, address: Address, random: &mut Random) -> Option<Address> {
        let room_of = |slots: &[Slot]| slots.iter().map(|slot| slot.room).sum::<u64>();
        for width in (1..).map(|bits| 1 << bits).take_while(|width| *width <= WIDEST.min(2 * slots.len())) {
            let window = position.saturating_sub(width)..slots.len().min(position + width);
            let start = Address(address.0 - room_of(&slots[window.start..position]));
            for _ in 0..TRIES_PER_WIDTH {
                let mut trial = slots[window.clone()].to_vec();
                order::arrange(&mut trial, start, random);
                if self.are_safe(&trial, start) {
                    slots[window.clone()].copy_from_slice(&trial);
                    return Some(start + room_of(&slots[window.start..position]));
                }
            }
        }
        None
    }

    fn are_safe(&self, slots: &[Slot], mut address: Address) -> bool {
        for slot in slots {
            if self.bad_site(slot, address).is_some() || !slot.leash.allows(address) {
                return false;
            }
            address = address + slot.room;
        }
        true
    }

    /// A site that keeps its place in the page is as the link left it.
    fn bad_site(&self, slot: &Slot, address: Address) -> Option<Address> {
        let (old, offsets) = &self.sites[slot.load];
        if address.since(*old).is_multiple_of(PAGE_SIZE) {
            return None;
        }
        offsets.iter().map(|offset| address + *offset).find(|site| self.rewriter.trips_erratum(*site))
    }
}
