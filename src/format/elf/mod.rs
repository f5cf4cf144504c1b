//! ELF, of either class and byte order.

#[cfg(feature = "programs")]
pub mod disguise;
mod dynamic;
pub(super) mod headers;
pub mod packed;
pub(super) mod reservation;
#[cfg(test)]
pub mod toy_linker;
#[cfg(feature = "programs")]
pub mod unwind;

use object::elf;

pub use self::dynamic::{DynamicRelocations, Packing};
use super::Section;

pub(super) const RECORDS_SECTION: &[u8; 7] = b".ldmark";
pub(super) const TABLE_SECTION: &str = "ldmark_table";

/// The symbol from which code counts the slots of the global offset table.
#[cfg(feature = "programs")]
pub const GOT_SYMBOL: &[u8] = b"_GLOBAL_OFFSET_TABLE_";

/// The fields of a section's header that no other format has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ElfFields {
    kind: elf::SectionType,
    flags: elf::SectionFlags,
    link: u32,
    info: u32,
}

impl ElfFields {
    pub const NONE: ElfFields = ElfFields { kind: elf::SHT_NULL, flags: elf::SectionFlags(0), link: 0, info: 0 };
}

impl Section {
    pub fn elf_type(&self) -> elf::SectionType {
        self.elf.kind
    }

    pub fn elf_flags(&self) -> elf::SectionFlags {
        self.elf.flags
    }

    /// `sh_link`, whose meaning depends on the type.
    pub fn elf_link(&self) -> u32 {
        self.elf.link
    }

    /// `sh_info`, whose meaning depends on the type.
    pub fn elf_info(&self) -> u32 {
        self.elf.info
    }
}

/// Linkers know these by name, and parse, sort or reverse what they hold.
pub(super) fn is_rebuilt(section_name: &[u8]) -> bool {
    const REBUILT: [&[u8]; 6] = [b".eh_frame", b".sframe", b".ARM.exidx", b".ctors", b".dtors", b".note.gnu."];
    REBUILT.iter().any(|start| section_name.starts_with(start))
}

/// The tails of `.init` and `.fini` are identical, and every script keeps the two apart.
pub(super) fn may_hold(output_name: &[u8], input_name: &[u8]) -> bool {
    !matches!((input_name, output_name), (b".init", b".fini") | (b".fini", b".init"))
}
