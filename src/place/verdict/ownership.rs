//! Is a marked section alone where it was placed?
//!
//! The bytes there fit it, but they fit its twin too. If the twin was folded with it, or the mark's symbol was set to
//! the twin's by an option that we did not see, only the linker's map can say whose they are. The output's symbols show
//! that cheaply. Without them, a section is safe if neither can have happened, or if no input has a twin of it.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use crate::format::{Address, SymbolIndex};
use crate::inputs::{NameId, SectionId};
use crate::place::compare::find_twins;
use crate::place::link::Link;
use crate::place::location::Location;
use crate::place::placement::Placement;
use crate::place::scope::Scope;

/// The placed marked sections that another section may share its bytes with, or own in its place.
pub(super) fn doubted(link: &Link, scope: &Scope, placement: &Placement) -> Result<Vec<SectionId>> {
    let guarantees = link.guarantees;
    // Without rows, it takes both the symbols and the list of folded sections to show whose the bytes are.
    if link.map.as_ref().is_some_and(|map| map.has_rows() || map.lists_folds() && guarantees.all_symbols) {
        return Ok(Vec::new());
    }
    let mut marked = Vec::new();
    for &id in &link.goal.marked {
        if let Some(location) = placement.location(id).filter(|location| location.size > 0) {
            marked.push((id, location));
        }
    }
    marked.sort_by_key(|(_, location)| location.address);
    let names = function_names_in(link, &marked);
    let mut doubted = Vec::new();
    let mut comparable = Vec::new();
    for ((id, location), names) in marked.into_iter().zip(names) {
        let is_vouched_for = match are_its_own(link, id, names) {
            FunctionNames::OnlyItsOwn if guarantees.all_symbols => true,
            FunctionNames::None if guarantees.all_symbols => guarantees.no_folding,
            // The whole index would have placed a twin by its symbol, and the audit found the overlap.
            FunctionNames::Foreign => guarantees.all_symbols && guarantees.no_folding && link.index.is_whole(),
            FunctionNames::OnlyItsOwn | FunctionNames::None => guarantees.twins_stay_apart,
        };
        if is_vouched_for {
            continue;
        }
        if scope.has_all_twins_of(id) {
            comparable.push((id, location));
        } else {
            doubted.push(id);
        }
    }
    if !comparable.is_empty() {
        let rivals: Vec<SectionId> = link.index.sections().filter(|id| !placement.has_lost(link.index, *id)).collect();
        let may_be_redirected = !guarantees.all_symbols && !guarantees.names_as_defined;
        doubted.extend(find_twins(link, &rivals, comparable, may_be_redirected)?.fitted);
    }
    doubted.sort_unstable();
    Ok(doubted)
}

enum FunctionNames {
    None,
    OnlyItsOwn,
    Foreign,
}

/// For each of the `sorted` sections, the names of the output's functions inside it.
fn function_names_in(link: &Link, sorted: &[(SectionId, &Location)]) -> Vec<Vec<Option<NameId>>> {
    let file = link.symbols();
    let found = (1..file.symbol_count()).into_par_iter().with_min_len(4096).filter_map(|index| {
        let symbol = file.symbol(SymbolIndex(index)).filter(|symbol| symbol.is_function() && symbol.size > 0)?;
        let address = Address(link.arch.symbol_offset(&symbol));
        let position = sorted.partition_point(|(_, location)| location.address <= address).checked_sub(1)?;
        let (_, location) = sorted[position];
        let is_inside = symbol.section == Some(location.output) && address < location.range().end;
        is_inside.then(|| (position, link.index.find(file.symbol_name(&symbol))))
    });
    let mut names = vec![Vec::new(); sorted.len()];
    for (position, name) in found.collect::<Vec<_>>() {
        if !name.is_some_and(|name| link.is_assigned(name)) {
            names[position].push(name);
        }
    }
    names
}

/// A name counts as often as it occurs: a folded twin can have the same one.
fn are_its_own(link: &Link, id: SectionId, names: Vec<Option<NameId>>) -> FunctionNames {
    if names.is_empty() {
        return FunctionNames::None;
    }
    let mut own: HashMap<NameId, u32> = HashMap::default();
    for (name, _) in link.index.names_in(id) {
        *own.entry(name).or_default() += 1;
    }
    for name in names {
        match name.and_then(|name| own.get_mut(&name)) {
            Some(unused @ 1..) => *unused -= 1,
            _ => return FunctionNames::Foreign,
        }
    }
    FunctionNames::OnlyItsOwn
}
