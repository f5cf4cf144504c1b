//! What the loader will write. A pointer in a PIE cannot be read from its place alone: lld leaves 0 there.

use object::elf;

use super::packed;
use crate::format::{Address, Binary, Reloc, Section, SectionIndex};

const SHT_AARCH64_AUTH_RELR: elf::SectionType = elf::SectionType(0x7000_0004);

/// How a section of dynamic relocations is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    /// An array of `Rel` or `Rela`, which [`Binary::relocations`] reads.
    Plain { has_addends: bool },
    /// See [`packed::read_android`].
    Android { has_addends: bool },
    /// See [`packed::relr_places`]. A place that `is_signed` holds its addend in its low half, and how to sign it above.
    Relr { is_signed: bool },
}

impl Packing {
    /// `None` if the section holds no relocations.
    pub fn of(file: &Binary, section: &Section) -> Option<Packing> {
        Some(match section.elf_type() {
            elf::SHT_REL => Packing::Plain { has_addends: false },
            elf::SHT_RELA => Packing::Plain { has_addends: true },
            elf::SHT_ANDROID_REL => Packing::Android { has_addends: false },
            elf::SHT_ANDROID_RELA => Packing::Android { has_addends: true },
            elf::SHT_RELR | elf::SHT_ANDROID_RELR => Packing::Relr { is_signed: false },
            SHT_AARCH64_AUTH_RELR if file.machine() == elf::EM_AARCH64 => Packing::Relr { is_signed: true },
            _ => return None,
        })
    }
}

/// Each list is sorted by address.
#[derive(Default)]
pub struct DynamicRelocations {
    relocs: Vec<Reloc>,
    relr: Vec<Address>,
    signed_relr: Vec<Address>,
}

impl DynamicRelocations {
    /// A malformed table adds what comes before its fault.
    pub(in crate::format) fn read(file: &Binary, loaded: &[(SectionIndex, Section)]) -> DynamicRelocations {
        let mut found = DynamicRelocations::default();
        for (index, section) in loaded {
            let Some(packing) = Packing::of(file, section) else { continue };
            let table = file.contents(*index).unwrap_or_default();
            match packing {
                Packing::Plain { .. } => {
                    // An entry has at least two words. Growing step by step would copy megabytes.
                    found.relocs.reserve(table.len() / usize::from(2 * file.pointer_size()));
                    let _ = file.append_relocations(*index, &mut found.relocs);
                }
                Packing::Android { has_addends } => {
                    packed::read_android(file, table, has_addends, |entry| found.relocs.push(entry.reloc));
                }
                Packing::Relr { is_signed } => {
                    let places = if is_signed { &mut found.signed_relr } else { &mut found.relr };
                    places.extend(packed::relr_places(file, table).into_iter().map(Address));
                }
            }
        }
        // Linkers sort most of them already, and a stable sort is quick on such runs.
        found.relocs.sort_by_key(|reloc| reloc.offset);
        found.relr.sort();
        found.signed_relr.sort();
        found
    }

    /// RELR's places are not among these: they hold the link-time pointer, as a place with no relocation does.
    pub fn at(&self, place: Address) -> Option<&Reloc> {
        let index = self.relocs.binary_search_by_key(&place.0, |reloc| reloc.offset).ok()?;
        Some(&self.relocs[index])
    }

    /// All but RELR's.
    pub fn all(&self) -> &[Reloc] {
        &self.relocs
    }

    /// The places that RELR tables list, signed or not.
    pub fn relr_places(&self) -> impl Iterator<Item = Address> {
        self.relr.iter().chain(&self.signed_relr).copied()
    }

    /// Whether a RELR table of signed pointers lists the place.
    pub fn is_signed_in_place(&self, place: Address) -> bool {
        self.signed_relr.binary_search(&place).is_ok()
    }
}
