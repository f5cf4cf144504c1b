//! The answer: what became of each input section.

use super::{Gap, Index, Location, NameId, SectionId};
use crate::elf::{Address, SectionIndex};
use crate::scan::Linkage;

/// Small, since a large link has a million of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Open,
    /// With the number of its location.
    Placed(u32),
    Discarded,
    Refused(Refusal),
}

/// Why a section gets no address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    NotLoaded,
    ThreadLocal,
    Rebuilt,
    NoSectionHeaders,
    Rewritten,
    TwoAddresses,
    OtherTargets,
}

impl Refusal {
    /// Whether the section is of a kind that has no one address, so that no evidence would help.
    pub fn is_inherent(self) -> bool {
        matches!(self, Refusal::NotLoaded | Refusal::ThreadLocal | Refusal::Rebuilt)
    }

    pub fn reason(self) -> &'static str {
        match self {
            Refusal::NotLoaded => "its section is not loaded into memory",
            Refusal::ThreadLocal => "it is thread-local, so each thread has another address for it",
            Refusal::Rebuilt => "the linker merges or rebuilds its section",
            Refusal::NoSectionHeaders => "the output has no section headers; remove them after the link instead",
            Refusal::Rewritten => "the linked bytes differ from the object's, in a way that no relocation explains",
            Refusal::TwoAddresses => "the evidence gives its section two addresses",
            Refusal::OtherTargets => "the code where its section should be refers to other targets",
        }
    }
}

pub struct Placement {
    /// By object, then by section. Empty for an object that was not indexed.
    pub(super) fates: Vec<Vec<Fate>>,
    pub(super) locations: Vec<Location>,
    pub(super) linked: Vec<bool>,
    /// The objects with a section placed since their relocations were last followed.
    pub(super) changed: Vec<bool>,
    /// The address of each global name, where it is certain.
    pub(super) globals: Vec<Option<Address>>,
    /// The executable bytes between input sections, when the goal is all code.
    pub gaps: Vec<Gap>,
    /// The first thing that more evidence could settle.
    pub open_question: Option<String>,
}

impl Placement {
    /// With nothing placed yet.
    pub(super) fn new(index: &Index) -> Placement {
        Placement {
            fates: index.initial_fates(),
            locations: Vec::new(),
            linked: index.inputs.iter().map(|input| input.linkage == Linkage::Always).collect(),
            changed: vec![false; index.inputs.len()],
            globals: vec![None; index.name_count()],
            gaps: Vec::new(),
            open_question: None,
        }
    }

    #[inline]
    pub fn fate(&self, id: SectionId) -> Fate {
        self.fates[id.object as usize].get(id.section.index()).copied().unwrap_or(Fate::Open)
    }

    #[inline]
    pub fn location(&self, id: SectionId) -> Option<&Location> {
        if let Fate::Placed(number) = self.fate(id) { Some(&self.locations[number as usize]) } else { None }
    }

    pub fn placed(&self) -> impl Iterator<Item = (SectionId, &Location)> {
        (0..).zip(&self.fates).flat_map(move |(object, fates)| {
            (0..).map(SectionIndex).zip(fates).filter_map(move |(section, fate)| match fate {
                Fate::Placed(number) => Some((SectionId { object, section }, &self.locations[*number as usize])),
                _ => None,
            })
        })
    }

    /// Whether the linker is known to have loaded this object.
    pub fn is_linked(&self, object: u32) -> bool {
        self.linked[object as usize]
    }

    pub fn global_address(&self, name: NameId) -> Option<Address> {
        self.globals.get(name.index()).copied().flatten()
    }

    pub(super) fn is_open(&self, id: SectionId) -> bool {
        self.fate(id) == Fate::Open
    }

    pub(super) fn set(&mut self, id: SectionId, fate: Fate) {
        self.fates[id.object as usize][id.section.index()] = fate;
    }

    pub(super) fn place(&mut self, id: SectionId, location: Location) {
        self.linked[id.object as usize] |= !location.one_of_copies;
        self.changed[id.object as usize] = true;
        self.set(id, Fate::Placed(self.locations.len() as u32));
        self.locations.push(location);
    }
}
