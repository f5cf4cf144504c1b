//! Evidence of every kind comes to the same thing: "one of these sections is at this address". The address is a slot,
//! and each section that could own it makes a claim. Comparing bytes turns the claims that survive into candidates.

use anyhow::Result;
use rayon::prelude::*;

use super::agreement::fields_agree;
use super::link::Link;
use super::linker_code::thunk_length;
use super::location::Location;
use super::masked::{Fit, MaskedSection};
use super::placement::Placement;
use crate::format::{Address, SectionIndex};
use crate::inputs::{NameId, SectionId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    /// A symbol of the output.
    Symbol,
    /// A row of the linker's map.
    Row,
    /// A relocated field of a placed section.
    Reference { route: Route, global: Option<NameId> },
}

/// How a reference gets to its target, which decides what else could be there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    Pointer,
    /// The linker may have aimed it at a thunk, or past a function that only jumps on.
    Branch,
    /// Meant for the global offset table. The linker made it direct, or else a script moved that table.
    PerhapsRelaxed,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub output: SectionIndex,
    pub address: Address,
    pub witness: Witness,
    /// A section that we cannot see may own it.
    pub has_unknown_rival: bool,
    /// The witness is one of several copies, chosen at will, so the target is too.
    pub is_from_a_copy: bool,
}

impl Slot {
    pub fn new(output: SectionIndex, address: Address, witness: Witness) -> Slot {
        Slot { output, address, witness, has_unknown_rival: false, is_from_a_copy: false }
    }
}

/// What a witness says of the section's size in the output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SizeClaim {
    Unknown,
    /// The slot is the section's start too.
    Exactly(u64),
    /// The witness's size is not this section's.
    Contradicted,
}

/// "This offset of this section may be at the slot's address."
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub id: SectionId,
    pub offset: u64,
    pub size: SizeClaim,
    /// It is made by a global symbol, which belongs to the winner of the section's COMDAT group.
    pub is_global: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SlotIndex(u32);

impl SlotIndex {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub(super) struct Evidence {
    pub slots: Vec<Slot>,
    claims: Vec<(SlotIndex, Claim)>,
}

/// A claim that the bytes do not rule out.
pub(super) struct Candidate {
    pub claim: Claim,
    /// Absent when they do not confirm it either.
    pub location: Option<Location>,
}

/// [`Evidence`], held against the output's bytes.
pub(super) struct WeighedEvidence {
    pub slots: Vec<Slot>,
    /// In the order of the sections, and in the batches that they were made in.
    pub candidates: Vec<Vec<(SlotIndex, Candidate)>>,
    /// For each slot, how many candidates it has.
    pub counts: Vec<u32>,
    /// The sections that a symbol or a row puts over bytes which none of them fits.
    pub suspects: Vec<SectionId>,
}

impl Evidence {
    pub fn add(&mut self, slot: Slot, claims: impl IntoIterator<Item = Claim>) {
        let index = SlotIndex(self.slots.len() as u32);
        let before = self.claims.len();
        self.claims.extend(claims.into_iter().map(|claim| (index, claim)));
        if self.claims.len() > before {
            self.slots.push(slot);
        }
    }

    pub fn joined(parts: Vec<Evidence>) -> Evidence {
        let mut slots = Vec::with_capacity(parts.iter().map(|part| part.slots.len()).sum());
        let mut claims = Vec::with_capacity(parts.iter().map(|part| part.claims.len()).sum());
        for part in parts {
            let shift = slots.len() as u32;
            claims.extend(part.claims.into_iter().map(|(slot, claim)| (SlotIndex(slot.0 + shift), claim)));
            slots.extend(part.slots);
        }
        Evidence { slots, claims }
    }

