//! The way to a marked section that its bytes cannot show, in a link without symbols.
//!
//! A function of a few bytes fits many places, so only a reference can say where it is. A *trail* leads back from it,
//! through the sections that refer to it, to the entry point or to a *landmark*: a section that a search can find.
//! After the link, references are followed the other way.
//!
//! If a trail is lost, or its landmarks were collected, the marked section stays open and every input is read. The
//! sections beside a trail are not indexed, so no overlap with them would expose a reference that leads astray: the
//! rules for references have to be sound by themselves.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::anchors::{MOST_SEARCHED, is_searchable};
use super::selection::Selection;
use crate::format::{Binary, Binding, SymbolIndex};
use crate::inputs::{Input, Object, ObjectIndex, SectionId};
use crate::place::compare::MaskedSection;
use crate::place::refusal::Refusal;

/// Each step may take a pass over every input's symbols.
const MOST_STEPS: usize = 4;
/// How many of the objects that use a name, and of the sections that refer to a section, are followed. One that is in
/// the output is enough.
const MOST_BRANCHES: usize = 8;

#[derive(Default)]
pub(super) struct Trails {
    /// The landmarks that are not marked themselves. There are never more than a search has room for.
    pub landmarks: Vec<SectionId>,
    /// The sections that a reference will have to place, the trails' starts among them.
    pub stops: Vec<SectionId>,
}

/// Finds a trail for each of the `marked` sections that is too short to search for, and loads the objects on the way.
/// `entry` is the section with the entry point. `None` if so many are marked that reading every input is cheaper.
pub(super) fn trace(selection: &mut Selection, marked: &[SectionId], entry: Option<SectionId>) -> Option<Trails> {
    let room = MOST_SEARCHED.checked_sub(marked.len())?;
    let mut trails = Trails::default();
    let mut seen: HashSet<SectionId> = marked.iter().copied().chain(entry).collect();
    let mut frontier = marked.to_vec();
    frontier.retain(|id| Some(*id) != entry && has_an_address(selection, *id) && !is_landmark(selection, *id));
    let branches = (room / frontier.len().max(1)).clamp(1, MOST_BRANCHES);
    for _ in 0..MOST_STEPS {
        frontier.truncate(MOST_SEARCHED);
        let mut referrers = referrers_of(selection, &frontier);
        for target in std::mem::take(&mut frontier) {
            trails.stops.push(target);
            let referrers = referrers.remove(&target).unwrap_or_default().into_iter();
            if referrers.clone().any(|id| Some(id) == entry) {
                continue;
            }
            let landmarks: Vec<_> = referrers.clone().filter(|id| is_landmark(selection, *id)).take(branches).collect();
            if landmarks.is_empty() {
                frontier.extend(referrers.filter(|id| seen.insert(*id)).take(branches));
            }
            trails.landmarks.extend(landmarks.into_iter().filter(|id| seen.insert(*id)));
        }
    }
    trails.landmarks.truncate(room);
    Some(trails)
}

fn has_an_address(selection: &Selection, id: SectionId) -> bool {
    let Some(object) = selection.object(id.object) else { return false };
    object.file.section(id.section).is_some_and(|header| Refusal::inherent_in(&object.file, &header).is_none())
}

/// A section in a COMDAT group cannot be a landmark, because the linker may have kept its twin from another object.
fn is_landmark(selection: &Selection, id: SectionId) -> bool {
    let section = selection.object(id.object).and_then(|object| MaskedSection::read(object, id.section).ok());
    section.is_some_and(|section| !section.header.is_in_a_group() && is_searchable(&section))
}

/// The sections that a step leads back from.
struct Targets<'a> {
    sections: HashSet<SectionId>,
    /// By the names through which other objects can refer to them.
    by_name: HashMap<&'a [u8], SectionId>,
}

/// For each of the `frontier`, the sections that refer to it from its own object and from the first that use its names.
fn referrers_of(selection: &mut Selection, frontier: &[SectionId]) -> HashMap<SectionId, Vec<SectionId>> {
    let mut targets = Targets { sections: frontier.iter().copied().collect(), by_name: HashMap::default() };
    for &id in frontier {
        let Some(object) = selection.object(id.object) else { continue };
        for (.., symbol) in object.symbols_in(id.section).filter(|(.., symbol)| symbol.binding != Binding::Local) {
            targets.by_name.entry(object.file.unversioned_name(&symbol).0).or_insert(id);
        }
    }
    let mut objects = first_users(selection.inputs, &targets);
    selection.load_readable(&objects);
    objects.extend(frontier.iter().map(|id| id.object));
    objects.sort_unstable();
    objects.dedup();

    let readable = objects.par_iter().filter_map(|&number| Some((number, selection.object(number)?)));
    let references: Vec<_> = readable.map(|(number, object)| references_in(number, object, &targets)).collect();
    let mut referrers: HashMap<SectionId, Vec<SectionId>> = HashMap::default();
    for (referrer, target) in references.concat() {
        referrers.entry(target).or_default().push(referrer);
    }
    referrers
}

/// The first few objects that use each target, by a name that they do not define.
fn first_users(inputs: &[Input], targets: &Targets) -> Vec<ObjectIndex> {
    if targets.by_name.is_empty() {
        return Vec::new();
    }
    let uses = inputs.par_iter().map(|input| {
        let Ok(file) = Binary::parse(input.data) else { return Vec::new() };
        let undefined = file.symbols().filter(|(_, symbol)| symbol.section.is_none());
        let mut used: Vec<SectionId> = undefined
            .filter_map(|(_, symbol)| targets.by_name.get(file.unversioned_name(&symbol).0).copied())
            .collect();
        used.sort_unstable();
        used.dedup();
        used
    });
    let mut counts: HashMap<SectionId, usize> = HashMap::default();
    let mut users = Vec::new();
    for (position, used) in uses.collect::<Vec<_>>().into_iter().enumerate() {
        for target in used {
            let count = counts.entry(target).or_default();
            *count += 1;
            if *count <= MOST_BRANCHES {
                users.push(ObjectIndex::new(position));
            }
        }
    }
    users
}

/// Each of the object's sections that refers to one of the `targets`, with that target.
fn references_in(number: ObjectIndex, object: &Object, targets: &Targets) -> Vec<(SectionId, SectionId)> {
    let mut by_symbol: HashMap<SymbolIndex, SectionId> = HashMap::default();
    for (index, symbol) in object.file.symbols() {
        let target = if symbol.binding == Binding::Local {
            symbol.section.and_then(|section| targets.sections.get(&SectionId { object: number, section }))
        } else {
            targets.by_name.get(object.file.unversioned_name(&symbol).0)
        };
        by_symbol.extend(target.map(|target| (index, *target)));
    }
    let mut references = Vec::new();
    for (section, header) in object.file.sections() {
        if Refusal::inherent_in(&object.file, &header).is_none() {
            let referrer = SectionId { object: number, section };
            let relocs = object.relocations(section).unwrap_or_default();
            references.extend(relocs.iter().filter_map(|reloc| Some((referrer, *by_symbol.get(&reloc.symbol)?))));
        }
    }
    references.sort_unstable();
    references.dedup();
    references
}
