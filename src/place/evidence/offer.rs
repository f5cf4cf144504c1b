//! Evidence of every kind comes to the same thing: "one of these sections is at this address". The address is a *slot*,
//! and each section that could own it makes a *claim*.

use anyhow::Result;

use crate::arch;
use crate::format::{Address, SectionIndex};
use crate::inputs::{Linkage, NameId, ObjectIndex, SectionId};
use crate::place::compare::Route;
use crate::place::link::Link;
use crate::place::placement::{Gap, Placement};

pub trait Evidence {
    /// What it can add, given what is placed so far. It must come to `None` once nothing new is placed.
    fn offer(&mut self, placement: &Placement) -> Result<Option<Offer>>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    /// A symbol of the output.
    Symbol,
    /// A row of the linker's map, or of its list of folded sections.
    Row,
    /// A relocated field of a placed section.
    Reference { route: Route, global: Option<NameId> },
    /// Bytes that a search for this section found. The other claims only stand in its way.
    Anchor(SectionId),
    /// The end of the section before.
    Gap,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub output: SectionIndex,
    pub address: Address,
    pub witness: Witness,
    /// A section that we cannot see may own it.
    pub has_unknown_rival: bool,
    /// The witness was chosen at will among twins, so the same goes for what it leads to.
    pub is_from_a_twin: bool,
}

impl Slot {
    pub fn new(output: SectionIndex, address: Address, witness: Witness) -> Slot {
        Slot { output, address, witness, has_unknown_rival: false, is_from_a_twin: false }
    }
}

/// What a witness says of the section's size in the output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SizeClaim {
    Unknown,
    /// The slot is the section's start too.
    Exactly(u64),
    /// The witness's size is not this section's.
    Contradicted,
}

/// "This offset of this section may be at the slot's address."
#[derive(Clone, Copy)]
pub struct Claim {
    pub id: SectionId,
    pub offset: u64,
    pub size: SizeClaim,
    /// It is made by a global symbol, which belongs to the winner of the section's COMDAT group.
    pub is_global: bool,
}

impl Claim {
    pub fn at_offset(id: SectionId, offset: u64) -> Claim {
        Claim { id, offset, size: SizeClaim::Unknown, is_global: false }
    }

    pub fn whole(id: SectionId, size: u64) -> Claim {
        Claim { id, offset: 0, size: SizeClaim::Exactly(size), is_global: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotIndex(u32);

impl SlotIndex {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub struct Offer {
    pub slots: Vec<Slot>,
    pub claims: Vec<(SlotIndex, Claim)>,
    /// Sections that may be in the output, though the evidence has no address for them.
    pub present: Vec<SectionId>,
    /// Sections that are in the output's file, in a part of it that never gets to memory.
    pub unloaded: Vec<SectionId>,
    /// Sections for which a slot was offered wherever their bytes are.
    pub searched: Vec<SectionId>,
    /// Objects that the linker is seen to have loaded.
    pub linked: Vec<ObjectIndex>,
    /// The address that references to a global name get.
    pub globals: Vec<(NameId, Address)>,
    /// What lies between the sections of code, once these slots are taken.
    pub gaps: Option<Vec<Gap>>,
}

impl Offer {
    pub fn add(&mut self, slot: Slot, claims: impl IntoIterator<Item = Claim>) {
        let index = SlotIndex(self.slots.len() as u32);
        let before = self.claims.len();
        self.claims.extend(claims.into_iter().map(|claim| (index, claim)));
        if self.claims.len() > before {
            self.slots.push(slot);
        }
    }

    /// Joins the offers of the threads that read one table of symbols.
    pub fn joined(parts: Vec<Offer>) -> Offer {
        let mut whole = Offer::default();
        whole.slots.reserve(parts.iter().map(|part| part.slots.len()).sum());
        whole.claims.reserve(parts.iter().map(|part| part.claims.len()).sum());
        for part in parts {
            let shift = whole.slots.len() as u32;
            whole.claims.extend(part.claims.into_iter().map(|(slot, claim)| (SlotIndex(slot.0 + shift), claim)));
            whole.slots.extend(part.slots);
            whole.present.extend(part.present);
            whole.unloaded.extend(part.unloaded);
        }
        whole
    }
}

/// Whether the linker made room at `address` for a shared library's variable. The archive members that make the
/// `claims` have then not been extracted for it, though their zeros would fit that room.
pub(super) fn holds_an_imported_variable(link: &Link, address: Address, claims: &[Claim]) -> bool {
    let may_be_passed_over =
        |id: SectionId| !link.index.is_code(id) && link.index.input(id.object).linkage == Linkage::IfNeeded;
    claims.iter().any(|claim| may_be_passed_over(claim.id))
        && (link.image.dynamic_relocations().at(address))
            .is_some_and(|reloc| arch::is_copy_relocation(link.image.file.machine(), reloc.kind))
}
