//! Checks the result against the user's own output, without regard to how it was reached: sections overlap only where
//! they were folded, each marked section's bytes and references are there, and no twin could own them in its place.

use anyhow::Result;
use rayon::prelude::*;

use super::ownership;
use crate::inputs::SectionId;
use crate::place::compare::{Fit, MaskedSection, fields_agree};
use crate::place::link::Link;
use crate::place::location::Location;
use crate::place::placement::Placement;
use crate::place::refusal::Refusal;
use crate::place::scope::Scope;

#[derive(Default)]
pub(super) struct Audit {
    pub refused: Vec<(SectionId, Refusal)>,
    /// The sections that were merged into another.
    pub folded: Vec<SectionId>,
    /// A marked section that shares its bytes, where only the linker can say whether that is folding, and which way.
    pub unsure_of_folding: Option<SectionId>,
}

pub(super) fn audit(link: &Link, scope: &Scope, placement: &Placement) -> Result<Audit> {
    let mut audit = Audit::default();
    for mut placed in placement.by_output().into_values() {
        placed.retain(|(_, location)| location.size > 0);
        let mut rest = &placed[..];
        while !rest.is_empty() {
            let (overlapping, after) = rest.split_at(overlapping_run(rest));
            if overlapping.len() > 1 {
                judge_overlap(link, overlapping, &mut audit);
            }
            rest = after;
        }
    }
    let verdicts = link.goal.marked.par_iter().map(|id| Ok((*id, check_marked(link, placement, *id)?)));
    for (id, refusal) in verdicts.collect::<Result<Vec<_>>>()? {
        audit.refused.extend(refusal.map(|refusal| (id, refusal)));
    }
    for id in ownership::doubted(link, scope, placement)? {
        // With all the symbols, the address is right either way, and only the flag for folding is in doubt.
        if link.guarantees.all_symbols && link.guarantees.folding_explains_overlaps {
            audit.unsure_of_folding = Some(id);
        } else {
            audit.refused.push((id, Refusal::HasTwin));
        }
    }
    Ok(audit)
}

/// How many sections at the start of `sorted`, which are those of one output section, overlap one another.
fn overlapping_run(sorted: &[(SectionId, &Location)]) -> usize {
    let (_, first) = sorted[0];
    let mut end = first.range().end;
    let mut count = 1;
    while let Some((_, next)) = sorted.get(count)
        && next.address < end
    {
        end = end.max(next.range().end);
        count += 1;
    }
    count
}

fn judge_overlap(link: &Link, sections: &[(SectionId, &Location)], audit: &mut Audit) {
    let ids = sections.iter().map(|(id, _)| *id);
    let coincide = sections.iter().all(|(_, location)| location.range() == sections[0].1.range());
    let map = link.map.as_ref();
    // Until the linker has been asked, an overlap may be folding that we did not see requested.
    let may_be_folded =
        |id: SectionId| if map.is_some() { link.may_be_folded(id) } else { !link.guarantees.cannot_fold };
    let survivor = ids.clone().min_by_key(|id| (may_be_folded(*id), map.is_some_and(|map| !map.is_listed(*id))));
    let folded = ids.clone().filter(|id| Some(*id) != survivor);
    if !coincide || !folded.clone().all(may_be_folded) {
        audit.refused.extend(ids.map(|id| (id, Refusal::Overlaps)));
        return;
    }
    audit.folded.extend(folded);
    // Such a map does not say which one was kept.
    if map.is_some_and(|map| map.is_by_symbol) {
        audit.folded.extend(survivor);
    }
    if map.is_some() {
        return;
    }
    for id in ids.filter(|id| link.is_marked(*id)) {
        audit.unsure_of_folding = Some(id);
        // Nobody asked for folding, so a symbol that was set to another explains it as well.
        if !link.guarantees.folding_explains_overlaps {
            audit.refused.push((id, Refusal::Overlaps));
        }
    }
}

fn check_marked(link: &Link, placement: &Placement, id: SectionId) -> Result<Option<Refusal>> {
    let Some(location) = placement.location(id) else { return Ok(None) };
    let section = MaskedSection::of(link.index, id)?;
    if !matches!(section.at(link.image, location.output, location.address, Some(location.size)), Fit::Yes(_)) {
        return Ok(Some(Refusal::Rewritten));
    }
    if !fields_agree(link, placement, id, location)? {
        return Ok(Some(Refusal::OtherTargets));
    }
    Ok(None)
}
