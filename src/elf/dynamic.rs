//! What the loader will write. A pointer in a PIE cannot be read from its place alone: lld leaves 0 there.

use object::elf;

use super::{Address, Elf, Image, Reloc};

pub struct DynamicRelocations(Vec<Reloc>);

impl DynamicRelocations {
    pub(super) fn read(image: &Image) -> DynamicRelocations {
        let mut all: Vec<Reloc> = (image.loaded.iter())
            .filter(|(_, section)| matches!(section.kind, elf::SHT_REL | elf::SHT_RELA))
            .flat_map(|(index, _)| image.elf.relocations(*index).unwrap_or_default())
            .collect();
        // Linkers sort most of them, which this sort notices.
        all.sort_by_key(|reloc| reloc.offset);
        DynamicRelocations(all)
    }

    pub fn at(&self, place: Address) -> Option<&Reloc> {
        self.0.binary_search_by_key(&place.0, |reloc| reloc.offset).ok().map(|index| &self.0[index])
    }

    /// Each slot that the loader fills from a symbol, with the symbol's name.
    pub fn named_slots<'a>(&self, image: &Image<'a>) -> Vec<(Address, &'a [u8])> {
        let Ok(dynamic) = Elf::parse_dynamic(image.elf.data) else { return Vec::new() };
        let named = self.0.iter().filter(|reloc| reloc.symbol != 0);
        named.filter_map(|r| Some((Address(r.offset), dynamic.symbol_name(&dynamic.symbol(r.symbol)?)))).collect()
    }
}
