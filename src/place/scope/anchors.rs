//! How to know a section without its symbol, and which other input sections could be taken for it.
//!
//! An *anchor* is a run of the section's bytes that no linker changes. Any section that could pass for it
//! holds its anchors, so one pass over the inputs' code finds all of its rivals. That is done while the linker runs.

use std::ops::Range;

use rayon::prelude::*;

use super::anchor_finder::{AnchorFinder, SHORTEST_ANCHOR};
use crate::format::Binary;
use crate::inputs::{Input, ObjectIndex, SectionId};
use crate::place::compare::MaskedSection;

const LONGEST_ANCHOR: usize = 32;
/// With more sections than this, or more occurrences of their anchors, an index of every input is cheaper.
pub(super) const MOST_SEARCHED: usize = 256;
pub const MOST_OCCURRENCES: usize = 4096;

pub struct Anchor<'a> {
    pub section: SectionId,
    pub offset: u64,
    pub bytes: &'a [u8],
    /// Whether a search can prove where the section is. If not, the anchor serves only to find its twins.
    pub is_conclusive: bool,
    /// The other sections that hold these bytes, each with their offset there.
    pub rivals: Vec<(SectionId, u64)>,
}

/// The anchors of each section, one or two, side by side.
pub struct Anchors<'a>(pub Vec<Anchor<'a>>);

impl<'a> Anchors<'a> {
    /// `None` if some section has no anchor, or too many sections hold one.
    pub fn take(inputs: &[Input<'a>], sections: &[(SectionId, MaskedSection<'a>)]) -> Option<Anchors<'a>> {
        if sections.is_empty() {
            return Some(Anchors(Vec::new()));
        }
        if sections.len() > MOST_SEARCHED {
            return None;
        }
        let mut anchors = Vec::new();
        for (id, section) in sections {
            let runs = choose_anchors(section.fixed_runs());
            if runs.is_empty() || !section.header.is_code() {
                return None;
            }
            let is_conclusive = is_searchable(section);
            for run in runs {
                let offset = run.start as u64;
                anchors.push(Anchor {
                    section: *id,
                    offset,
                    bytes: &section.bytes[run],
                    is_conclusive,
                    rivals: Vec::new(),
                });
            }
        }
        let mut anchors = Anchors(anchors);
        let finder = anchors.finder();
        let numbered = inputs.par_iter().enumerate();
        let found = numbered.map(|(position, input)| occurrences_in(&finder, ObjectIndex::new(position), input));
        let found = found.collect::<Option<Vec<_>>>()?.concat();
        if found.len() > MOST_OCCURRENCES {
            return None;
        }
        for (position, id, offset) in found {
            let anchor = &mut anchors.0[position];
            if id != anchor.section {
                anchor.rivals.push((id, offset));
            }
        }
        Some(anchors)
    }

    pub fn finder(&self) -> AnchorFinder<'a> {
        AnchorFinder::new(self.0.iter().map(|anchor| anchor.bytes).collect())
    }

    pub fn objects_with_rivals(&self) -> Vec<ObjectIndex> {
        self.0.iter().flat_map(|anchor| &anchor.rivals).map(|(id, _)| id.object).collect()
    }
}

/// Whether a search for the section's bytes can prove where it is. One short run of them could be made up of two
/// sections' ends, or of a rival's relocated fields.
pub(super) fn is_searchable(section: &MaskedSection) -> bool {
    section.header.is_code() && section.is_distinctive() && choose_anchors(section.fixed_runs()).len() == 2
}

/// Two anchors if there is room for them, so that a change to one instruction cannot hide a section. They come from the
/// middle of the longest runs, since functions start and end alike.
fn choose_anchors(fixed_runs: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = fixed_runs.filter(|run| run.len() >= SHORTEST_ANCHOR).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
    runs.truncate(2);
    if let Some(longest) = runs.first()
        && longest.len() / 2 >= runs.get(1).map_or(SHORTEST_ANCHOR, Range::len)
    {
        let middle = longest.start + longest.len() / 2;
        runs = vec![longest.start..middle, middle..longest.end];
    }
    for run in &mut runs {
        run.start += run.len().saturating_sub(LONGEST_ANCHOR) / 2;
        run.end = run.end.min(run.start + LONGEST_ANCHOR);
    }
    runs
}

/// Each anchor's position in the list, with the section and offset at which it occurs.
fn occurrences_in(finder: &AnchorFinder, object: ObjectIndex, input: &Input) -> Option<Vec<(usize, SectionId, u64)>> {
    let file = Binary::parse_sections(input.data).ok()?;
    let mut found = Vec::new();
    for (section, header) in file.sections() {
        if !header.is_code() || !header.has_bytes() {
            continue;
        }
        let code = file.bytes_at(header.offset, header.size)?;
        for occurrence in finder.find(code, MOST_OCCURRENCES.checked_sub(found.len())?)? {
            found.push((occurrence.anchor, SectionId { object, section }, occurrence.offset as u64));
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anchors_are_disjoint_and_come_from_the_longest_runs() {
        let chosen = |runs: &[Range<usize>]| choose_anchors(runs.iter().cloned());
        assert!(chosen(&[0..5, 9..15]).is_empty());
        assert_eq!(chosen(&[0..5, 9..23]), std::slice::from_ref(&(9..23)));
        assert_eq!(chosen(&[0..12, 16..30, 34..45]), [16..30, 0..12]);
        assert_eq!(chosen(&[0..12, 100..300]), [134..166, 234..266]);
    }
}
