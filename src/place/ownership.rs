//! Is a marked section alone where it was placed?
//!
//! The bytes there fit it, but they fit its twin too. If the twin was folded with it, or the mark's symbol was set to
//! the twin's by an option that we did not see, only the linker's map can say whose they are. The output's symbols show
//! that cheaply. Without them, a section is safe if neither can have happened, or if no input has a twin of it.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::link::Link;
use super::location::Location;
use super::masked::Fit;
use super::placement::Placement;
use crate::format::{Address, SymbolIndex};
use crate::inputs::{NameId, SectionId};

/// How many comparisons the search for twins may make before a linker's map becomes the cheaper way.
const MOST_COMPARISONS: usize = 5_000_000;

/// The placed marked sections that another section may share its bytes with, or own in its place.
pub(super) fn doubted(link: &Link, placement: &Placement) -> Result<Vec<SectionId>> {
    let mut marked = Vec::new();
    for &id in &link.goal.marked {
        if let Some(location) = placement.location(id).filter(|location| location.size > 0) {
            marked.push((id, location));
        }
    }
    marked.sort_by_key(|(_, location)| location.address);
    let names = function_names_in(link, &marked);
    let mut unvouched = Vec::new();
    for ((id, location), names) in marked.into_iter().zip(names) {
        let is_vouched_for = match are_its_own(link, id, names) {
            FunctionNames::OnlyItsOwn if link.has_all_symbols => true,
            // The whole index would have placed a twin by its symbol, and the audit found the overlap.
            FunctionNames::Foreign => link.has_all_symbols && !link.facts.may_fold() && link.index.is_whole(),
            FunctionNames::OnlyItsOwn | FunctionNames::None if link.has_all_symbols => !link.facts.may_fold(),
            // An output that lacks symbols though nobody asked for that shows that we have not seen every option.
            FunctionNames::OnlyItsOwn | FunctionNames::None => {
                link.facts.strips && !link.facts.may_fold() && !link.facts.may_redirect()
            }
        };
        if !is_vouched_for {
            unvouched.push((id, location));
        }
    }
    let (comparable, with_unknown_twins): (Vec<_>, Vec<_>) =
        unvouched.into_iter().partition(|(id, _)| link.has_all_twins_of(*id));
    let mut doubted = with_twins(link, placement, &comparable)?;
    if !link.has_all_symbols {
        doubted.extend(with_twins_in_larger_sections(link, placement, &comparable)?);
    }
    doubted.extend(with_unknown_twins.into_iter().map(|(id, _)| id));
    doubted.sort_unstable();
    doubted.dedup();
    Ok(doubted)
}

enum FunctionNames {
    None,
    OnlyItsOwn,
    Foreign,
}

/// For each of the `sorted` sections, the names of the output's functions inside it.
fn function_names_in(link: &Link, sorted: &[(SectionId, &Location)]) -> Vec<Vec<Option<NameId>>> {
    let file = &link.image.file;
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
    let Some(indexed) = link.index.object(id.object) else { return FunctionNames::Foreign };
    if names.is_empty() {
        return FunctionNames::None;
    }
    let mut own: HashMap<NameId, u32> = HashMap::default();
    for name in indexed.object.symbols_in(id.section).filter_map(|(_, symbol, _)| indexed.name(symbol)) {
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

/// Those of the `marked` sections whose place another input section fits too.
fn with_twins(link: &Link, placement: &Placement, marked: &[(SectionId, &Location)]) -> Result<Vec<SectionId>> {
    if marked.is_empty() {
        return Ok(Vec::new());
    }
    let mut by_size: HashMap<(u64, bool), Vec<(SectionId, &Location)>> = HashMap::default();
    for &(id, location) in marked {
        if let Some(header) = link.index.section(id) {
            by_size.entry((header.size, header.is_code())).or_default().push((id, location));
        }
    }
    let mut rivals = Vec::new();
    let mut comparisons = 0;
    for id in link.index.sections() {
        if let Some(header) = link.index.section(id).filter(|header| header.is_loaded())
            && let Some(same_size) = by_size.get(&(header.size, header.is_code()))
            && !placement.has_lost(link.index, id)
        {
            rivals.push((id, same_size));
            comparisons += same_size.len();
        }
    }
    if comparisons > MOST_COMPARISONS {
        return Ok(marked.iter().map(|(id, _)| *id).collect());
    }
    let found = rivals.par_iter().map(|(rival, same_size)| {
        let section = link.masked(*rival)?;
        let twins = same_size.iter().filter(|(id, location)| {
            id != rival && section.at(link.image, location.output, location.address, Some(location.size)) != Fit::No
        });
        Ok(twins.map(|(id, _)| *id).collect())
    });
    Ok(found.collect::<Result<Vec<Vec<SectionId>>>>()?.concat())
}

/// Those of the `marked` sections whose place could be that of a symbol in a larger section, which a name was set to.
fn with_twins_in_larger_sections(
    link: &Link,
    placement: &Placement,
    marked: &[(SectionId, &Location)],
) -> Result<Vec<SectionId>> {
    if marked.is_empty() {
        return Ok(Vec::new());
    }
    let mut starts: Vec<(SectionId, u64)> = Vec::new();
    for id in link.index.sections().filter(|id| !placement.has_lost(link.index, *id)) {
        let symbols =
            link.index.object(id.object).into_iter().flat_map(|indexed| indexed.object.symbols_in(id.section));
        starts.extend(symbols.map(|(offset, ..)| (id, offset)));
    }
    if starts.len() * marked.len() > MOST_COMPARISONS {
        return Ok(marked.iter().map(|(id, _)| *id).collect());
    }
    let verdicts = marked.par_iter().map(|&(id, location)| Ok(has_a_host(link, id, location, &starts)?.then_some(id)));
    verdicts.filter_map(Result::transpose).collect()
}

/// Whether a larger section fits the output with one of the `starts` at the start of the marked section `id`.
fn has_a_host(link: &Link, id: SectionId, location: &Location, starts: &[(SectionId, u64)]) -> Result<bool> {
    let section = link.masked(id)?;
    let run = section.longest_fixed_run();
    for &(host, offset) in starts {
        let Some(indexed) = link.index.object(host.object) else { continue };
        let rest = indexed.object.bytes(host.section).get(offset as usize..).unwrap_or_default();
        // Comparing the two inputs first spares reading the relocations of nearly every section.
        if rest.get(run.clone()) == Some(&section.bytes[run.clone()])
            && let Some(header) = link.index.section(host)
            && header.is_loaded()
            && header.size > section.header.size
        {
            let alignment = link.least_alignment(header.align);
            if link.masked(host)?.through(link.image, location.output, location.address, offset, alignment) != Fit::No {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
