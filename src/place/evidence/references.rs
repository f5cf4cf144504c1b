//! Evidence from relocations: a field of a placed section shows where its target went.
//!
//! References to local symbols tell twins apart, and find sections that were folded or have no symbol. In a stripped
//! output, references to global symbols stand in for the symbol table, starting from the entry point.

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;

use super::offer::{Claim, Evidence, Offer, SizeClaim, Slot, Witness, holds_an_imported_variable};
use crate::arch::Role;
use crate::format::{Address, Binding, Reloc, SectionIndex, SymbolKind};
use crate::inputs::{IndexedObject, NameId, SectionId};
use crate::place::compare::{Route, landing, read_fields};
use crate::place::link::Link;
use crate::place::placement::{Placement, Progress};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Referent {
    Local { id: SectionId, offset: u64 },
    Global(NameId),
}

/// A reference to something that is not placed yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lead {
    target: Referent,
    /// Absent if the field cannot be read.
    landing: Option<(Address, Route)>,
    is_from_a_twin: bool,
    /// A table may list a function without keeping it alive, as PowerPC's `.opd` does. Code never does.
    is_from_code: bool,
    /// A weak reference extracts no member of an archive. If its name stays undefined, the linker may aim it anywhere.
    is_weak: bool,
}

pub(super) struct References<'l> {
    link: &'l Link<'l>,
    unfollowed_entry: Option<NameId>,
    progress: Progress,
    tried: HashSet<(Referent, Address)>,
}

impl Evidence for References<'_> {
    fn offer(&mut self, placement: &Placement) -> Result<Option<Offer>> {
        let link = self.link;
        if link.is_done(placement) {
            return Ok(None);
        }
        let mut placed: Vec<SectionId> = placement.placed_since(&mut self.progress).map(|(id, _)| id).collect();
        placed.par_sort_unstable();
        let by_object = placed.par_chunk_by(|left, right| left.object == right.object);
        let leads: Vec<Vec<Lead>> = by_object.map(|ids| leads_from(link, placement, ids)).collect::<Result<_>>()?;
        let mut leads = leads.concat();
        // The entry point is a reference from the file's header.
        if let Some(name) = self.unfollowed_entry.take().filter(|name| is_sought_global(link, placement, *name)) {
            let landing = Some((link.image.file.entry(), Route::Pointer));
            let target = Referent::Global(name);
            leads.push(Lead { target, landing, is_from_a_twin: false, is_from_code: true, is_weak: false });
        }
        leads.par_sort_unstable();
        leads.dedup();
        Ok((!leads.is_empty()).then(|| self.offer_for(placement, leads)))
    }
}

impl<'l> References<'l> {
    pub fn new(link: &'l Link<'l>) -> References<'l> {
        References { link, unfollowed_entry: link.entry, progress: Progress::default(), tried: HashSet::default() }
    }

    fn offer_for(&mut self, placement: &Placement, leads: Vec<Lead>) -> Offer {
        let link = self.link;
        let mut offer = Offer::default();
        for lead in leads {
            let claims = claims_of(link, placement, lead.target);
            if lead.is_weak && !claims.iter().any(|claim| placement.is_linked(claim.id.object)) {
                continue;
            }
            if let [only] = claims[..]
                && link.is_marked(only.id)
                && placement.is_linked(only.id.object)
                && !lead.is_from_a_twin
                && (lead.is_from_code
                    || lead.landing.is_some_and(|(address, _)| only_section_at(link, address).is_some()))
            {
                offer.present.push(only.id);
            }
            let Some((mut address, route)) = lead.landing else { continue };
            if claims.iter().any(|claim| link.index.is_code(claim.id)) {
                address.0 &= !link.arch.mode_bit();
            }
            // A section that was picked at will among twins cannot vouch for a mark.
            if lead.is_from_a_twin && claims.iter().any(|claim| link.is_marked(claim.id)) {
                continue;
            }
            let Some(output) = only_section_at(link, address) else { continue };
            if !claims.iter().any(|claim| placement.is_open(claim.id)) || !self.tried.insert((lead.target, address)) {
                continue;
            }
            if holds_an_imported_variable(link, address, &claims) {
                continue;
            }
            let global = match lead.target {
                Referent::Global(name) => Some(name),
                Referent::Local { .. } => None,
            };
            let slot = Slot {
                has_unknown_rival: global.is_some_and(|name| !link.guarantees.all_inputs || link.may_be_common(name)),
                // An inline function's twins all call the same global names, but each has its own local symbols.
                is_from_a_twin: lead.is_from_a_twin && global.is_none(),
                ..Slot::new(output, address, Witness::Reference { route, global })
            };
            offer.add(slot, claims);
        }
        offer
    }
}

