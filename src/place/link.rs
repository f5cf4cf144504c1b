//! The givens of one placement. Every step reads them, and none changes them.

use anyhow::{Context, Result};
use foldhash::HashSet;

use super::evidence::Claim;
use super::facts::{Extent, Facts, Goal};
use super::fingerprints::Fingerprints;
use super::masked::MaskedSection;
use super::rivals::Scope;
use crate::arch::{self, Arch};
use crate::format::{Address, Binding, Image, SymbolKind};
use crate::inputs::{Definition, Index, Linkage, NameId, Provenance, SectionId};
use crate::map::readable;

pub(super) struct Link<'l> {
    pub index: &'l Index<'l>,
    pub fingerprints: Option<&'l Fingerprints<'l>>,
    pub image: &'l Image<'l>,
    pub facts: &'l Facts,
    pub goal: &'l Goal,
    pub arch: &'static dyn Arch,
    /// The output names every function that is in it, local ones included.
    pub has_all_symbols: bool,
    /// Names whose address in the output says nothing about their definitions.
    assigned: HashSet<NameId>,
    wrapped: HashSet<NameId>,
}

impl<'l> Link<'l> {
    /// `distrusted` names count as assigned.
    pub fn new(
        scope: &'l Scope<'l>,
        image: &'l Image<'l>,
        facts: &'l Facts,
        goal: &'l Goal,
        distrusted: &[NameId],
    ) -> Link<'l> {
        let index = &scope.index;
        let file = &image.file;
        // Stripping local symbols takes the names of source files with it. Linkers add a nameless one of their own.
        let names_a_source =
            file.symbols().any(|(_, symbol)| symbol.kind == SymbolKind::File && !file.symbol_name(&symbol).is_empty());
        let mut assigned: HashSet<NameId> = facts.assigned.iter().filter_map(|name| index.find(name)).collect();
        assigned.extend(distrusted);
        Link {
            index,
            fingerprints: scope.fingerprints.as_ref(),
            image,
            facts,
            goal,
            arch: arch::of(file),
            has_all_symbols: names_a_source && !facts.strips,
            assigned,
            wrapped: facts.wrapped.iter().filter_map(|name| index.find(name)).collect(),
        }
    }

    pub fn masked(&self, id: SectionId) -> Result<MaskedSection<'l>> {
        let indexed = self.index.object(id.object).context("it is not indexed");
        let section = indexed.and_then(|indexed| MaskedSection::read(&indexed.object, id.section));
        section.with_context(|| readable(&self.index.input(id.object).name).into_owned())
    }

    /// Whether every section that holds this one's bytes is indexed.
    pub fn has_all_twins_of(&self, id: SectionId) -> bool {
        self.index.is_whole() || self.fingerprints.is_some_and(|fingerprints| fingerprints.covers(id))
    }

    pub fn is_marked(&self, id: SectionId) -> bool {
        self.goal.marked.binary_search(&id).is_ok()
    }

    /// Whether placing the section could help. The tables of a link with symbols have no use for most data, and there
    /// is a lot of it.
    pub fn wants(&self, id: SectionId) -> bool {
        let Some(indexed) = self.index.object(id.object) else { return false };
        indexed.object.is_code(id.section)
            || self.goal.extent == Extent::MarkedSections
            // A script can put data among the code.
            || self.facts.scripted
            // Without symbols, the way to a function can lead through a table of pointers.
            || (self.goal.code_pointers || !self.has_all_symbols) && indexed.object.has_relocations(id.section)
            || self.is_marked(id)
    }

    pub fn is_assigned(&self, name: NameId) -> bool {
        self.assigned.contains(&name)
    }

    /// Whether references to the name may lead elsewhere than to its definition.
    pub fn is_redirected(&self, name: NameId) -> bool {
        self.is_assigned(name) || self.wrapped.contains(&name)
    }

    /// Whether the linker made room at `address` for a copy of a shared library's variable. The archive members that
    /// make the `claims` have then not been extracted for it, though their zeros would fit that room.
    pub fn holds_a_copy(&self, address: Address, claims: &[Claim]) -> bool {
        let may_be_passed_over =
            |id: SectionId| !self.index.is_code(id) && self.index.input(id.object).linkage == Linkage::IfNeeded;
        claims.iter().any(|claim| may_be_passed_over(claim.id))
            && (self.image.dynamic_relocations().at(address))
                .is_some_and(|reloc| arch::is_copy_relocation(self.image.file.machine(), reloc.kind))
    }

    /// Whether a common symbol may have won over the name's definitions, and one of them would fit the room it got.
    #[inline]
    pub fn may_be_common(&self, name: NameId) -> bool {
        if !self.index.has_common(name) {
            return false;
        }
        let mut globals = self.index.definitions(name).iter().filter(|one| one.binding != Binding::Local);
        globals.clone().any(|one| self.index.section(one.id).is_some_and(|header| !header.has_bytes()))
            && !globals
                .any(|one| one.binding == Binding::Global && self.index.input(one.id.object).linkage == Linkage::Always)
    }

    /// A script's `SUBALIGN` can lower a section's alignment.
    pub fn least_alignment(&self, declared: u64) -> u64 {
        if self.facts.scripted { 1 } else { declared.max(1) }
    }

    /// The global definition that every linker would choose, when the command line leaves them no choice.
    pub fn winner<'d>(&self, definitions: &'d [Definition]) -> Option<&'d Definition> {
        let globals = definitions.iter().filter(|definition| definition.binding != Binding::Local);
        let first = globals.clone().next()?;
        if globals.clone().nth(1).is_none() {
            return Some(first);
        }
        let is_foreseen = |definition: &Definition| {
            !definition.is_versioned && self.index.input(definition.id.object).provenance == Provenance::Predicted
        };
        if self.facts.has_unknown_inputs || !globals.clone().all(is_foreseen) {
            return None;
        }
        let is_order_known = !self.facts.scripted && (!self.facts.has_hidden_options || self.facts.is_order_confirmed);
        let mut strong =
            globals.clone().filter(|one| one.binding == Binding::Global && self.index.group(one.id).is_none());
        let chosen = match strong.next() {
            Some(only) if strong.next().is_none() => only,
            _ if !is_order_known => return None,
            Some(first_strong) => first_strong,
            None if globals.clone().all(|definition| definition.binding == first.binding) => first,
            None => return None,
        };
        // lld and mold disagree about an archive member that comes first but is extracted later.
        (self.index.input(chosen.id.object).linkage == Linkage::Always).then_some(chosen)
    }
}
