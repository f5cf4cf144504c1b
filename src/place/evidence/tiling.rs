//! Explains the gaps in the code, from their starts: as padding, as thunks, and as sections that nothing else placed,
//! such as the nameless tail of `.init`, a weak function that lost, or a function in a stripped program.
//!
//! A gap starts where some section or some bytes of the linker's start. If only one open section fits there, it is
//! that one, and the next starts at its end.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::offer::{Claim, Evidence, Offer, Slot, Witness};
use super::open_sections::OpenSections;
use crate::arch::Rewrite;
use crate::format::{Address, Section, SectionIndex};
use crate::inputs::SectionId;
use crate::place::compare::{
    Fit, MaskedSection, fields_agree, has_linkers_fields, is_all_padding, padding_length, thunk_length,
};
use crate::place::facts::Extent;
use crate::place::gaps::{bytes_of, unclaimed};
use crate::place::link::Link;
use crate::place::location::Location;
use crate::place::placement::{Gap, GapKind, Placement, Progress};

enum Tile {
    /// One section, or unmarked twins from one COMDAT group.
    Section {
        ids: Vec<SectionId>,
        location: Location,
        is_distinctive: bool,
    },
    Other(Gap),
}

/// A section that fits the start of what is left of a gap.
struct Match<'s> {
    id: SectionId,
    section: &'s MaskedSection<'s>,
    location: Location,
}

pub(super) struct Tiling<'l> {
    link: &'l Link<'l>,
    /// Gaps only get smaller, so the sections that were open at the first try do for all.
    open: Option<OpenSections<'l>>,
    progress: Progress,
    last: Option<LastTry>,
}

struct LastTry {
    offered: HashSet<(SectionIndex, Address)>,
    explains_everything: bool,
}

impl Evidence for Tiling<'_> {
    fn offer(&mut self, placement: &Placement) -> Result<Option<Offer>> {
        if !self.link.index.is_whole() || self.link.is_done(placement) || !self.may_learn_more(placement) {
            return Ok(None);
        }
        let offer = self.tile(placement)?;
        self.last = Some(LastTry {
            offered: offer.slots.iter().map(|slot| (slot.output, slot.address)).collect(),
            explains_everything: !offer.gaps.iter().flatten().any(|gap| gap.kind.may_be_input_code()),
        });
        Ok(Some(offer))
    }
}

