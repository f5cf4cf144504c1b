//! Where did this input section go?
//!
//! A mark is an offset in a section of an object, so its address is known once its section's is. No linker tells that
//! cheaply, and none tells it unambiguously. It has to be proven from the output.
//!
//! # An example
//!
//! Two files each have a marked `static int helper(int)`, with the same bytes. `main` calls the one in `a.o`. Nothing
//! calls the one in `b.o`, and the link has `--gc-sections`. The output's symbols are:
//!
//! ```text
//! 0x1130 helper
//! 0x1140 main
//! ```
//!
//! 1. Each symbol is a *slot*, which each definition of that name claims. Only `a.o:(.text.main)` claims 0x1140, and
//!    the bytes there are its bytes, apart from the relocated fields. So it is placed.
//! 2. Both helpers claim 0x1130, and both fit. The slot stays contested.
//! 3. `main` has a relocation against its own object's `helper`. In the output, that call leads to 0x1130, so
//!    `a.o:(.text.helper)` is placed there.
//! 4. The other helper is not yet known to be gone: it could have been folded into the first, or kept with no symbol.
//!    But no placed code refers to it, the linker was not folding, and its bytes are in no part of the output that is
//!    still unclaimed. So it is discarded.
//!
//! Had `main` called `helper` in a way that cannot be read back, both marks would have stayed open. The caller then
//! gets an [open question](Placement::open_question), and comes back with more evidence: a larger index, or the map of
//! a second link.
//!
//! # The method
//!
//! Symbols (`symbols`), references (`references`) and the rows of a map (`rows`) all give slots and claims
//! (`evidence`). Each claim is held against the bytes (`masked`), with three outcomes: it fits, it does not, or we
//! cannot tell, in which case it stays a rival. A slot with one candidate left places it (`solver`). What is still
//! unclaimed is tiled with the sections that are still open (`tiling`). The result is then checked (`audit`,
//! `ownership`), and only after that is anything called discarded (`absence`).
//!
//! Most links have few marks, and start with an index of only the objects that could be confused with the marked ones
//! (`rivals`): by name, or in a stripped link by their bytes too (`fingerprints`, `search`). For a marked section that
//! has too few bytes for that, it also holds a way there from one that has enough (`trails`).

mod absence;
mod agreement;
mod anchor_finder;
mod audit;
mod evidence;
mod facts;
mod fields;
mod fingerprints;
mod gaps;
mod landing;
mod link;
mod linker_code;
pub mod linker_map;
mod location;
mod map_names;
mod masked;
mod masks;
mod open_sections;
mod ownership;
mod placement;
mod questions;
mod references;
mod refusal;
mod rivals;
mod rows;
mod search;
mod selection;
mod shrink;
mod solver;
mod symbols;
#[cfg(test)]
mod tests;
mod tiling;
mod trails;

use anyhow::Result;

pub use self::facts::{Extent, Facts, Folding, Goal};
pub use self::fields::{Field, read_fields};
use self::link::Link;
use self::linker_map::LinkerMap;
pub use self::location::Location;
pub use self::placement::{Fate, Gap, GapKind, Placement};
pub use self::refusal::Refusal;
pub use self::rivals::Scope;
use self::rows::MapFindings;
use self::search::{Search, Whereabouts};
use self::solver::Solver;
use self::tiling::Tiler;
use crate::format::{Binding, Image};
use crate::inputs::{Index, NameId, SectionId};

/// Each round of tiling places sections whose references narrow the next. Few links need more than three.
const MOST_TILING_ROUNDS: u32 = 12;

/// Works out what `goal` asks for about the link that made `image`. A `map` needs the whole index.
pub fn place(scope: &Scope, image: &Image, map: Option<&LinkerMap>, facts: &Facts, goal: &Goal) -> Result<Placement> {
    let index = &scope.index;
    if image.loaded.is_empty() {
        let mut placement = Placement::new(index);
        for id in &goal.marked {
            placement.refuse(*id, Refusal::NoSectionHeaders);
        }
        return Ok(placement);
    }
    let placement = prove(&Link::new(scope, image, facts, goal, &[]), map)?;
    if map.is_none() {
        return Ok(placement);
    }
    // A symbol that contradicts the map or the bytes may have been set by an option that we did not see.
    let distrusted = global_names_of_refused(index, &placement);
    if distrusted.is_empty() {
        return Ok(placement);
    }
    prove(&Link::new(scope, image, facts, goal, &distrusted), map)
}

