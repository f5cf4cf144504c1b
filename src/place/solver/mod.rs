//! Gives each slot to its last candidate, and asks the evidence for more, until nothing is left to learn.

mod weigh;

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use self::weigh::{Candidate, weigh};
use super::compare::fields_agree;
use super::evidence::{Evidence, Offer, Slot, Sources, Witness};
use super::gaps;
use super::link::Link;
use super::placement::Placement;
use super::refusal::Refusal;
use crate::format::{Address, Binding};
use crate::inputs::{NameId, ObjectIndex, SectionId};

pub(super) struct Solution {
    pub placement: Placement,
    /// The sections that some evidence puts in the output, or may.
    pub possibly_present: HashSet<SectionId>,
    /// The sections that were looked for in all of the output's code.
    pub searched: HashSet<SectionId>,
}

/// Takes the surest step that is left, and starts over, since each step can open the way for a surer one.
///
/// This ends. The evidence offers more only after a section was placed, and a section is placed at most once. The
/// other steps each remove a candidate or a contest, of which every offer brings only so many.
pub(super) fn solve(link: &Link, sources: &mut Sources) -> Result<Solution> {
    let mut solver = Solver::new(link);
    loop {
        solver.settle_contests();
        let has_learnt = solver.take_first_offer(&mut sources.direct)?
            || solver.eliminate_by_fields()?
            || solver.choose_among_unmarked_twins()
            || solver.take_first_offer(&mut sources.by_elimination)?;
        if !has_learnt {
            return Ok(solver.finish());
        }
    }
}

/// A slot that more than one section could still own, or one that cannot be confirmed.
struct Contest {
    slot: Slot,
    candidates: Vec<Candidate>,
}

struct Solver<'l> {
    link: &'l Link<'l>,
    placement: Placement,
    contests: Vec<Contest>,
    present: HashSet<SectionId>,
    searched: HashSet<SectionId>,
    /// The sections that get no address unless other evidence places them, each with the reason.
    doubts: HashMap<SectionId, Refusal>,
    /// Where a search found part of a section, though neither it nor a rival fits there.
    stray_anchors: Vec<(SectionId, Slot)>,
    /// Whether a slot at the start of a gap went to nobody, so that the gaps which came with it leave out some code.
    has_an_empty_tile: bool,
}