impl<'l> Tiling<'l> {
    pub fn new(link: &'l Link<'l>) -> Tiling<'l> {
        Tiling { link, open: None, progress: Progress::default(), last: None }
    }

    /// Whether the gaps could come out differently from the last try.
    fn may_learn_more(&mut self, placement: &Placement) -> bool {
        let placed: Vec<_> = placement.placed_since(&mut self.progress).collect();
        let Some(last) = &mut self.last else { return true };
        let offered = std::mem::take(&mut last.offered);
        let code = placed.iter().filter(|(id, _)| self.link.index.is_code(*id));
        let taken: HashSet<_> = code.map(|(_, location)| (location.output, location.address)).collect();
        !placed.is_empty() && (!last.explains_everything || taken != offered)
    }

    fn tile(&mut self, placement: &Placement) -> Result<Offer> {
        let image = self.link.image;
        let mut gaps = unclaimed(image, placement, Section::is_code, |_| true);
        gaps.par_iter_mut().for_each(|gap| {
            if gap.kind == GapKind::Unknown && is_all_padding(image, bytes_of(image, gap)) {
                gap.kind = GapKind::Padding;
            }
        });
        let unknown: Vec<Gap> = gaps.extract_if(.., |gap| gap.kind == GapKind::Unknown).collect();
        if self.open.is_none()
            && let Some(largest) = unknown.iter().map(Gap::size).max()
        {
            self.open = Some(OpenSections::new(self.link, placement, largest)?);
        }
        let tiles: Vec<Vec<Tile>> =
            unknown.par_iter().map(|gap| self.tile_gap(placement, gap)).collect::<Result<_>>()?;

        let mut uses: HashMap<SectionId, u32> = HashMap::default();
        for tile in tiles.iter().flatten() {
            if let Tile::Section { ids, .. } = tile {
                *uses.entry(ids[0]).or_default() += 1;
            }
        }
        let mut offer = Offer::default();
        for tile in tiles.into_iter().flatten() {
            match tile {
                Tile::Other(gap) => gaps.push(gap),
                Tile::Section { ids, location, .. } if uses[&ids[0]] == 1 => {
                    let slot = Slot::new(location.output, location.address, Witness::Gap);
                    offer.add(slot, ids.into_iter().map(|id| Claim::whole(id, location.size)));
                }
                // A section that fits two places is proven in neither.
                Tile::Section { location, .. } => {
                    gaps.push(Gap { output: location.output, range: location.range(), kind: GapKind::Unknown });
                }
            }
        }
        Ok(Offer { gaps: Some(gaps), ..offer })
    }

    fn tile_gap(&self, placement: &Placement, gap: &Gap) -> Result<Vec<Tile>> {
        let mut tiles = Vec::new();
        let mut rest = gap.clone();
        // A few bytes may fit by chance. They are believed once the gap's end or a distinctive section follows.
        let mut believed = 0;
        let mut unexplained = gap.clone();
        while rest.size() > 0 {
            let Some(tile) = self.first_tile(placement, &rest)? else {
                tiles.truncate(believed);
                tiles.push(Tile::Other(unexplained));
                break;
            };
            match &tile {
                Tile::Other(other) => rest.range.start = other.range.end,
                Tile::Section { location, is_distinctive, .. } => {
                    rest.range.start = location.range().end;
                    if *is_distinctive {
                        believed = tiles.len() + 1;
                        unexplained = rest.clone();
                    }
                }
            }
            tiles.push(tile);
        }
        Ok(tiles)
    }

    /// What `gap` starts with, if that can be told.
    fn first_tile(&self, placement: &Placement, gap: &Gap) -> Result<Option<Tile>> {
        let link = self.link;
        let start = gap.range.start;
        let other = |length: u64, kind: GapKind| {
            Some(Tile::Other(Gap { output: gap.output, range: start..start + length.min(gap.size()), kind }))
        };
        if let Some((end, kind)) = link.rows().and_then(|map| map.other_at(gap.output, start)) {
            return Ok(other(end.since(start), kind));
        }
        // A script may put data among the code, and the linker aligns that with zeros.
        if let Some(next) = link.rows().and_then(|map| map.next_other(gap.output, start))
            && bytes_of(link.image, gap)
                .get(..next.since(start) as usize)
                .is_some_and(|bytes| bytes.iter().all(|byte| *byte == 0))
        {
            return Ok(other(next.since(start), GapKind::Padding));
        }
        let Some(mut matches) = self.matches(placement, gap)? else { return Ok(None) };
        let thunk = thunk_length(link.image, gap.output, start);
        let padding = padding_length(link.image, bytes_of(link.image, gap));
        // A section that the linker dropped can look like a thunk or like padding. Without a decoder, anything can.
        let may_be_a_stub = thunk.is_some() || link.arch.decoder().is_none();
        let may_be_linkers = |found: &Match| {
            let bytes = &bytes_of(link.image, gap)[..found.location.size as usize];
            (may_be_a_stub && !found.section.is_distinctive() || is_all_padding(link.image, bytes))
                && !is_surely_present(link, placement, found.id)
        };
        if let Some(map) = link.rows() {
            matches.retain(|found| map.is_listed(found.id) || !may_be_linkers(found));
        }
        let Some(first) = matches.first() else {
            return Ok(match thunk {
                _ if padding > 0 => other(padding, GapKind::Padding),
                Some(length) => other(length, GapKind::Stub),
                None => self.alignment_before_a_row(gap).and_then(|length| other(length, GapKind::Padding)),
            });
        };
        if !link.guarantees.all_inputs || matches.iter().any(|found| found.location.size != first.location.size) {
            return Ok(None);
        }
        // A few bytes that start like padding may be padding, and then the start of another section.
        let bytes = &bytes_of(link.image, gap)[..first.location.size as usize];
        let is_short = |found: &Match| !found.section.is_distinctive() && !is_surely_present(link, placement, found.id);
        if padding > 0 && !is_all_padding(link.image, bytes) && matches.iter().all(is_short) {
            return Ok(None);
        }
        let group = link.index.group(first.id);
        let has_marked = matches.iter().any(|found| link.is_marked(found.id));
        let are_twins = !has_marked && group.is_some() && matches.iter().all(|one| link.index.group(one.id) == group);
        if (matches.len() == 1 || are_twins) && !may_be_linkers(first) {
            let ids = matches.iter().map(|found| found.id).collect();
            let is_distinctive = first.section.is_distinctive();
            return Ok(Some(Tile::Section { ids, location: first.location.clone(), is_distinctive }));
        }
        if has_marked || link.goal.extent == Extent::EverySection {
            return Ok(None);
        }
        Ok(other(first.location.size, GapKind::Ambiguous))
    }

    /// On a CPU whose no-ops we do not know, padding is what it takes to align the next row of the map.
    fn alignment_before_a_row(&self, gap: &Gap) -> Option<u64> {
        let next = self.link.rows()?.next_start(gap.output, gap.range.start)?;
        let length = next.since(gap.range.start);
        let alignment = self.link.image.file.section(gap.output)?.align.min(1 << next.0.trailing_zeros().min(12));
        (self.link.arch.decoder().is_none() && length < alignment).then_some(length)
    }

    /// The open sections that could start where `gap` does; `None` if that cannot be told.
    fn matches(&self, placement: &Placement, gap: &Gap) -> Result<Option<Vec<Match<'_>>>> {
        let link = self.link;
        let bytes = bytes_of(link.image, gap);
        let Some(candidates) = self.open.as_ref().and_then(|open| open.starting_with(bytes)) else { return Ok(None) };
        let mut matches = Vec::new();
        for (id, section) in candidates {
            // A section that was folded has no place of its own. It follows the one that was kept.
            if !placement.is_open(id)
                || link.map.as_ref().is_some_and(|map| map.folds.contains_key(&id))
                || !gap.range.start.0.is_multiple_of(link.least_alignment(section.header.align))
                || *section.sizes().start() > gap.size()
                || !may_be_in(link, id, gap)
            {
                continue;
            }
            match section.at(link.image, gap.output, gap.range.start, None) {
                Fit::No => {}
                Fit::CannotTell => return Ok(None),
                Fit::Yes(location) => {
                    if (1..=gap.size()).contains(&location.size)
                        && fields_agree(link, placement, id, &location)?
                        && (section.is_distinctive() || has_linkers_fields(link, id, section, &location))
                    {
                        matches.push(Match { id, section, location });
                    }
                }
            }
        }
        // A section that is all relocated fields fits anywhere, by claiming that the linker relaxed them.
        let fits_anywhere = |found: &Match| {
            let section = found.section;
            let rewrite = Rewrite { input: section.bytes, output: bytes, address: gap.range.start };
            section.fixed_runs().next().is_none()
                && section.relocs.iter().any(|reloc| link.arch.was_relaxed(reloc.kind, rewrite, reloc.offset as usize))
        };
        if !matches.iter().all(fits_anywhere) {
            matches.retain(|found| !fits_anywhere(found));
        }
        Ok(Some(matches))
    }
}

fn is_surely_present(link: &Link, placement: &Placement, id: SectionId) -> bool {
    link.guarantees.keeps_every_section && placement.is_linked(id.object) && link.index.group(id).is_none()
}

fn may_be_in(link: &Link, id: SectionId, gap: &Gap) -> bool {
    let file = &link.image.file;
    file.section(gap.output).is_none_or(|output| file.may_hold(&output, link.index.section_name(id)))
}
