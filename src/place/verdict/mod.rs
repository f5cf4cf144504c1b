//! From what the solver placed to what may be reported: one audit, then one proof of absence, and then what is open.

mod absence;
mod audit;
mod members;
mod output_names;
mod ownership;
mod questions;

use anyhow::Result;

use self::output_names::OutputNames;
use super::gaps;
use super::scope::Scope;
use super::solver::Solution;
use crate::place::link::Link;
use crate::place::placement::{GapKind, Placement};

pub(super) fn judge(link: &Link, scope: &Scope, solution: Solution) -> Result<Placement> {
    let Solution { mut placement, possibly_present, searched } = solution;

    let audit = audit::audit(link, scope, &placement)?;
    for &id in &audit.folded {
        placement.set_folded(id);
    }
    for &(id, refusal) in &audit.refused {
        placement.refuse(id, refusal);
    }
    if !audit.refused.is_empty() && link.index.is_whole() {
        placement.gaps = gaps::with_newly_unclaimed(link.image, &placement);
    }
    placement.has_whole_map = link.rows().is_some_and(|map| map.lists_all_placed(link.index, &placement))
        && placement.gaps.iter().all(|gap| gap.kind != GapKind::Unknown);

    let names = OutputNames::new(link, &placement);
    for id in absence::absent(link, &placement, &names, &possibly_present, &searched)? {
        placement.discard(id);
    }
    members::settle(link, &names, &mut placement);

    placement.question = questions::hardest(link, &placement, audit.unsure_of_folding)?;
    Ok(placement)
}
