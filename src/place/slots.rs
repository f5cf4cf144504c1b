//! Slots: places in the output that one of a few sections must own.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::proof::Pattern;
use super::{Fate, Location, Placement, Placer, Refusal, SectionId};
use crate::elf::{Address, SectionIndex};

/// "Offset `offset` of this section may be at the slot's address."
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub id: SectionId,
    pub offset: u64,
    pub slot: u32,
    /// The section's final size, when the evidence gives it.
    pub size: Option<u64>,
}

pub(super) struct Candidate {
    id: SectionId,
    offset: u64,
    /// Absent when the bytes neither confirm the claim nor rule it out.
    location: Option<Location>,
}

pub(super) struct Slot {
    output: SectionIndex,
    address: Address,
    /// A section that we cannot see may own it.
    has_unknown_rival: bool,
    /// It is a symbol, so its candidates all have that name.
    is_named: bool,
    candidates: Vec<Candidate>,
}

impl Slot {
    pub fn for_symbol(output: SectionIndex, address: Address, has_unknown_rival: bool) -> Slot {
        Slot { output, address, has_unknown_rival, is_named: true, candidates: Vec::new() }
    }

    pub fn for_row(output: SectionIndex, address: Address, has_unknown_rival: bool) -> Slot {
        Slot { is_named: false, ..Slot::for_symbol(output, address, has_unknown_rival) }
    }
}

impl Placer<'_, '_> {
    /// Adds the slots, with those of the claims on them that the bytes allow.
    pub(super) fn add_slots(&mut self, mut slots: Vec<Slot>, mut claims: Vec<Claim>) -> Result<()> {
        claims.par_sort_unstable_by_key(|claim| (claim.id, claim.offset, claim.slot));
        let by_section = claims.par_chunk_by(|left, right| left.id == right.id);
        let weigh = |mut allowed: Vec<_>, claims| self.weigh(claims, &slots, &mut allowed).map(|()| allowed);
        let allowed: Vec<_> = by_section.try_fold(Vec::new, weigh).collect::<Result<_>>()?;
        self.result.locations.reserve(allowed.iter().map(Vec::len).sum());
        let mut counts = vec![0_u32; slots.len()];
        allowed.iter().flatten().for_each(|(slot, _)| counts[*slot as usize] += 1);
        for (slot, candidate) in allowed.into_iter().flatten() {
            // Nearly every slot has one candidate, which is placed here, in section order, to spare the cache.
            let is_alone = counts[slot as usize] == 1 && !slots[slot as usize].has_unknown_rival;
            match candidate {
                Candidate { id, location: Some(location), .. } if is_alone && self.result.is_open(id) => {
                    self.result.place(id, location)
                }
                _ => slots[slot as usize].candidates.push(candidate),
            }
        }
        let unexplained = claims.iter().filter(|claim| counts[claim.slot as usize] == 0);
        self.rewritten.extend(unexplained.map(|claim| claim.id));
        slots.retain(|slot| !slot.candidates.is_empty());
        self.slots.append(&mut slots);
        Ok(())
    }

    /// Compares one section with the output, once for each address that its claims imply, and adds those that hold.
    fn weigh(&self, claims: &[Claim], slots: &[Slot], allowed: &mut Vec<(u32, Candidate)>) -> Result<()> {
        let pattern = Pattern::of(self.index, claims[0].id)?;
        let (mut found, mut last_failure): (Vec<Location>, _) = (Vec::new(), None);
        for &Claim { id, offset, slot, size } in claims {
            let Slot { output, address, .. } = slots[slot as usize];
            let start = (output, address.0.wrapping_sub(offset));
            let known = found.iter().find(|known| known.output == output && known.address_of(offset) == address);
            let location = match size {
                Some(size) => pattern.at(self.image, output, address, Some(size)),
                None if known.is_some() || last_failure == Some(start) || pattern.needs_size() => known.cloned(),
                None => pattern.through(self.image, output, address, offset).inspect(|new| found.push(new.clone())),
            };
            last_failure = location.is_none().then_some(start);
            if location.is_some() || size.is_none() && pattern.may_shrink() {
                allowed.push((slot, Candidate { id, offset, location }));
            }
        }
        Ok(())
    }

    /// The sections that may still own a slot.
    pub(super) fn slot_candidates(&self) -> impl Iterator<Item = SectionId> {
        self.slots.iter().flat_map(|slot| &slot.candidates).map(|candidate| candidate.id)
    }

    /// Places each section that is the last candidate of a slot. Returns whether any was.
    pub(super) fn settle_slots(&mut self) -> bool {
        let (mut slots, mut any) = (std::mem::take(&mut self.slots), false);
        loop {
            let before = slots.len();
            slots.retain_mut(|slot| self.stays_open(slot, &mut any));
            if slots.len() == before {
                self.slots = slots;
                return any;
            }
        }
    }

