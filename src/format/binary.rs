//! One object or linked file, read lazily: parsing touches only the headers, so that scanning thousands of objects pages
//! in little.

use anyhow::{Context, Result, bail};
use object::read::elf::{FileHeader, NoteIterator};
use object::{Endian, Endianness, elf};

use super::elf::headers::{self, Headers};
use super::items::{
    Address, FileKind, FileOffset, Group, Heading, Machine, Note, Reloc, Section, SectionIndex, Segment, Symbol,
    SymbolIndex, SymbolKind,
};

enum ElfClass<'a> {
    Elf32(Headers<'a, elf::FileHeader32<Endianness>>),
    Elf64(Headers<'a, elf::FileHeader64<Endianness>>),
}

/// Evaluates one expression for whichever class the file has.
macro_rules! with_headers {
    ($class:expr, $headers:ident => $body:expr) => {
        match &$class {
            ElfClass::Elf32($headers) => $body,
            ElfClass::Elf64($headers) => $body,
        }
    };
}

pub struct Binary<'a> {
    pub data: &'a [u8],
    pub endian: Endianness,
    heading: Heading,
    class: ElfClass<'a>,
    section_names: &'a [u8],
    symbol_names: &'a [u8],
}

impl<'a> Binary<'a> {
    /// Whether the file is of a format that ldmark reads, be it damaged or not.
    pub fn is_known(data: &[u8]) -> bool {
        data.starts_with(&elf::ELFMAG)
    }

    /// A file whose header is damaged counts too, so that reading it says what is wrong.
    pub fn is_object(data: &[u8]) -> bool {
        Binary::identify(data).map_or(Binary::is_known(data), |heading| heading.kind == FileKind::Object)
    }

    /// Reads only the file's first bytes.
    pub fn identify(data: &[u8]) -> Option<Heading> {
        headers::heading::<elf::FileHeader64<Endianness>>(data)
            .or_else(|| headers::heading::<elf::FileHeader32<Endianness>>(data))
    }

