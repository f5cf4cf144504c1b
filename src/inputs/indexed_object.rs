//! One object, with its symbol names and COMDAT groups turned into numbers.

use anyhow::Result;

use super::ids::NameId;
use super::object::Object;
use crate::format::{Reloc, SectionIndex, SymbolIndex};

/// What `-ffunction-sections` puts before a function's name to name its section.
pub const SECTION_PREFIX: &[u8] = b".text.";

pub struct IndexedObject<'a> {
    pub object: Object<'a>,
    /// For each symbol.
    pub(super) names: Vec<Option<NameId>>,
    /// For each symbol, whether its section's name is [`SECTION_PREFIX`] and then its own.
    pub(super) names_its_section: Vec<bool>,
    /// For each section, its COMDAT group's signature.
    pub(super) groups: Vec<Option<NameId>>,
}

impl IndexedObject<'_> {
    /// Absent for section symbols and the assembler's own labels.
    #[inline]
    pub fn name(&self, symbol: SymbolIndex) -> Option<NameId> {
        *self.names.get(symbol.index())?
    }

    /// The symbol's name, if that of its section is the same after [`SECTION_PREFIX`].
    pub fn name_in_section_name(&self, symbol: SymbolIndex) -> Option<NameId> {
        if *self.names_its_section.get(symbol.index())? { self.name(symbol) } else { None }
    }

    #[inline]
    pub fn group(&self, section: SectionIndex) -> Option<NameId> {
        *self.groups.get(section.index())?
    }

    /// The few relocations of a section that name a local symbol of a section.
    pub fn inward_relocations(&self, section: SectionIndex) -> Result<Vec<Reloc>> {
        let mut relocs = self.object.relocations(section)?;
        relocs.retain(|reloc| self.object.local_symbol(reloc.symbol).is_some_and(|symbol| symbol.section.is_some()));
        Ok(relocs)
    }
}
