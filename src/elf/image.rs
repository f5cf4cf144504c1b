//! A linked file: what is at an address, and where an address is in the file.

use std::sync::OnceLock;

use anyhow::{Result, ensure};
use object::elf;

use super::{Address, DynamicRelocations, Elf, FileOffset, Section, Segment};

pub struct Image<'a> {
    pub elf: Elf<'a>,
    pub segments: Vec<Segment>,
    /// Sections that occupy memory, by index. Overlays make several share an address.
    pub loaded: Vec<(u32, Section)>,
    dynamic: OnceLock<DynamicRelocations>,
}

impl<'a> Image<'a> {
    pub fn is_linked(data: &[u8]) -> bool {
        matches!(Elf::identify(data), Some((elf::ET_EXEC | elf::ET_DYN, _)))
    }

    pub fn parse(data: &'a [u8]) -> Result<Image<'a>> {
        ensure!(Image::is_linked(data), "not a linked ELF file");
        let elf = Elf::parse(data)?;
        // `.tbss` has an address but no room: it overlaps whatever follows it.
        let occupies = |section: &Section| section.has_bytes() || !section.flags.contains(elf::SHF_TLS);
        let loaded: Vec<_> = elf.sections().filter(|(_, section)| section.is_loaded() && occupies(section)).collect();
        for (index, _) in &loaded {
            elf.contents(*index)?;
        }
        Ok(Image { segments: elf.segments()?, loaded, elf, dynamic: OnceLock::new() })
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    pub fn code_sections(&self) -> impl Iterator<Item = &(u32, Section)> {
        self.loaded.iter().filter(|(_, section)| section.is_code() && section.size > 0)
    }

    pub fn sections_at(&self, address: Address) -> impl Iterator<Item = &(u32, Section)> {
        self.loaded.iter().filter(move |(_, section)| section.contains(address))
    }

    /// The bytes of section `index` from `address` to its end.
    pub fn section_bytes(&self, index: u32, address: Address) -> Option<&'a [u8]> {
        let skip = usize::try_from(address.since(self.elf.section(index)?.address)).ok()?;
        self.elf.contents(index).ok()?.get(skip..)
    }

    fn segment_at(&self, address: Address) -> Option<&Segment> {
        self.loads().find(|segment| address.since(segment.address) < segment.file_size)
    }

    pub fn file_offset(&self, address: Address) -> Option<FileOffset> {
        let segment = self.segment_at(address)?;
        segment.offset.0.checked_add(address.since(segment.address)).map(FileOffset)
    }

    /// The bytes from `address` to the end of its segment. This needs no section headers.
    pub fn bytes_from(&self, address: Address) -> Option<&'a [u8]> {
        let segment = self.segment_at(address)?;
        self.elf.bytes_at(self.file_offset(address)?, segment.file_size - address.since(segment.address))
    }

    /// Where the byte at `offset` is stored before start-up code copies it (`AT()` in a script).
    pub fn load_address(&self, offset: FileOffset) -> Option<Address> {
        let segment = self.loads().find(|segment| offset.0.wrapping_sub(segment.offset.0) < segment.file_size)?;
        Some(segment.load_address + (offset.0 - segment.offset.0))
    }

    pub fn dynamic_relocations(&self) -> &DynamicRelocations {
        self.dynamic.get_or_init(|| DynamicRelocations::read(self))
    }

    /// The contents of the first loaded note with this owner and type.
    pub fn note(&self, owner: &[u8], kind: u32) -> Option<&'a [u8]> {
        let segments = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        let sections = self.loaded.iter().filter(|(_, section)| section.kind == elf::SHT_NOTE);
        sections
            .map(|(_, section)| (section.offset, section.size, section.align))
            .chain(segments.map(|segment| (segment.offset, segment.file_size, segment.align)))
            .flat_map(|(offset, size, align)| {
                self.elf.notes(self.elf.bytes_at(offset, size).unwrap_or_default(), align)
            })
            .find(|note| note.0 == owner && note.1 == kind)
            .map(|note| note.2)
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.note(b"GNU", elf::NT_GNU_BUILD_ID.0)
    }

    /// Where a slice of this file starts in it.
    pub fn offset_of(&self, part: &[u8]) -> FileOffset {
        FileOffset((part.as_ptr().addr() - self.elf.data.as_ptr().addr()) as u64)
    }

    /// `executable`, `pie` or `shared`.
    pub fn kind(&self) -> &'static str {
        let segment = |kind| self.segments.iter().find(|segment| segment.kind == kind);
        let says_pie = |dynamic: &Segment| {
            let bytes = self.elf.bytes_at(dynamic.offset, dynamic.file_size).unwrap_or_default();
            let word = self.elf.pointer_size();
            bytes.chunks_exact(2 * usize::from(word)).any(|entry| {
                let field = |at| self.elf.number(entry, at, word).unwrap_or(0);
                field(0) == elf::DT_FLAGS_1.0 as u64 && field(word.into()) & elf::DF_1_PIE.0 != 0
            })
        };
        if self.elf.kind() == elf::ET_EXEC {
            "executable"
        } else if segment(elf::PT_INTERP).is_some() || segment(elf::PT_DYNAMIC).is_some_and(says_pie) {
            "pie"
        } else {
            "shared"
        }
    }

    /// Whether the section holds the linker's own call stubs.
    pub fn is_plt(&self, section: &Section) -> bool {
        let name = self.elf.section_name(section);
        [&b".plt"[..], b".iplt", b".glink", b".stubs"]
            .iter()
            .any(|plt| name.strip_prefix(*plt).is_some_and(|rest| rest.is_empty() || rest[0] == b'.'))
    }
}
