//! Evidence from the output's own symbols, which costs the linker nothing.

use std::ops::Range;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::index::Definition;
use super::rows::Listing;
use super::slots::{Claim, Slot};
use super::{Fate, NameId, Placer, SectionId};
use crate::arch::{self, Arch, Shrinking};
use crate::elf::{Address, Binding, SectionIndex, Symbol, SymbolIndex, SymbolKind};
use crate::scan::Linkage;

/// Past this many locals of one name, weighing each against each costs more than following relocations.
const MOST_NAMESAKES: usize = 256;

/// What some of the output's symbols say.
#[derive(Default)]
struct Batch {
    /// The global names, each with the address that references to it get.
    exported: Vec<(NameId, Option<Address>)>,
    slots: Vec<Slot>,
    claims: Vec<Claim>,
}

impl Placer<'_, '_> {
    fn arch(&self) -> &'static dyn Arch {
        arch::of(&self.image.elf)
    }

    pub(super) fn add_symbol_slots(&mut self) -> Result<()> {
        const BATCH: u32 = 2048;
        let count = self.image.elf.symbol_count();
        let assigned: HashSet<NameId> = self.facts.assigned.iter().filter_map(|name| self.index.find(name)).collect();
        let batches = (0..count.div_ceil(BATCH)).into_par_iter().map(|batch| batch * BATCH);
        let batches: Vec<Batch> =
            batches.map(|first| self.read_symbols(first..count.min(first.saturating_add(BATCH)), &assigned)).collect();
        let mut seen = vec![false; self.index.name_count()];
        for (name, address) in batches.iter().flat_map(|batch| &batch.exported) {
            // Two versions of a name leave its meaning open.
            let is_only = !std::mem::replace(&mut seen[name.index()], true);
            self.result.globals[name.index()] = address.filter(|_| is_only);
        }
        let mut slots = Vec::with_capacity(batches.iter().map(|batch| batch.slots.len()).sum());
        let mut claims = Vec::with_capacity(batches.iter().map(|batch| batch.claims.len()).sum());
        for batch in batches {
            claims.extend(batch.claims.iter().map(|claim| Claim { slot: claim.slot + slots.len() as u32, ..*claim }));
            slots.extend(batch.slots);
        }
        self.add_slots(slots, claims)
    }

    fn read_symbols(&self, indices: Range<u32>, assigned: &HashSet<NameId>) -> Batch {
        let (file, arch, mut batch, mut previous) = (&self.image.elf, self.arch(), Batch::default(), NameId(0));
        let symbols = indices.filter_map(|index| file.symbol(SymbolIndex(index)));
        for symbol in symbols.filter(|symbol| symbol.names_a_place() && symbol.kind != SymbolKind::ThreadLocal) {
            let Some(name) = self.index.find_after(previous, file, &symbol).filter(|name| !assigned.contains(name))
            else {
                continue;
            };
            let (address, known) = (Address(arch.symbol_offset(&symbol)), batch.claims.len());
            if symbol.binding != Binding::Local {
                // A resolver's callers go through a stub.
                batch.exported.push((name, (symbol.kind != SymbolKind::Resolver).then_some(address)));
            }
            self.add_claims(batch.slots.len() as u32, name, &symbol, &mut batch.claims);
            if batch.claims.len() > known {
                let has_unknown_rival = self.facts.has_unknown_inputs && symbol.binding != Binding::Global;
                batch.slots.push(Slot::for_symbol(
                    symbol.section.unwrap_or(SectionIndex::NULL),
                    address,
                    has_unknown_rival,
                ));
            }
            previous = name;
        }
        batch
    }

    /// Adds the definitions that could be the output's `symbol`. Hidden symbols turn local, so a local one could be
    /// any.
    fn add_claims(&self, slot: u32, name: NameId, symbol: &Symbol, claims: &mut Vec<Claim>) {
        let definitions = self.index.definitions(name).unwrap_or_default();
        let is_local = |definition: &Definition| definition.binding == Binding::Local;
        let is_crowded = || definitions.iter().filter(|one| is_local(one)).nth(MOST_NAMESAKES).is_some();
        if !definitions.iter().any(|one| self.wants(one.id)) || symbol.binding == Binding::Local && is_crowded() {
            return;
        }
        let winner = self.winner(definitions).map(|winner| (winner.id, winner.symbol));
        let could_own = |one: &&Definition| match one.binding {
            Binding::Local => symbol.binding == Binding::Local,
            _ => winner.is_none_or(|winner| winner == (one.id, one.symbol)),
        };
        let (first, shrinking) = (claims.len(), self.arch().shrinking());
        let fitting = |one: &Definition| {
            let fits =
                if matches!(shrinking, Shrinking::Never) { one.size == symbol.size } else { one.size >= symbol.size };
            // A function that fills its section shows the section's final size. mold leaves RISC-V's sizes stale.
            let is_whole = matches!(shrinking, Shrinking::Unknown)
                && one.offset == 0
                && self.index.section(one.id).is_some_and(|section| section.size == one.size);
            fits.then(|| Claim { id: one.id, offset: one.offset, slot, size: is_whole.then_some(symbol.size) })
        };
        claims.extend(definitions.iter().filter(could_own).filter_map(fitting));
        if claims.len() == first {
            // The linker may have changed one of these. An impossible size makes each claim fail, which casts that
            // doubt.
            let doubted = |one: &Definition| Claim { id: one.id, offset: one.offset, slot, size: Some(u64::MAX) };
            claims.extend(definitions.iter().filter(could_own).map(doubted));
        }
        if !claims[first..].iter().any(|claim| self.wants(claim.id) && self.result.is_open(claim.id)) {
            claims.truncate(first);
        }
    }

    /// The definition that every linker would choose, when the command line leaves them no choice.
    fn winner<'d>(&self, definitions: &'d [Definition]) -> Option<&'d Definition> {
        let globals = || definitions.iter().filter(|one| one.binding != Binding::Local);
        let input = |one: &Definition| &self.index.inputs[one.id.object as usize];
        let is_strong = |one: &&Definition| one.binding == Binding::Global && self.index.group(one.id).is_none();
        let first = globals().next()?;
        if globals().nth(1).is_none() {
            return Some(first);
        } else if globals().any(|one| one.versioned || input(one).generated) || self.facts.has_unknown_inputs {
            return None;
        }
        let mut strong = globals().filter(is_strong);
        let chosen = match strong.next() {
            Some(only) if strong.next().is_none() => only,
            _ if self.facts.scripted => return None,
            Some(first_strong) => first_strong,
            None => globals().all(|one| one.binding == first.binding).then_some(first)?,
        };
        // lld and mold disagree about an archive member that comes first but is extracted later.
        (input(chosen).linkage == Linkage::Always).then_some(chosen)
    }

    /// Completes the addresses of global names that the output does not export, from their placed definitions.
    pub(super) fn learn_global_addresses(&mut self) {
        let mut globals = std::mem::take(&mut self.result.globals);
        let address = |name: usize| {
            let definitions = self.index.definitions(NameId(name as u32)).filter(|_| self.index.is_whole())?;
            let mut alive = definitions
                .iter()
                .filter(|one| one.binding != Binding::Local && !matches!(self.result.fate(one.id), Fate::Discarded));
            let chosen = self.winner(definitions).or_else(|| alive.next().filter(|_| alive.next().is_none()))?;
            let location = self.result.location(chosen.id).filter(|_| !chosen.is_resolver && !chosen.versioned)?;
            Some(location.address_of(chosen.offset))
        };
        globals
            .par_iter_mut()
            .enumerate()
            .filter(|(_, known)| known.is_none())
            .for_each(|(name, known)| *known = address(name));
        self.result.globals = globals;
        for name in self.facts.assigned.iter().chain(self.facts.wrapped).filter_map(|name| self.index.find(name)) {
            self.result.globals[name.index()] = None;
        }
    }

    /// Flags the sections that were folded into others. Returns whether that is certain for the marked ones.
    pub(super) fn find_folded(&mut self, listing: Option<&Listing>) -> bool {
        let is_listed = |id: SectionId| listing.is_none_or(|listing| listing.has_row_for(id));
        let mut sharing: HashMap<(SectionIndex, Address), Vec<SectionId>> = HashMap::default();
        for (id, location) in self.result.placed().filter(|(_, location)| location.size > 0) {
            sharing.entry((location.output, location.address)).or_default().push(id);
        }
        let mut is_certain = listing.is_some() || self.marked_sections_stand_alone();
        for ids in sharing.values() {
            is_certain &= listing.is_some() || ids.len() == 1 || !ids.iter().any(|id| self.is_marked(*id));
            let survivor = ids.iter().find(|id| is_listed(**id));
            for id in ids.iter().filter(|id| Some(*id) != survivor) {
                if let Fate::Placed(number) = self.result.fate(*id) {
                    self.result.locations[number as usize].folded = true;
                }
            }
        }
        is_certain
    }

    /// Whether the functions that the output names in each marked section are its own, and there are some.
    fn marked_sections_stand_alone(&self) -> bool {
        let (file, arch) = (&self.image.elf, self.arch());
        let functions = file.symbols().filter(|(_, symbol)| symbol.is_function() && symbol.section.is_some());
        let mut functions: Vec<_> =
            functions.map(|(_, symbol)| (Address(arch.symbol_offset(&symbol)), symbol)).collect();
        functions.sort_unstable_by_key(|function| function.0);
        self.goal.marked.iter().all(|id| {
            let Some((unit, location)) = self.index.unit(id.object).zip(self.result.location(*id)) else { return true };
            let there = functions[functions.partition_point(|function| function.0 < location.address)..].iter();
            let there = there.take_while(|function| function.0 < location.range().end);
            let mut there: Vec<_> =
                there.map(|(_, symbol)| self.index.find(file.symbol_name(symbol)).map(NameId::index)).collect();
            let own = unit.object.symbols_in(id.section).filter(|(.., symbol)| symbol.is_function());
            let mut own: Vec<_> = own.map(|(_, index, _)| unit.name(index).map(NameId::index)).collect();
            there.sort_unstable();
            own.sort_unstable();
            !own.is_empty() && own == there
        })
    }
}