fn prove(link: &Link, map: Option<&LinkerMap>) -> Result<Placement> {
    let (symbols, mut placement) = rayon::join(|| symbols::read(link), || Placement::new(link.index));
    placement.globals = symbols.globals;
    let mut solver = Solver::new(link, placement);
    solver.add(symbols.evidence)?;
    solver.add_entry_point()?;
    solver.deduce()?;

    let map = map.map(|map| add_rows(link, map, &mut solver)).transpose()?;
    let map = map.as_ref();
    let mut not_found = Vec::new();
    if link.index.is_whole() {
        explain_the_rest(link, map, &mut solver)?;
    } else if !solver.is_done() {
        not_found = search_by_bytes(link, &mut solver)?;
    }
    solver.refuse_suspects();
    let possibly_present = solver.possibly_present();
    let mut placement = solver.placement;

    let folding_question = check(link, map, &mut placement)?;
    placement.has_whole_map = map.is_some_and(|map| map.accounts_for(&placement));
    not_found.retain(|id| link.is_marked(*id) && placement.is_open(*id) && !possibly_present.contains(id));
    for id in absence::absent(link, &placement, map, &possibly_present)?.into_iter().chain(not_found) {
        // Without symbols, only the whole index could tell a member that was never extracted from one whose marked
        // section was collected.
        if placement.is_linked(id.object) || link.has_all_symbols || link.index.is_whole() {
            placement.discard(id);
        }
    }
    placement.open_question = questions::first_open(link, &placement)?.or(folding_question);
    Ok(placement)
}

fn add_rows(link: &Link, map: &LinkerMap, solver: &mut Solver) -> Result<MapFindings> {
    let (evidence, findings) = rows::read(link, map, &solver.placement);
    for object in &findings.linked {
        solver.placement.set_linked(*object);
    }
    solver.add(evidence)?;
    solver.deduce()?;
    Ok(findings)
}

/// Places the sections that only their bytes show, follows their references, and returns those that are not in the
/// output.
fn search_by_bytes(link: &Link, solver: &mut Solver) -> Result<Vec<SectionId>> {
    let Some(search) = Search::new(link) else { return Ok(Vec::new()) };
    for (id, whereabouts) in search.judge(&solver.placement)? {
        if let Whereabouts::At(location) = whereabouts {
            solver.place(id, location);
        }
    }
    solver.deduce()?;
    // Finding nothing means nothing until some code is seen to have come through the linker as it was.
    if !solver.placement.placed().any(|(id, _)| link.index.is_code(id)) {
        return Ok(Vec::new());
    }
    let mut verdicts = search.judge(&solver.placement)?;
    verdicts.retain(|(_, whereabouts)| matches!(whereabouts, Whereabouts::Nowhere));
    Ok(verdicts.into_iter().map(|(id, _)| id).collect())
}

/// Places what no evidence points at by name, and says what the gaps between sections are.
fn explain_the_rest(link: &Link, map: Option<&MapFindings>, solver: &mut Solver) -> Result<()> {
    let mut tiler = Tiler::new(link, map);
    for round in 1.. {
        while !solver.is_done() && solver.choose_among_unmarked_copies() {
            solver.deduce()?;
        }
        if solver.is_done() {
            solver.placement.gaps.clear();
            break;
        }
        let tiling = tiler.tile(&solver.placement)?;
        let has_learnt = !tiling.sections.is_empty();
        let is_all_explained = tiling.gaps.iter().all(|gap| gap.kind != GapKind::Unknown);
        solver.placement.gaps = tiling.gaps;
        for (id, location) in tiling.sections {
            solver.place(id, location);
        }
        if !has_learnt || round == MOST_TILING_ROUNDS {
            break;
        }
        // A tile can refer to data, or to a section that was folded, even when no code is left to explain.
        solver.deduce()?;
        if is_all_explained && link.goal.extent == Extent::EverySection {
            break;
        }
    }
    Ok(())
}

/// Refuses what fails the audit, and flags what was folded. Returns what is still to learn about folding.
fn check(link: &Link, map: Option<&MapFindings>, placement: &mut Placement) -> Result<Option<String>> {
    let audit = audit::audit(link, placement, map)?;
    let mut refused = audit.refused;
    let mut shared_mark = audit.shared_mark;
    // Without rows, it takes both the symbols and the list of folded sections to show whose the bytes are.
    if !map.is_some_and(|map| map.has_rows() || map.folded.is_some() && link.has_all_symbols) {
        for id in ownership::doubted(link, placement)? {
            // With all the symbols, the address is right either way, and only the flag for folding is in doubt.
            if link.has_all_symbols && link.facts.folding == Folding::Requested {
                shared_mark = Some(id);
            } else {
                refused.push((id, Refusal::HasTwin));
            }
        }
    }
    for id in audit.folded {
        placement.set_folded(id);
    }
    let has_refused = !refused.is_empty();
    for (id, refusal) in refused {
        placement.refuse(id, refusal);
    }
    if has_refused && link.index.is_whole() {
        placement.gaps = gaps::with_newly_unclaimed(link.image, placement);
    }
    Ok(shared_mark.map(|id| format!("whether the marked section {} was folded", link.index.describe(id))))
}

fn global_names_of_refused(index: &Index, placement: &Placement) -> Vec<NameId> {
    let mut names = Vec::new();
    for id in index.sections() {
        if let Fate::Refused(refusal) = placement.fate(id)
            && !refusal.is_inherent()
            && let Some(indexed) = index.object(id.object)
        {
            let globals = indexed.object.symbols_in(id.section).filter(|(.., symbol)| symbol.binding != Binding::Local);
            names.extend(globals.filter_map(|(_, symbol, _)| indexed.name(symbol)));
        }
    }
    names
}
