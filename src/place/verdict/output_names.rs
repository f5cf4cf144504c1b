//! What it means that a symbol is not in the output.

use std::sync::OnceLock;

use foldhash::HashSet;

use crate::format::{Binding, SymbolKind};
use crate::inputs::{NameId, ObjectIndex, SectionId};
use crate::place::link::Link;
use crate::place::linker_map::{MOST_RIVALS, ResolvedMap};
use crate::place::placement::Placement;

pub(super) struct OutputNames<'l> {
    link: &'l Link<'l>,
    /// The linker's map, if it lists symbols and has lost none that we can check.
    sound_map: Option<&'l ResolvedMap<'l>>,
    /// Read on first use, since a link whose marks are all placed has no need of them.
    defined: OnceLock<HashSet<NameId>>,
}

impl<'l> OutputNames<'l> {
    pub fn new(link: &'l Link<'l>, placement: &Placement) -> OutputNames<'l> {
        let sound_map = link.rows().filter(|map| map.is_by_symbol && map.lists_all_placed(link.index, placement));
        OutputNames { link, sound_map, defined: OnceLock::new() }
    }

    /// Whether the linker's map would have a symbol for the section even if it was folded, and has none.
    pub fn map_lacks(&self, id: SectionId) -> bool {
        self.sound_map.is_some_and(|map| map.would_list(self.link.index, id) && !map.is_listed(id))
    }

    /// Whether the section could be in the output as its twin, with no symbol of its own.
    pub fn may_be_folded_unseen(&self, id: SectionId) -> bool {
        self.link.may_be_folded(id) && !self.map_lacks(id)
    }

    /// Whether the output would have a symbol for the section, and that symbol would have been offered as a slot.
    pub fn would_show(&self, id: SectionId) -> bool {
        let link = self.link;
        self.map_lacks(id)
            || link.guarantees.all_symbols
                && link.index.names_in(id).any(|(name, symbol)| {
                    let is_passed_over =
                        symbol.binding == Binding::Local && link.index.definitions(name).len() > MOST_RIVALS;
                    // A weak label that loses is gone, but the labels beside it are not.
                    let may_leave_labels = symbol.binding == Binding::Weak && self.has_assemblers_labels(id);
                    !link.is_assigned(name) && !is_passed_over && !may_leave_labels
                })
    }

    /// Whether a section of data that belongs to no group has `.L` labels, which are not among its names.
    fn has_assemblers_labels(&self, id: SectionId) -> bool {
        let index = self.link.index;
        let Some(indexed) = index.object(id.object) else { return false };
        let mut symbols = indexed.object.symbols_in(id.section);
        !index.is_code(id)
            && index.group(id).is_none()
            && symbols.any(|(.., symbol)| indexed.object.file.symbol_name_starts_with(&symbol, b".L"))
    }

    /// Whether the output has no symbol at all of a name that this section would have brought with it.
    pub fn lacks_a_name_of(&self, id: SectionId) -> bool {
        let link = self.link;
        link.guarantees.all_symbols
            && link.index.names_in(id).any(|(name, symbol)| {
                let would_be_kept = if symbol.binding == Binding::Local {
                    // Linkers drop some local labels by their spelling, and the local names of a group that lost, even
                    // where they keep its bytes.
                    link.index.group(id).is_none()
                        && (symbol.kind != SymbolKind::Label || link.index.name(name).starts_with(b"__ldmark_"))
                } else {
                    !self.may_outlive_its_name(id, name, symbol.binding)
                };
                would_be_kept && !link.is_redirected(name) && !self.defined().contains(&name)
            })
    }

    /// The same for every name. Linkers collect merged constants one by one, so the lack of one name shows nothing.
    pub fn lacks_every_name_of(&self, id: SectionId) -> bool {
        self.lacks_a_name_of(id) && self.link.index.names_in(id).all(|(name, _)| !self.defined().contains(&name))
    }

    /// Whether the object defines global names, and the output has none of them.
    pub fn lacks_every_global_of(&self, object: ObjectIndex) -> bool {
        let link = self.link;
        let names = link.index.sections_of(object).flat_map(|id| link.index.names_in(id));
        let mut globals = names.filter(|(_, symbol)| symbol.binding != Binding::Local).peekable();
        link.guarantees.all_symbols
            && globals.peek().is_some()
            && globals.all(|(name, _)| !link.is_redirected(name) && !self.defined().contains(&name))
    }

    /// Another definition may win the name and then be dropped, while this section stays for reasons of its own.
    fn may_outlive_its_name(&self, id: SectionId, name: NameId, binding: Binding) -> bool {
        let link = self.link;
        let index = link.index;
        let has_won = index.is_whole()
            && !index.has_common(name)
            && link.winner(index.definitions(name)).is_some_and(|winner| winner.id == id);
        if link.guarantees.keeps_every_section || has_won {
            return false;
        }
        // A group that loses is dropped whole.
        let stays_if_it_loses = binding == Binding::Weak && index.group(id).is_none();
        stays_if_it_loses || index.section(id).is_some_and(|section| section.is_retained())
    }

    fn defined(&self) -> &HashSet<NameId> {
        self.defined.get_or_init(|| {
            let file = self.link.symbols();
            let symbols = file.symbols().map(|(_, symbol)| symbol);
            let defined = symbols.filter(|symbol| symbol.names_a_place() || symbol.is_common_or_absolute());
            defined.filter_map(|symbol| self.link.index.find(file.symbol_name(&symbol))).collect()
        })
    }
}
