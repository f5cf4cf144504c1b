//! The placed sections of a link in the order of the tables, cut into units of work.

use crate::format::Address;
use crate::inputs::{Index, ObjectIndex, SectionId};
use crate::place::{Gap, GapKind, Location, Placement};

/// The rows of this much code stay in the cache while they are made.
const MOST_BYTES: u64 = 64 << 10;

/// A placed section that is not empty.
pub struct PlacedSection<'a> {
    pub id: SectionId,
    pub location: &'a Location,
    /// That of the location, kept here for sorting.
    address: Address,
    /// Folding put it on the bytes of another section, whose rows cover them.
    pub is_repeat: bool,
    /// The next section, if only padding lies before it.
    pub next: Option<Address>,
}

/// Sections of one object that follow each other in the output, so that their rows do too.
pub struct SectionRun<'a> {
    /// Its place among all the runs.
    pub rank: usize,
    pub members: &'a [PlacedSection<'a>],
    pub needs_decoding: bool,
}

impl<'a> SectionRun<'a> {
    /// All the members, or none.
    pub fn decoded(&self) -> &'a [PlacedSection<'a>] {
        if self.needs_decoding { self.members } else { &[] }
    }

    pub fn object(&self) -> ObjectIndex {
        self.members[0].id.object
    }

    pub fn size(&self) -> u64 {
        self.members.iter().map(|member| member.location.size).sum()
    }
}

/// By address. A search finds the last row at an address, so a survivor of folding comes after its repeats.
pub fn members(placement: &Placement) -> Vec<PlacedSection<'_>> {
    let by_output = placement.by_output();
    let mut members = Vec::with_capacity(by_output.values().map(Vec::len).sum());
    for (id, location) in by_output.into_values().flatten().filter(|(_, location)| location.size > 0) {
        members.push(PlacedSection { id, location, address: location.address, is_repeat: false, next: None });
    }
    members.sort_by_key(|member| (member.address, member.id));
    for sharing in members.chunk_by_mut(|left, right| left.address == right.address) {
        if sharing.len() > 1 {
            find_repeats(sharing);
        }
    }
    find_neighbours(&mut members, &placement.gaps);
    members
}

/// The survivor is the first that is not known to be folded.
fn find_repeats(sharing: &mut [PlacedSection]) {
    sharing.sort_by_key(|member| (member.location.output, member.location.folded));
    for number in 1..sharing.len() {
        sharing[number].is_repeat = sharing[number].location.output == sharing[number - 1].location.output;
    }
    sharing.sort_by_key(|member| (!member.is_repeat, member.id));
}

fn find_neighbours(members: &mut [PlacedSection], gaps: &[Gap]) {
    let others = gaps.iter().filter(|gap| gap.kind != GapKind::Padding);
    let mut obstacles: Vec<Address> = others.map(|gap| gap.range.start).collect();
    obstacles.sort_unstable();
    for number in 1..members.len() {
        let next = members[number].location;
        let member = &mut members[number - 1];
        let end = member.location.range().end;
        let obstacle = obstacles.get(obstacles.partition_point(|obstacle| *obstacle < end));
        if next.output == member.location.output
            && end <= next.address
            && obstacle.is_none_or(|obstacle| *obstacle >= next.address)
        {
            member.next = Some(next.address);
        }
    }
}

/// The runs of each object, one object after the other.
pub fn by_object<'a>(index: &Index, members: &'a [PlacedSection<'a>]) -> Vec<SectionRun<'a>> {
    let mut runs = Vec::new();
    let mut rest = members;
    while let [first, ..] = rest {
        let is_code = needs_decoding(index, first);
        let following = rest.windows(2).take_while(|pair| {
            pair[1].id.object == first.id.object
                && pair[0].location.range().end <= pair[1].address
                && pair[1].address.since(first.address) < MOST_BYTES
                && needs_decoding(index, &pair[1]) == is_code
        });
        let (own, later) = rest.split_at(1 + following.count());
        runs.push(SectionRun { rank: runs.len(), members: own, needs_decoding: is_code });
        rest = later;
    }
    runs.sort_by_key(SectionRun::object);
    runs
}

fn needs_decoding(index: &Index, member: &PlacedSection) -> bool {
    !member.is_repeat && index.object(member.id.object).is_some_and(|indexed| indexed.object.is_code(member.id.section))
}
