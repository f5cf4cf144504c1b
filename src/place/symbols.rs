//! Evidence from the output's own symbols, which costs the linker nothing.

use std::ops::Range;

use rayon::prelude::*;

use super::evidence::{Claim, Evidence, SizeClaim, Slot, Witness};
use super::link::Link;
use crate::arch::Shrinking;
use crate::format::{Address, Binary, Binding, Symbol, SymbolIndex, SymbolKind};
use crate::inputs::{Definition, NameId};

/// Past this many local symbols of one name, weighing each against each costs more than following references.
pub(super) const LARGEST_CROWD: usize = 256;

/// What the output's symbols say.
pub(super) struct SymbolEvidence {
    pub evidence: Evidence,
    /// For each name, the address that references to it get, where that is certain.
    pub globals: Vec<Option<Address>>,
}

#[derive(Default)]
struct SymbolBatch {
    evidence: Evidence,
    globals: Vec<(NameId, Option<Address>)>,
}

pub(super) fn read(link: &Link) -> SymbolEvidence {
    const BATCH: u32 = 2048;
    // A stripped file still has the symbols that it exports.
    let mut dynamic = None;
    if link.image.file.symbol_count() == 0 {
        dynamic = Binary::parse_dynamic(link.image.file.data).ok();
    }
    let file = dynamic.as_ref().unwrap_or(&link.image.file);
    let count = file.symbol_count();
    let firsts = (0..count.div_ceil(BATCH)).into_par_iter().map(|batch| batch * BATCH);
    let batches: Vec<SymbolBatch> =
        firsts.map(|first| read_batch(link, file, first..count.min(first.saturating_add(BATCH)))).collect();

    let mut globals = vec![None; link.index.name_count()];
    let mut is_seen = vec![false; link.index.name_count()];
    for (name, address) in batches.iter().flat_map(|batch| &batch.globals) {
        // Two versions of a name leave its meaning open.
        globals[name.index()] = if is_seen[name.index()] { None } else { *address };
        is_seen[name.index()] = true;
    }
    SymbolEvidence { evidence: Evidence::joined(batches.into_iter().map(|batch| batch.evidence).collect()), globals }
}

fn read_batch(link: &Link, file: &Binary, indices: Range<u32>) -> SymbolBatch {
    let mut batch = SymbolBatch::default();
    let mut claims = Vec::new();
    let mut previous = None;
    for symbol in indices.filter_map(|index| file.symbol(SymbolIndex(index))) {
        let Some(output) = symbol.section else { continue };
        if !symbol.names_a_place() || symbol.kind == SymbolKind::ThreadLocal {
            continue;
        }
        let Some(name) = link.index.find_after(previous, file, &symbol) else { continue };
        previous = Some(name);
        if link.is_assigned(name) {
            continue;
        }
        let address = Address(link.arch.symbol_offset(&symbol));
        if symbol.binding != Binding::Local && !link.is_redirected(name) {
            // A resolver's callers go through a stub.
            batch.globals.push((name, (symbol.kind != SymbolKind::Resolver).then_some(address)));
        }
        add_claims(link, link.index.definitions(name), &symbol, &mut claims);
        if link.holds_a_copy(address, &claims) {
            claims.clear();
        }
        let has_unknown_rival =
            link.facts.has_unknown_inputs && symbol.binding != Binding::Global || link.may_be_common(name);
        batch.evidence.add(Slot { has_unknown_rival, ..Slot::new(output, address, Witness::Symbol) }, claims.drain(..));
    }
    batch
}

/// Adds the `definitions` that could be the output's `symbol`. Hidden symbols turn local, so a local one could be any.
fn add_claims(link: &Link, definitions: &[Definition], symbol: &Symbol, claims: &mut Vec<Claim>) {
    let mut locals = definitions.iter().filter(|definition| definition.binding == Binding::Local);
    if symbol.binding == Binding::Local && locals.nth(LARGEST_CROWD).is_some() {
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
    // If no size fits, the linker may have changed any of them. Their claims stay, to fail and so cast that doubt.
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
