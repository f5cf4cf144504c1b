//! Evidence from the rows of a linker's map.

use anyhow::Result;
use foldhash::HashMap;

use super::offer::{Claim, Evidence, Offer, Slot, Witness};
use crate::format::{Address, Binding, SectionIndex};
use crate::inputs::{SectionId, SectionKey};
use crate::place::link::Link;
use crate::place::linker_map::{MOST_RIVALS, ResolvedMap};
use crate::place::placement::Placement;

pub(super) struct Rows<'l> {
    link: &'l Link<'l>,
    unread: Option<&'l ResolvedMap<'l>>,
}

impl<'l> Rows<'l> {
    pub fn new(link: &'l Link<'l>) -> Rows<'l> {
        Rows { link, unread: link.rows() }
    }
}

impl Evidence for Rows<'_> {
    fn offer(&mut self, placement: &Placement) -> Result<Option<Offer>> {
        let Some(map) = self.unread.take() else { return Ok(None) };
        let link = self.link;
        let mut occupants: HashMap<(SectionIndex, Address, u64), Vec<SectionId>> = HashMap::default();
        for (id, location) in placement.placed() {
            occupants.entry((location.output, location.address, location.size)).or_default().push(id);
        }
        let mut offer = Offer::default();
        for (row, meanings) in &map.rows {
            offer.linked.extend(meanings.only_object);
            let mut here = occupants.get(&(row.output, row.address, row.size)).into_iter().flatten();
            if meanings.sections.len() > MOST_RIVALS || here.any(|id| meanings.sections.binary_search(id).is_ok()) {
                continue;
            }
            let ids = row.could_be(link.index, meanings);
            // Any number of empty sections can share an address, and only a marked one matters.
            if !ids.iter().any(|id| link.wants(*id) && (row.size > 0 || map.is_by_symbol || link.is_marked(*id))) {
                continue;
            }
            if !link.carries_over(row.output) {
                offer.present.extend(ids);
                continue;
            }
            let has_unknown_rival =
                meanings.has_unindexed_object || !meanings.is_known_file && !link.guarantees.all_inputs;
            let slot = Slot { has_unknown_rival, ..Slot::new(row.output, row.address, Witness::Row) };
            match row.name.section {
                SectionKey::Symbol(name) => offer.add(slot, definitions_among(link, name, &ids)),
                SectionKey::Name(_) | SectionKey::Index(_) => {
                    offer.add(slot, ids.iter().map(|id| Claim::whole(*id, row.size)))
                }
            }
        }
        Ok(Some(offer))
    }
}

fn definitions_among(link: &Link, name: &[u8], ids: &[SectionId]) -> Vec<Claim> {
    let definitions = link.index.find(name).map_or(&[][..], |name| link.index.definitions(name));
    let mut claims = Vec::new();
    for &id in ids {
        let first = definitions.partition_point(|definition| definition.id.object < id.object);
        let of_object = definitions[first..].iter().take_while(|definition| definition.id.object == id.object);
        for definition in of_object.filter(|definition| definition.id == id) {
            claims.push(Claim {
                is_global: definition.binding != Binding::Local,
                ..Claim::at_offset(id, definition.offset)
            });
        }
    }
    claims
}
