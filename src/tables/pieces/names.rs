//! Where the symbols of the inputs' relocations are, as far as that is in code that may move.

use super::Survey;
use crate::format::{Address, Binding, Reloc, SymbolIndex};
use crate::inputs::{IndexedObject, NameId, ObjectIndex, SectionId};

impl Survey<'_> {
    /// Visits each address of movable code that `symbol` may stand for. There are several if it is not certain which
    /// definition won.
    #[inline]
    pub(super) fn for_each_home(
        &self,
        number: ObjectIndex,
        indexed: &IndexedObject,
        symbol: SymbolIndex,
        mut visit: impl FnMut(Address),
    ) {
        let linked = self.request.linked;
        if let Some(local) = indexed.object.local_symbol(symbol) {
            if let Some(section) = local.section.filter(|section| indexed.object.is_code(*section))
                && let Some(location) = linked.placement.location(SectionId { object: number, section })
            {
                visit(location.address_of(local.value));
            }
            return;
        }
        let Some(name) = indexed.name(symbol) else { return };
        self.for_each_definition(name, &mut visit);
        for wrapped in self.request.wrapped {
            let text = linked.index.name(name);
            let redirected = match text.strip_prefix(b"__real_") {
                Some(real) if real == wrapped => linked.index.find(real),
                _ if text == wrapped => linked.index.find(&[b"__wrap_", text].concat()),
                _ => None,
            };
            if let Some(name) = redirected {
                self.for_each_definition(name, &mut visit);
            }
        }
    }

    #[inline]
    pub(super) fn for_each_definition(&self, name: NameId, visit: &mut impl FnMut(Address)) {
        let linked = self.request.linked;
        if let Some(address) = linked.placement.global_address(name) {
            if self.is_movable(address) {
                visit(address);
            }
            return;
        }
        for definition in linked.index.definitions(name) {
            if definition.binding != Binding::Local
                && linked.index.is_code(definition.id)
                && let Some(location) = linked.placement.location(definition.id)
            {
                visit(location.address_of(definition.offset));
            }
        }
    }

    /// Visits the relocations of the code at the `fields`, which are sorted. Relaxation may have moved a field by a byte.
    pub(super) fn for_each_relocation_at(
        &self,
        fields: &[Address],
        mut visit: impl FnMut(usize, ObjectIndex, &IndexedObject, &Reloc),
    ) {
        if fields.is_empty() {
            return;
        }
        let linked = self.request.linked;
        for (id, location) in linked.placement.placed() {
            let range = location.range();
            let first = fields.partition_point(|field| *field < range.start);
            let own = first..fields.partition_point(|field| *field < range.end);
            if own.is_empty() {
                continue;
            }
            let Some(indexed) = linked.index.object(id.object) else { continue };
            let relocs = indexed.object.relocations(id.section).unwrap_or_default();
            for position in own {
                let offset = fields[position].since(range.start);
                let later = &relocs[relocs.partition_point(|reloc| reloc.offset + 1 < offset)..];
                for reloc in later.iter().take_while(|reloc| reloc.offset <= offset + 1) {
                    visit(position, id.object, indexed, reloc);
                }
            }
        }
    }
}
