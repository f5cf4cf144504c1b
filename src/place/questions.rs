//! What a placement leaves open, in words for the user.

use anyhow::Result;
use rayon::prelude::*;

use super::facts::Extent;
use super::link::Link;
use super::placement::{Fate, GapKind, Placement};
use crate::format::Reloc;
use crate::inputs::{ObjectIndex, SectionId};

/// The first thing that the goal needs and more evidence could settle. It completes "we have yet to learn ...".
pub(super) fn first_open(link: &Link, placement: &Placement) -> Result<Option<String>> {
    for &id in &link.goal.marked {
        let is_open = match placement.fate(id) {
            Fate::Open => true,
            Fate::Refused(refusal) => !refusal.is_inherent(),
            Fate::Placed(_) | Fate::Discarded => false,
        };
        if is_open {
            return Ok(Some(format!("where the marked section {} went", link.index.describe(id))));
        }
        // A mark that can have no address is reported only if its object is in the link.
        if matches!(placement.fate(id), Fate::Refused(_)) && !placement.is_linked(id.object) && !placement.has_whole_map
        {
            return Ok(Some(format!("whether the marked section {} was linked", link.index.describe(id))));
        }
    }
    if link.goal.extent != Extent::MarkedSections
        && let Some(gap) = placement.gaps.iter().find(|gap| gap.kind == GapKind::Unknown)
    {
        return Ok(Some(format!("what the {} bytes at {} are", gap.size(), gap.range.start)));
    }
    if link.goal.code_pointers && !placement.has_whole_map {
        let objects: Vec<ObjectIndex> = link.index.objects().map(|(object, _)| object).collect();
        let first =
            objects.into_par_iter().find_map_first(|object| unplaced_pointers(link, placement, object).transpose());
        if let Some(id) = first.transpose()? {
            return Ok(Some(format!("where the code pointers in {} went", link.index.describe(id))));
        }
    }
    Ok(None)
}

/// The object's first section that may be in the output, with pointers to code, at an address that we do not know.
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
    // Collection keeps only what is referred to, which references have placed, and what is a root.
    let is_root = header.is_retained() || link.facts.scripted || !link.index.section_name(id).starts_with(b".");
    header.has_program_bytes() && !header.is_code() && (is_root || !link.facts.collects)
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
