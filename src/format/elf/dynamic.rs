//! What the loader will write. A pointer in a PIE cannot be read from its place alone: lld leaves 0 there.

use object::elf;

use crate::format::Binary;
use crate::format::{Address, Reloc, Section, SectionIndex};

/// Sorted by address.
pub struct DynamicRelocations(Vec<Reloc>);

impl DynamicRelocations {
    pub(in crate::format) fn read(file: &Binary, loaded: &[(SectionIndex, Section)]) -> DynamicRelocations {
        let mut tables = loaded.to_vec();
        tables.retain(|(_, section)| matches!(section.elf_type(), elf::SHT_REL | elf::SHT_RELA));
        // An entry has at least two words. Growing would copy megabytes, and room that is never touched costs nothing.
        let bytes: u64 = tables.iter().map(|(_, section)| section.size).sum();
        let mut relocs = Vec::with_capacity(file.data.len().min(bytes as usize) / usize::from(2 * file.pointer_size()));
        for (index, _) in tables {
            // A malformed table of these two kinds adds nothing.
            let _ = file.append_relocations(index, &mut relocs);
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