/// The output section that a reference to `address` leads into; none if it could be two overlays, or is a stub.
fn only_section_at(link: &Link, address: Address) -> Option<SectionIndex> {
    let mut holders = link.image.sections_at(address);
    let (output, section) = holders.next()?;
    (holders.next().is_none() && !link.image.is_plt(section)).then_some(*output)
}

fn claims_of(link: &Link, placement: &Placement, target: Referent) -> Vec<Claim> {
    let name = match target {
        Referent::Local { id, offset } => {
            return vec![Claim::at_offset(id, offset)];
        }
        Referent::Global(name) => name,
    };
    let definitions = link.index.definitions(name);
    let winner = link.winner(definitions);
    let mut claims = Vec::new();
    for definition in definitions.iter().filter(|definition| definition.binding != Binding::Local) {
        if definition.is_resolver {
            return Vec::new();
        }
        if winner.is_none_or(|winner| winner == definition) && !placement.has_lost(link.index, definition.id) {
            claims.push(Claim {
                id: definition.id,
                offset: definition.offset,
                size: SizeClaim::Unknown,
                is_global: true,
            });
        }
    }
    if !claims.iter().any(|claim| is_sought_section(link, placement, claim.id)) {
        claims.clear();
    }
    claims
}

fn is_sought_section(link: &Link, placement: &Placement, id: SectionId) -> bool {
    if !placement.is_open(id) || placement.has_lost(link.index, id) || !link.wants(id) {
        return false;
    }
    // Other sections have no bytes to confirm an address with.
    let header = link.index.section(id);
    header.is_some_and(|header| header.size > 0 && header.has_bytes() && !header.is_initializer_array())
        || link.is_marked(id)
}

fn is_sought_global(link: &Link, placement: &Placement, name: NameId) -> bool {
    !link.guarantees.all_symbols
        && placement.global_address(name).is_none()
        && !link.index.definitions(name).is_empty()
        && !link.is_redirected(name)
}

/// The leads in some placed sections of one object.
fn leads_from(link: &Link, placement: &Placement, ids: &[SectionId]) -> Result<Vec<Lead>> {
    let object = ids[0].object;
    let mut leads = Vec::new();
    let Some(indexed) = link.index.object(object) else { return Ok(leads) };
    // With symbols, most objects have nothing left to find, and their relocations need not be read.
    let is_most_of_the_object = ids.len() * 16 > indexed.object.file.section_count() as usize;
    if link.guarantees.all_symbols && is_most_of_the_object {
        let mut sections = indexed.object.file.section_indices();
        if !sections.any(|section| is_sought_section(link, placement, SectionId { object, section })) {
            return Ok(leads);
        }
    }
    for &id in ids {
        let Some(location) = placement.location(id) else { continue };
        let relocs = indexed.object.relocations(id.section)?;
        if !relocs.iter().any(|reloc| sought_target(link, placement, indexed, id, reloc).is_some()) {
            continue;
        }
        let fields = read_fields(&indexed.object, id.section, link.image, location, &relocs);
        let got = fields.iter().find_map(|field| field.got_address(&indexed.object, link.image, location));
        for field in &fields {
            if let Some(target) = sought_target(link, placement, indexed, id, field.reloc) {
                leads.push(Lead {
                    target,
                    landing: landing(link, field, got),
                    is_from_a_twin: location.one_of_twins,
                    is_from_code: indexed.object.is_code(id.section),
                    is_weak: is_weak_and_undefined(indexed, field.reloc),
                });
            }
        }
    }
    leads.sort_unstable();
    leads.dedup();
    Ok(leads)
}

fn is_weak_and_undefined(indexed: &IndexedObject, reloc: &Reloc) -> bool {
    let symbol = indexed.object.file.symbol(reloc.symbol);
    symbol.is_some_and(|symbol| symbol.binding == Binding::Weak && symbol.section.is_none())
}

#[inline]
fn sought_target(
    link: &Link,
    placement: &Placement,
    indexed: &IndexedObject,
    from: SectionId,
    reloc: &Reloc,
) -> Option<Referent> {
    let target = match indexed.object.local_symbol(reloc.symbol) {
        Some(symbol) => {
            let id = SectionId { object: from.object, section: symbol.section? };
            if symbol.kind == SymbolKind::Resolver || !is_sought_section(link, placement, id) {
                return None;
            }
            Referent::Local { id, offset: link.arch.symbol_offset(&symbol) }
        }
        None if link.guarantees.all_symbols => return None,
        None => Referent::Global(indexed.name(reloc.symbol).filter(|name| is_sought_global(link, placement, *name))?),
    };
    (link.arch.classify(reloc.kind).role != Role::Hint).then_some(target)
}
