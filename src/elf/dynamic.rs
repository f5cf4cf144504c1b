//! What the loader will write. A pointer in a PIE cannot be read from its place alone: lld leaves 0 there.

use object::elf;

use super::file::Elf;
use super::items::{Address, Reloc};

/// Sorted by address.
pub struct DynamicRelocations(Vec<Reloc>);

impl DynamicRelocations {
    pub(super) fn read(file: &Elf) -> DynamicRelocations {
        let mut relocs = Vec::new();
        for (index, section) in file.sections() {
            if section.is_loaded() && matches!(section.kind, elf::SHT_REL | elf::SHT_RELA) {
                relocs.extend(file.relocations(index).unwrap_or_default());
            }
        }
        // Linkers sort most of them already, and a stable sort is quick on such runs.
        relocs.sort_by_key(|reloc| reloc.offset);
        DynamicRelocations(relocs)
    }

    pub fn at(&self, place: Address) -> Option<&Reloc> {
        let index = self.0.binary_search_by_key(&place.0, |reloc| reloc.offset).ok()?;
        Some(&self.0[index])
    }

    pub fn all(&self) -> &[Reloc] {
        &self.0
    }
}
