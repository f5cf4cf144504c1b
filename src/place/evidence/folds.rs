//! Evidence from the linker's list of folded sections: each is where the section that was kept for it is.

use anyhow::Result;
use foldhash::HashMap;

use super::offer::{Claim, Evidence, Offer, Slot, Witness};
use crate::inputs::SectionId;
use crate::place::link::Link;
use crate::place::placement::{Placement, Progress};

pub(super) struct Folds {
    /// For each section, those that share its place.
    partners: HashMap<SectionId, Vec<SectionId>>,
    progress: Progress,
}

impl Folds {
    pub fn new(link: &Link) -> Folds {
        let mut partners: HashMap<_, Vec<_>> = HashMap::default();
        for (&folded, &kept) in link.map.iter().flat_map(|map| &map.folds) {
            if link.wants(folded) {
                partners.entry(kept).or_default().push(folded);
                // The place of the folded section may be found first, by a symbol or a reference.
                partners.entry(folded).or_default().push(kept);
            }
        }
        // The result must not depend on the order of a hash table.
        partners.values_mut().for_each(|partners| partners.sort_unstable());
        Folds { partners, progress: Progress::default() }
    }
}

impl Evidence for Folds {
    fn offer(&mut self, placement: &Placement) -> Result<Option<Offer>> {
        if self.partners.is_empty() {
            return Ok(None);
        }
        let mut offer = Offer::default();
        for (id, location) in placement.placed_since(&mut self.progress).filter(|(_, location)| !location.one_of_twins)
        {
            // Sections that share an address are no rivals for it, so each gets a slot of its own.
            for partner in self.partners.remove(&id).unwrap_or_default() {
                let slot = Slot::new(location.output, location.address, Witness::Row);
                offer.add(slot, [Claim::whole(partner, location.size)]);
            }
        }
        Ok((!offer.slots.is_empty()).then_some(offer))
    }
}
