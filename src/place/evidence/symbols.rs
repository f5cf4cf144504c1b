//! Evidence from the output's symbols, or those of a private link that keeps them.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::offer::{Claim, Evidence, Offer, SizeClaim, Slot, Witness, holds_an_imported_variable};
use crate::arch::Shrinking;
use crate::format::{Address, Binary, Binding, Symbol, SymbolIndex, SymbolKind};
use crate::inputs::{Definition, NameId};
use crate::place::link::Link;
use crate::place::linker_map::MOST_RIVALS;
use crate::place::placement::Placement;

/// Whose table of symbols is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Table {
    Users,
    SecondLinks,
}

pub(super) struct Symbols<'l> {
    link: &'l Link<'l>,
    unread: Vec<Table>,
}

impl<'l> Symbols<'l> {
    pub fn new(link: &'l Link<'l>) -> Symbols<'l> {
        let unread = match link.second {
            None => vec![Table::Users],
            // It has every symbol that the user's has.
            Some(second) if second.has_same_data => vec![Table::SecondLinks],
            Some(_) => vec![Table::SecondLinks, Table::Users],
        };
        Symbols { link, unread }
    }
}

impl Evidence for Symbols<'_> {
    fn offer(&mut self, _: &Placement) -> Result<Option<Offer>> {
        const BATCH: u32 = 2048;
        let Some(table) = self.unread.pop() else { return Ok(None) };
        let link = self.link;
        let file = if table == Table::Users { &link.image.file } else { link.symbols() };
        // A stripped file still has the symbols that it exports.
        let exports = if file.symbol_count() == 0 { Binary::parse_dynamic(file.data).ok() } else { None };
        let file = exports.as_ref().unwrap_or(file);

        let count = file.symbol_count();
        let firsts = (0..count.div_ceil(BATCH)).into_par_iter().map(|batch| batch * BATCH);
        let (offers, globals): (Vec<_>, Vec<_>) =
            firsts.map(|first| read_batch(link, table, file, first..count.min(first.saturating_add(BATCH)))).unzip();
        let mut offer = Offer::joined(offers);
        // Two versions of a name leave its meaning open.
        let mut uses = vec![0_u8; link.index.name_count()];
        for (name, _) in globals.iter().flatten() {
            uses[name.index()] = uses[name.index()].saturating_add(1);
        }
        let unique = globals.into_iter().flatten().filter(|(name, _)| uses[name.index()] == 1);
        offer.globals.extend(unique.filter_map(|(name, address)| Some((name, address?))));
        Ok(Some(offer))
    }
}

/// Also returns each global name, with the address that references to it get, where that is certain.
fn read_batch(
    link: &Link,
    table: Table,
    file: &Binary,
    indices: Range<u32>,
) -> (Offer, Vec<(NameId, Option<Address>)>) {
    let mut offer = Offer::default();
    let mut globals = Vec::new();
    let mut claims = Vec::new();
    for symbol in indices.filter_map(|index| file.symbol(SymbolIndex(index))) {
        let Some(output) = symbol.section else { continue };
        if !symbol.names_a_place() || symbol.kind == SymbolKind::ThreadLocal {
            continue;
        }
        let Some(name) = link.index.find(file.unversioned_name(&symbol).0) else { continue };
        if link.is_assigned(name) {
            continue;
        }
        let address = Address(link.arch.symbol_offset(&symbol));
        let is_address_ours = table == Table::Users || link.carries_over(output);
        if symbol.binding != Binding::Local && !link.is_redirected(name) && is_address_ours {
            // A resolver's callers go through a stub.
            globals.push((name, (symbol.kind != SymbolKind::Resolver).then_some(address)));
        }
        add_claims(link, link.index.definitions(name), &symbol, &mut claims);
        if claims.is_empty() || holds_an_imported_variable(link, address, &claims) {
            claims.clear();
        } else if !link.guarantees.usual_layout && file.section(output).is_some_and(|section| !section.is_loaded()) {
            offer.unloaded.extend(claims.drain(..).map(|claim| claim.id));
        } else if !is_address_ours {
            offer.present.extend(claims.drain(..).map(|claim| claim.id));
        } else {
            let has_unknown_rival =
                !link.guarantees.all_inputs && symbol.binding != Binding::Global || link.may_be_common(name);
            offer.add(Slot { has_unknown_rival, ..Slot::new(output, address, Witness::Symbol) }, claims.drain(..));
        }
    }
    (offer, globals)
}

/// Adds the `definitions` that could be the output's `symbol`. Linkers make hidden symbols local,
/// so a local symbol of the output can come from a global definition.
fn add_claims(link: &Link, definitions: &[Definition], symbol: &Symbol, claims: &mut Vec<Claim>) {
    let mut locals = definitions.iter().filter(|definition| definition.binding == Binding::Local);
    if symbol.binding == Binding::Local && locals.nth(MOST_RIVALS).is_some() {
        return;
    }
    if !definitions.iter().any(|definition| link.wants(definition.id)) {
        return;
    }
    let winner = link.winner(definitions);
    for definition in definitions {
        let is_global = definition.binding != Binding::Local;
        let could_own =
            if is_global { winner.is_none_or(|winner| winner == definition) } else { symbol.binding == Binding::Local };
        if could_own {
            let size = size_claim(link, definition, symbol);
            claims.push(Claim { id: definition.id, offset: definition.offset, size, is_global });
        }
    }
    // If no size fits, the linker may have changed any of them. Their claims then stay, so that they fail and
    // the sections are refused.
    if claims.iter().any(|claim| claim.size != SizeClaim::Contradicted) {
        claims.retain(|claim| claim.size != SizeClaim::Contradicted);
    }
}

fn size_claim(link: &Link, definition: &Definition, symbol: &Symbol) -> SizeClaim {
    match link.arch.shrinking() {
        Shrinking::Never if definition.size == symbol.size => SizeClaim::Unknown,
        Shrinking::Never => SizeClaim::Contradicted,
        _ if definition.size < symbol.size => SizeClaim::Contradicted,
        // mold leaves the sizes of shrunken functions as they were, so they say no more than that.
        Shrinking::Guided(_) => SizeClaim::Unknown,
        Shrinking::Unknown => {
            // A function that fills its section shows the section's final size.
            let section_size = link.index.section(definition.id).map(|section| section.size);
            let fills_section = definition.offset == 0 && section_size == Some(definition.size);
            if fills_section { SizeClaim::Exactly(symbol.size) } else { SizeClaim::Unknown }
        }
    }
}
