//! Evidence from a search of the output's code, for a link without symbols.
//!
//! Each place that holds one of a section's anchors is a slot. The section claims it, and so does every other input
//! section that holds those bytes.

use anyhow::Result;
use rayon::prelude::*;

use super::offer::{Claim, Evidence, Offer, Slot, Witness};
use crate::format::{Address, SectionIndex};
use crate::place::link::Link;
use crate::place::placement::Placement;
use crate::place::scope::{Anchors, MOST_OCCURRENCES, Scope};

pub(super) struct Search<'l> {
    link: &'l Link<'l>,
    unsought: Option<&'l Anchors<'l>>,
}

impl<'l> Search<'l> {
    pub fn new(link: &'l Link<'l>, scope: &'l Scope<'l>) -> Search<'l> {
        // A script can put data among the code, and only the inputs' code was searched for rivals.
        let knows_all_rivals = link.guarantees.usual_layout && link.guarantees.all_inputs;
        Search { link, unsought: scope.anchors.as_ref().filter(|anchors| knows_all_rivals && !anchors.0.is_empty()) }
    }
}

impl Evidence for Search<'_> {
    fn offer(&mut self, placement: &Placement) -> Result<Option<Offer>> {
        if self.link.is_done(placement) {
            return Ok(None);
        }
        let Some(anchors) = self.unsought.take() else { return Ok(None) };
        let Some(places) = find(self.link, anchors) else { return Ok(None) };
        let mut offer = Offer::default();
        let sought: Vec<_> = anchors.0.iter().zip(places).collect();
        for of_section in sought.chunk_by(|(left, _), (right, _)| left.section == right.section) {
            let (first, _) = of_section[0];
            let id = first.section;
            let claims: usize = of_section.iter().map(|(anchor, places)| places.len() * anchor.rivals.len()).sum();
            if !first.is_conclusive || !placement.is_open(id) || claims > MOST_OCCURRENCES {
                continue;
            }
            offer.searched.push(id);
            for (anchor, places) in of_section {
                for &(output, address) in places {
                    let holders = anchor.rivals.iter().copied().chain([(id, anchor.offset)]);
                    let claims = holders.map(|(holder, offset)| Claim::at_offset(holder, offset));
                    offer.add(Slot::new(output, address, Witness::Anchor(id)), claims);
                }
            }
        }
        Ok(Some(offer))
    }
}

/// For each anchor, where it is in the output. `None` if they occur too often.
fn find(link: &Link, anchors: &Anchors) -> Option<Vec<Vec<(SectionIndex, Address)>>> {
    const CHUNK: usize = 1 << 20;
    let finder = anchors.finder();
    let overlap = anchors.0.iter().map(|anchor| anchor.bytes.len()).max()?;
    let mut places = vec![Vec::new(); anchors.0.len()];
    for (output, section) in link.image.code_sections() {
        let code = link.image.file.contents(*output).ok()?;
        let starts: Vec<usize> = (0..code.len()).step_by(CHUNK).collect();
        let chunks = starts.par_iter().map(|&start| &code[start..code.len().min(start + CHUNK + overlap)]);
        let found: Vec<_> = chunks.map(|chunk| finder.find(chunk, MOST_OCCURRENCES)).collect::<Option<_>>()?;
        for (start, occurrences) in starts.into_iter().zip(found) {
            for occurrence in occurrences.into_iter().filter(|occurrence| occurrence.offset < CHUNK) {
                places[occurrence.anchor].push((*output, section.address + (start + occurrence.offset) as u64));
            }
        }
    }
    Some(places)
}
