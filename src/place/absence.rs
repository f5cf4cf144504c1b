//! Proves that a marked section is not in the output.
//!
//! Failing to find a section is no proof. All of these must hold:
//!
//! 1. No symbol, row or reference puts it in the output.
//! 2. Its bytes are nowhere but in sections that are proven to be others.
//! 3. It is not there with bytes that we do not recognise: its symbol or its row would show that, or else a gap of
//!    unknown code.
//! 4. It was not folded into a section with the same bytes.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memchr::memmem::Finder;
use rayon::prelude::*;

use super::facts::Folding;
use super::gaps::{bytes_of, unclaimed};
use super::link::Link;
use super::location::Location;
use super::masked::{Fit, MaskedSection};
use super::placement::{Gap, GapKind, Placement};
use super::rows::MapFindings;
use super::symbols::LARGEST_CROWD;
use crate::format::{Binding, Section, SectionIndex};
use crate::inputs::SectionId;

/// How many comparisons all the searches together may make, before more evidence becomes the cheaper way.
const MOST_COMPARISONS: u64 = 20_000_000;
/// A search for a run of bytes gets through this many in the time of one comparison.
const BYTES_PER_COMPARISON: u64 = 64;

/// The open marked sections that are proven to be gone. `possibly_present` are those that fail the first test.
pub(super) fn absent(
    link: &Link,
    placement: &Placement,
    map: Option<&MapFindings>,
    possibly_present: &HashSet<SectionId>,
) -> Result<Vec<SectionId>> {
    let mut open = link.goal.marked.clone();
    open.retain(|id| {
        placement.is_open(*id) && !possibly_present.contains(id) && !map.is_some_and(|map| map.may_be_folded(*id))
    });
    if open.is_empty() {
        return Ok(open);
    }
    let output = Unclaimed::of(link, placement, map);
    // The copies of an inline function have the same bytes, and need one search among them.
    let sections: Vec<_> = open.par_iter().map(|id| link.masked(*id)).collect::<Result<_>>()?;
    let mut alike: HashMap<_, Vec<(SectionId, &MaskedSection)>> = HashMap::default();
    for (id, section) in open.into_iter().zip(&sections) {
        let shape = (section.bytes, &section.masks, section.sizes(), section.header.align, section.header.is_code());
        alike.entry((shape, is_named(link, id))).or_default().push((id, section));
    }
    let budget = (MOST_COMPARISONS / alike.len() as u64).max(1000);
    let absent = alike.into_iter().collect::<Vec<_>>().into_par_iter().flat_map_iter(|((_, is_named), mut copies)| {
        let (_, section) = copies[0];
        if !output.lacks(link, section, is_named, budget) {
            copies.clear();
        }
        let mut has_twin = None;
        copies.retain(|(id, _)| {
            !may_hide_in_a_twin(link, placement, map, *id)
                || !*has_twin.get_or_insert_with(|| output.has_twin_of(link, section, budget))
        });
        copies.into_iter().map(|(id, _)| id)
    });
    let mut absent: Vec<SectionId> = absent.collect();
    // An empty section with no symbol leaves no trace. That it is gone is known only if its whole object is.
    absent.retain(|id| {
        let leaves_bytes = link.index.section(*id).is_some_and(|header| header.has_bytes() && header.size > 0);
        leaves_bytes || is_named(link, *id) || placement.has_whole_map && !placement.is_linked(id.object)
    });
    Ok(absent)
}

/// Whether the output would have a symbol for the section, and we would have weighed it.
fn is_named(link: &Link, id: SectionId) -> bool {
    let Some(indexed) = link.index.object(id.object) else { return false };
    link.has_all_symbols
        && indexed.object.symbols_in(id.section).any(|(_, index, symbol)| {
            let Some(name) = indexed.name(index) else { return false };
            let is_in_a_crowd = symbol.binding == Binding::Local && link.index.definitions(name).len() > LARGEST_CROWD;
            !link.is_assigned(name) && !is_in_a_crowd
        })
}

/// Whether a placed section with the same bytes could stand for this one. Some linkers drop the symbol of a function
/// that they fold, and without symbols a name that was set to another can make us take one twin for the other.
fn may_hide_in_a_twin(link: &Link, placement: &Placement, map: Option<&MapFindings>, id: SectionId) -> bool {
    if placement.has_lost(link.index, id) {
        return false;
    }
    match map {
        Some(map) if map.has_rows() => map.folded.is_none() && link.facts.folding == Folding::Requested,
        Some(map) => {
            map.folded.is_none() && link.facts.may_fold() || !link.has_all_symbols && link.facts.may_redirect()
        }
        // Whatever the flags say, only the references of all the placed code show that it was not folded.
        None if !link.index.is_whole() => true,
        None => link.facts.may_fold() || !link.has_all_symbols && link.facts.may_redirect(),
    }
}

/// Where in the output a section could still be.
struct Unclaimed<'p> {
    /// Each from the largest to the smallest.
    code: Vec<Gap>,
    code_less_linkers_own: Vec<Gap>,
    everything: Vec<Gap>,
    /// From the smallest to the largest.
    placed: Vec<&'p Location>,
    /// The size of the largest run of code that nothing explains; absent if that was not worked out.
    largest_unknown: Option<u64>,
    /// The map has lost none of the rows that we can check.
    has_sound_map: bool,
}

