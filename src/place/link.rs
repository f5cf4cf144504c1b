//! The givens of one placement. Every step reads them, and none changes them.

use foldhash::HashSet;

use super::facts::{Extent, Facts, Goal};
use super::guarantees::Guarantees;
use super::linker_map::{LinkerMap, ResolvedMap};
use super::placement::Placement;
use crate::arch::{self, Arch};
use crate::format::{Binary, Binding, Image, SectionIndex};
use crate::inputs::{Definition, Index, Linkage, NameId, Provenance, SectionId};

/// What a private link tells about the user's. Its sections have the same addresses, and its code the same bytes.
pub struct SecondLink<'s> {
    pub output: &'s Binary<'s>,
    pub map: Option<LinkerMap<'s>>,
    /// If its data differs anywhere, the linker is not repeating itself, and no address of data carries over.
    pub has_same_data: bool,
}

pub(super) struct Link<'l> {
    pub index: &'l Index<'l>,
    /// The user's own output. Bytes are compared with this and no other.
    pub image: &'l Image<'l>,
    pub second: Option<&'l SecondLink<'l>>,
    pub map: Option<ResolvedMap<'l>>,
    pub guarantees: Guarantees,
    pub goal: &'l Goal,
    pub arch: &'static dyn Arch,
    pub entry: Option<NameId>,
    /// Names whose address in the output says nothing about their definitions.
    assigned: HashSet<NameId>,
    wrapped: HashSet<NameId>,
}

impl<'l> Link<'l> {
    pub fn new(
        index: &'l Index<'l>,
        image: &'l Image<'l>,
        second: Option<&'l SecondLink<'l>>,
        facts: &Facts,
        goal: &'l Goal,
    ) -> Link<'l> {
        let symbols = second.map_or(&image.file, |second| second.output);
        let guarantees = Guarantees::of(facts, symbols.names_local_symbols());
        let map = second.and_then(|second| second.map.as_ref());
        Link {
            index,
            image,
            second,
            map: map.map(|map| ResolvedMap::new(map, index, guarantees.all_inputs)),
            guarantees,
            goal,
            arch: arch::of(&image.file),
            entry: facts.entry.as_ref().and_then(|name| index.find(name)),
            assigned: facts.assigned.iter().filter_map(|name| index.find(name)).collect(),
            wrapped: facts.wrapped.iter().filter_map(|name| index.find(name)).collect(),
        }
    }

    /// Takes these names to have been set to others.
    pub fn distrust(&mut self, names: Vec<NameId>) {
        self.assigned.extend(names);
    }

    /// The file with the most symbols.
    pub fn symbols(&self) -> &'l Binary<'l> {
        self.second.map_or(&self.image.file, |second| second.output)
    }

    /// The linker's map, if it has any rows.
    pub fn rows(&self) -> Option<&ResolvedMap<'l>> {
        self.map.as_ref().filter(|map| map.has_rows())
    }

    /// Whether an address that the second link gives in this output section holds for the user's link.
    pub fn carries_over(&self, output: SectionIndex) -> bool {
        self.second.is_none_or(|second| second.has_same_data)
            || self.image.file.section(output).is_some_and(|section| section.is_code())
    }

    /// Whether the linker may have merged this section into a twin.
    pub fn may_be_folded(&self, id: SectionId) -> bool {
        match &self.map {
            Some(map) if map.lists_folds() => map.is_listed_as_folded(id),
            _ => !self.guarantees.no_folding,
        }
    }

    pub fn is_marked(&self, id: SectionId) -> bool {
        self.goal.marked.binary_search(&id).is_ok()
    }

    /// Whether the goal needs nothing more than what is placed.
    pub fn is_done(&self, placement: &Placement) -> bool {
        self.goal.extent == Extent::MarkedSections && !self.goal.marked.iter().any(|id| placement.is_open(*id))
    }

    /// Whether placing the section could help. The tables of a link with symbols have no use for most data, and there
    /// is a lot of it.
    pub fn wants(&self, id: SectionId) -> bool {
        let Some(indexed) = self.index.object(id.object) else { return false };
        indexed.object.is_code(id.section)
            || self.goal.extent == Extent::MarkedSections
            || !self.guarantees.no_known_script
            // Without symbols, the way to a function can lead through a table of pointers.
            || (self.goal.code_pointers || !self.guarantees.all_symbols) && indexed.object.has_relocations(id.section)
            || self.is_marked(id)
    }

    pub fn is_assigned(&self, name: NameId) -> bool {
        self.assigned.contains(&name)
    }

    /// Whether references to the name may lead elsewhere than to its definition.
    pub fn is_redirected(&self, name: NameId) -> bool {
        self.is_assigned(name) || self.wrapped.contains(&name)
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
        if self.guarantees.no_known_script { declared.max(1) } else { 1 }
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
        if !self.guarantees.all_inputs || !globals.clone().all(is_foreseen) {
            return None;
        }
        let mut strong =
            globals.clone().filter(|one| one.binding == Binding::Global && self.index.group(one.id).is_none());
        let chosen = match strong.next() {
            Some(only) if strong.next().is_none() => only,
            _ if !self.guarantees.input_order => return None,
            Some(first_strong) => first_strong,
            None if globals.clone().all(|definition| definition.binding == first.binding) => first,
            None => return None,
        };
        // lld and mold disagree about an archive member that comes first but is extracted later.
        (self.index.input(chosen.id.object).linkage == Linkage::Always).then_some(chosen)
    }
}
