//! One ELF file, read lazily: parsing touches only the headers, so that scanning thousands of objects pages in little.

use anyhow::{Context, Result, bail};
use object::read::elf::{Crel, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{Endian, Endianness, SectionIndex, SymbolIndex, elf};

use super::{Address, Binding, FileOffset, Reloc, Section, Segment, Symbol, SymbolKind};

struct Tables<'a, H: FileHeader> {
    header: &'a H,
    sections: SectionTable<'a, H>,
    symbols: SymbolTable<'a, H>,
}

enum Class<'a> {
    Narrow(Tables<'a, elf::FileHeader32<Endianness>>),
    Wide(Tables<'a, elf::FileHeader64<Endianness>>),
}

/// Evaluates one expression for whichever class the file has.
macro_rules! with_tables {
    ($file:expr, $tables:ident => $body:expr) => {
        match &$file.class {
            Class::Narrow($tables) => $body,
            Class::Wide($tables) => $body,
        }
    };
}

pub struct Elf<'a> {
    pub data: &'a [u8],
    pub endian: Endianness,
    class: Class<'a>,
    section_names: &'a [u8],
    symbol_names: &'a [u8],
}

impl<'a> Elf<'a> {
    pub fn is_elf(data: &[u8]) -> bool {
        data.starts_with(&elf::ELFMAG)
    }

    /// The file's type and machine, from its first bytes alone.
    pub fn identify(data: &[u8]) -> Option<(elf::FileType, elf::Machine)> {
        let head = data.get(..20).filter(|head| Elf::is_elf(head))?;
        let endian = if head[5] == 2 { Endianness::Big } else { Endianness::Little };
        let half = |at: usize| endian.read_u16([head[at], head[at + 1]]);
        Some((elf::FileType(half(16)), elf::Machine(half(18))))
    }

    pub fn parse(data: &'a [u8]) -> Result<Elf<'a>> {
        Elf::parse_with(data, Some(elf::SHT_SYMTAB))
    }

    /// Reads the file with its dynamic symbol table in place of the full one.
    pub fn parse_dynamic(data: &'a [u8]) -> Result<Elf<'a>> {
        Elf::parse_with(data, Some(elf::SHT_DYNSYM))
    }

    /// Reads the file without looking for a symbol table.
    pub fn parse_headers(data: &'a [u8]) -> Result<Elf<'a>> {
        Elf::parse_with(data, None)
    }

    fn parse_with(data: &'a [u8], table: Option<elf::SectionType>) -> Result<Elf<'a>> {
        let (class, endian) = match data.get(4) {
            Some(1) if Elf::is_elf(data) => Tables::parse(data, table).map(|(t, e)| (Class::Narrow(t), e))?,
            Some(2) if Elf::is_elf(data) => Tables::parse(data, table).map(|(t, e)| (Class::Wide(t), e))?,
            _ => bail!("not an ELF file"),
        };
        let mut file = Elf { data, endian, class, section_names: &[], symbol_names: &[] };
        if file.section_count() > 0 {
            let (sections, symbols) =
                with_tables!(file, t => (t.header.shstrndx(endian, data).unwrap_or(0), t.symbols.string_section().0));
            file.section_names = file.contents(sections)?;
            file.symbol_names = file.contents(symbols as u32)?;
        }
        Ok(file)
    }

    pub fn kind(&self) -> elf::FileType {
        with_tables!(self, t => t.header.e_type(self.endian))
    }

    pub fn machine(&self) -> elf::Machine {
        with_tables!(self, t => t.header.e_machine(self.endian))
    }

    pub fn flags(&self) -> elf::FileFlags {
        with_tables!(self, t => t.header.e_flags(self.endian))
    }

    #[inline]
    pub fn pointer_size(&self) -> u8 {
        if matches!(self.class, Class::Wide(_)) { 8 } else { 4 }
    }

    /// Reads an unsigned number of `size` bytes in the file's byte order.
    #[inline]
    pub fn number(&self, bytes: &[u8], offset: u64, size: u8) -> Option<u64> {
        let field = bytes.get(usize::try_from(offset).ok()?..)?.get(..size.into())?;
        match (field, self.endian.is_big_endian()) {
            (&[a, b, c, d], false) => return Some(u32::from_le_bytes([a, b, c, d]).into()),
            (&[a, b, c, d, e, f, g, h], false) => return Some(u64::from_le_bytes([a, b, c, d, e, f, g, h])),
            _ => {}
        }
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        Some(if self.endian.is_big_endian() { field.iter().fold(0, push) } else { field.iter().rfold(0, push) })
    }

    pub fn section_count(&self) -> u32 {
        with_tables!(self, t => t.sections.len() as u32)
    }

    #[inline]
    pub fn section(&self, index: u32) -> Option<Section> {
        with_tables!(self, t => t.sections.iter().as_slice().get(index as usize).map(|raw| section(raw, self.endian)))
    }

    pub fn sections(&self) -> impl Iterator<Item = (u32, Section)> {
        (0..self.section_count()).filter_map(|index| Some((index, self.section(index)?)))
    }

    pub fn section_name(&self, section: &Section) -> &'a [u8] {
        string(self.section_names, section.name)
    }

    pub fn sections_named(&self, name: &[u8]) -> impl Iterator<Item = (u32, Section)> {
        self.sections().filter(move |(_, section)| {
            let rest = self.section_names.get(section.name as usize..).unwrap_or_default();
            rest.get(name.len()) == Some(&0) && rest.starts_with(name)
        })
    }

    /// The bytes of a section; empty when it occupies none in the file.
    pub fn contents(&self, index: u32) -> Result<&'a [u8]> {
        let Some(section) = self.section(index).filter(|section| index != 0 && section.has_bytes()) else {
            return Ok(&[]);
        };
        self.bytes_at(section.offset, section.size)
            .with_context(|| format!("section {index} runs past the end of the file"))
    }

    #[inline]
    pub fn bytes_at(&self, offset: FileOffset, size: u64) -> Option<&'a [u8]> {
        self.data.get(usize::try_from(offset.0).ok()?..)?.get(..usize::try_from(size).ok()?)
    }

    pub fn symbol_count(&self) -> u32 {
        with_tables!(self, t => t.symbols.len() as u32)
    }

    #[inline]
    pub fn symbol(&self, index: u32) -> Option<Symbol> {
        with_tables!(self, t => t.symbol(index, self.endian))
    }

    pub fn symbols(&self) -> impl Iterator<Item = (u32, Symbol)> {
        (1..self.symbol_count()).filter_map(|index| Some((index, self.symbol(index)?)))
    }

    pub fn symbol_name(&self, symbol: &Symbol) -> &'a [u8] {
        string(self.symbol_names, symbol.name)
    }

