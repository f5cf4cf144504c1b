//! ELF objects, archives and linked images, of either class and byte order.

pub mod archive;
mod dynamic;
mod file;
mod image;
mod items;
mod mapping;
pub mod unwind;

pub use dynamic::DynamicRelocations;
pub use file::Elf;
pub use image::Image;
pub use items::{Address, Binding, FileOffset, Reloc, Section, Segment, Symbol, SymbolKind};
pub use mapping::{FileId, Mapping};
