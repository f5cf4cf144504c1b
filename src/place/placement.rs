//! The answer: what became of each input section.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use rayon::prelude::*;

use super::location::Location;
use super::question::Question;
use super::refusal::Refusal;
use crate::format::{Address, SectionIndex};
use crate::inputs::{Index, Linkage, NameId, ObjectIndex, Provenance, SectionId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate<'p> {
    /// The evidence does not say.
    Open,
    Placed(&'p Location),
    /// Proven not to be in the output. That is worked out only for marked sections.
    Discarded,
    Refused(Refusal),
}

/// A [`Fate`] in little room, since a large link has a million of them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StoredFate {
    Open,
    Placed(LocationIndex),
    Discarded,
    Refused(Refusal),
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct LocationIndex(u32);

/// Executable bytes of the output that no placed section claims.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub output: SectionIndex,
    pub range: Range<Address>,
    pub kind: GapKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapKind {
    Padding,
    /// Code that the linker wrote.
    Stub,
    Data,
    /// One of several unmarked twins.
    Ambiguous,
    Unknown,
}

impl GapKind {
    pub(super) fn may_be_input_code(self) -> bool {
        matches!(self, GapKind::Ambiguous | GapKind::Unknown)
    }
}

/// How much of a placement a reader has seen.
#[derive(Default)]
pub(super) struct Progress(usize);

impl Gap {
    pub fn size(&self) -> u64 {
        self.range.end.since(self.range.start)
    }
}

/// What is known of a COMDAT group, which a link takes from one object.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GroupState {
    Unseen,
    /// Some object's is in the output.
    Present,
    Won(ObjectIndex),
}

pub struct Placement {
    /// By object, then by section. Empty for an object that was not indexed.
    fates: Vec<Vec<StoredFate>>,
    /// In the order in which they were placed. One that was refused later stays here.
    locations: Vec<(SectionId, Location)>,
    is_linked: Vec<bool>,
    /// By the name of the signature.
    groups: Vec<GroupState>,
    /// The address that references to each global name get, where it is certain.
    pub(super) globals: Vec<Option<Address>>,
    /// The executable bytes between input sections, when the goal is all the code.
    pub gaps: Vec<Gap>,
    /// There was a linker's map, and its rows account for all of the code.
    pub has_whole_map: bool,
    /// What more evidence could settle.
    pub question: Option<Question>,
    /// The archive members that a linked object asks for, though nothing shows that they were linked.
    pub(super) wanted: HashSet<ObjectIndex>,
}

impl Placement {
    /// With nothing placed yet.
    pub(super) fn new(index: &Index) -> Placement {
        let objects = (0..index.inputs.len()).into_par_iter().map(ObjectIndex::new);
        Placement {
            fates: objects.map(|object| initial_fates(index, object)).collect(),
            locations: Vec::new(),
            is_linked: index.inputs.iter().map(|input| input.linkage == Linkage::Always).collect(),
            groups: vec![GroupState::Unseen; index.name_count()],
            globals: vec![None; index.name_count()],
            gaps: Vec::new(),
            has_whole_map: false,
            question: None,
            wanted: HashSet::default(),
        }
    }

    #[inline]
    fn stored(&self, id: SectionId) -> StoredFate {
        self.fates[id.object.index()].get(id.section.index()).copied().unwrap_or(StoredFate::Open)
    }