    pub fn weigh(self, link: &Link, placement: &Placement) -> Result<WeighedEvidence> {
        let Evidence { slots, mut claims } = self;
        claims.par_sort_unstable_by_key(|(slot, claim)| (claim.id, claim.offset, *slot));
        let batches = in_batches(&claims).into_par_iter().map(|batch| {
            let mut candidates = Vec::with_capacity(batch.len());
            for claims in batch.chunk_by(|left, right| left.1.id == right.1.id) {
                weigh_section(link, placement, &slots, claims, &mut candidates)?;
            }
            Ok(candidates)
        });
        let candidates: Vec<_> = batches.collect::<Result<_>>()?;
        let mut counts = vec![0; slots.len()];
        for (slot, _) in candidates.iter().flatten() {
            counts[slot.index()] += 1;
        }
        let mut suspects = Vec::new();
        for (slot, claim) in &claims {
            if counts[slot.index()] == 0 && matches!(slots[slot.index()].witness, Witness::Symbol | Witness::Row) {
                suspects.push(claim.id);
            }
        }
        Ok(WeighedEvidence { slots, candidates, counts, suspects })
    }
}

/// Cuts sorted claims into units of work, between one section's claims and the next's.
fn in_batches(mut claims: &[(SlotIndex, Claim)]) -> Vec<&[(SlotIndex, Claim)]> {
    const CLAIMS_PER_BATCH: usize = 256;
    let mut batches = Vec::new();
    while let Some((_, last)) = claims[..claims.len().min(CLAIMS_PER_BATCH)].last() {
        let (batch, rest) = claims.split_at(claims.partition_point(|(_, claim)| claim.id <= last.id));
        batches.push(batch);
        claims = rest;
    }
    batches
}

/// Compares one section with the output, once for each start that its `claims` imply.
fn weigh_section(
    link: &Link,
    placement: &Placement,
    slots: &[Slot],
    claims: &[(SlotIndex, Claim)],
    candidates: &mut Vec<(SlotIndex, Candidate)>,
) -> Result<()> {
    let id = claims[0].1.id;
    let section = link.masked(id)?;
    let alignment = link.least_alignment(section.header.align);
    let mut found: Vec<Location> = placement.location(id).cloned().into_iter().collect();
    let mut last_misfit = None;
    for &(slot_index, claim) in claims {
        let slot = &slots[slot_index.index()];
        let start = (slot.output, slot.address.0.wrapping_sub(claim.offset));
        let known = found.iter().find(|known| known.puts(claim.offset, slot.output, slot.address));
        let fit = match (claim.size, known) {
            (SizeClaim::Contradicted, _) => Fit::No,
            (SizeClaim::Exactly(size), _) => section.at(link.image, slot.output, slot.address, Some(size)),
            (SizeClaim::Unknown, Some(known)) => Fit::Yes(known.clone()),
            (SizeClaim::Unknown, None) if last_misfit == Some(start) && section.sizes().count() == 1 => Fit::No,
            (SizeClaim::Unknown, None) => {
                let fit = section.through(link.image, slot.output, slot.address, claim.offset, alignment);
                match &fit {
                    Fit::Yes(location) => found.push(location.clone()),
                    Fit::No => last_misfit = Some(start),
                    Fit::CannotTell => {}
                }
                fit
            }
        };
        let location = match fit {
            Fit::No => continue,
            Fit::Yes(location) if is_convincing(link, placement, slot, &claim, &section, &location)? => Some(location),
            Fit::Yes(_) | Fit::CannotTell => None,
        };
        candidates.push((slot_index, Candidate { claim, location }));
    }
    Ok(())
}

/// A reference may not lead to its target, and a small section may fit what it does lead to.
fn is_convincing(
    link: &Link,
    placement: &Placement,
    slot: &Slot,
    claim: &Claim,
    section: &MaskedSection,
    location: &Location,
) -> Result<bool> {
    let Witness::Reference { route, .. } = slot.witness else { return Ok(true) };
    if section.is_distinctive() {
        return Ok(true);
    }
    let may_be_elsewhere = match route {
        Route::Pointer => false,
        Route::Branch => {
            section.branches_at(claim.offset) || thunk_length(link.image, slot.output, slot.address).is_some()
        }
        Route::PerhapsRelaxed => true,
    };
    Ok(!may_be_elsewhere && fields_agree(link, placement, claim.id, location)?)
}
