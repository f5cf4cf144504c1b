//! Objects, archives and linked images, in terms that fit every file format.

pub mod archive;
mod binary;
pub mod elf;
mod image;
mod items;
mod mapping;

pub use binary::Binary;
pub use elf::DynamicRelocations;
#[cfg(feature = "programs")]
pub use elf::GOT_SYMBOL;
#[cfg(feature = "programs")]
pub use elf::disguise::{disguise, reveal};
pub use elf::reservation::reservation;
pub use elf::room::{Room, TABLE_SECTION};
pub use image::Image;
#[cfg(feature = "programs")]
pub use image::is_got;
pub use items::{
    Address, Binding, FileKind, FileOffset, Group, Heading, Machine, Note, Reloc, RelocKind, Section, SectionIndex,
    Segment, Symbol, SymbolIndex, SymbolKind,
};
pub use mapping::{FileId, Mapping};

/// Whether a file that stands where an object could is LLVM bitcode.
pub fn is_bitcode(data: &[u8]) -> bool {
    data.starts_with(b"BC\xc0\xde")
}
#[cfg(test)]
pub use elf::toy_linker;
