//! A linked file: what is at an address, and where an address is in the file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use object::elf;

use super::binary::Binary;
use super::elf::DynamicRelocations;
use super::items::{Address, FileKind, FileOffset, Section, SectionIndex, Segment};
use super::macho;

pub struct Image<'a> {
    pub file: Binary<'a>,
    pub segments: Vec<Segment>,
    /// Sections that occupy memory, by index. Overlays make several share an address.
    pub loaded: Vec<(SectionIndex, Section)>,
    dynamic: OnceLock<DynamicRelocations>,
}

impl<'a> Image<'a> {
    pub fn is_linked(data: &[u8]) -> bool {
        Binary::identify(data)
            .is_some_and(|heading| matches!(heading.kind, FileKind::FixedImage | FileKind::MovableImage))
    }

    pub fn parse(data: &'a [u8]) -> Result<Image<'a>> {
        Image::parse_with(data, Binary::parse)
    }

    /// Reading the symbols of a large PE or Mach-O file takes several per cent of its link.
    pub fn parse_without_symbols(data: &'a [u8]) -> Result<Image<'a>> {
        Image::parse_with(data, Binary::parse_headers)
    }

    fn parse_with(data: &'a [u8], parse: fn(&'a [u8]) -> Result<Binary<'a>>) -> Result<Image<'a>> {
        ensure!(Image::is_linked(data), "not a linked file");
        let file = parse(data)?;
        let mut loaded = Vec::new();
        for (index, section) in file.sections() {
            // `.tbss` has an address but no room: it overlaps whatever follows it.
            let is_tbss = section.is_thread_local() && !section.has_bytes();
            if section.is_loaded() && !is_tbss {
                // A truncated file is refused here, once, rather than by every reader.
                file.contents(index)?;
                loaded.push((index, section));
            }
        }
        Ok(Image { segments: file.segments()?, loaded, file, dynamic: OnceLock::new() })
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    pub fn code_sections(&self) -> impl Iterator<Item = &(SectionIndex, Section)> {
        self.loaded.iter().filter(|(_, section)| section.is_code() && section.size > 0)
    }

    /// Only ELF can do without its table of sections. In the other formats an empty one means that nothing was kept.
    pub fn lacks_section_headers(&self) -> bool {
        self.loaded.is_empty() && self.file.linked().is_none()
    }

    /// Whether this is what `objcopy --only-keep-debug` leaves: sections of code that have no bytes.
    pub fn is_debug_file(&self) -> bool {
        self.code_sections().next().is_none()
            && self.loaded.iter().any(|(_, section)| section.is_executable() && section.size > 0)
    }

    pub fn sections_at(&self, address: Address) -> impl Iterator<Item = &(SectionIndex, Section)> {
        self.loaded.iter().filter(move |(_, section)| section.contains(address))
    }

    /// The bytes of section `index` from `address` to its end.
    pub fn section_bytes(&self, index: SectionIndex, address: Address) -> Option<&'a [u8]> {
        let section = self.file.section(index)?;
        let skip = usize::try_from(address.since(section.address)).ok()?;
        self.file.contents(index).ok()?.get(skip..)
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
        self.file.bytes_at(self.file_offset(address)?, segment.file_size - address.since(segment.address))
    }

    /// Where the byte at `offset` is stored before start-up code copies it (`AT()` in a script).
    pub fn load_address(&self, offset: FileOffset) -> Option<Address> {
        let segment = self.loads().find(|segment| offset.0.wrapping_sub(segment.offset.0) < segment.file_size)?;
        Some(segment.load_address + (offset.0 - segment.offset.0))
    }

    pub fn dynamic_relocations(&self) -> &DynamicRelocations {
        self.dynamic.get_or_init(|| DynamicRelocations::read(&self.file, &self.loaded))
    }

    /// The contents of the first loaded note with this owner and type.
    pub fn note(&self, owner: &[u8], kind: u32) -> Option<&'a [u8]> {
        let mut areas = Vec::new();
        for (_, section) in &self.loaded {
            if section.elf_type() == elf::SHT_NOTE {
                areas.push((section.offset, section.size, section.align));
            }
        }
        // A file may have lost its section headers.
        for segment in &self.segments {
            if segment.kind == elf::PT_NOTE {
                areas.push((segment.offset, segment.file_size, segment.align));
            }
        }
        for (offset, size, align) in areas {
            let bytes = self.file.bytes_at(offset, size).unwrap_or_default();
            for note in self.file.notes(bytes, align) {
                if note.owner == owner && note.kind == kind {
                    return Some(note.contents);
                }
            }
        }
        None
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        match self.file.linked() {
            Some(linked) => linked.build_id,
            None => self.note(b"GNU", elf::NT_GNU_BUILD_ID.0),
        }
    }

    /// The path that a PE file gives for its PDB.
    pub fn debug_file(&self) -> Option<&'a [u8]> {
        self.file.linked()?.debug_file
    }

