//! Proves that a marked section is not in the output.
//!
//! Failing to find a section is no proof. All of these must hold:
//!
//! 1. No evidence puts it in the output.
//! 2. It cannot be hidden behind a twin, by folding or by a name that was set to another.
//! 3. The output lacks something that it would have brought: a name of its own, or else its bytes. For the bytes to
//!    count, a section whose bytes the linker had changed must show up in some other way.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use memchr::memmem::Finder;
use rayon::prelude::*;

use super::output_names::OutputNames;
use crate::format::Section;
use crate::inputs::SectionId;
use crate::place::compare::{Fit, MaskedSection, find_twins};
use crate::place::gaps::{bytes_of, unclaimed};
use crate::place::link::Link;
use crate::place::location::Location;
use crate::place::placement::{Gap, GapKind, Placement};

/// How many comparisons all the searches together may make, before more evidence becomes the cheaper way.
const MOST_COMPARISONS: u64 = 20_000_000;
/// A search for a run of bytes gets through this many in the time of one comparison.
const BYTES_PER_COMPARISON: u64 = 64;

/// The open marked sections that are proven to be gone. Those that are `possibly_present` fail the first test. For
/// those that were `searched` for, every place that holds their bytes has been weighed already.
pub(super) fn absent(
    link: &Link,
    placement: &Placement,
    names: &OutputNames,
    possibly_present: &HashSet<SectionId>,
    searched: &HashSet<SectionId>,
) -> Result<Vec<SectionId>> {
    let mut open = link.goal.marked.clone();
    open.retain(|id| {
        let is_listed_as_folded = link.map.as_ref().is_some_and(|map| map.is_listed_as_folded(*id));
        placement.is_open(*id) && !possibly_present.contains(id) && !is_listed_as_folded
    });
    if open.is_empty() {
        return Ok(open);
    }

    // A twin that is not placed leaves its bytes unclaimed, which fails the third test.
    let hideable: Vec<SectionId> =
        open.iter().copied().filter(|id| may_hide_behind_a_twin(link, placement, names, *id)).collect();
    let hidden = find_twins(link, &hideable, placement.placed().collect(), false)?.fitting;
    open.retain(|id| !hidden.contains(id));

    // Finding nothing means nothing until some code is seen to have come through the linker as it was.
    let has_seen_code = placement.placed().any(|(id, _)| link.index.is_code(id));
    let (mut absent, rest): (Vec<_>, Vec<_>) = open.into_iter().partition(|id| {
        let lacks_its_name = link.guarantees.all_options && !link.may_be_folded(*id) && names.lacks_a_name_of(*id);
        lacks_its_name || searched.contains(id) && has_seen_code
    });
    if !rest.is_empty() {
        absent.extend(whose_bytes_are_missing(link, placement, names, rest)?);
    }
    Ok(absent)
}

/// Whether a placed twin could stand for this section. Some linkers drop the symbol of a function that they fold, and
/// without symbols or rows, a name that was set to another can make us take one twin for the other.
fn may_hide_behind_a_twin(link: &Link, placement: &Placement, names: &OutputNames, id: SectionId) -> bool {
    let may_be_mistaken = !link.guarantees.all_symbols && !link.guarantees.names_as_defined && link.rows().is_none();
    !placement.has_lost(link.index, id) && (names.may_be_folded_unseen(id) || may_be_mistaken)
}

fn whose_bytes_are_missing(
    link: &Link,
    placement: &Placement,
    names: &OutputNames,
    ids: Vec<SectionId>,
) -> Result<Vec<SectionId>> {
    let output = Unclaimed::of(link, placement, &ids);
    // The twins that an inline function leaves in many objects need one search among them.
    let sections: Vec<_> = ids.par_iter().map(|id| MaskedSection::of(link.index, *id)).collect::<Result<_>>()?;
    let mut alike: HashMap<_, (&MaskedSection, Vec<SectionId>)> = HashMap::default();
    let mut absent = Vec::new();
    for (id, section) in ids.into_iter().zip(&sections) {
        let is_named = names.would_show(id);
        let is_of_an_unlinked_object = placement.has_whole_map && !placement.is_linked(id.object);
        if section.bytes.is_empty() {
            // With no bytes and no symbol it leaves no trace. That it is gone is known only if its whole object is.
            if is_named || is_of_an_unlinked_object {
                absent.push(id);
            }
        } else if !section.header.is_code() && (is_named || is_of_an_unlinked_object) && !names.may_be_folded_unseen(id)
        {
            // A few bytes of data occur everywhere, so a search would never end in a proof.
            absent.push(id);
        } else {
            let shape =
                (section.bytes, &section.masks, section.sizes(), section.header.align, section.header.is_code());
            alike.entry((shape, is_named)).or_insert((section, Vec::new())).1.push(id);
        }
    }
    let budget = (MOST_COMPARISONS / alike.len().max(1) as u64).max(1000);
    let alike: Vec<_> = alike.into_iter().collect();
    let missing =
        alike.into_par_iter().filter(|((_, is_named), (section, _))| output.lacks(section, *is_named, budget));
    absent.par_extend(missing.flat_map_iter(|(_, (_, ids))| ids));
    Ok(absent)
}