    /// The name up to any `@VERSION`, and whether there is one.
    #[inline]
    pub fn unversioned_name(&self, symbol: &Symbol) -> (&'a [u8], bool) {
        let rest = self.symbol_names.get(symbol.name as usize..).unwrap_or_default();
        let end = memchr::memchr2(0, b'@', rest).unwrap_or(rest.len());
        (&rest[..end], rest.get(end) == Some(&b'@'))
    }

    /// Whether [`Elf::unversioned_name`] would give `name`, which is quicker to ask than to find out.
    #[inline]
    pub fn is_named(&self, symbol: &Symbol, name: &[u8]) -> bool {
        let rest = self.symbol_names.get(symbol.name as usize..).unwrap_or_default();
        matches!(rest.get(name.len()), Some(0 | b'@')) && rest.starts_with(name)
    }

    /// Compares without finding the name's end, which is most of the cost of reading a name.
    #[inline]
    pub fn symbol_name_starts_with(&self, symbol: &Symbol, prefix: &[u8]) -> bool {
        self.symbol_names.get(symbol.name as usize..).is_some_and(|rest| rest.starts_with(prefix))
    }

    /// The source file or module that an object was made from.
    pub fn source_name(&self) -> Option<&'a [u8]> {
        self.symbols().find(|(_, symbol)| symbol.kind == SymbolKind::File).map(|(_, file)| self.symbol_name(&file))
    }

    /// The entries of a REL, RELA or CREL section, in file order.
    pub fn relocations(&self, index: u32) -> Result<Vec<Reloc>> {
        with_tables!(self, t => t.relocations(index, self.endian, self.data))
            .with_context(|| format!("relocation section {index}"))
    }

    pub fn segments(&self) -> Result<Vec<Segment>> {
        with_tables!(self, t => {
            let headers = t.header.program_headers(self.endian, self.data)?;
            Ok(headers.iter().map(|raw| segment(raw, self.endian)).collect())
        })
    }

    /// The notes in `bytes`, as (owner, type, contents), up to the first malformed one.
    pub fn notes(&self, bytes: &'a [u8], align: u64) -> impl Iterator<Item = (&'a [u8], u32, &'a [u8])> + use<'a> {
        type Notes<'a> = object::read::elf::NoteIterator<'a, elf::FileHeader64<Endianness>>;
        let endian = self.endian;
        let mut notes = Notes::new(endian, align, bytes).ok();
        std::iter::from_fn(move || {
            let note = notes.as_mut()?.next().ok()??;
            Some((note.name(), note.n_type(endian).0, note.desc()))
        })
    }
}

