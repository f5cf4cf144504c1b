//! The placed sections in the order of the tables, cut into units of work.

use rayon::prelude::*;

use super::Linked;
use crate::elf::Address;
use crate::place::{Location, ObjectIndex, SectionId};

/// The records of this much code stay in the cache while they are made.
const MOST_BYTES: u64 = 64 << 10;

/// A placed section that is not empty.
pub(super) struct Member<'a> {
    pub id: SectionId,
    pub location: &'a Location,
    /// That of the location, kept here for sorting.
    address: Address,
    /// Folding put it on the bytes of another section, whose records cover them.
    pub is_repeat: bool,
}

/// Sections of one object that follow each other in the output, so that their records do too.
pub(super) struct Stretch<'a> {
    /// Its place among all the stretches.
    pub rank: usize,
    pub members: &'a [Member<'a>],
    pub needs_decoding: bool,
}

impl Stretch<'_> {
    pub fn object(&self) -> ObjectIndex {
        self.members[0].id.object
    }

    pub fn size(&self) -> u64 {
        self.members.iter().map(|member| member.location.size).sum()
    }
}

/// By address. A search finds the last record at an address, so a survivor of folding comes after its repeats.
pub(super) fn members(linked: Linked<'_>, folds: bool) -> Vec<Member<'_>> {
    let placed = linked.placement.placed().filter(|(_, location)| location.size > 0);
    let mut members: Vec<Member> =
        placed.map(|(id, location)| Member { id, location, address: location.address, is_repeat: false }).collect();
    members.par_sort_unstable_by_key(|member| (member.address, member.id));
    for sharing in members.chunk_by_mut(|left, right| left.address == right.address).filter(|_| folds) {
        // The survivor is the first that is not known to be folded.
        sharing.sort_by_key(|member| (member.location.output, member.location.folded));
        for number in 1..sharing.len() {
            sharing[number].is_repeat = sharing[number].location.output == sharing[number - 1].location.output;
        }
        sharing.sort_by_key(|member| (!member.is_repeat, member.id));
    }
    members
}

/// The stretches of each object, one object after the other.
pub(super) fn by_object<'a>(linked: Linked, mut members: &'a [Member<'a>]) -> Vec<Stretch<'a>> {
    let needs_decoding = |member: &Member| {
        !member.is_repeat
            && linked.index.object(member.id.object).is_some_and(|unit| unit.object.is_code(member.id.section))
    };
    let mut stretches = Vec::new();
    while let [first, ..] = members {
        let follows = |pair: &&[Member]| {
            pair[1].id.object == first.id.object
                && pair[0].location.range().end <= pair[1].location.address
                && pair[1].location.address.since(first.location.address) < MOST_BYTES
                && needs_decoding(&pair[0]) == needs_decoding(&pair[1])
        };
        let (own, rest) = members.split_at(1 + members.windows(2).take_while(follows).count());
        stretches.push(Stretch { rank: stretches.len(), members: own, needs_decoding: needs_decoding(first) });
        members = rest;
    }
    stretches.sort_by_key(Stretch::object);
    stretches
}