    #[inline]
    pub fn fate(&self, id: SectionId) -> Fate<'_> {
        match self.stored(id) {
            StoredFate::Open => Fate::Open,
            StoredFate::Placed(location) => Fate::Placed(&self.locations[location.0 as usize].1),
            StoredFate::Discarded => Fate::Discarded,
            StoredFate::Refused(refusal) => Fate::Refused(refusal),
        }
    }

    #[inline]
    pub fn location(&self, id: SectionId) -> Option<&Location> {
        match self.fate(id) {
            Fate::Placed(location) => Some(location),
            _ => None,
        }
    }

    /// In no particular order, but the same each time.
    pub fn placed(&self) -> impl Iterator<Item = (SectionId, &Location)> {
        self.placed_since(&mut Progress::default())
    }

    /// The sections that were placed since the last call with this `progress`.
    pub(super) fn placed_since<'p>(
        &'p self,
        progress: &mut Progress,
    ) -> impl Iterator<Item = (SectionId, &'p Location)> + use<'p> {
        let first = std::mem::replace(&mut progress.0, self.locations.len());
        (first as u32..).zip(&self.locations[first..]).filter_map(|(number, (id, location))| {
            (self.stored(*id) == StoredFate::Placed(LocationIndex(number))).then_some((*id, location))
        })
    }

    /// The placed sections of each output section, by address.
    pub fn by_output(&self) -> BTreeMap<SectionIndex, Vec<(SectionId, &Location)>> {
        let mut by_output: BTreeMap<SectionIndex, Vec<(SectionId, &Location)>> = BTreeMap::new();
        for (id, location) in self.placed() {
            by_output.entry(location.output).or_default().push((id, location));
        }
        // Most were placed in the order of the inputs. Linkers mostly keep that, which leaves little to sort.
        by_output.par_iter_mut().for_each(|(_, placed)| placed.sort_by_key(|(id, location)| (location.address, *id)));
        by_output
    }

    /// Whether the linker is known to have loaded this object.
    pub fn is_linked(&self, object: ObjectIndex) -> bool {
        self.is_linked[object.index()]
    }

    /// Whether the object's marks belong in the map even where they are not in the output.
    pub fn is_wanted(&self, object: ObjectIndex) -> bool {
        self.is_linked(object) || self.wanted.contains(&object)
    }

    #[inline]
    pub fn global_address(&self, name: NameId) -> Option<Address> {
        *self.globals.get(name.index())?
    }

    #[inline]
    pub(super) fn is_open(&self, id: SectionId) -> bool {
        self.stored(id) == StoredFate::Open
    }

    /// Whether the link takes the section's group from another object. The loser's symbols then mean nothing, but
    /// its bytes may remain: wild keeps them unless it collects sections.
    #[inline]
    pub(super) fn has_lost(&self, index: &Index, id: SectionId) -> bool {
        let Some(group) = competing_group(index, id) else { return false };
        matches!(self.groups[group.index()], GroupState::Won(winner) if winner != id.object)
    }

    /// Whether the output has the section's group, from any object.
    pub(super) fn is_group_present(&self, index: &Index, id: SectionId) -> bool {
        competing_group(index, id).is_some_and(|group| self.groups[group.index()] != GroupState::Unseen)
    }

    pub(super) fn set_winner(&mut self, index: &Index, id: SectionId) {
        if let Some(group) = competing_group(index, id)
            && !matches!(self.groups[group.index()], GroupState::Won(_))
        {
            self.groups[group.index()] = GroupState::Won(id.object);
        }
    }

    pub(super) fn set_linked(&mut self, object: ObjectIndex) {
        self.is_linked[object.index()] = true;
    }

    /// Makes room to place `count` more sections, and those that they lead to. Growing would copy megabytes.
    pub(super) fn reserve(&mut self, count: usize) {
        self.locations.reserve(2 * count);
    }

    pub(super) fn place(&mut self, index: &Index, id: SectionId, location: Location) {
        self.is_linked[id.object.index()] |= !location.one_of_twins;
        if let Some(group) = competing_group(index, id)
            && self.groups[group.index()] == GroupState::Unseen
        {
            self.groups[group.index()] = GroupState::Present;
        }
        self.store(id, StoredFate::Placed(LocationIndex(self.locations.len() as u32)));
        self.locations.push((id, location));
    }

    pub(super) fn set_folded(&mut self, id: SectionId) {
        if let StoredFate::Placed(location) = self.stored(id) {
            self.locations[location.0 as usize].1.folded = true;
        }
    }

    pub(super) fn discard(&mut self, id: SectionId) {
        self.store(id, StoredFate::Discarded);
    }

    pub(super) fn refuse(&mut self, id: SectionId, refusal: Refusal) {
        self.store(id, StoredFate::Refused(refusal));
    }

    fn store(&mut self, id: SectionId, fate: StoredFate) {
        if let Some(stored) = self.fates[id.object.index()].get_mut(id.section.index()) {
            *stored = fate;
        }
    }
}

fn initial_fates(index: &Index, object: ObjectIndex) -> Vec<StoredFate> {
    let Some(indexed) = index.object(object) else { return Vec::new() };
    let file = &indexed.object.file;
    let refusals = file.sections().map(|(_, section)| Refusal::inherent_in(file, &section));
    refusals.map(|refusal| refusal.map_or(StoredFate::Open, StoredFate::Refused)).collect()
}

/// Linkers ignore the groups in the output of link-time optimisation, having chosen among them before.
#[inline]
fn competing_group(index: &Index, id: SectionId) -> Option<NameId> {
    let group = index.group(id)?;
    (index.input(id.object).provenance != Provenance::Generated).then_some(group)
}
