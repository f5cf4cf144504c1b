//! The parts of the output that no placed section claims. They show what is missing, and prove what is gone.

use std::ops::Range;

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;

use super::proof::Pattern;
use super::rows::Listing;
use super::{Facts, Fate, Location, Placer, SectionId, Unit};
use crate::arch::{self, Code, Flow, Rewrite};
use crate::elf::{Address, Image, Section, SectionIndex};

/// How many comparisons a search may make before a linker's map becomes the cheaper way.
const SEARCH_BUDGET: u64 = 50_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapKind {
    Padding,
    Stub,
    Data,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Gap {
    pub output: SectionIndex,
    pub range: Range<Address>,
    pub kind: GapKind,
}

impl Gap {
    pub fn size(&self) -> u64 {
        self.range.end.since(self.range.start)
    }
}

/// The sections that fill a gap, and what lies between them.
type Tiling = (Vec<(SectionId, Location)>, Vec<Gap>);

/// The length of the thunk or veneer at `address`: a few instructions that end in a jump, and their literals.
pub(super) fn thunk_length(image: &Image, output: SectionIndex, address: Address) -> Option<u64> {
    const LONGEST: u64 = 32;
    let arch = arch::of(&image.elf);
    let (decoder, bytes) = (arch.decoder().filter(|_| arch.has_thunks())?, image.section_bytes(output, address)?);
    let length = |thumb: bool| {
        let run = decoder.instructions(Code { bytes, address, thumb }.take(LONGEST));
        let last = run.iter().position(|instruction| instruction.flow != Flow::Next && !instruction.conditional)?;
        let literals = run[..=last].iter().filter(|one| one.target().is_none()).filter_map(|one| one.reference);
        let literals = literals.map(|literal| literal.target.since(address) + u64::from(image.elf.pointer_size()));
        let end = literals.filter(|end| *end <= LONGEST).fold(run[last].end().since(address), u64::max);
        // Thumb code read as A32 is mostly conditional, and no A32 or A64 thunk is.
        let is_plain =
            !run[..last].iter().any(|one| one.is_call() || one.flow == Flow::Return || one.conditional && !thumb);
        (is_plain && matches!(run[last].flow, Flow::Jump | Flow::IndirectJump)).then_some(end)
    };
    let as_thumb = || (arch.mode_bit() != 0).then(|| length(true)).flatten();
    address.0.is_multiple_of(4).then(|| length(false)).flatten().or_else(as_thumb)
}

impl Placer<'_, '_> {
    /// The unclaimed ranges of the output sections that pass `filter`, in order.
    fn unclaimed(&self, filter: impl Fn(&Section) -> bool, claims: impl Fn(&Location) -> bool) -> Vec<Gap> {
        let mut claimed: Vec<_> =
            self.result.placed().filter(|(_, at)| claims(at)).map(|(_, at)| (at.output, at.address, at.size)).collect();
        claimed.par_sort_unstable();
        let mut gaps = Vec::new();
        for &(output, section) in self.image.loaded.iter().filter(|(_, section)| section.has_bytes() && filter(section))
        {
            let kind = if self.image.is_plt(&section) { GapKind::Stub } else { GapKind::Unknown };
            let inside = claimed[claimed.partition_point(|claim| claim.0 < output)..]
                .iter()
                .take_while(|claim| claim.0 == output);
            let mut at = 0;
            for (start, size) in
                inside.map(|claim| (claim.1.since(section.address), claim.2)).chain([(section.size, 0)])
            {
                gaps.extend((at < start).then(|| Gap {
                    output,
                    range: section.address + at..section.address + start,
                    kind,
                }));
                at = at.max(start + size);
            }
        }
        gaps
    }

    fn bytes_of(&self, gap: &Gap) -> &[u8] {
        &self.image.section_bytes(gap.output, gap.range.start).unwrap_or_default()[..gap.size() as usize]
    }

    fn padding_length(&self, bytes: &[u8]) -> u64 {
        // Scripts for flash memory fill with ones.
        let is_erased = bytes.iter().all(|byte| *byte == 0xff) || bytes.iter().all(|byte| *byte == 0);
        let decoded = arch::of(&self.image.elf).decoder().map_or(0, |decoder| decoder.padding(bytes));
        (if is_erased { bytes.len() } else { decoded }) as u64
    }

    /// Explains the gaps in the code as padding, stubs, and sections that nothing else placed, such as the nameless
    /// tail of `.init` or a weak function that lost.
    pub(super) fn fill_gaps(&mut self, listing: Option<&Listing>) -> Result<()> {
        let mut gaps = self.unclaimed(Section::is_code, |_| true);
        let decoder = arch::of(&self.image.elf).decoder();
        gaps.par_iter_mut().filter(|gap| gap.kind == GapKind::Unknown).for_each(|gap| {
            let bytes = self.bytes_of(gap);
            if decoder.is_some_and(|decoder| decoder.padding_run(bytes) == bytes.len()) {
                gap.kind = GapKind::Padding;
            }
        });
        let (unknown, mut explained): (Vec<_>, Vec<_>) = gaps.into_iter().partition(|gap| gap.kind == GapKind::Unknown);
        let is_code =
            |id: &SectionId| self.index.section(*id).is_some_and(|section| section.is_code() && section.size > 0);
        let mut open: Vec<SectionId> = self.open_sections().filter(|id| !unknown.is_empty() && is_code(id)).collect();
        let is_affordable = open.len() as u64 * unknown.len() as u64 * 16 <= SEARCH_BUDGET;
        open.retain(|_| is_affordable);
        let patterns: Vec<_> =
            open.par_iter().map(|id| Ok((*id, Pattern::of(self.index, *id)?))).collect::<Result<_>>()?;
        let tilings: Vec<_> =
            unknown.par_iter().map(|gap| self.tile(gap, &patterns, listing)).collect::<Result<_>>()?;
        // A section that fits two gaps is proven in neither.
        let (mut seen, mut twice) = (HashSet::default(), HashSet::default());
        twice.extend(
            tilings.iter().flatten().flat_map(|tiling| &tiling.0).map(|found| found.0).filter(|id| !seen.insert(*id)),
        );
        for (gap, tiling) in unknown.into_iter().zip(tilings) {
            match tiling.filter(|tiling| is_affordable && !tiling.0.iter().any(|found| twice.contains(&found.0))) {
                Some((found, rest)) => {
                    found.into_iter().for_each(|(id, location)| self.result.place(id, location));
                    explained.extend(rest);
                }
                None => explained.push(gap),
            }
        }
        self.result.gaps = explained;
        Ok(())
    }
    /// Covers all of a gap, or nothing: a section that merely fits the start of a gap is not proven.
    fn tile(&self, gap: &Gap, patterns: &[(SectionId, Pattern)], listing: Option<&Listing>) -> Result<Option<Tiling>> {
        let (mut found, mut rest, mut left) = (Vec::new(), Vec::new(), gap.clone());
        let others = listing.map_or(&[][..], |listing| &listing.others);
        while left.size() > 0 {
            let at = left.range.start;
            let mut fits = self.fitting(&left, patterns)?;
            let row = others[..others.partition_point(|row| (row.0, row.1.start) <= (gap.output, at))]
                .iter()
                .rfind(|row| !row.1.is_empty());
            let (length, kind) = match (fits.pop(), row.filter(|row| row.0 == gap.output && at < row.1.end)) {
                (_, Some((_, range, kind))) => (range.end.since(at), Some(*kind)),
                (Some((id, location)), _) if fits.is_empty() && self.may_fill_gap(id) => {
                    let size = location.size;
                    found.push((id, location));
                    (size, None)
                }
                (Some(_), _) => return Ok(None),
                (None, None) => {
                    match (self.padding_length(self.bytes_of(&left)), thunk_length(self.image, gap.output, at)) {
                        (0, None) => return Ok(None),
                        (0, Some(length)) => (length, Some(GapKind::Stub)),
                        (length, _) => (length, Some(GapKind::Padding)),
                    }
                }
            };
            left.range.start = at + length.min(left.size());
            rest.extend(kind.map(|kind| Gap { output: gap.output, range: at..left.range.start, kind }));
        }
        Ok(Some((found, rest)))
    }

    /// The open sections that could start where `gap` does.
    fn fitting(&self, gap: &Gap, patterns: &[(SectionId, Pattern)]) -> Result<Vec<(SectionId, Location)>> {
        let holder =
            self.image.elf.section(gap.output).map(|section| self.image.elf.section_name(&section)).unwrap_or_default();
        let name = |id: SectionId| {
            self.index.unit(id.object).map(|unit| unit.object.section_name(id.section)).unwrap_or_default()
        };
        // The tails of `.init` and `.fini` are identical, and every script keeps the two apart.
        let is_bookend = |name: &[u8]| matches!(name, b".init" | b".fini");
        let belongs = |id| !(is_bookend(holder) && is_bookend(name(id))) || name(id) == holder;
        let mut fits = Vec::new();
        for (id, pattern) in patterns
            .iter()
            .filter(|(_, pattern)| gap.range.start.0.is_multiple_of(self.alignment(pattern)) && !pattern.needs_size())
        {
            let location = pattern
                .at(self.image, gap.output, gap.range.start, None)
                .filter(|found| (1..=gap.size()).contains(&found.size));
            if let Some(location) = location.filter(|_| belongs(*id))
                && self.fields_agree(*id, &location)?
            {
                fits.push((*id, location, self.is_verbatim(*id, gap)?));
            }
        }
        // A section that is all relocated fields fits anywhere, by claiming that the linker relaxed them.
        let any_verbatim = fits.iter().any(|fit| fit.2);
        Ok(fits.into_iter().filter(|fit| fit.2 || !any_verbatim).map(|fit| (fit.0, fit.1)).collect())
    }

    fn is_verbatim(&self, id: SectionId, gap: &Gap) -> Result<bool> {
        let Some(Unit { object, .. }) = self.index.unit(id.object) else { return Ok(false) };
        let section = Rewrite { input: object.bytes(id.section), output: self.bytes_of(gap), address: gap.range.start };
        let relocs = object.relocations(id.section)?;
        Ok(!relocs.iter().any(|reloc| object.arch.was_relaxed(reloc.kind, section, reloc.offset as usize)))
    }

    /// For a mark, fitting is not enough: the section must also be known to be somewhere.
    fn may_fill_gap(&self, id: SectionId) -> bool {
        let Facts { collects, folds, scripted, has_unknown_inputs, .. } = self.facts;
        let is_grouped = self.index.group(id).is_some();
        !has_unknown_inputs
            && (!self.is_marked(id)
                || self.result.is_linked(id.object) && !(collects || folds || scripted || is_grouped))
    }

    /// A script's `SUBALIGN` can lower a section's alignment.
    fn alignment(&self, pattern: &Pattern) -> u64 {
        if self.facts.scripted { 1 } else { pattern.header.align.max(1) }
    }

    /// Discards each open marked section whose bytes are nowhere but in sections proven to be others.
    pub(super) fn discard_absent(&mut self) -> Result<()> {
        let contested: HashSet<SectionId> = self.slot_candidates().collect();
        let open: Vec<SectionId> =
            self.goal.marked.iter().copied().filter(|id| self.result.is_open(*id) && !contested.contains(id)).collect();
        if open.is_empty() {
            return Ok(());
        }
        let wants_data = open.iter().any(|id| self.index.section(*id).is_some_and(|section| !section.is_code()));
        // Where the choice of a copy was arbitrary, the true owner may be a marked section.
        let mut gaps = self.unclaimed(|section| section.is_code() || wants_data, |at| !at.one_of_copies);
        gaps.retain(|gap| gap.kind != GapKind::Stub);
        gaps.sort_by_key(|gap| std::cmp::Reverse(gap.size()));
        // A folded section lies exactly on its survivor.
        let mut survivors: Vec<_> =
            self.result.placed().filter(|_| self.facts.folds).map(|(_, at)| (at.size, at.output, at.address)).collect();
        survivors.sort_unstable();
        let budget = if self.index.is_whole() { SEARCH_BUDGET } else { SEARCH_BUDGET / 10 } / open.len() as u64;
        let is_absent =
            |id: &SectionId| Ok(self.is_absent(&Pattern::of(self.index, *id)?, &gaps, &survivors, budget.max(1000)));
        let verdicts: Vec<bool> = open.par_iter().map(is_absent).collect::<Result<_>>()?;
        for (id, _) in open.into_iter().zip(verdicts).filter(|(_, absent)| *absent) {
            self.result.set(id, Fate::Discarded);
        }
        Ok(())
    }

    /// `gaps` are sorted from the largest, and `survivors` from the smallest.
    fn is_absent(
        &self,
        pattern: &Pattern,
        gaps: &[Gap],
        survivors: &[(u64, SectionIndex, Address)],
        budget: u64,
    ) -> bool {
        if pattern.bytes.is_empty() || pattern.needs_size() {
            return false;
        }
        let (most, step) = (pattern.header.size, self.alignment(pattern));
        let least =
            if pattern.may_shrink() { most.saturating_sub(8 * pattern.relocs.len() as u64) / 2 } else { most }.max(1);
        let in_gaps = gaps.iter().take_while(|gap| gap.size() >= least).flat_map(|gap| {
            let offsets = gap.range.start.0.wrapping_neg() % step..=gap.size() - least;
            offsets.step_by(step as usize).map(|offset| (gap.size() - offset, gap.output, gap.range.start + offset))
        });
        let same_size =
            survivors[survivors.partition_point(|one| one.0 < least)..].iter().take_while(|one| one.0 <= most);
        let mut places = in_gaps.chain(same_size.copied()).zip(0..);
        !places.any(|((room, output, address), tried)| {
            tried > budget || pattern.could_be_at(self.image, output, address, room)
        })
    }
}