    /// The address that a pointer in the data stands for, if the loader has no table that says. `None` if the loader
    /// looks a symbol up.
    pub fn pointer_from(&self, stored: u64) -> Option<u64> {
        let Some(base) = self.file.linked().and_then(|linked| linked.chain_base) else { return Some(stored) };
        let link = object::macho::DyldChainedPtr64(stored);
        // One form of chain holds addresses, and the other distances from the base, which are all smaller than it.
        let target = link.rebase().target();
        (!link.is_bind() && stored != 0).then(|| if target < base.0 { base.0 + target } else { target })
    }

    /// Whether a shared library holds this path as its own name, for want of a soname.
    pub fn names_itself(&self, path: &Path) -> bool {
        let file = &self.file;
        let Some((strings, _)) = file.sections_named(b".dynstr").next() else { return false };
        let mut strings = file.contents(strings).unwrap_or_default().split(|byte| *byte == 0);
        file.sections_named(b".gnu.version_d").next().is_some()
            && strings.any(|text| text == path.as_os_str().as_bytes())
    }

    /// Whether more symbols would move the code, because the table of sections comes before it.
    pub fn has_headers_before_code(&self) -> bool {
        self.code_sections().any(|(_, section)| self.file.section_headers_offset() < section.offset)
    }

    /// Where a slice of this file starts in it.
    pub fn offset_of(&self, part: &[u8]) -> FileOffset {
        FileOffset((part.as_ptr().addr() - self.file.data.as_ptr().addr()) as u64)
    }

    /// `executable`, `pie` or `shared`.
    pub fn kind(&self) -> &'static str {
        if self.file.kind() == FileKind::FixedImage {
            "executable"
        } else if self.segment_of_kind(elf::PT_INTERP).is_some() || self.file.has_pie_flag() {
            "pie"
        } else {
            "shared"
        }
    }

    pub fn segment_of_kind(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    /// Whether the address is in the global offset table. Only a script can give that table's section another name.
    pub fn is_in_got(&self, address: Address) -> bool {
        let mut names = self.sections_at(address).map(|(_, section)| self.file.section_name(section));
        names.any(|name| is_got(name) || macho::is_got(name))
    }

    /// Whether the section holds the linker's own call stubs.
    pub fn is_plt(&self, section: &Section) -> bool {
        const STUB_SECTIONS: [&[u8]; 4] = [b".plt", b".iplt", b".glink", b".stubs"];
        let name = self.file.section_name(section);
        STUB_SECTIONS.iter().any(|stem| has_stem(name, stem)) || macho::holds_stubs(name)
    }
}

/// Whether an output section of this name is part of the global offset table.
pub fn is_got(name: &[u8]) -> bool {
    has_stem(name, b".got")
}

/// `.got.plt` has the stem `.got`, and a user's `.goto_table` has not.
fn has_stem(name: &[u8], stem: &[u8]) -> bool {
    matches!(name.strip_prefix(stem), Some([] | [b'.', ..]))
}
