//! Twins: sections that fit the place where another section was put.

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;

use super::masked::{Fit, MaskedSection};
use crate::arch::Shrinking;
use crate::inputs::SectionId;
use crate::place::link::Link;
use crate::place::location::Location;

/// Past this many comparisons, a second link is the cheaper way to tell sections apart.
const MOST_COMPARISONS: usize = 5_000_000;

#[derive(Default)]
pub struct Twins {
    /// The sections that fit another's place.
    pub fitting: HashSet<SectionId>,
    /// The sections whose place another fits.
    pub fitted: HashSet<SectionId>,
}

/// Tries each of `sections` at each of `places`. With `from_any_symbol`, a section also counts if it fits with one of
/// its symbols at a place's start, which is where a name that was set to that symbol would lead.
///
/// If that is too much work, they are all taken for twins.
pub fn find_twins(
    link: &Link,
    sections: &[SectionId],
    mut places: Vec<(SectionId, &Location)>,
    from_any_symbol: bool,
) -> Result<Twins> {
    if sections.is_empty() || places.is_empty() {
        return Ok(Twins::default());
    }
    places.par_sort_unstable_by_key(|(id, location)| (location.size, *id));
    let may_shrink = matches!(link.arch.shrinking(), Shrinking::Guided(_));
    let mut trials = Vec::new();
    let mut comparisons = 0;
    for &id in sections {
        let Some(header) = link.index.section(id).filter(|header| header.is_loaded()) else { continue };
        let smaller = places.partition_point(|(_, location)| location.size < header.size);
        let not_larger = places.partition_point(|(_, location)| location.size <= header.size);
        let first = if from_any_symbol || may_shrink { 0 } else { smaller };
        if first < not_larger {
            trials.push((id, first..not_larger));
            // Trying a symbol takes a few bytes, where a whole section takes its masks.
            let symbols = if from_any_symbol { starts_in(link, id).count() } else { 0 };
            comparisons += (not_larger - first) * (1 + symbols / 16);
        }
    }
    if comparisons > MOST_COMPARISONS {
        let fitted = places.iter().map(|(id, _)| *id).collect();
        return Ok(Twins { fitting: sections.iter().copied().collect(), fitted });
    }

    let mut owners = Vec::new();
    if from_any_symbol {
        owners = places.iter().map(|(id, _)| FixedRun::of(link, *id)).collect::<Result<_>>()?;
    }
    let found = trials.into_par_iter().map(|(id, positions)| {
        let section = MaskedSection::of(link.index, id)?;
        let fitted = positions.filter(|&position| {
            let (owner, place) = places[position];
            let fits_inside = |run: &FixedRun| fits_from_a_symbol(link, id, &section, place, run);
            owner != id && (fits_whole(link, &section, owner, place) || owners.get(position).is_some_and(fits_inside))
        });
        Ok(fitted.map(|position| (id, places[position].0)).collect())
    });
    let (fitting, fitted) = found.collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().unzip();
    Ok(Twins { fitting, fitted })
}

fn starts_in(link: &Link, id: SectionId) -> impl Iterator<Item = u64> {
    let symbols =
        link.index.object(id.object).into_iter().flat_map(move |indexed| indexed.object.symbols_in(id.section));
    symbols.map(|(offset, ..)| offset)
}

/// Data is no twin of code. A table of pointers has no fixed bytes, and would fit any function of its size.
fn fits_whole(link: &Link, section: &MaskedSection, owner: SectionId, place: &Location) -> bool {
    link.index.is_code(owner) == section.header.is_code()
        && section.sizes().contains(&place.size)
        && section.at(link.image, place.output, place.address, Some(place.size)) != Fit::No
}

/// The longest run of a section's bytes that no linker changes.
struct FixedRun<'l> {
    offset: usize,
    bytes: &'l [u8],
}

impl<'l> FixedRun<'l> {
    fn of(link: &Link<'l>, id: SectionId) -> Result<FixedRun<'l>> {
        let section = MaskedSection::of(link.index, id)?;
        let run = section.longest_fixed_run();
        Ok(FixedRun { offset: run.start, bytes: &section.bytes[run] })
    }
}

/// `owners` is from the section that was put at `place`. Comparing the two inputs first rules out nearly every symbol.
fn fits_from_a_symbol(
    link: &Link,
    id: SectionId,
    section: &MaskedSection,
    place: &Location,
    owners: &FixedRun,
) -> bool {
    let alignment = link.least_alignment(section.header.align);
    section.header.size > place.size
        && starts_in(link, id).any(|start| {
            let rest = section.bytes.get((start as usize).saturating_add(owners.offset)..).unwrap_or_default();
            rest.starts_with(owners.bytes)
                && section.through(link.image, place.output, place.address, start, alignment) != Fit::No
        })
}
