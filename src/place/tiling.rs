//! Explains the gaps in the code, from their starts: as padding, as thunks, and as sections that nothing else placed,
//! such as the nameless tail of `.init`, a weak function that lost, or a function in a stripped program.
//!
//! A gap starts where some section or some bytes of the linker's start. If only one open section fits there, it is
//! that one, and the next starts at its end.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::agreement::{fields_agree, has_linkers_fields};
use super::facts::Extent;
use super::gaps::{bytes_of, unclaimed};
use super::link::Link;
use super::linker_code::{is_all_padding, padding_length, thunk_length};
use super::location::Location;
use super::masked::{Fit, MaskedSection};
use super::open_sections::OpenSections;
use super::placement::{Gap, GapKind, Placement};
use super::rows::MapFindings;
use crate::arch::Rewrite;
use crate::format::Section;
use crate::inputs::SectionId;

#[derive(Default)]
pub(super) struct Tiling {
    pub sections: Vec<(SectionId, Location)>,
    /// What lies between them, and what is still unknown.
    pub gaps: Vec<Gap>,
}

enum Tile {
    Section { id: SectionId, location: Location, is_distinctive: bool },
    Other(Gap),
}

/// A section that fits the start of what is left of a gap.
struct Match<'s> {
    id: SectionId,
    section: &'s MaskedSection<'s>,
    location: Location,
}

/// Keeps the open sections from one round of tiling to the next.
pub(super) struct Tiler<'l> {
    link: &'l Link<'l>,
    map: Option<&'l MapFindings>,
    open: Option<OpenSections<'l>>,
}

impl<'l> Tiler<'l> {
    pub fn new(link: &'l Link<'l>, map: Option<&'l MapFindings>) -> Tiler<'l> {
        Tiler { link, map, open: None }
    }

    pub fn tile(&mut self, placement: &Placement) -> Result<Tiling> {
        let image = self.link.image;
        let mut gaps = unclaimed(image, placement, Section::is_code, |_| true);
        gaps.par_iter_mut().for_each(|gap| {
            if gap.kind == GapKind::Unknown && is_all_padding(image, bytes_of(image, gap)) {
                gap.kind = GapKind::Padding;
            }
        });
        let unknown: Vec<Gap> = gaps.extract_if(.., |gap| gap.kind == GapKind::Unknown).collect();
        let mut tiling = Tiling { sections: Vec::new(), gaps };
        let Some(largest) = unknown.iter().map(Gap::size).max() else { return Ok(tiling) };
        // Gaps only get smaller, so the first round's sections do for all.
        if self.open.is_none() {
            self.open = Some(OpenSections::new(self.link, placement, largest)?);
        }
        let tiles: Vec<Vec<Tile>> =
            unknown.par_iter().map(|gap| self.tile_gap(placement, gap)).collect::<Result<_>>()?;

        let mut uses: HashMap<SectionId, u32> = HashMap::default();
        for tile in tiles.iter().flatten() {
            if let Tile::Section { id, .. } = tile {
                *uses.entry(*id).or_default() += 1;
            }
        }
        for tile in tiles.into_iter().flatten() {
            match tile {
                Tile::Other(gap) => tiling.gaps.push(gap),
                Tile::Section { id, location, .. } if uses[&id] == 1 => tiling.sections.push((id, location)),
                // A section that fits two places is proven in neither.
                Tile::Section { location, .. } => {
                    tiling.gaps.push(Gap { output: location.output, range: location.range(), kind: GapKind::Unknown });
                }
            }
        }
        Ok(tiling)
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
        if let Some((end, kind)) = self.map.and_then(|map| map.other_at(gap.output, start)) {
            return Ok(other(end.since(start), kind));
        }
        // A script may put data among the code, and the linker aligns that with zeros.
        if let Some(next) = self.map.and_then(|map| map.next_other(gap.output, start))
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
        if let Some(map) = self.map.filter(|map| map.has_rows()) {
            matches.retain(|found| map.is_listed(found.id) || !may_be_linkers(found));
        }
        let Some(first) = matches.first() else {
            return Ok(match thunk {
                _ if padding > 0 => other(padding, GapKind::Padding),
                Some(length) => other(length, GapKind::Stub),
                None => self.alignment_before_a_row(gap).and_then(|length| other(length, GapKind::Padding)),
            });
        };
        if link.facts.has_unknown_inputs || matches.iter().any(|found| found.location.size != first.location.size) {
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
        let are_copies = !has_marked && group.is_some() && matches.iter().all(|one| link.index.group(one.id) == group);
        if (matches.len() == 1 || are_copies) && !may_be_linkers(first) {
            let location = first.location.with_one_of_copies(matches.len() > 1);
            return Ok(Some(Tile::Section { id: first.id, location, is_distinctive: first.section.is_distinctive() }));
        }
        if has_marked || link.goal.extent == Extent::EverySection {
            return Ok(None);
        }
        Ok(other(first.location.size, GapKind::Ambiguous))
    }

    /// On a CPU whose no-ops we do not know, padding is what it takes to align the next row of the map.
    fn alignment_before_a_row(&self, gap: &Gap) -> Option<u64> {
        let next = self.map?.next_start(gap.output, gap.range.start)?;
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
            if !placement.is_open(id)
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
    link.facts.keeps_every_section() && placement.is_linked(id.object) && link.index.group(id).is_none()
}

/// The tails of `.init` and `.fini` are identical, and every script keeps the two apart.
fn may_be_in(link: &Link, id: SectionId, gap: &Gap) -> bool {
    let file = &link.image.file;
    let holder = file.section(gap.output).map(|section| file.section_name(&section)).unwrap_or_default();
    !matches!((link.index.section_name(id), holder), (b".init", b".fini") | (b".fini", b".init"))
}
