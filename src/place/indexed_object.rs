//! One object, with its symbol names and COMDAT groups turned into numbers.

use anyhow::Result;

use super::ids::NameId;
use super::refusal::Refusal;
use crate::elf::{Reloc, SectionIndex, SymbolIndex};
use crate::scan::Object;

pub struct IndexedObject<'a> {
    pub object: Object<'a>,
    /// For each symbol.
    pub(super) names: Vec<Option<NameId>>,
    /// For each section, its COMDAT group's signature.
    pub(super) groups: Vec<Option<NameId>>,
    /// For each section, why it can have no one address in any link.
    pub(super) inherent_refusals: Vec<Option<Refusal>>,
}

impl IndexedObject<'_> {
    /// Absent for section symbols and the assembler's own labels.
    #[inline]
    pub fn name(&self, symbol: SymbolIndex) -> Option<NameId> {
        *self.names.get(symbol.index())?
    }

    #[inline]
    pub(super) fn group(&self, section: SectionIndex) -> Option<NameId> {
        *self.groups.get(section.index())?
    }

    /// The few relocations of a section that name a local symbol of a section.
    pub fn inward_relocations(&self, section: SectionIndex) -> Result<Vec<Reloc>> {
        let mut relocs = self.object.relocations(section)?;
        relocs.retain(|reloc| self.object.local_symbol(reloc.symbol).is_some_and(|symbol| symbol.section.is_some()));
        Ok(relocs)
    }
}
