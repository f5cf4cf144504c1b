//! Evidence from the output's own symbols, which costs the linker nothing.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::index::Definition;
use super::rows::Listing;
use super::slots::{Claim, Slot};
use super::{Fate, NameId, Placer, SectionId};
use crate::arch::{Arch, Shrinking};
use crate::elf::{Address, Binding, Symbol, SymbolKind};
use crate::scan::Linkage;

/// Past this many locals of one name, weighing each against each costs more than following relocations.
const MOST_NAMESAKES: usize = 256;

impl Placer<'_, '_> {
    fn arch(&self) -> &'static dyn Arch {
        <dyn Arch>::of(&self.image.elf)
    }

    pub(super) fn add_symbol_slots(&mut self) -> Result<()> {
        let (file, arch) = (&self.image.elf, self.arch());
        let known = |index| {
            let symbol =
                file.symbol(index).filter(|symbol| symbol.names_a_place() && symbol.kind != SymbolKind::ThreadLocal)?;
            Some((self.index.find(file.symbol_name(&symbol))?, symbol))
        };
        let assigned: HashSet<NameId> = self.facts.assigned.iter().filter_map(|name| self.index.find(name)).collect();
        let symbols: Vec<(NameId, Symbol)> = (1..file.symbol_count())
            .into_par_iter()
            .filter_map(known)
            .filter(|(name, _)| !assigned.contains(name))
            .collect();
        let slot = |(_, symbol): &(NameId, Symbol)| {
            let has_unknown_rival = self.facts.has_unknown_inputs && symbol.binding != Binding::Global;
            Slot::for_symbol(symbol.section.unwrap_or(0), Address(arch.symbol_offset(symbol)), has_unknown_rival)
        };
        let slots = symbols.iter().map(slot).collect();
        let claims = symbols
            .par_iter()
            .enumerate()
            .flat_map_iter(|(slot, (name, symbol))| self.claims(slot as u32, *name, symbol));
        let claims = claims.collect();
        self.record_exported(&symbols);
        self.add_slots(slots, claims)
    }

    fn record_exported(&mut self, symbols: &[(NameId, Symbol)]) {
        let (mut seen, arch) = (vec![false; self.index.name_count()], self.arch());
        for (name, symbol) in symbols.iter().filter(|(_, symbol)| symbol.binding != Binding::Local) {
            // Two versions of a name leave its meaning open, and a resolver's callers go through a stub.
            let is_plain = !std::mem::replace(&mut seen[name.index()], true) && symbol.kind != SymbolKind::Resolver;
            self.result.globals[name.index()] = is_plain.then(|| Address(arch.symbol_offset(symbol)));
        }
    }

    /// The definitions that could be the output's `symbol`. Hidden symbols turn local, so a local one could be any.
    fn claims(&self, slot: u32, name: NameId, symbol: &Symbol) -> Vec<Claim> {
        let definitions = self.index.definitions(name).unwrap_or_default();
        let is_local = |definition: &Definition| definition.binding == Binding::Local;
        if symbol.binding == Binding::Local
            && definitions.iter().filter(|one| is_local(one)).nth(MOST_NAMESAKES).is_some()
        {
            return Vec::new();
        }
        let winner = self.winner(definitions).map(|winner| (winner.id, winner.symbol));
        let could_own = |one: &&Definition| match one.binding {
            Binding::Local => symbol.binding == Binding::Local,
            _ => winner.is_none_or(|winner| winner == (one.id, one.symbol)),
        };
        let claim = |one: &Definition| {
            let object = &self.index.unit(one.id.object)?.object;
            let (own, section) = (object.elf.symbol(one.symbol)?, object.elf.section(one.id.section)?);
            let fits = match object.arch.shrinking() {
                Shrinking::Never => own.size == symbol.size,
                _ => own.size >= symbol.size,
            };
            // A function that fills its section shows the section's final size. mold leaves RISC-V's sizes stale.
            let is_whole =
                matches!(object.arch.shrinking(), Shrinking::Unknown) && own.value == 0 && own.size == section.size;
            let claim = Claim {
                id: one.id,
                offset: object.arch.symbol_offset(&own),
                slot,
                size: is_whole.then_some(symbol.size),
            };
            Some((claim, fits))
        };
        let mut claims: Vec<(Claim, bool)> = definitions.iter().filter(could_own).filter_map(claim).collect();
        if claims.iter().any(|(_, fits)| *fits) {
            claims.retain(|(_, fits)| *fits);
        } else {
            // The linker may have changed one of these. An impossible size makes each claim fail, which casts that doubt.
            claims.iter_mut().for_each(|(claim, _)| claim.size = Some(u64::MAX));
        }
        let is_wanted = claims.iter().any(|(claim, _)| self.wants(claim.id) && self.result.is_open(claim.id));
        claims.into_iter().filter(|_| is_wanted).map(|(claim, _)| claim).collect()
    }

    /// The definition that every linker would choose, when the command line leaves them no choice.
    fn winner<'d>(&self, definitions: &'d [Definition]) -> Option<&'d Definition> {
        let globals = || definitions.iter().filter(|one| one.binding != Binding::Local);
        let input = |one: &Definition| &self.index.inputs[one.id.object as usize];
        let is_strong = |one: &&Definition| {
            one.binding == Binding::Global
                && self.index.unit(one.id.object).is_some_and(|unit| unit.group(one.id.section).is_none())
        };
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
        let address = |name: usize| {
            let definitions = self.index.definitions(NameId(name as u32)).filter(|_| self.index.is_whole())?;
            let mut alive = definitions
                .iter()
                .filter(|one| one.binding != Binding::Local && !matches!(self.result.fate(one.id), Fate::Discarded));
            let chosen = self.winner(definitions).or_else(|| alive.next().filter(|_| alive.next().is_none()))?;
            let object = &self.index.unit(chosen.id.object)?.object;
            let symbol = object
                .elf
                .symbol(chosen.symbol)
                .filter(|symbol| symbol.kind != SymbolKind::Resolver && !chosen.versioned)?;
            Some(self.result.location(chosen.id)?.address_of(object.arch.symbol_offset(&symbol)))
        };
        self.result.globals =
            self.result.globals.par_iter().enumerate().map(|(name, known)| known.or_else(|| address(name))).collect();
        for name in self.facts.assigned.iter().chain(self.facts.wrapped).filter_map(|name| self.index.find(name)) {
            self.result.globals[name.index()] = None;
        }
    }

    /// Flags the sections that were folded into others. Returns whether that is certain for the marked ones.
    pub(super) fn find_folded(&mut self, listing: Option<&Listing>) -> bool {
        let is_listed = |id: SectionId| listing.is_none_or(|listing| listing.has_row_for(id));
        let mut sharing: HashMap<(u32, Address), Vec<SectionId>> = HashMap::default();
        for (id, location) in self.result.placed().filter(|(_, location)| location.size > 0) {
            sharing.entry((location.output, location.address)).or_default().push(id);
        }
        let mut is_certain = listing.is_some() || self.marked_sections_stand_alone();
        for ids in sharing.values() {
            is_certain &= listing.is_some() || ids.len() == 1 || !ids.iter().any(|id| self.is_marked(*id));
            let survivor = ids.iter().find(|id| is_listed(**id));
            for id in ids.iter().filter(|id| Some(*id) != survivor) {
                if let Fate::Placed(location) = &mut self.result.fates[id.object as usize][id.section as usize] {
                    location.folded = true;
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