    fn stays_open(&mut self, slot: &mut Slot, placed_any: &mut bool) -> bool {
        let is_here = |candidate: &Candidate| {
            let location = self.result.location(candidate.id);
            location
                .map(|location| location.output == slot.output && location.address_of(candidate.offset) == slot.address)
        };
        if slot.candidates.iter().any(|candidate| is_here(candidate) == Some(true)) {
            return false;
        }
        let is_possible = |candidate: &Candidate| {
            is_here(candidate).is_none() && !matches!(self.result.fate(candidate.id), Fate::Discarded)
        };
        if !slot.candidates.iter().any(is_possible) {
            // Something owns this slot, so what ruled out the candidates that fit it cannot be trusted.
            for candidate in
                slot.candidates.iter().filter(|candidate| candidate.location.is_some() && !slot.has_unknown_rival)
            {
                self.result.set(candidate.id, Fate::Refused(Refusal::TwoAddresses));
            }
            return false;
        }
        slot.candidates.retain(is_possible);
        match &slot.candidates[..] {
            [Candidate { id, location: Some(location), .. }] if !slot.has_unknown_rival && self.result.is_open(*id) => {
                self.result.place(*id, location.clone());
                *placed_any = true;
                false
            }
            _ => true,
        }
    }

    /// Rules out candidates whose relocated fields would point at the wrong targets. Returns whether any were.
    pub(super) fn eliminate_by_fields(&mut self) -> Result<bool> {
        let mut slots = std::mem::take(&mut self.slots);
        let eliminate = |slot: &mut Slot| {
            let agrees = |one: &Candidate| {
                one.location.as_ref().map_or(Ok(true), |location| self.fields_agree(one.id, location))
            };
            let verdicts: Vec<bool> = slot.candidates.iter().map(agrees).collect::<Result<_>>()?;
            // If all are contradicted, the fault is not the choice among them.
            let useful = verdicts.contains(&true) && verdicts.contains(&false);
            let mut verdicts = verdicts.into_iter();
            slot.candidates.retain(|_| verdicts.next() == Some(true) || !useful);
            Ok(useful)
        };
        let contested = slots.par_iter_mut().filter(|slot| slot.candidates.len() > 1);
        let any = contested.map(eliminate).collect::<Result<Vec<bool>>>()?.contains(&true);
        self.slots = slots;
        Ok(any)
    }

    /// A COMDAT group is linked once, so one placed copy proves that the others lost.
    pub(super) fn discard_losing_groups(&mut self) {
        // Linkers ignore the groups in LTO's output, having chosen among them before.
        let (index, Placement { fates, locations, .. }) = (self.index, &mut self.result);
        let unit = |object: usize| index.unit(object as u32).filter(|_| !index.inputs[object].generated);
        const NONE: u32 = u32::MAX;
        let winners: Vec<AtomicU32> = (0..index.name_count()).map(|_| AtomicU32::new(NONE)).collect();
        fates.par_iter().enumerate().for_each(|(object, fates)| {
            let Some(unit) = unit(object) else { return };
            let has_won =
                |fate: &Fate| matches!(fate, Fate::Placed(number) if !locations[*number as usize].one_of_copies);
            for group in (0..)
                .map(SectionIndex)
                .zip(fates)
                .filter(|(_, fate)| has_won(fate))
                .filter_map(|(section, _)| unit.group(section))
            {
                winners[group.index()].fetch_min(object as u32, Relaxed);
            }
        });
        fates.par_iter_mut().enumerate().for_each(|(object, fates)| {
            let Some(unit) = unit(object) else { return };
            for (section, fate) in (0..).map(SectionIndex).zip(fates).filter(|(_, fate)| **fate == Fate::Open) {
                let winner = unit.group(section).map_or(NONE, |group| winners[group.index()].load(Relaxed));
                if winner != NONE && winner != object as u32 {
                    *fate = Fate::Discarded;
                }
            }
        });
    }

    /// Unmarked rivals with the same name, bytes and targets give the same tables, so it does not matter which is
    /// where.
    pub(super) fn choose_among_unmarked_copies(&mut self) -> Result<()> {
        let mut slots = std::mem::take(&mut self.slots);
        slots.sort_by_key(|slot| slot.address);
        let mut chosen_groups = HashMap::default();
        let mut any = false;
        for slot in slots {
            let signature = self.index.group(slot.candidates[0].id);
            let is_copy = |one: &Candidate| {
                !self.is_marked(one.id)
                    && (slot.is_named || signature.is_some() && self.index.group(one.id) == signature)
            };
            let is_taken = |one: &Candidate| {
                self.result.location(one.id).is_some_and(|at| at.address_of(one.offset) == slot.address)
            };
            if slot.candidates.iter().any(is_taken) {
                continue;
            } else if slot.has_unknown_rival || !slot.candidates.iter().all(is_copy) {
                self.slots.push(slot);
                continue;
            }
            let rank = |one: &Candidate| {
                (chosen_groups.get(&signature) != Some(&one.id.object), !self.result.is_linked(one.id.object))
            };
            let open = slot.candidates.into_iter().filter(|one| self.result.is_open(one.id) && one.location.is_some());
            if let Some(Candidate { id, location: Some(mut location), .. }) = open.min_by_key(rank) {
                chosen_groups.extend(signature.map(|_| (signature, id.object)));
                (location.one_of_copies, any) = (true, true);
                self.result.place(id, location);
            }
        }
        if any {
            self.follow_relocations()?;
            self.learn_global_addresses();
        }
        Ok(())
    }
}
