//! Gives each slot to its last candidate, and follows what that shows, until nothing is left to learn.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::agreement::fields_agree;
use super::evidence::{Candidate, Evidence, Slot, Witness};
use super::facts::Extent;
use super::link::Link;
use super::location::Location;
use super::placement::Placement;
use super::references::Follower;
use super::refusal::Refusal;
use crate::format::{Address, Binding};
use crate::inputs::{NameId, ObjectIndex, SectionId};

/// A slot that more than one section could still own, or one that cannot be confirmed.
struct Contest {
    slot: Slot,
    candidates: Vec<Candidate>,
}

pub(super) struct Solver<'l> {
    link: &'l Link<'l>,
    pub placement: Placement,
    contests: Vec<Contest>,
    /// Placed, but their references have not been followed.
    unfollowed: Vec<SectionId>,
    follower: Follower,
    suspects: HashSet<SectionId>,
}

impl<'l> Solver<'l> {
    pub fn new(link: &'l Link<'l>, placement: Placement) -> Solver<'l> {
        Solver {
            link,
            placement,
            contests: Vec::new(),
            unfollowed: Vec::new(),
            follower: Follower::default(),
            suspects: HashSet::default(),
        }
    }

    pub fn add(&mut self, evidence: Evidence) -> Result<()> {
        let weighed = evidence.weigh(self.link, &self.placement)?;
        self.suspects.extend(weighed.suspects);
        self.placement.reserve(weighed.slots.len());
        let mut contested = Vec::new();
        for (slot_index, candidate) in weighed.candidates.into_iter().flatten() {
            // Nearly every slot has one candidate. Placing it here, in the order of the sections, spares the cache.
            let slot = &weighed.slots[slot_index.index()];
            if weighed.counts[slot_index.index()] > 1 || !self.award(slot, &candidate) {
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
            self.contests.push(Contest { slot: weighed.slots[slot_index.index()], candidates });
        }
        Ok(())
    }

    pub fn add_entry_point(&mut self) -> Result<()> {
        let evidence = self.follower.entry_point(self.link, &self.placement);
        self.add(evidence)
    }

    pub fn place(&mut self, id: SectionId, location: Location) {
        self.placement.place(self.link.index, id, location);
        self.unfollowed.push(id);
    }

    /// Whether the goal needs nothing more than what is placed.
    pub fn is_done(&self) -> bool {
        let goal = self.link.goal;
        goal.extent == Extent::MarkedSections && !goal.marked.iter().any(|id| self.placement.is_open(*id))
    }

    /// Applies the evidence from the surest kind down, and starts over whenever something is learnt.
    pub fn deduce(&mut self) -> Result<()> {
        loop {
            self.settle_contests();
            if !self.unfollowed.is_empty() && !self.is_done() {
                let placed = std::mem::take(&mut self.unfollowed);
                let evidence = self.follower.follow(self.link, &self.placement, placed)?;
                self.add(evidence)?;
                continue;
            }
            self.learn_global_addresses();
            if self.is_done() || !self.eliminate_by_fields()? {
                return Ok(());
            }
        }
    }

    /// The open sections that some evidence places in the output, or may.
    pub fn possibly_present(&self) -> HashSet<SectionId> {
        let candidates = self.contests.iter().flat_map(|contest| &contest.candidates);
        let referenced = self.follower.referenced.iter().filter(|id| !self.placement.has_lost(self.link.index, **id));
        candidates.map(|candidate| candidate.claim.id).chain(referenced.copied()).collect()
    }

    /// Refuses the sections that a symbol or a row puts over other bytes, and that nothing else has placed.
    pub fn refuse_suspects(&mut self) {
        for id in &self.suspects {
            if self.placement.is_open(*id) && !self.placement.has_lost(self.link.index, *id) {
                self.placement.refuse(*id, Refusal::Rewritten);
            }
        }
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
            self.place(id, location.with_one_of_copies(slot.is_from_a_copy));
        }
        if let Witness::Reference { global: Some(name), .. } = slot.witness
            && !self.link.index.definitions(name).iter().any(|definition| definition.is_versioned)
        {
            self.placement.globals[name.index()] = Some(slot.address);
        }
        if candidate.claim.is_global && self.placement.location(id).is_some_and(|location| !location.one_of_copies) {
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
            for candidate in candidates.iter().filter(|candidate| candidate.location.is_some()) {
                if !slot.has_unknown_rival && !slot.is_from_a_copy {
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
        let link = self.link;
        let placement = &self.placement;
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

    /// Unmarked rivals with the same name, bytes and targets give the same tables, so it does not matter which is
    /// where. Returns whether there were any.
    pub fn choose_among_unmarked_copies(&mut self) -> bool {
        let index = self.link.index;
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
            if !self.are_unmarked_copies(contest) {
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
            !self.award(&Slot { is_from_a_copy: true, ..*slot }, chosen)
        });
        self.contests = contests;
        self.contests.len() < before
    }

    fn are_unmarked_copies(&self, contest: &Contest) -> bool {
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

fn address_by_definition(link: &Link, placement: &Placement, name: NameId) -> Option<Address> {
    let definitions = link.index.definitions(name);
    let chosen = match link.winner(definitions) {
        Some(winner) => winner,
        None => {
            let globals = definitions.iter().filter(|definition| definition.binding != Binding::Local);
            let mut remaining = globals.filter(|definition| !placement.has_lost(link.index, definition.id));
            let first = remaining.next()?;
            let is_copy =
                |id: SectionId| link.index.group(id).is_some() && link.index.group(id) == link.index.group(first.id);
            // Of the copies in a group, the one that was placed stands for all.
            let mut placed = placement.location(first.id).map(|_| first);
            for other in remaining {
                if !is_copy(other.id) || placed.is_some() && placement.location(other.id).is_some() {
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
