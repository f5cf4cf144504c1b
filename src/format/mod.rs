//! Objects, archives and linked images, in terms that fit every file format.
//!
//! `elf/`, `coff/` and `macho/` each have a `headers.rs` that makes the neutral items, and a `reservation.rs` that makes
//! room for a table.

pub mod archive;
mod binary;
mod coff;
pub mod elf;
mod identity;
mod image;
mod items;
mod macho;
mod mapping;
mod room;
mod tables;

pub use binary::Binary;
pub use coff::{SECOND_NAME_PREFIX, directives};
pub use elf::DynamicRelocations;
#[cfg(feature = "programs")]
pub use elf::GOT_SYMBOL;
#[cfg(feature = "programs")]
pub use elf::disguise::{disguise, reveal};
pub use image::Image;
#[cfg(feature = "programs")]
pub use image::is_got;
pub use items::{
    Address, Binding, FileFormat, FileKind, FileOffset, Group, Heading, Machine, Note, Reloc, RelocKind, Section,
    SectionIndex, Segment, Symbol, SymbolIndex, SymbolKind,
};
pub use macho::slice_for;
pub use mapping::{FileId, Mapping};
pub use room::Room;
pub use tables::{NativeReloc, NativeTarget};

/// Whether an object surely has no section of ours, and no symbol with `ldmark` in its name. A COFF or Mach-O object
/// is far quicker to search than to parse. An ELF one is not, so this is never said of it.
pub fn lacks_our_names(data: &[u8]) -> bool {
    const IN_EVERY_NAME: &[u8] = b"ldm";
    Binary::identify(data).is_some_and(|heading| heading.format != FileFormat::Elf)
        && memchr::memmem::find(data, IN_EVERY_NAME).is_none()
}

/// Whether a file that stands where an object could is LLVM bitcode.
pub fn is_bitcode(data: &[u8]) -> bool {
    bitcode_in(data).is_some()
}

/// For Apple's systems, bitcode comes after a header that gives its offset and size.
pub fn bitcode_in(data: &[u8]) -> Option<&[u8]> {
    if data.starts_with(b"BC\xc0\xde") {
        return Some(data);
    }
    let ([_version, offset, size, ..], _) = data.strip_prefix(b"\xde\xc0\x17\x0b")?.as_chunks::<4>() else {
        return None;
    };
    data.get(u32::from_le_bytes(*offset) as usize..)?.get(..u32::from_le_bytes(*size) as usize)
}

/// An object that adds `size` bytes of room to the link that made `image`, and changes nothing else about it.
pub fn reservation(image: &Image, size: u64) -> anyhow::Result<Vec<u8>> {
    match image.file.format() {
        FileFormat::Elf => elf::reservation::reservation(image, size),
        FileFormat::Coff => coff::reservation(image, size),
        FileFormat::MachO => macho::reservation(image, size),
    }
}

/// The bytes that make a linked file's checksum or signature right again, once it has been patched.
pub fn seal(data: &[u8]) -> anyhow::Result<Vec<(FileOffset, Vec<u8>)>> {
    match Binary::identify(data).map(|heading| heading.format) {
        Some(FileFormat::Coff) => Ok(coff::seal(data)),
        Some(FileFormat::MachO) => macho::seal(data),
        Some(FileFormat::Elf) | None => Ok(Vec::new()),
    }
}
#[cfg(test)]
pub use elf::toy_linker;
