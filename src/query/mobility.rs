//! What ties a stretch of code to its address, and how far it can move if those ties are rewritten in place.

use std::ops::Range;

use rayon::prelude::*;
use serde::Serialize;

use crate::arch::{Encoding, reach};
use crate::map::{Address, Document, Fixup};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Leaves,
    Enters,
    /// From the code to itself, by an address rather than a plain distance.
    Within,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase", tag = "reach")]
pub enum Freedom {
    Unlimited,
    /// Bytes towards lower and towards higher addresses.
    Limited {
        down: u64,
        up: u64,
    },
    Unknown,
    /// It would not run anywhere else.
    #[serde(rename = "none")]
    Tied,
}

impl Freedom {
    /// What is left when both apply.
    pub fn and(self, other: Freedom) -> Freedom {
        match (self, other) {
            (Freedom::Tied, _) | (_, Freedom::Tied) => Freedom::Tied,
            (Freedom::Unknown, _) | (_, Freedom::Unknown) => Freedom::Unknown,
            (Freedom::Unlimited, only) | (only, Freedom::Unlimited) => only,
            (Freedom::Limited { down, up }, Freedom::Limited { down: other_down, up: other_up }) => {
                Freedom::Limited { down: down.min(other_down), up: up.min(other_up) }
            }
        }
    }
}

pub struct Tie<'a> {
    pub fixup: &'a Fixup,
    pub direction: Direction,
    pub freedom: Freedom,
}

/// For each range, the fixups that lie in it or lead into it, by address. All the fixups are looked at only once.
pub fn fixups_touching(map: &Document, ranges: &[Range<Address>]) -> Vec<Vec<Fixup>> {
    // With each start, how far the ranges up to it reach.
    let mut reaches: Vec<(Address, Address)> = ranges.iter().map(|range| (range.start, range.end)).collect();
    reaches.sort_unstable();
    for index in 1..reaches.len() {
        reaches[index].1 = reaches[index].1.max(reaches[index - 1].1);
    }
    let is_wanted = |target: Address| {
        reaches[..reaches.partition_point(|(start, _)| *start <= target)].last().is_some_and(|(_, end)| target < *end)
    };
    let mut entering: Vec<&Fixup> =
        map.fixups.par_iter().filter(|fixup| fixup.target().is_some_and(is_wanted)).collect();
    entering.sort_by_key(|fixup| fixup.target);
    let touching = |range: &Range<Address>| {
        let later = entering[entering.partition_point(|fixup| fixup.target < range.start)..].iter().copied();
        let from_outside =
            later.take_while(|fixup| fixup.target < range.end).filter(|fixup| !range.contains(&fixup.address));
        let mut fixups: Vec<Fixup> = from_outside.chain(map.fixups_in(range.clone())).copied().collect();
        fixups.sort_by_key(|fixup| fixup.address);
        fixups
    };
    ranges.iter().map(touching).collect()
}

/// Every tie of `code`, among the fixups that touch it.
pub fn ties<'a>(map: &Document, code: &Range<Address>, touching: &'a [Fixup]) -> Vec<Tie<'a>> {
    let tie = |fixup: &'a Fixup| {
        let direction = direction(fixup, code)?;
        Some(Tie { fixup, direction, freedom: freedom(map, fixup, direction) })
    };
    touching.iter().filter_map(tie).collect()
}

/// How far a copy may be placed. The original stays, so what enters it needs no change.
pub fn of_a_copy(ties: &[Tie]) -> Freedom {
    ties.iter()
        .filter(|tie| tie.direction != Direction::Enters)
        .map(|tie| tie.freedom)
        .fold(Freedom::Unlimited, Freedom::and)
}

/// How far a copy of `code` may be placed, for the sake of its other `parts`, whose copies lie right after it.
pub fn of_parts_that_follow(map: &Document, code: &Range<Address>, parts: &[Range<Address>]) -> Freedom {
    /// Each byte may be half of a short jump, which gets a veneer.
    const MOST_GROWTH: u64 = 9;
    let all = || parts.iter().chain([code]);
    let room: u64 = all().map(|part| MOST_GROWTH * part.end.since(part.start) + 32).sum();
    let mut freedom = Freedom::Unlimited;
    for part in parts {
        let mut leaving = ties(map, part, map.fixups_in(part.clone()));
        leaving.retain(|tie| !all().any(|own| own.contains(&tie.fixup.target)));
        let head_start = code.start.since(part.start) as i64;
        freedom = freedom.and(match of_a_copy(&leaving) {
            Freedom::Limited { down, up } => Freedom::Limited {
                down: down.saturating_add_signed(head_start),
                up: up.saturating_add_signed(-head_start).saturating_sub(room),
            },
            other => other,
        });
    }
    freedom
}

pub fn of_a_move(ties: &[Tie]) -> Freedom {
    ties.iter().map(|tie| tie.freedom).fold(Freedom::Unlimited, Freedom::and)
}

/// A thread-local relocation's type does not say that its instruction counts from the PC, but the encoding does.
fn is_relative(fixup: &Fixup) -> bool {
    fixup.has(Fixup::PC_RELATIVE) || fixup.encoding().reach().is_some()
}

fn direction(fixup: &Fixup, code: &Range<Address>) -> Option<Direction> {
    let is_plain_distance = is_relative(fixup) && !fixup.encoding().is_page();
    match (code.contains(&fixup.address), fixup.target().is_some_and(|target| code.contains(&target))) {
        // The entry and its base move with the code that the table is for.
        (_, true) if fixup.encoding() == Encoding::TableEntry => None,
        (true, false) => Some(Direction::Leaves),
        (false, true) => Some(Direction::Enters),
        (true, true) if !is_plain_distance => Some(Direction::Within),
        _ => None,
    }
}

fn freedom(map: &Document, fixup: &Fixup, direction: Direction) -> Freedom {
    let encoding = fixup.encoding();
    let is_relative = is_relative(fixup);
    if encoding == Encoding::Unknown {
        return Freedom::Unknown;
    }
    // A low half holds whatever its high half leaves over.
    if encoding == Encoding::LowHalf || direction == if is_relative { Direction::Within } else { Direction::Leaves } {
        return Freedom::Unlimited;
    }
    let Some(target) = fixup.target() else { return Freedom::Unknown };
    let is_in_code = map.code.iter().any(|span| fixup.address.since(span.address) < span.size);
    match (reach::slack(encoding, fixup.address, is_in_code, target), encoding, fixup.size) {
        // Moving the code up shortens the distance to what it left behind.
        (Some((less, more)), ..) if direction == Direction::Leaves => {
            Freedom::Limited { down: more.unsigned_abs(), up: less.unsigned_abs() }
        }
        (Some((less, more)), ..) => Freedom::Limited { down: less.unsigned_abs(), up: more.unsigned_abs() },
        (None, Encoding::Absolute, 8) => Freedom::Unlimited,
        // The CPU may extend the field's top bit, so the address must stay in its 2 GiB.
        (None, Encoding::Absolute, 4) => Freedom::Limited { down: target.0 & 0x7fff_ffff, up: !target.0 & 0x7fff_ffff },
        _ => Freedom::Unknown,
    }
}
