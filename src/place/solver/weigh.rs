//! Holds each claim against the output's bytes. Those that survive are the *candidates* for their slots.

use anyhow::Result;
use rayon::prelude::*;

use crate::inputs::SectionId;
use crate::place::compare::{Fit, MaskedSection, Route, fields_agree, thunk_length};
use crate::place::evidence::{Claim, SizeClaim, Slot, SlotIndex, Witness};
use crate::place::link::Link;
use crate::place::location::Location;
use crate::place::placement::Placement;

/// A claim that the bytes do not rule out.
pub(super) struct Candidate {
    pub claim: Claim,
    /// Absent when they do not confirm it either.
    pub location: Option<Location>,
}

pub(super) struct Weighed {
    /// In the order of the sections, and in the batches that they were made in.
    pub candidates: Vec<Vec<(SlotIndex, Candidate)>>,
    /// For each slot, how many candidates it has.
    pub counts: Vec<u32>,
    /// The claims on slots that must be somebody's, and that nobody fits.
    pub misfits: Vec<(SlotIndex, SectionId)>,
}

pub(super) fn weigh(
    link: &Link,
    placement: &Placement,
    slots: &[Slot],
    mut claims: Vec<(SlotIndex, Claim)>,
) -> Result<Weighed> {
    claims.par_sort_unstable_by_key(|(slot, claim)| (claim.id, claim.offset, *slot));
    let batches = in_batches(&claims).into_par_iter().map(|batch| {
        let mut candidates = Vec::with_capacity(batch.len());
        for claims in batch.chunk_by(|left, right| left.1.id == right.1.id) {
            weigh_section(link, placement, slots, claims, &mut candidates)?;
        }
        Ok(candidates)
    });
    let candidates: Vec<_> = batches.collect::<Result<_>>()?;
    let mut counts = vec![0; slots.len()];
    for (slot, _) in candidates.iter().flatten() {
        counts[slot.index()] += 1;
    }
    let mut misfits = Vec::new();
    for (slot, claim) in claims.iter().filter(|(slot, _)| counts[slot.index()] == 0) {
        let is_misfit = match slots[slot.index()].witness {
            Witness::Symbol | Witness::Row => true,
            // An anchor that no input explains may be in the section, next to bytes that the linker changed.
            Witness::Anchor(sought) => sought == claim.id,
            Witness::Reference { .. } | Witness::Gap => false,
        };
        if is_misfit {
            misfits.push((*slot, claim.id));
        }
    }
    Ok(Weighed { candidates, counts, misfits })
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
    let section = MaskedSection::of(link.index, id)?;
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

/// Whether fitting the slot is enough. A reference may lead to a stub in place of its target, and a small section may fit
/// that. A search has met the rivals only of the section that it was for.
fn is_convincing(
    link: &Link,
    placement: &Placement,
    slot: &Slot,
    claim: &Claim,
    section: &MaskedSection,
    location: &Location,
) -> Result<bool> {
    let route = match slot.witness {
        Witness::Reference { route, .. } => route,
        Witness::Anchor(sought) => return Ok(sought == claim.id),
        Witness::Symbol | Witness::Row | Witness::Gap => return Ok(true),
    };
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