impl<'p> Unclaimed<'p> {
    fn of(link: &Link, placement: &'p Placement, map: Option<&MapFindings>) -> Unclaimed<'p> {
        let largest_first = |mut gaps: Vec<Gap>| {
            gaps.retain(|gap| !is_plt(link, gap.output));
            gaps.sort_by_key(|gap| std::cmp::Reverse(gap.size()));
            gaps
        };
        // Where the choice of a copy was arbitrary, the true owner may be a marked section.
        let is_certain = |location: &Location| !location.one_of_copies;
        let mut doubtful: Vec<Gap> = placement.gaps.clone();
        doubtful.retain(|gap| matches!(gap.kind, GapKind::Ambiguous | GapKind::Unknown));
        for (_, location) in placement.placed().filter(|(_, location)| location.one_of_copies) {
            doubtful.push(Gap { output: location.output, range: location.range(), kind: GapKind::Ambiguous });
        }
        let mut placed: Vec<&Location> = placement.placed().map(|(_, location)| location).collect();
        placed.par_sort_unstable_by_key(|location| location.size);
        let unknown = placement.gaps.iter().filter(|gap| gap.kind == GapKind::Unknown);
        let wants_data = link.goal.marked.iter().any(|id| placement.is_open(*id) && !link.index.is_code(*id));
        Unclaimed {
            code: largest_first(unclaimed(link.image, placement, Section::is_code, is_certain)),
            code_less_linkers_own: largest_first(doubtful),
            everything: largest_first(unclaimed(link.image, placement, |_| wants_data, is_certain)),
            placed,
            largest_unknown: link.index.is_whole().then(|| unknown.map(Gap::size).max().unwrap_or(0)),
            has_sound_map: map.is_some_and(|map| map.lists_all_placed(placement)),
        }
    }

    /// Tests 2 and 3. `is_named` says that the section's symbol would be in the output.
    fn lacks(&self, link: &Link, section: &MaskedSection, is_named: bool, budget: u64) -> bool {
        if section.bytes.is_empty() {
            return true;
        }
        if !section.header.is_code() {
            // A few bytes of data occur everywhere, and no linker rewrites them.
            return is_named && !link.facts.may_fold() || is_nowhere_in(link, section, &self.everything, budget);
        }
        let least = (*section.sizes().start()).max(1);
        if !is_named && !self.has_sound_map && self.largest_unknown.is_none_or(|largest| largest >= least) {
            return false;
        }
        // A tiny function looks like padding or a thunk. With a row for each section, those are known for what they are.
        let gaps = if self.has_sound_map { &self.code_less_linkers_own } else { &self.code };
        is_nowhere_in(link, section, gaps, budget)
    }

    fn has_twin_of(&self, link: &Link, section: &MaskedSection, budget: u64) -> bool {
        let sizes = section.sizes();
        let first = self.placed.partition_point(|location| location.size < *sizes.start());
        let same_size = self.placed[first..].iter().take_while(|location| location.size <= *sizes.end());
        same_size.zip(0..).any(|(location, tried)| {
            tried > budget || section.at(link.image, location.output, location.address, Some(location.size)) != Fit::No
        })
    }
}

fn is_plt(link: &Link, output: SectionIndex) -> bool {
    link.image.file.section(output).is_some_and(|section| link.image.is_plt(&section))
}

/// False if the section could be in one of the `gaps`, or if `budget` runs out first.
fn is_nowhere_in(link: &Link, section: &MaskedSection, gaps: &[Gap], mut budget: u64) -> bool {
    // Trying every address also finds a section that the linker patched, so that is done where it is cheap.
    const SMALL_GAP: u64 = 4096;
    if section.shrinks_unpredictably() {
        return gaps.is_empty();
    }
    let alignment = link.least_alignment(section.header.align);
    let least = (*section.sizes().start()).max(1);
    let anchor = section.longest_fixed_run();
    let finder = Finder::new(&section.bytes[anchor.clone()]);
    for gap in gaps.iter().take_while(|gap| gap.size() >= least) {
        let mut could_be_there = |fit: Fit| {
            budget = budget.saturating_sub(1);
            match fit {
                Fit::No => budget == 0,
                Fit::Yes(location) => location.address >= gap.range.start && location.range().end <= gap.range.end,
                Fit::CannotTell => true,
            }
        };
        if gap.size() <= SMALL_GAP || anchor.is_empty() {
            let first = gap.range.start.0.wrapping_neg() % alignment;
            for offset in (first..=gap.size() - least).step_by(alignment as usize) {
                if could_be_there(section.at(link.image, gap.output, gap.range.start + offset, None)) {
                    return false;
                }
            }
        } else {
            let bytes = bytes_of(link.image, gap);
            let mut from = 0;
            // Occurrences can overlap, so each search starts one byte after the last.
            while let Some(found) = finder.find(&bytes[from..]) {
                let address = gap.range.start + (from + found) as u64;
                if could_be_there(section.through(link.image, gap.output, address, anchor.start as u64, alignment)) {
                    return false;
                }
                from += found + 1;
            }
        }
        let Some(left) = budget.checked_sub(1 + gap.size() / BYTES_PER_COMPARISON) else { return false };
        budget = left;
    }
    true
}
