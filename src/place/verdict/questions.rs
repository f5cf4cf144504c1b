//! Finds what the goal still needs.

use anyhow::Result;
use rayon::prelude::*;

use crate::format::{Binding, Reloc};
use crate::inputs::{ObjectIndex, SectionId};
use crate::place::facts::Extent;
use crate::place::link::Link;
use crate::place::placement::{Fate, GapKind, Placement};
use crate::place::question::{Question, Remedy};

/// Of the open questions, one that needs the dearest evidence. Fetching cheaper evidence first would be a waste.
pub(super) fn hardest(
    link: &Link,
    placement: &Placement,
    unsure_of_folding: Option<SectionId>,
) -> Result<Option<Question>> {
    let mut questions: Vec<Question> =
        link.goal.marked.iter().filter_map(|id| of_marked(link, placement, *id)).collect();
    questions.extend(unsure_of_folding.map(Question::WhetherFolded));
    if link.goal.extent != Extent::MarkedSections
        && let Some(gap) = placement.gaps.iter().find(|gap| gap.kind == GapKind::Unknown)
    {
        questions.push(Question::WhatCode { start: gap.range.start, size: gap.size() });
    }
    if link.goal.code_pointers && !placement.has_whole_map {
        let objects: Vec<ObjectIndex> = link.index.objects().map(|(object, _)| object).collect();
        let first =
            objects.into_par_iter().find_map_first(|object| unplaced_pointers(link, placement, object).transpose());
        questions.extend(first.transpose()?.map(Question::WherePointers));
    }
    Ok(questions.into_iter().min_by_key(|question| {
        let remedies = question.remedies();
        (!remedies.contains(&Remedy::LinkersMap), remedies.contains(&Remedy::Symbols))
    }))
}

fn of_marked(link: &Link, placement: &Placement, id: SectionId) -> Option<Question> {
    match placement.fate(id) {
        Fate::Placed(_) => None,
        Fate::Discarded if placement.is_linked(id.object) || link.index.is_whole() => None,
        Fate::Discarded => Some(Question::WhetherWanted(id.object)),
        Fate::Refused(refusal) if refusal.is_inherent() => {
            let is_settled = placement.is_wanted(id.object) || link.guarantees.all_symbols && link.index.is_whole();
            (!is_settled).then_some(Question::WhetherKept(id))
        }
        Fate::Open | Fate::Refused(_) if has_a_name_of_its_own(link, id) => Some(Question::WhereNamed(id)),
        Fate::Open | Fate::Refused(_) => Some(Question::WhereUnnamed(id)),
    }
}

fn has_a_name_of_its_own(link: &Link, id: SectionId) -> bool {
    link.index.names_in(id).any(|(name, symbol)| {
        let definitions = link.index.definitions(name);
        let has_won =
            symbol.binding != Binding::Local && link.winner(definitions).is_some_and(|winner| winner.id == id);
        !link.is_redirected(name) && !link.may_be_common(name) && (definitions.len() == 1 || has_won)
    })
}

fn unplaced_pointers(link: &Link, placement: &Placement, object: ObjectIndex) -> Result<Option<SectionId>> {
    for id in link.index.sections_of(object) {
        if may_be_unplaced_data(link, placement, id) && holds_code_pointers(link, placement, id)? {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

fn may_be_unplaced_data(link: &Link, placement: &Placement, id: SectionId) -> bool {
    if !placement.is_open(id) || !placement.is_linked(id.object) || placement.is_group_present(link.index, id) {
        return false;
    }
    let Some(header) = link.index.section(id) else { return false };
    // Collection keeps only what is referred to, which references have placed, and what is a root. Code can find a
    // section that is named like a variable through symbols that the linker makes for its ends.
    let is_root = header.is_retained() || !link.index.section_name(id).starts_with(b".");
    header.has_program_bytes() && !header.is_code() && (is_root || !link.guarantees.drops_unused_sections)
}

fn holds_code_pointers(link: &Link, placement: &Placement, id: SectionId) -> Result<bool> {
    let Some(indexed) = link.index.object(id.object) else { return Ok(false) };
    let points_at_code = |reloc: &Reloc| {
        if let Some(place) = indexed.object.target(reloc) {
            return indexed.object.is_code(place.section);
        }
        let address = indexed.name(reloc.symbol).and_then(|name| placement.global_address(name));
        address.is_some_and(|address| link.image.sections_at(address).any(|(_, section)| section.is_code()))
    };
    Ok(indexed.object.relocations(id.section)?.iter().any(points_at_code))
}
