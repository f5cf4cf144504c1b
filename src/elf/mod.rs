//! ELF objects, archives and linked images, of either class and byte order.

pub mod archive;
mod dynamic;
mod file;
mod headers;
mod image;
mod items;
mod mapping;
#[cfg(feature = "programs")]
pub mod unwind;

pub use dynamic::DynamicRelocations;
pub use file::Elf;
pub use image::Image;
#[cfg(feature = "programs")]
pub use image::is_got;
pub use items::{
    Address, Binding, FileOffset, Note, Reloc, Section, SectionIndex, Segment, Symbol, SymbolIndex, SymbolKind,
};
pub use mapping::{FileId, Mapping};

/// The symbol from which code counts the slots of the global offset table.
#[cfg(feature = "programs")]
pub const GOT_SYMBOL: &[u8] = b"_GLOBAL_OFFSET_TABLE_";

/// Whether a file that stands where an object could is LLVM bitcode.
pub fn is_bitcode(data: &[u8]) -> bool {
    data.starts_with(b"BC\xc0\xde")
}