/// Where in the output a section could still be.
struct Unclaimed<'l> {
    link: &'l Link<'l>,
    /// Each from the largest to the smallest.
    code: Vec<Gap>,
    everything: Vec<Gap>,
    /// The size of the largest run of code that nothing explains. Only a whole index can tell.
    largest_unknown: Option<u64>,
    /// The map has lost none of the rows that we can check, so a section with other bytes would have shown as a row.
    has_sound_map: bool,
}

impl<'l> Unclaimed<'l> {
    fn of(link: &'l Link<'l>, placement: &Placement, sought: &[SectionId]) -> Unclaimed<'l> {
        let largest_first = |mut gaps: Vec<Gap>| {
            gaps.retain(|gap| gap.kind != GapKind::Stub);
            gaps.sort_by_key(|gap| std::cmp::Reverse(gap.size()));
            gaps
        };
        // Where the choice among twins was arbitrary, the true owner may be a marked section.
        let is_certain = |location: &Location| !location.one_of_twins;
        let has_sound_map = link.rows().is_some_and(|map| {
            map.lists_all_placed(link.index, placement) && sought.iter().all(|id| map.would_list(link.index, *id))
        });
        let mut code = Vec::new();
        if has_sound_map {
            // A tiny function looks like padding or a thunk. With a row for each section, those are known for sure.
            code.extend(placement.gaps.iter().filter(|gap| gap.kind.may_be_input_code()).cloned());
            for (_, location) in placement.placed().filter(|(_, location)| !is_certain(location)) {
                code.push(Gap { output: location.output, range: location.range(), kind: GapKind::Ambiguous });
            }
        } else {
            code = unclaimed(link.image, placement, Section::is_code, is_certain);
        }
        let wants_data = sought.iter().any(|id| !link.index.is_code(*id));
        let unknown = placement.gaps.iter().filter(|gap| gap.kind == GapKind::Unknown);
        Unclaimed {
            link,
            code: largest_first(code),
            everything: largest_first(unclaimed(link.image, placement, |_| wants_data, is_certain)),
            largest_unknown: link.index.is_whole().then(|| unknown.map(Gap::size).max().unwrap_or(0)),
            has_sound_map,
        }
    }

    /// `is_named` says that the section's symbol would be in the output.
    fn lacks(&self, section: &MaskedSection, is_named: bool, budget: u64) -> bool {
        if !is_named && self.may_be_kept_unloaded(section) {
            return false;
        }
        // No linker rewrites data outside its relocated fields.
        if !section.header.is_code() {
            return is_nowhere_in(self.link, section, &self.everything, budget);
        }
        let fits_no_unknown_code = self.largest_unknown.is_some_and(|largest| largest < section.least_size());
        let would_show_if_rewritten = is_named || self.has_sound_map || fits_no_unknown_code;
        would_show_if_rewritten && is_nowhere_in(self.link, section, &self.code, budget)
    }

    /// A script can keep a section without loading it (`INFO`), or give it room and leave out its bytes (`NOLOAD`).
    fn may_be_kept_unloaded(&self, section: &MaskedSection) -> bool {
        if self.link.guarantees.usual_layout {
            return false;
        }
        let file = &self.link.image.file;
        let fixed = &section.bytes[section.longest_fixed_run()];
        file.sections().any(|(index, output)| {
            if output.size < section.least_size() || section.header.is_code() && !output.is_executable() {
                false
            } else if output.is_loaded() {
                !output.has_bytes() && !self.has_sound_map
            } else {
                let bytes = file.contents(index).unwrap_or_default();
                output.has_program_bytes() && memchr::memmem::find(bytes, fixed).is_some()
            }
        })
    }
}

/// False if the section could be in one of the `gaps`, or if `budget` runs out first.
fn is_nowhere_in(link: &Link, section: &MaskedSection, gaps: &[Gap], mut budget: u64) -> bool {
    // Trying every address also finds a section that the linker patched, so that is done where it is cheap.
    const SMALL_GAP: u64 = 4096;
    if section.shrinks_unpredictably() {
        return gaps.is_empty();
    }
    let alignment = link.least_alignment(section.header.align);
    let least = section.least_size();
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