impl<'l> Solver<'l> {
    fn new(link: &'l Link<'l>) -> Solver<'l> {
        Solver {
            link,
            placement: Placement::new(link.index),
            contests: Vec::new(),
            present: HashSet::default(),
            searched: HashSet::default(),
            doubts: HashMap::default(),
            stray_anchors: Vec::new(),
            has_an_empty_tile: false,
        }
    }

    /// Returns whether any of the `sources` had something to offer.
    fn take_first_offer(&mut self, sources: &mut [Box<dyn Evidence + '_>]) -> Result<bool> {
        for source in sources {
            if let Some(offer) = source.offer(&self.placement)? {
                self.take(offer)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn take(&mut self, offer: Offer) -> Result<()> {
        let Offer { slots, claims, present, unloaded, searched, linked, globals, gaps } = offer;
        self.present.extend(present);
        self.searched.extend(searched);
        self.doubts.extend(unloaded.into_iter().map(|id| (id, Refusal::KeptUnloaded)));
        for object in linked {
            self.placement.set_linked(object);
        }
        for (name, address) in globals {
            self.placement.globals[name.index()] = Some(address);
        }

        let weighed = weigh(self.link, &self.placement, &slots, claims)?;
        if let Some(gaps) = gaps {
            self.placement.gaps = gaps;
            self.has_an_empty_tile = weighed.counts.contains(&0);
        }
        for (slot_index, id) in weighed.misfits {
            let slot = slots[slot_index.index()];
            if slot.witness == Witness::Anchor(id) {
                self.stray_anchors.push((id, slot));
                continue;
            }
            let output = self.link.image.file.section(slot.output);
            let is_left_out = self.link.index.section(id).is_some_and(|input| input.has_bytes())
                && output.is_some_and(|output| !output.has_bytes());
            self.doubts.insert(id, if is_left_out { Refusal::KeptUnloaded } else { Refusal::Rewritten });
        }
        self.placement.reserve(slots.len());
        let mut contested = Vec::new();
        for (slot_index, candidate) in weighed.candidates.into_iter().flatten() {
            // Nearly every slot has one candidate. Placing it here, in the order of the sections, spares the cache.
            if weighed.counts[slot_index.index()] > 1 || !self.award(&slots[slot_index.index()], &candidate) {
                contested.push((slot_index, candidate));
            }
        }
        contested.par_sort_by_key(|(slot_index, _)| *slot_index);
        let mut contested = contested.into_iter().peekable();
        while let Some((slot_index, first)) = contested.next() {
            let mut candidates = vec![first];
            while let Some((_, candidate)) = contested.next_if(|(other, _)| *other == slot_index) {
                candidates.push(candidate);
            }
            self.contests.push(Contest { slot: slots[slot_index.index()], candidates });
        }
        Ok(())
    }

    fn finish(self) -> Solution {
        let Solver {
            link,
            mut placement,
            contests,
            mut present,
            searched,
            mut doubts,
            stray_anchors,
            has_an_empty_tile,
        } = self;
        doubts.extend(unexplained(link, &placement, stray_anchors).map(|id| (id, Refusal::Rewritten)));
        let has_an_empty_tile =
            has_an_empty_tile || contests.iter().any(|contest| contest.slot.witness == Witness::Gap);
        if link.is_done(&placement) {
            placement.gaps.clear();
        } else if has_an_empty_tile {
            placement.gaps = gaps::with_newly_unclaimed(link.image, &placement);
        }
        for (id, refusal) in doubts {
            if placement.is_open(id) && !placement.has_lost(link.index, id) {
                placement.refuse(id, refusal);
            }
        }
        present.retain(|id| !placement.has_lost(link.index, *id));
        present.extend(contests.iter().flat_map(|contest| &contest.candidates).map(|candidate| candidate.claim.id));
        Solution { placement, possibly_present: present, searched }
    }

    fn is_at(&self, slot: &Slot, candidate: &Candidate) -> bool {
        let location = self.placement.location(candidate.claim.id);
        location.is_some_and(|location| location.puts(candidate.claim.offset, slot.output, slot.address))
    }

    /// Gives the slot to a candidate that has no rival. Returns false if that cannot be done.
    fn award(&mut self, slot: &Slot, candidate: &Candidate) -> bool {
        let id = candidate.claim.id;
        if !self.is_at(slot, candidate) {
            let Some(location) = &candidate.location else { return false };
            if slot.has_unknown_rival || !self.placement.is_open(id) {
                return false;
            }
            self.placement.place(self.link.index, id, location.with_one_of_twins(slot.is_from_a_twin));
        }
        if let Witness::Reference { global: Some(name), .. } = slot.witness
            && !self.link.index.definitions(name).iter().any(|definition| definition.is_versioned)
        {
            self.placement.globals[name.index()] = Some(slot.address);
        }
        if candidate.claim.is_global && self.placement.location(id).is_some_and(|location| !location.one_of_twins) {
            self.placement.set_winner(self.link.index, id);
        }
        true
    }

    fn settle_contests(&mut self) {
        let mut contests = std::mem::take(&mut self.contests);
        loop {
            let before = contests.len();
            contests.retain_mut(|contest| !self.settle(contest));
            if contests.len() == before {
                break;
            }
        }
        self.contests = contests;
    }

    /// Drops the candidates that are known to be elsewhere, and returns whether that ends the contest.
    fn settle(&mut self, contest: &mut Contest) -> bool {
        let Contest { slot, candidates } = contest;
        if let Some(owner) = candidates.iter().find(|candidate| self.is_at(slot, candidate)) {
            return self.award(slot, owner);
        }
        let is_possible = |candidate: &Candidate| {
            let claim = &candidate.claim;
            self.placement.location(claim.id).is_none()
                && !(claim.is_global && self.placement.has_lost(self.link.index, claim.id))
        };
        if !candidates.iter().any(is_possible) {
            // Something owns this slot, so what ruled out the candidates that fit it cannot be trusted.
            self.has_an_empty_tile |= slot.witness == Witness::Gap;
            for candidate in candidates.iter().filter(|candidate| candidate.location.is_some()) {
                if !slot.has_unknown_rival && !slot.is_from_a_twin {
                    self.placement.refuse(candidate.claim.id, Refusal::TwoAddresses);
                }
            }
            return true;
        }
        candidates.retain(is_possible);
        matches!(&candidates[..], [last] if self.award(slot, last))
    }

    /// Rules out candidates whose relocated fields would point at the wrong targets. Returns whether there were any.
    fn eliminate_by_fields(&mut self) -> Result<bool> {
        self.learn_global_addresses();
        let link = self.link;
        let placement = &self.placement;
        if link.is_done(placement) {
            return Ok(false);
        }
        let contested = self.contests.par_iter_mut().filter(|contest| contest.candidates.len() > 1);
        let outcomes = contested.map(|contest| {
            let mut agreeing = Vec::new();
            for candidate in &contest.candidates {
                agreeing.push(match &candidate.location {
                    Some(location) => fields_agree(link, placement, candidate.claim.id, location)?,
                    None => true,
                });
            }
            // If all are contradicted, the fault is not in the choice among them.
            if !agreeing.contains(&true) || !agreeing.contains(&false) {
                return Ok(false);
            }
            let mut agreeing = agreeing.into_iter();
            contest.candidates.retain(|_| agreeing.next() == Some(true));
            Ok(true)
        });
        Ok(outcomes.collect::<Result<Vec<bool>>>()?.contains(&true))
    }

    /// Completes the addresses of the global names that the output does not list, from their placed definitions.
    fn learn_global_addresses(&mut self) {
        if !self.link.index.is_whole() {
            return;
        }
        let mut globals = std::mem::take(&mut self.placement.globals);
        globals.par_iter_mut().enumerate().filter(|(_, address)| address.is_none()).for_each(|(name, address)| {
            *address = address_by_definition(self.link, &self.placement, NameId::new(name));
        });
        self.placement.globals = globals;
    }

    /// Unmarked twins with the same name and targets give the same tables, so it does not matter which is where.
    /// Returns whether there were any.
    fn choose_among_unmarked_twins(&mut self) -> bool {
        let index = self.link.index;
        if !index.is_whole() || self.link.is_done(&self.placement) {
            return false;
        }
        let mut contests = std::mem::take(&mut self.contests);
        contests.sort_by_key(|contest| contest.slot.address);
        // All the sections of a group come from one object.
        let mut chosen_objects: HashMap<NameId, ObjectIndex> = HashMap::default();
        let before = contests.len();
        contests.retain(|contest| {
            let Contest { slot, candidates } = contest;
            if let Some(owner) = candidates.iter().find(|candidate| self.is_at(slot, candidate)) {
                return !self.award(slot, owner);
            }
            if !self.are_unmarked_twins(contest) {
                return true;
            }
            let open = candidates.iter().filter(|one| one.location.is_some() && self.placement.is_open(one.claim.id));
            let chosen = open.min_by_key(|candidate| {
                let id = candidate.claim.id;
                let is_of_chosen_object =
                    index.group(id).and_then(|group| chosen_objects.get(&group)) == Some(&id.object);
                (self.placement.has_lost(index, id), !is_of_chosen_object, !self.placement.is_linked(id.object))
            });
            let Some(chosen) = chosen else { return true };
            if let Some(group) = index.group(chosen.claim.id) {
                chosen_objects.insert(group, chosen.claim.id.object);
            }
            !self.award(&Slot { is_from_a_twin: true, ..*slot }, chosen)
        });
        self.contests = contests;
        self.contests.len() < before
    }

    fn are_unmarked_twins(&self, contest: &Contest) -> bool {
        let index = self.link.index;
        let group = index.group(contest.candidates[0].claim.id);
        let share_a_name = matches!(contest.slot.witness, Witness::Symbol | Witness::Reference { global: Some(_), .. });
        !contest.slot.has_unknown_rival
            && contest.candidates.iter().all(|candidate| {
                let id = candidate.claim.id;
                !self.link.is_marked(id) && (share_a_name || group.is_some() && index.group(id) == group)
            })
    }
}

/// The sections that may lie where their anchor was found, with other bytes changed. That is ruled out where a placed
/// section lies, or something that the linker says it made.
fn unexplained(
    link: &Link,
    placement: &Placement,
    stray_anchors: Vec<(SectionId, Slot)>,
) -> impl Iterator<Item = SectionId> {
    let by_output = if stray_anchors.is_empty() { BTreeMap::new() } else { placement.by_output() };
    stray_anchors.into_iter().filter_map(move |(id, slot)| {
        let placed = by_output.get(&slot.output).map_or(&[][..], Vec::as_slice);
        let holder = placed[..placed.partition_point(|(_, location)| location.address <= slot.address)].last();
        let is_taken =
            holder.is_some_and(|(_, location)| location.range().contains(&slot.address) && !location.one_of_twins);
        let is_linkers = link.rows().is_some_and(|map| map.other_at(slot.output, slot.address).is_some());
        (!is_taken && !is_linkers).then_some(id)
    })
}

fn address_by_definition(link: &Link, placement: &Placement, name: NameId) -> Option<Address> {
    let definitions = link.index.definitions(name);
    let chosen = match link.winner(definitions) {
        Some(winner) => winner,
        None => {
            let globals = definitions.iter().filter(|definition| definition.binding != Binding::Local);
            let mut remaining = globals.filter(|definition| !placement.has_lost(link.index, definition.id));
            let first = remaining.next()?;
            let is_twin =
                |id: SectionId| link.index.group(id).is_some() && link.index.group(id) == link.index.group(first.id);
            // Of the twins in a group, the one that was placed stands for all.
            let mut placed = placement.location(first.id).map(|_| first);
            for other in remaining {
                if !is_twin(other.id) || placed.is_some() && placement.location(other.id).is_some() {
                    return None;
                }
                placed = placed.or(placement.location(other.id).map(|_| other));
            }
            placed?
        }
    };
    if chosen.is_resolver || chosen.is_versioned || link.is_redirected(name) {
        return None;
    }
    Some(placement.location(chosen.id)?.address_of(chosen.offset))
}
