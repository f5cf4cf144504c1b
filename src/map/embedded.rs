//! The table inside a program: finding its room, making room, and what to write there.

use anyhow::Result;
use object::write::{Object, SectionKind};
use object::{Architecture, BinaryFormat, Endian, FileFlags, SectionFlags, elf};
use xxhash_rust::xxh3::Xxh3;

use super::{Address, FileOffset, binary};
use crate::elf::Image;

pub const SECTION: &str = "ldmark_table";
/// The note through which another module finds the table. It holds the distance from its own contents.
const NOTE_OWNER: &[u8] = b"ldmark";
const NOTE_TYPE: u32 = 1;

/// The reserved bytes of a linked file.
#[derive(Clone, Copy)]
pub struct Room {
    pub address: Address,
    pub offset: FileOffset,
    pub size: u64,
}

impl Room {
    pub fn find(image: &Image) -> Option<Room> {
        let (_, section) = image.elf.sections_named(SECTION.as_bytes()).find(|(_, section)| section.has_bytes())?;
        Some(Room { address: section.address, offset: section.offset, size: section.size })
    }

    /// Finds room that a linker script merged into another section, by the symbols that readers use.
    pub fn between_symbols(image: &Image) -> Option<Room> {
        let [start, stop] = ["__start_", "__stop_"].map(|prefix| {
            let name = format!("{prefix}{SECTION}");
            let mut symbols = image.elf.symbols().map(|(_, symbol)| symbol);
            symbols.find(|symbol| symbol.value != 0 && image.elf.symbol_name(symbol) == name.as_bytes())
        });
        let address = Address(start?.value);
        let size = stop?.value.checked_sub(address.0).filter(|size| *size > 0)?;
        image.bytes_from(address)?.get(..usize::try_from(size).ok()?)?;
        Some(Room { address, offset: image.file_offset(address)?, size })
    }

    /// The bytes that make the note point here, and where they go.
    pub fn locator(&self, image: &Image) -> Option<(FileOffset, [u8; 4])> {
        let offset = image.offset_of(image.note(NOTE_OWNER, NOTE_TYPE).filter(|note| note.len() == 4)?);
        let segment = image.loads().find(|segment| offset.0.wrapping_sub(segment.offset.0) < segment.file_size)?;
        let distance = self.address.since(segment.address + (offset.0 - segment.offset.0));
        Some((offset, image.elf.endian.write_u32(i32::try_from(distance as i64).ok()? as u32)))
    }
}

/// Where a filled table starts in a linked file.
pub fn table_in(image: &Image) -> Option<usize> {
    let is_table_for = |offset: FileOffset| {
        let header = binary::header(image.elf.data.get(usize::try_from(offset.0).ok()?..)?).ok()?;
        (image.file_offset(header.address) == Some(offset)).then_some(offset.0 as usize)
    };
    if let Some(room) = Room::find(image) {
        // A table of another version is returned too, so that reading it says what is wrong.
        let start = usize::try_from(room.offset.0).ok()?;
        return image.elf.data.get(start..)?.starts_with(&binary::MAGIC).then_some(start);
    }
    image.loads().find_map(|segment| {
        let bytes = image.elf.bytes_at(segment.offset, segment.file_size)?;
        let mut hits = memchr::memmem::find_iter(bytes, &binary::MAGIC);
        hits.find_map(|at| is_table_for(FileOffset(segment.offset.0 + at as u64)))
    })
}

/// Where a table starts in a raw memory image, as `objcopy -O binary` writes.
pub fn table_in_raw(bytes: &[u8]) -> Option<usize> {
    memchr::memmem::find_iter(bytes, &binary::MAGIC).find(|at| binary::read(&bytes[*at..]).is_ok())
}

/// A build ID of the same length that depends on the old one and on the table, in every byte.
pub fn covering_build_id(old: &[u8], table: &binary::Layout) -> Vec<u8> {
    let mut hash = Xxh3::new();
    hash.update(old);
    table.parts().for_each(|part| hash.update(part));
    let next = || {
        hash.update(b"more");
        hash.digest128().to_le_bytes()
    };
    std::iter::repeat_with(next).flatten().take(old.len()).collect()
}

/// An object that adds `size` bytes of room to the link that made `image`, and changes nothing else about it.
pub fn reservation(image: &Image, size: u64) -> Result<Vec<u8>> {
    let (file, endian) = (&image.elf, image.elf.endian);
    // With no relocations, only the class depends on the architecture. The machine is set at the end.
    let class = if file.pointer_size() == 8 { Architecture::X86_64 } else { Architecture::I386 };
    let mut object = Object::new(BinaryFormat::Elf, class, endian);
    object.flags = FileFlags::Elf { os_abi: elf::ELFOSABI_GNU, abi_version: 0, e_flags: file.flags() };
    let mut add = |name: &str, sh_type, sh_flags, bytes: Vec<u8>, align: u64| {
        let id = object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
        object.section_mut(id).flags = SectionFlags::Elf { sh_type, sh_flags };
        object.section_mut(id).set_data(bytes, align);
    };
    add(SECTION, elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_GNU_RETAIN, vec![0; usize::try_from(size)?], 8);
    // One object without these would make the stack executable, and switch off CET and BTI for the program.
    if image.segments.iter().any(|segment| segment.kind == elf::PT_GNU_STACK) {
        add(".note.GNU-stack", elf::SHT_PROGBITS, elf::SectionFlags(0), Vec::new(), 1);
    }
    for (index, section) in file.sections_named(b".note.gnu.property") {
        add(".note.gnu.property", elf::SHT_NOTE, elf::SHF_ALLOC, file.contents(index)?.to_vec(), section.align.max(4));
    }
    // Only a dynamic program has other modules to look from, and a stray note can upset a firmware script.
    if image.segments.iter().any(|segment| segment.kind == elf::PT_DYNAMIC)
        && image.note(NOTE_OWNER, NOTE_TYPE).is_none()
    {
        let header = [NOTE_OWNER.len() as u32 + 1, 4, NOTE_TYPE].map(|field| endian.write_u32(field)).concat();
        add(".note.ldmark", elf::SHT_NOTE, elf::SHF_ALLOC, [&header, NOTE_OWNER, &[0; 6]].concat(), 4);
    }
    let mut bytes = object.write()?;
    bytes[18..20].copy_from_slice(&endian.write_u16(file.machine().0));
    Ok(bytes)
}