impl<'a, H: FileHeader<Endian = Endianness>> Tables<'a, H> {
    fn parse(data: &'a [u8], table: Option<elf::SectionType>) -> Result<(Self, Endianness)> {
        let header = H::parse(data)?;
        let endian = header.endian()?;
        let sections = header.sections(endian, data)?;
        let symbols = table.map(|table| sections.symbols(endian, data, table)).transpose()?.unwrap_or_default();
        Ok((Tables { header, sections, symbols }, endian))
    }

    #[inline]
    fn symbol(&self, index: u32, endian: Endianness) -> Option<Symbol> {
        let raw = self.symbols.symbols().get(index as usize)?;
        let section = self.symbols.symbol_section(endian, raw, SymbolIndex(index as usize)).ok().flatten();
        Some(Symbol {
            name: raw.st_name(endian),
            value: raw.st_value(endian).into(),
            size: raw.st_size(endian).into(),
            section: section.filter(|index| index.0 < self.sections.len()).map(|index| index.0 as u32),
            binding: match raw.st_bind() {
                elf::STB_LOCAL => Binding::Local,
                elf::STB_GLOBAL => Binding::Global,
                _ => Binding::Weak,
            },
            kind: match raw.st_type() {
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Resolver,
                elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Data,
                elf::STT_TLS => SymbolKind::ThreadLocal,
                elf::STT_SECTION => SymbolKind::Section,
                elf::STT_FILE => SymbolKind::File,
                _ => SymbolKind::Label,
            },
        })
    }

    fn relocations(&self, index: u32, endian: Endianness, data: &'a [u8]) -> Result<Vec<Reloc>> {
        let section = self.sections.section(SectionIndex(index as usize))?;
        let reloc = |raw: Crel, explicit: bool| Reloc {
            offset: raw.r_offset,
            kind: raw.r_type,
            symbol: raw.r_sym,
            addend: explicit.then_some(raw.r_addend),
        };
        if let Some((entries, _)) = section.rela(endian, data)? {
            let swapped = self.header.is_mips64el(endian);
            Ok(entries.iter().map(|raw| reloc(Crel::from_rela(raw, endian, swapped), true)).collect())
        } else if let Some((entries, _)) = section.rel(endian, data)? {
            Ok(entries.iter().map(|raw| reloc(Crel::from_rel(raw, endian), false)).collect())
        } else if let Some((entries, _)) = section.crel(endian, data)? {
            let explicit = entries.is_rela();
            // Pushed one by one: the count in a corrupt header must not size an allocation.
            let mut all = Vec::new();
            for raw in entries {
                all.push(reloc(raw?, explicit));
            }
            Ok(all)
        } else {
            Ok(Vec::new())
        }
    }
}

fn string(table: &[u8], offset: u32) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

#[inline]
fn section<S: SectionHeader<Endian = Endianness>>(raw: &S, endian: Endianness) -> Section {
    Section {
        name: raw.sh_name(endian),
        kind: raw.sh_type(endian),
        flags: raw.sh_flags(endian),
        address: Address(raw.sh_addr(endian).into()),
        offset: FileOffset(raw.sh_offset(endian).into()),
        size: raw.sh_size(endian).into(),
        link: raw.sh_link(endian),
        info: raw.sh_info(endian),
        align: raw.sh_addralign(endian).into(),
    }
}

fn segment<P: ProgramHeader<Endian = Endianness>>(raw: &P, endian: Endianness) -> Segment {
    Segment {
        kind: raw.p_type(endian),
        flags: raw.p_flags(endian),
        offset: FileOffset(raw.p_offset(endian).into()),
        address: Address(raw.p_vaddr(endian).into()),
        load_address: Address(raw.p_paddr(endian).into()),
        file_size: raw.p_filesz(endian).into(),
        align: raw.p_align(endian).into(),
    }
}
