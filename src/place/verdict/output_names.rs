//! What it means that a symbol is not in the output.

use std::sync::OnceLock;

use foldhash::HashSet;

use crate::format::{Binding, SymbolKind};
use crate::inputs::{NameId, SectionId};
use crate::place::link::Link;
use crate::place::linker_map::MOST_RIVALS;

pub(super) struct OutputNames<'l> {
    link: &'l Link<'l>,
    /// Read on first use, since a link whose marks are all placed has no need of them.
    defined: OnceLock<HashSet<NameId>>,
}

impl<'l> OutputNames<'l> {
    pub fn new(link: &'l Link<'l>) -> OutputNames<'l> {
        OutputNames { link, defined: OnceLock::new() }
    }

    /// Whether the output would have a symbol for the section, and that symbol would have been offered as a slot.
    pub fn would_show(&self, id: SectionId) -> bool {
        let link = self.link;
        link.guarantees.all_symbols
            && link.index.names_in(id).any(|(name, symbol)| {
                let is_passed_over =
                    symbol.binding == Binding::Local && link.index.definitions(name).len() > MOST_RIVALS;
                !link.is_assigned(name) && !is_passed_over
            })
    }

    /// Whether the output has no symbol at all of a name that this section would have brought with it.
    pub fn lacks_a_name_of(&self, id: SectionId) -> bool {
        let link = self.link;
        link.guarantees.all_symbols
            && link.index.names_in(id).any(|(name, symbol)| {
                // Linkers drop some local labels by their spelling, and the local names of a group that lost, even
                // where they keep its bytes.
                let would_be_kept = symbol.binding != Binding::Local
                    || link.index.group(id).is_none()
                        && (symbol.kind != SymbolKind::Label || link.index.name(name).starts_with(b"__ldmark_"));
                would_be_kept && !link.is_redirected(name) && !self.defined().contains(&name)
            })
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
