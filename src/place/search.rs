//! Evidence from a search of the output's code, for a link without symbols.
//!
//! If a section fits one place, and no other input section fits there, the bytes can only be its own. If its
//! anchors occur nowhere but in other sections, it is gone.

use anyhow::Result;
use rayon::prelude::*;

use super::fingerprints::{Anchor, Fingerprints, MOST_OCCURRENCES, is_searchable};
use super::link::Link;
use super::location::Location;
use super::masked::Fit;
use super::placement::Placement;
use crate::format::{Address, SectionIndex};
use crate::inputs::SectionId;

/// How many lookalikes may be compared with the output for one section, before the whole index is the cheaper way.
const MOST_COMPARISONS: usize = 4096;

/// An anchor, and where it occurs in the output.
struct SoughtAnchor<'f> {
    anchor: &'f Anchor<'f>,
    places: Vec<(SectionIndex, Address)>,
}

pub(super) enum Whereabouts {
    At(Location),
    Nowhere,
    Unknown,
}

/// Where the anchors of the marked sections and the landmarks occur in the output.
pub(super) struct Search<'l> {
    link: &'l Link<'l>,
    /// Those of one section are side by side.
    anchors: Vec<SoughtAnchor<'l>>,
}

impl<'l> Search<'l> {
    /// `None` if a search could prove nothing.
    pub fn new(link: &'l Link<'l>) -> Option<Search<'l>> {
        // A script can put data among the code, and only the inputs' code was searched for rivals.
        if link.facts.may_be_scripted() || link.facts.has_unknown_inputs {
            return None;
        }
        Some(Search { link, anchors: find_anchors(link, link.fingerprints?)? })
    }

    /// What the bytes say of each of those sections that is still open.
    pub fn judge(&self, placement: &Placement) -> Result<Vec<(SectionId, Whereabouts)>> {
        let mut verdicts = Vec::new();
        for anchors in self.anchors.chunk_by(|left, right| left.anchor.section == right.anchor.section) {
            let id = anchors[0].anchor.section;
            if placement.is_open(id) {
                verdicts.push((id, whereabouts(self.link, placement, id, anchors)?));
            }
        }
        Ok(verdicts)
    }
}

/// `None` if they occur too often.
fn find_anchors<'f>(link: &Link, fingerprints: &'f Fingerprints) -> Option<Vec<SoughtAnchor<'f>>> {
    const CHUNK: usize = 1 << 20;
    let finder = fingerprints.finder();
    let overlap = fingerprints.0.iter().map(|anchor| anchor.bytes.len()).max()?;
    let mut sought: Vec<_> = fingerprints.0.iter().map(|anchor| SoughtAnchor { anchor, places: Vec::new() }).collect();
    for (output, section) in link.image.code_sections() {
        let code = link.image.file.contents(*output).ok()?;
        let starts: Vec<usize> = (0..code.len()).step_by(CHUNK).collect();
        let chunks = starts.par_iter().map(|&start| &code[start..code.len().min(start + CHUNK + overlap)]);
        let found: Vec<_> = chunks.map(|chunk| finder.find(chunk, MOST_OCCURRENCES)).collect::<Option<_>>()?;
        for (start, occurrences) in starts.into_iter().zip(found) {
            for occurrence in occurrences.into_iter().filter(|occurrence| occurrence.offset < CHUNK) {
                sought[occurrence.anchor].places.push((*output, section.address + (start + occurrence.offset) as u64));
            }
        }
    }
    Some(sought)
}

fn whereabouts(link: &Link, placement: &Placement, id: SectionId, anchors: &[SoughtAnchor]) -> Result<Whereabouts> {
    let section = link.masked(id)?;
    let comparisons: usize = anchors.iter().map(|sought| sought.places.len() * sought.anchor.lookalikes.len()).sum();
    if !is_searchable(&section) || comparisons > MOST_COMPARISONS {
        return Ok(Whereabouts::Unknown);
    }
    let alignment = link.least_alignment(section.header.align);
    let mut fits: Vec<Location> = Vec::new();
    let mut has_stray_anchor = false;
    for SoughtAnchor { anchor, places } in anchors {
        for &(output, address) in places {
            if placement.has_lost(link.index, id) && is_in_a_placed_copy(link, placement, anchor, output, address) {
                continue;
            }
            let may_be_anothers = may_be_a_lookalike(link, anchor, output, address)?;
            match section.through(link.image, output, address, anchor.offset, alignment) {
                Fit::No => has_stray_anchor |= !may_be_anothers,
                Fit::Yes(location) if !may_be_anothers => fits.push(location),
                Fit::Yes(_) | Fit::CannotTell => return Ok(Whereabouts::Unknown),
            }
        }
    }
    Ok(match fits.pop() {
        Some(location) if fits.iter().all(|other| *other == location) => Whereabouts::At(location),
        // An anchor that no input explains may be the section, with bytes that the linker changed.
        None if !has_stray_anchor => Whereabouts::Nowhere,
        _ => Whereabouts::Unknown,
    })
}

/// Whether the anchor at `address` belongs to the copy that won over the anchor's own section.
fn is_in_a_placed_copy(
    link: &Link,
    placement: &Placement,
    anchor: &Anchor,
    output: SectionIndex,
    address: Address,
) -> bool {
    anchor.lookalikes.iter().any(|&(id, offset)| {
        link.index.group(id) == link.index.group(anchor.section)
            && placement.location(id).is_some_and(|location| location.puts(offset, output, address))
    })
}

fn may_be_a_lookalike(link: &Link, anchor: &Anchor, output: SectionIndex, address: Address) -> Result<bool> {
    for &(id, offset) in &anchor.lookalikes {
        let rival = link.masked(id)?;
        if rival.through(link.image, output, address, offset, link.least_alignment(rival.header.align)) != Fit::No {
            return Ok(true);
        }
    }
    Ok(false)
}
