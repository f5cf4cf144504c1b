//! Checks the result without regard to how it was reached: sections overlap only where they were folded, and each
//! marked section's bytes and references are there.

use anyhow::Result;
use rayon::prelude::*;

use super::agreement::fields_agree;
use super::facts::Folding;
use super::link::Link;
use super::location::Location;
use super::masked::Fit;
use super::placement::Placement;
use super::refusal::Refusal;
use super::rows::MapFindings;
use crate::inputs::SectionId;

#[derive(Default)]
pub(super) struct Audit {
    pub refused: Vec<(SectionId, Refusal)>,
    /// The sections that were merged into another.
    pub folded: Vec<SectionId>,
    /// A marked section that shares its bytes, where only the linker can say whether that is folding, and which way.
    pub shared_mark: Option<SectionId>,
}

pub(super) fn audit(link: &Link, placement: &Placement, map: Option<&MapFindings>) -> Result<Audit> {
    let mut audit = Audit::default();
    for mut placed in placement.by_output().into_values() {
        placed.retain(|(_, location)| location.size > 0);
        let mut rest = &placed[..];
        while !rest.is_empty() {
            let (overlapping, after) = rest.split_at(overlapping_run(rest));
            if overlapping.len() > 1 {
                judge_overlap(link, map, overlapping, &mut audit);
            }
            rest = after;
        }
    }
    let verdicts = link.goal.marked.par_iter().map(|id| Ok((*id, check_marked(link, placement, *id)?)));
    for (id, refusal) in verdicts.collect::<Result<Vec<_>>>()? {
        audit.refused.extend(refusal.map(|refusal| (id, refusal)));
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

fn judge_overlap(link: &Link, map: Option<&MapFindings>, sections: &[(SectionId, &Location)], audit: &mut Audit) {
    let ids = sections.iter().map(|(id, _)| *id);
    let coincide = sections.iter().all(|(_, location)| location.range() == sections[0].1.range());
    // Folding leaves one section with a row, and the linker lists the others if it is asked.
    let may_be_folded = |id: SectionId| match map {
        Some(map) if map.folded.is_some() => map.may_be_folded(id),
        Some(_) => link.facts.may_fold(),
        None => link.facts.folding != Folding::Impossible,
    };
    let survivor = ids.clone().min_by_key(|id| (may_be_folded(*id), map.is_some_and(|map| !map.is_listed(*id))));
    let folded = ids.clone().filter(|id| Some(*id) != survivor);
    if !coincide || !folded.clone().all(may_be_folded) {
        audit.refused.extend(ids.map(|id| (id, Refusal::Overlaps)));
        return;
    }
    audit.folded.extend(folded);
    if map.is_some() {
        return;
    }
    for id in ids.filter(|id| link.is_marked(*id)) {
        audit.shared_mark = Some(id);
        // Nobody asked for folding, so a symbol that was set to another explains it as well.
        if link.facts.folding != Folding::Requested {
            audit.refused.push((id, Refusal::Overlaps));
        }
    }
}

fn check_marked(link: &Link, placement: &Placement, id: SectionId) -> Result<Option<Refusal>> {
    let Some(location) = placement.location(id) else { return Ok(None) };
    let section = link.masked(id)?;
    if !matches!(section.at(link.image, location.output, location.address, Some(location.size)), Fit::Yes(_)) {
        return Ok(Some(Refusal::Rewritten));
    }
    if !fields_agree(link, placement, id, location)? {
        return Ok(Some(Refusal::OtherTargets));
    }
    Ok(None)
}