    pub fn parse(data: &'a [u8]) -> Result<Binary<'a>> {
        Binary::parse_with(data, Some(elf::SHT_SYMTAB))
    }

    /// Reads the file with its dynamic symbol table in place of the full one.
    pub fn parse_dynamic(data: &'a [u8]) -> Result<Binary<'a>> {
        Binary::parse_with(data, Some(elf::SHT_DYNSYM))
    }

    /// Reads the file without looking for a symbol table.
    pub fn parse_headers(data: &'a [u8]) -> Result<Binary<'a>> {
        Binary::parse_with(data, None)
    }

    fn parse_with(data: &'a [u8], symbol_table: Option<elf::SectionType>) -> Result<Binary<'a>> {
        let Some(heading) = Binary::identify(data) else {
            bail!(if Binary::is_known(data) { "its header is damaged" } else { "not an ELF file" });
        };
        let class = match heading.pointer_size {
            4 => ElfClass::Elf32(Headers::parse(data, symbol_table)?),
            _ => ElfClass::Elf64(Headers::parse(data, symbol_table)?),
        };
        let mut file = Binary { data, endian: heading.endian, heading, class, section_names: &[], symbol_names: &[] };
        if let Some(names) = with_headers!(file.class, headers => headers.section_names(data)) {
            file.section_names = file.contents(names)?;
        }
        file.symbol_names = file.contents(with_headers!(file.class, headers => headers.symbol_names()))?;
        Ok(file)
    }

    pub fn kind(&self) -> FileKind {
        self.heading.kind
    }

    pub fn machine(&self) -> Machine {
        self.heading.machine
    }

    pub fn section_headers_offset(&self) -> FileOffset {
        with_headers!(self.class, headers => FileOffset(Into::<u64>::into(headers.file.e_shoff(self.endian))))
    }

    pub fn entry(&self) -> Address {
        with_headers!(self.class, headers => Address(Into::<u64>::into(headers.file.e_entry(self.endian))))
    }

    pub fn flags(&self) -> elf::FileFlags {
        with_headers!(self.class, headers => headers.file.e_flags(self.endian))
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
        with_headers!(self.class, headers => headers.sections.len() as u32)
    }

    /// The index of every section, the null one included.
    pub fn section_indices(&self) -> impl DoubleEndedIterator<Item = SectionIndex> + ExactSizeIterator + use<> {
        (0..self.section_count()).map(SectionIndex)
    }

    #[inline(always)]
    pub fn section(&self, index: SectionIndex) -> Option<Section> {
        with_headers!(self.class, headers => headers.section(index))
    }

    /// Every section, the null one included.
    pub fn sections(&self) -> impl Iterator<Item = (SectionIndex, Section)> {
        self.section_indices().filter_map(
            #[inline(always)]
            |index| Some((index, self.section(index)?)),
        )
    }

    pub fn section_name(&self, section: &Section) -> &'a [u8] {
        string_at(self.section_names, section.name)
    }

    pub fn sections_named(&self, name: &[u8]) -> impl Iterator<Item = (SectionIndex, Section)> {
        self.sections().filter(move |(_, section)| {
            let rest = strings_from(self.section_names, section.name);
            rest.get(name.len()) == Some(&0) && rest.starts_with(name)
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
        self.bytes_at(section.offset, section.size)
            .with_context(|| format!("section {index} runs past the end of the file"))
    }

    #[inline]
    pub fn bytes_at(&self, offset: FileOffset, size: u64) -> Option<&'a [u8]> {
        slice(self.data, offset.0, size)
    }

    pub fn symbol_count(&self) -> u32 {
        with_headers!(self.class, headers => headers.symbols.len() as u32)
    }

    #[inline(always)]
    pub fn symbol(&self, index: SymbolIndex) -> Option<Symbol> {
        with_headers!(self.class, headers => headers.symbol(index))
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
        string_at(self.symbol_names, symbol.name)
    }

    /// The name up to any `@VERSION`, and whether there is one.
    #[inline]
    pub fn unversioned_name(&self, symbol: &Symbol) -> (&'a [u8], bool) {
        let rest = strings_from(self.symbol_names, symbol.name);
        let end = memchr::memchr2(0, b'@', rest).unwrap_or(rest.len());
        (&rest[..end], rest.get(end) == Some(&b'@'))
    }

    /// Whether [`Binary::unversioned_name`] would give `name`, which is quicker to ask than to find out.
    #[inline]
    pub fn is_named(&self, symbol: &Symbol, name: &[u8]) -> bool {
        let rest = strings_from(self.symbol_names, symbol.name);
        matches!(rest.get(name.len()), Some(0 | b'@')) && rest.starts_with(name)
    }

    /// Compares without finding the name's end, which is most of the cost of reading a name.
    #[inline]
    pub fn symbol_name_starts_with(&self, symbol: &Symbol, prefix: &[u8]) -> bool {
        strings_from(self.symbol_names, symbol.name).starts_with(prefix)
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
        with_headers!(self.class, headers => headers.groups(self.data))
    }

    /// For each section of an object, what to ask [`Binary::relocations`] for, if it has any.
    pub fn relocation_tables(&self) -> Result<Vec<Option<SectionIndex>>> {
        with_headers!(self.class, headers => headers.relocation_tables())
    }

    pub(super) fn has_pie_flag(&self) -> bool {
        with_headers!(self.class, headers => headers.has_pie_flag(self.data))
    }

    /// The entries of a table of relocations, in file order.
    pub fn relocations(&self, index: SectionIndex) -> Result<Vec<Reloc>> {
        let mut relocs = Vec::new();
        self.append_relocations(index, &mut relocs)?;
        Ok(relocs)
    }

    pub fn append_relocations(&self, index: SectionIndex, relocs: &mut Vec<Reloc>) -> Result<()> {
        with_headers!(self.class, headers => headers.append_relocations(index, self.data, relocs))
            .with_context(|| format!("relocation section {index}"))
    }

    pub fn segments(&self) -> Result<Vec<Segment>> {
        with_headers!(self.class, headers => headers.segments(self.data))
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

/// A string table from `offset` to its end.
#[inline]
fn strings_from(table: &[u8], offset: u32) -> &[u8] {
    table.get(offset as usize..).unwrap_or_default()
}

fn string_at(table: &[u8], offset: u32) -> &[u8] {
    let rest = strings_from(table, offset);
    let end = memchr::memchr(0, rest).unwrap_or(rest.len());
    &rest[..end]
}
