//! A new address for each piece.
//!
//! The code has no room to spare: its sections cannot grow, each piece keeps its alignment, and some pieces are pinned.
//! So most orders do not fit. We choose among those that fit for certain, which also lets us count them.
//!
//! Each piece takes the padding after it along, and the two make a *slot*. Pinned pieces cut a section into *bins*, and
//! fences cut it into *zones*, which no piece leaves:
//!
//! ```text
//! | a | b b | c | PINNED | d d | e | f f f | FENCE | g | h |
//! '--- a bin ---'        '----- a bin -----'       '- bin -'
//! '---------------- a zone ----------------'
//! ```
//!
//! `order` lets slots change bins where they have the same size, as `b` and `d` do, and then orders each bin. `trades`
//! mixes the bins further. `reach` keeps pieces near enough to what their operands lead to, and `erratum` keeps them off
//! addresses that a CPU mishandles.

mod erratum;
mod order;
mod reach;
mod trades;

use std::ops::Range;

use self::erratum::Hazards;
use self::reach::{Leash, Leashes};
use super::seed::Random;
use crate::arch::Rewriter;
use crate::format::{Address, Image};
use crate::map::{Document, Piece};
use crate::tables::pieces::movable_sections;

/// The smallest thing that moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Piece,
    /// No input section is cut.
    Section,
}

pub struct Layout {
    /// These two have an element for each of the map's pieces.
    pub starts: Vec<Address>,
    pub pinned: Vec<bool>,
    /// The bins, sorted.
    pub refilled: Vec<Range<Address>>,
    pub movable_count: usize,
    pub entropy_bits: u64,
}

/// One piece, or with [`Unit::Section`] all those of an input section.
struct Load {
    range: Range<Address>,
    /// Which of the map's pieces.
    pieces: Range<usize>,
    /// To the start of the next load, or the end of the section.
    room: u64,
    align: u64,
    is_pinned: bool,
    /// It is the first in its section, or a fence.
    starts_a_zone: bool,
}

/// A load with the padding that follows it.
#[derive(Clone, Copy)]
struct Slot {
    load: usize,
    size: u64,
    room: u64,
    align: u64,
    /// Its address modulo `align`.
    phase: u64,
    leash: Leash,
}

/// Some neighbouring slots, and the addresses that they fill.
#[derive(Clone)]
struct Bin {
    slots: Range<usize>,
    range: Range<Address>,
}

pub fn draw(image: &Image, map: &Document, rewriter: &dyn Rewriter, unit: Unit, random: &mut Random) -> Layout {
    let mut loads = loads_of(&map.pieces, &movable_sections(image), unit);
    let hazards = Hazards::find(image, rewriter, &mut loads);
    let leashes = reach::leashes(map, &loads);
    let mut starts: Vec<Address> = map.pieces.iter().map(|piece| piece.address).collect();
    let mut refilled = Vec::new();
    let mut bits = 0.0;
    for zone in zones_of(&loads) {
        let order = draw_zone(&mut loads, zone.clone(), &leashes, &hazards, random);
        bits += (order.bits - hazards.cost_in_bits(zone)).max(0.0);
        for bin in order.bins {
            let mut start = bin.range.start;
            for slot in &order.slots[bin.slots] {
                let load = &loads[slot.load];
                for piece in load.pieces.clone() {
                    starts[piece] = start + map.pieces[piece].address.since(load.range.start);
                }
                start = start + slot.room;
            }
            refilled.push(bin.range);
        }
    }
    Layout {
        starts,
        pinned: loads.iter().flat_map(|load| load.pieces.clone().map(|_| load.is_pinned)).collect(),
        refilled,
        movable_count: loads.iter().filter(|load| !load.is_pinned).count(),
        entropy_bits: bits as u64,
    }
}

/// The order of one zone.
#[derive(Default)]
struct ZoneOrder {
    slots: Vec<Slot>,
    bins: Vec<Bin>,
    bits: f64,
}

/// Where no order avoids the CPU's erratum, the load that the link put there is pinned. Each round pins one more, and the
/// link's own order is safe, so this ends.
fn draw_zone(
    loads: &mut [Load],
    zone: Range<usize>,
    leashes: &Leashes,
    hazards: &Hazards,
    random: &mut Random,
) -> ZoneOrder {
    loop {
        let mut order = as_linked(loads, zone.clone(), leashes);
        let ZoneOrder { slots, bins, bits } = &mut order;
        *bits = order::arrange_zone(slots, bins, random);
        let stuck =
            bins.iter().filter_map(|bin| hazards.avoid(&mut slots[bin.slots.clone()], bin.range.start, random).err());
        let stuck: Vec<Address> = stuck.collect();
        if stuck.is_empty() {
            return order;
        }
        for address in stuck {
            loads[loads.partition_point(|load| load.range.start <= address) - 1].is_pinned = true;
        }
    }
}

fn loads_of(pieces: &[Piece], sections: &[Range<Address>], unit: Unit) -> Vec<Load> {
    let mut loads: Vec<Load> = Vec::with_capacity(pieces.len());
    let mut section_end = Address(0);
    for (number, piece) in pieces.iter().enumerate() {
        let is_first = piece.address >= section_end;
        if is_first {
            let section = sections.iter().find(|section| section.contains(&piece.address));
            section_end = section.map_or(piece.range().end, |section| section.end);
        }
        let is_pinned = piece.pinned().is_some() || piece.has(Piece::FENCE);
        let previous = if is_first { None } else { loads.last_mut() };
        match previous {
            Some(last) if unit == Unit::Section && piece.has(Piece::CUT) => {
                last.range.end = piece.range().end;
                last.pieces.end = number + 1;
                last.align = last.align.max(piece.align());
                last.is_pinned |= is_pinned;
                last.starts_a_zone |= piece.has(Piece::FENCE);
                continue;
            }
            Some(last) => last.room = piece.address.since(last.range.start),
            None => {}
        }
        loads.push(Load {
            range: piece.range(),
            pieces: number..number + 1,
            room: section_end.since(piece.address),
            align: piece.align(),
            is_pinned,
            starts_a_zone: is_first || piece.has(Piece::FENCE),
        });
    }
    loads
}

fn zones_of(loads: &[Load]) -> Vec<Range<usize>> {
    let mut zones = Vec::new();
    let mut first = 0;
    for zone in loads.chunk_by(|_, next| !next.starts_a_zone) {
        zones.push(first..first + zone.len());
        first += zone.len();
    }
    zones
}

fn as_linked(loads: &[Load], zone: Range<usize>, leashes: &Leashes) -> ZoneOrder {
    let mut order = ZoneOrder::default();
    for number in zone.filter(|number| !loads[*number].is_pinned) {
        let Load { range: Range { start, end }, room, align, .. } = loads[number];
        let position = order.slots.len();
        match order.bins.last_mut() {
            Some(last) if last.range.end == start && leashes.borders.binary_search(&number).is_err() => {
                last.slots.end = position + 1;
                last.range.end = start + room;
            }
            _ => order.bins.push(Bin { slots: position..position + 1, range: start..start + room }),
        }
        let leash = leashes.of_loads[number];
        order.slots.push(Slot { load: number, size: end.since(start), room, align, phase: start.0 % align, leash });
    }
    order
}
