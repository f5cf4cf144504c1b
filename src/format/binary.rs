//! One object or linked file. ELF is read lazily: parsing touches only the headers, so that scanning thousands of objects
//! pages in little.

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{FileHeader, NoteIterator};
use object::{Endian, Endianness, elf};

use super::elf::headers::{self, Headers};
use super::items::{
    Address, FileFormat, FileKind, FileOffset, Group, Heading, Machine, Note, Reloc, Section, SectionIndex, Segment,
    Symbol, SymbolIndex, SymbolKind,
};
use super::tables::{Linked, NativeReloc, Tables};
use super::{coff, macho};

enum Reader<'a> {
    Elf32(Headers<'a, elf::FileHeader32<Endianness>>),
    Elf64(Headers<'a, elf::FileHeader64<Endianness>>),
    Other(Box<Tables<'a>>, NativeRelocations<'a>),
}

enum NativeRelocations<'a> {
    Coff(coff::Relocations<'a>),
    MachO(Box<macho::Atoms<'a>>),
}

/// Evaluates the first expression for ELF of either class, and the second for the other formats.
macro_rules! read {
    ($file:expr, $headers:ident => $of_elf:expr, $tables:pat => $of_others:expr) => {
        match &$file.reader {
            Reader::Elf32($headers) => $of_elf,
            Reader::Elf64($headers) => $of_elf,
            Reader::Other($tables, _) => $of_others,
        }
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Symbols {
    All,
    Dynamic,
    None,
}

pub struct Binary<'a> {
    pub data: &'a [u8],
    pub endian: Endianness,
    heading: Heading,
    reader: Reader<'a>,
    /// ELF's tables of strings.
    section_names: &'a [u8],
    symbol_names: &'a [u8],
}

impl<'a> Binary<'a> {
    /// Whether the file is of a format that ldmark reads, be it damaged or not.
    pub fn is_known(data: &[u8]) -> bool {
        let magic_numbers: [&[u8]; 4] = [&elf::ELFMAG, b"\xcf\xfa\xed\xfe", b"\x64\x86", b"\x64\xaa"];
        // An image of raw code may start with any two bytes, as the Linux kernel's does with `MZ`.
        magic_numbers.iter().any(|magic| data.starts_with(magic)) || Binary::identify(data).is_some()
    }

    /// A file whose header is damaged counts too, so that reading it says what is wrong.
    pub fn is_object(data: &[u8]) -> bool {
        Binary::identify(data).map_or_else(|| Binary::is_known(data), |heading| heading.kind == FileKind::Object)
    }

    /// Reads only the file's first bytes.
    pub fn identify(data: &[u8]) -> Option<Heading> {
        headers::heading::<elf::FileHeader64<Endianness>>(data)
            .or_else(|| headers::heading::<elf::FileHeader32<Endianness>>(data))
            .or_else(|| macho::heading(data))
            .or_else(|| coff::heading(data))
    }

    pub fn parse(data: &'a [u8]) -> Result<Binary<'a>> {
        Binary::parse_with(data, Symbols::All)
    }

    /// Reads the file with its dynamic symbol table in place of the full one. Only ELF has such a table.
    pub fn parse_dynamic(data: &'a [u8]) -> Result<Binary<'a>> {
        Binary::parse_with(data, Symbols::Dynamic)
    }

    /// Reads the file without its symbols. A Mach-O object's sections are then left whole, and so have other numbers.
    pub fn parse_headers(data: &'a [u8]) -> Result<Binary<'a>> {
        Binary::parse_with(data, Symbols::None)
    }

    /// Reads no more than it takes to list the sections as [`Binary::parse`] does.
    pub fn parse_sections(data: &'a [u8]) -> Result<Binary<'a>> {
        let has_atoms = Binary::identify(data).is_some_and(|heading| heading.format == FileFormat::MachO);
        Binary::parse_with(data, if has_atoms { Symbols::All } else { Symbols::None })
    }

    fn parse_with(data: &'a [u8], symbols: Symbols) -> Result<Binary<'a>> {
        let Some(heading) = Binary::identify(data) else {
            bail!(if Binary::is_known(data) { "its header is damaged" } else { "not an ELF, COFF or Mach-O file" });
        };
        let table = match symbols {
            Symbols::All => Some(elf::SHT_SYMTAB),
            Symbols::Dynamic => Some(elf::SHT_DYNSYM),
            Symbols::None => None,
        };
        let reader = match heading.format {
            FileFormat::Elf if heading.pointer_size == 4 => Reader::Elf32(Headers::parse(data, table)?),
            FileFormat::Elf => Reader::Elf64(Headers::parse(data, table)?),
            FileFormat::Coff => {
                let (tables, relocations) = coff::read(data, heading.kind, symbols == Symbols::All)?;
                Reader::Other(tables.into(), NativeRelocations::Coff(relocations))
            }
            FileFormat::MachO => {
                let (tables, atoms) = macho::read(data, heading.kind, symbols == Symbols::All)?;
                Reader::Other(tables.into(), NativeRelocations::MachO(atoms.into()))
            }
        };
        let mut file = Binary { data, endian: heading.endian, heading, reader, section_names: &[], symbol_names: &[] };
        if let Some(names) = read!(file, headers => headers.section_names(data), _ => None) {
            file.section_names = file.contents(names)?;
        }
        file.symbol_names = file.contents(read!(file, headers => headers.symbol_names(), _ => SectionIndex::NULL))?;
        Ok(file)
    }

    pub fn format(&self) -> FileFormat {
        self.heading.format
    }

    /// Whether ldmark can tell the functions, calls, blocks and fixups of a file of this format.
    pub fn has_code_model(&self) -> bool {
        self.format() == FileFormat::Elf
    }

    /// Fails unless the file [has a model](Binary::has_code_model). `what` is the thing that needs it.
    pub fn require_code_model(&self, what: &str) -> Result<()> {
        ensure!(
            self.has_code_model(),
            "ldmark has {what} only for ELF, and this file is {}; marks do work here",
            self.format()
        );
        Ok(())
    }

    /// What a PE or Mach-O file says in place of ELF's notes and segments.
    pub(super) fn linked(&self) -> Option<&Linked<'a>> {
        read!(self, _headers => None, tables => Some(&tables.linked))
    }

    pub fn kind(&self) -> FileKind {
        self.heading.kind
    }

    pub fn machine(&self) -> Machine {
        self.heading.machine
    }

    pub fn section_headers_offset(&self) -> FileOffset {
        read!(self, headers => FileOffset(Into::<u64>::into(headers.file.e_shoff(self.endian))), _ => FileOffset(u64::MAX))
    }

    pub fn entry(&self) -> Address {
        read!(self, headers => Address(Into::<u64>::into(headers.file.e_entry(self.endian))), tables => tables.linked.entry)
    }

    pub fn flags(&self) -> elf::FileFlags {
        read!(self, headers => headers.file.e_flags(self.endian), _ => elf::FileFlags(0))
    }

    #[inline]
    pub fn pointer_size(&self) -> u8 {
        self.heading.pointer_size
    }

    /// Reads an unsigned number of `size` bytes in the file's byte order.
    #[inline]
    pub fn number(&self, bytes: &[u8], offset: u64, size: u8) -> Option<u64> {
        let field = slice(bytes, offset, size.into())?;
        // Nearly every field has one of these two sizes, and takes one load rather than a loop.
        if let Ok(word) = field.try_into() {
            return Some(self.endian.read_u32(word).into());
        }
        if let Ok(double_word) = field.try_into() {
            return Some(self.endian.read_u64(double_word));
        }
        let mut value = 0;
        if self.endian.is_big_endian() {
            for byte in field {
                value = value << 8 | u64::from(*byte);
            }
        } else {
            for byte in field.iter().rev() {
                value = value << 8 | u64::from(*byte);
            }
        }
        Some(value)
    }

    pub fn section_count(&self) -> u32 {
        read!(self, headers => headers.sections.len() as u32, tables => tables.sections.len() as u32)
    }

    /// The index of every section, the null one included.
    pub fn section_indices(&self) -> impl DoubleEndedIterator<Item = SectionIndex> + ExactSizeIterator + use<> {
        (0..self.section_count()).map(SectionIndex)
    }

    #[inline(always)]
    pub fn section(&self, index: SectionIndex) -> Option<Section> {
        read!(self, headers => headers.section(index), tables => tables.sections.get(index.index()).copied())
    }

    /// Every section, the null one included.
    pub fn sections(&self) -> impl Iterator<Item = (SectionIndex, Section)> {
        self.section_indices().filter_map(
            #[inline(always)]
            |index| Some((index, self.section(index)?)),
        )
    }

    pub fn section_name(&self, section: &Section) -> &'a [u8] {
        until_zero(self.name_from(self.section_names, section.name))
    }

    pub fn sections_named(&self, name: &[u8]) -> impl Iterator<Item = (SectionIndex, Section)> {
        self.sections().filter(move |(_, section)| {
            let rest = self.name_from(self.section_names, section.name);
            matches!(rest.get(name.len()), Some(0) | None) && rest.starts_with(name)
        })
    }

    /// The bytes of a section; empty when it occupies none in the file.
    #[inline]
    pub fn contents(&self, index: SectionIndex) -> Result<&'a [u8]> {
        let Some(section) = self.section(index) else { return Ok(&[]) };
        // In a file with very many sections, the null section's size field holds their number.
        if index == SectionIndex::NULL || !section.has_bytes() {
            return Ok(&[]);
        }
        self.bytes_at(section.offset, section.stored_size)
            .with_context(|| format!("section {index} runs past the end of the file"))
    }

    #[inline]
    pub fn bytes_at(&self, offset: FileOffset, size: u64) -> Option<&'a [u8]> {
        slice(self.data, offset.0, size)
    }

    pub fn symbol_count(&self) -> u32 {
        read!(self, headers => headers.symbols.len() as u32, tables => tables.symbols.len() as u32)
    }

    #[inline(always)]
    pub fn symbol(&self, index: SymbolIndex) -> Option<Symbol> {
        read!(self, headers => headers.symbol(index), tables => tables.symbols.get(index.index()).copied())
    }

    /// Where a symbol's value is, from the start of its table.
    pub fn symbol_value_offset(&self, index: SymbolIndex) -> u64 {
        let (entry_size, offset) = if self.pointer_size() == 8 { (24, 8) } else { (16, 4) };
        u64::from(index.0) * entry_size + offset
    }

    /// Every symbol but the null one.
    pub fn symbols(&self) -> impl Iterator<Item = (SymbolIndex, Symbol)> {
        (1..self.symbol_count()).map(SymbolIndex).filter_map(
            #[inline(always)]
            |index| Some((index, self.symbol(index)?)),
        )
    }

    pub fn symbol_name(&self, symbol: &Symbol) -> &'a [u8] {
        until_zero(self.name_from(self.symbol_names, symbol.name))
    }

    /// The name up to any `@VERSION`, and whether there is one.
    #[inline]
    pub fn unversioned_name(&self, symbol: &Symbol) -> (&'a [u8], bool) {
        let rest = self.name_from(self.symbol_names, symbol.name);
        if self.format() != FileFormat::Elf {
            return (rest, false);
        }
        let end = memchr::memchr2(0, b'@', rest).unwrap_or(rest.len());
        (&rest[..end], rest.get(end) == Some(&b'@'))
    }

    /// Whether [`Binary::unversioned_name`] would give `name`, which is quicker to ask than to find out.
    #[inline]
    pub fn is_named(&self, symbol: &Symbol, name: &[u8]) -> bool {
        let rest = self.name_from(self.symbol_names, symbol.name);
        let ends_there =
            rest.get(name.len()).is_none_or(|next| *next == 0 || *next == b'@' && self.format() == FileFormat::Elf);
        ends_there && rest.starts_with(name)
    }

    /// Compares without finding the name's end, which is most of the cost of reading a name.
    #[inline]
    pub fn symbol_name_starts_with(&self, symbol: &Symbol, prefix: &[u8]) -> bool {
        self.name_from(self.symbol_names, symbol.name).starts_with(prefix)
    }

    /// A name, and in ELF whatever follows it in its `table` of strings.
    #[inline]
    fn name_from(&self, table: &'a [u8], name: u32) -> &'a [u8] {
        read!(self, _headers => table.get(name as usize..).unwrap_or_default(), tables => tables.name(name))
    }

    /// A symbol's name as the source spells it. Mach-O puts an underscore before each name from C.
    pub fn source_spelling<'n>(&self, name: &'n [u8]) -> &'n [u8] {
        if self.format() == FileFormat::MachO { name.strip_prefix(b"_").unwrap_or(name) } else { name }
    }

    /// The sections that hold mark records.
    pub fn record_sections(&self) -> impl Iterator<Item = SectionIndex> {
        let name = match self.format() {
            FileFormat::Elf => super::elf::RECORDS_SECTION,
            FileFormat::Coff => coff::RECORDS_SECTION,
            FileFormat::MachO => macho::RECORDS_SECTION,
        };
        self.sections_named(name).map(|(index, _)| index)
    }

    /// The name of the section that is reserved for the table.
    pub fn table_section(&self) -> &'static str {
        match self.format() {
            FileFormat::Elf => super::elf::TABLE_SECTION,
            FileFormat::Coff => coff::TABLE_SECTION,
            FileFormat::MachO => macho::TABLE_SECTION,
        }
    }

    /// The source file or module that an object was made from.
    pub fn source_name(&self) -> Option<&'a [u8]> {
        let (_, file) = self.symbols().find(|(_, symbol)| symbol.kind == SymbolKind::File)?;
        Some(self.symbol_name(&file))
    }

    /// Whether the linker takes the section apart, so that no run of the output's bytes stands for it.
    pub fn is_rebuilt(&self, section: &Section) -> bool {
        section.traits.is_merged || super::elf::is_rebuilt(self.section_name(section))
    }

    /// Whether a linker could have put an input section of this name into this section of its output.
    pub fn may_hold(&self, output: &Section, input_name: &[u8]) -> bool {
        super::elf::may_hold(self.section_name(output), input_name)
    }

    /// Whether a linked file has kept its local symbols.
    pub fn names_local_symbols(&self) -> bool {
        // Stripping local symbols takes the names of source files with it. Linkers add a nameless one of their own.
        self.symbols().any(|(_, symbol)| symbol.kind == SymbolKind::File && !self.symbol_name(&symbol).is_empty())
    }

    /// The COMDAT groups of an object.
    pub fn groups(&self) -> Vec<Group> {
        read!(self, headers => headers.groups(self.data), tables => tables.groups.clone())
    }

    /// For each section of an object, what to ask [`Binary::relocations`] for, if it has any.
    pub fn relocation_tables(&self) -> Result<Vec<Option<SectionIndex>>> {
        read!(self, headers => headers.relocation_tables(), _ => {
            Ok(self.section_indices().map(|index| self.has_native_relocations(index).then_some(index)).collect())
        })
    }

    pub(super) fn has_pie_flag(&self) -> bool {
        read!(self, headers => headers.has_pie_flag(self.data), tables => !tables.linked.is_library)
    }

    /// The entries of a table of relocations, in file order.
    pub fn relocations(&self, index: SectionIndex) -> Result<Vec<Reloc>> {
        let mut relocs = Vec::new();
        self.append_relocations(index, &mut relocs)?;
        Ok(relocs)
    }

    pub fn append_relocations(&self, index: SectionIndex, relocs: &mut Vec<Reloc>) -> Result<()> {
        read!(self, headers => headers.append_relocations(index, self.data, relocs), _ => Ok(()))
            .with_context(|| format!("relocation section {index}"))
    }

    fn has_native_relocations(&self, section: SectionIndex) -> bool {
        match &self.reader {
            Reader::Other(_, NativeRelocations::Coff(relocations)) => relocations.exist_for(section),
            Reader::Other(_, NativeRelocations::MachO(atoms)) => !atoms.relocations(section).is_empty(),
            Reader::Elf32(_) | Reader::Elf64(_) => false,
        }
    }

    /// The relocations of a COFF section or a Mach-O atom, which have yet to be translated. `None` for ELF.
    pub fn native_relocations(&self, section: SectionIndex) -> Option<Vec<NativeReloc>> {
        match &self.reader {
            Reader::Other(_, NativeRelocations::Coff(relocations)) => Some(relocations.of(section)),
            Reader::Other(_, NativeRelocations::MachO(atoms)) => Some(atoms.relocations(section).to_vec()),
            Reader::Elf32(_) | Reader::Elf64(_) => None,
        }
    }

    /// Present for a Mach-O object.
    pub fn atoms(&self) -> Option<&macho::Atoms<'a>> {
        match &self.reader {
            Reader::Other(_, NativeRelocations::MachO(atoms)) => Some(atoms),
            _ => None,
        }
    }

    pub fn segments(&self) -> Result<Vec<Segment>> {
        read!(self, headers => headers.segments(self.data), tables => Ok(tables.linked.segments.clone()))
    }

    /// The notes in `bytes`, up to the first malformed one.
    pub fn notes(&self, bytes: &'a [u8], align: u64) -> Vec<Note<'a>> {
        let mut notes = Vec::new();
        // A note's header is the same in both classes.
        let Ok(mut entries) = NoteIterator::<elf::FileHeader64<Endianness>>::new(self.endian, align, bytes) else {
            return notes;
        };
        while let Ok(Some(entry)) = entries.next() {
            notes.push(Note { owner: entry.name(), kind: entry.n_type(self.endian).0, contents: entry.desc() });
        }
        notes
    }
}

#[inline]
fn slice(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    let offset = usize::try_from(offset).ok()?;
    let size = usize::try_from(size).ok()?;
    bytes.get(offset..)?.get(..size)
}

fn until_zero(rest: &[u8]) -> &[u8] {
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
