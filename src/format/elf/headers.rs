//! The tables of one ELF class, 32-bit or 64-bit, turned into the items that both classes share.

use anyhow::Result;
use object::read::elf::{Crel, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{Endianness, elf};

use crate::format::{
    Address, Binding, FileOffset, Reloc, Section, SectionIndex, Segment, Symbol, SymbolIndex, SymbolKind,
};

pub(in crate::format) struct Headers<'a, H: FileHeader> {
    pub file: &'a H,
    pub sections: SectionTable<'a, H>,
    pub symbols: SymbolTable<'a, H>,
    pub endian: Endianness,
}

impl<'a, H: FileHeader<Endian = Endianness>> Headers<'a, H> {
    /// `symbol_table` is the type of the section to take symbols from, if any are wanted.
    pub fn parse(data: &'a [u8], symbol_table: Option<elf::SectionType>) -> Result<Self> {
        let file = H::parse(data)?;
        let endian = file.endian()?;
        let sections = file.sections(endian, data)?;
        let symbols = match symbol_table {
            Some(kind) => sections.symbols(endian, data, kind)?,
            None => SymbolTable::default(),
        };
        Ok(Headers { file, sections, symbols, endian })
    }

    /// The section that holds the names of sections.
    pub fn section_names(&self, data: &'a [u8]) -> Option<SectionIndex> {
        self.file.shstrndx(self.endian, data).ok().map(SectionIndex)
    }

    /// The section that holds the names of symbols.
    pub fn symbol_names(&self) -> SectionIndex {
        SectionIndex(self.symbols.string_section().0 as u32)
    }

    #[inline(always)]
    pub fn section(&self, index: SectionIndex) -> Option<Section> {
        let endian = self.endian;
        let raw = self.sections.iter().as_slice().get(index.index())?;
        Some(Section {
            name: raw.sh_name(endian),
            kind: raw.sh_type(endian),
            flags: raw.sh_flags(endian),
            address: Address(raw.sh_addr(endian).into()),
            offset: FileOffset(raw.sh_offset(endian).into()),
            size: raw.sh_size(endian).into(),
            link: raw.sh_link(endian),
            info: raw.sh_info(endian),
            align: raw.sh_addralign(endian).into(),
        })
    }

    #[inline(always)]
    pub fn symbol(&self, index: SymbolIndex) -> Option<Symbol> {
        let endian = self.endian;
        let raw = self.symbols.symbols().get(index.index())?;
        let section = match self.symbols.symbol_section(endian, raw, object::SymbolIndex(index.index())) {
            Ok(Some(section)) if section.0 < self.sections.len() => Some(SectionIndex(section.0 as u32)),
            _ => None,
        };
        let binding = match raw.st_bind() {
            elf::STB_LOCAL => Binding::Local,
            elf::STB_GLOBAL => Binding::Global,
            _ => Binding::Weak,
        };
        let kind = match raw.st_type() {
            elf::STT_FUNC => SymbolKind::Function,
            elf::STT_GNU_IFUNC => SymbolKind::Resolver,
            elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Data,
            elf::STT_TLS => SymbolKind::ThreadLocal,
            elf::STT_SECTION => SymbolKind::Section,
            elf::STT_FILE => SymbolKind::File,
            _ => SymbolKind::Label,
        };
        Some(Symbol {
            name: raw.st_name(endian),
            value: raw.st_value(endian).into(),
            size: raw.st_size(endian).into(),
            section,
            binding,
            kind,
        })
    }

    pub fn append_relocations(&self, index: SectionIndex, data: &'a [u8], relocs: &mut Vec<Reloc>) -> Result<()> {
        let endian = self.endian;
        let section = self.sections.section(object::SectionIndex(index.index()))?;
        if let Some((entries, _)) = section.rela(endian, data)? {
            // ELF lays out `r_info` differently for this one machine and byte order.
            let is_mips64el = self.file.is_mips64el(endian);
            relocs.extend(entries.iter().map(|raw| with_addend(Crel::from_rela(raw, endian, is_mips64el))));
        } else if let Some((entries, _)) = section.rel(endian, data)? {
            relocs.extend(entries.iter().map(|raw| without_addend(Crel::from_rel(raw, endian))));
        } else if let Some((entries, _)) = section.crel(endian, data)? {
            let has_addends = entries.is_rela();
            // Pushed one by one: the count in a corrupt header must not size an allocation.
            for raw in entries {
                relocs.push(if has_addends { with_addend(raw?) } else { without_addend(raw?) });
            }
        }
        Ok(())
    }

    pub fn segments(&self, data: &'a [u8]) -> Result<Vec<Segment>> {
        let endian = self.endian;
        let mut segments = Vec::new();
        for raw in self.file.program_headers(endian, data)? {
            segments.push(Segment {
                kind: raw.p_type(endian),
                flags: raw.p_flags(endian),
                offset: FileOffset(raw.p_offset(endian).into()),
                address: Address(raw.p_vaddr(endian).into()),
                load_address: Address(raw.p_paddr(endian).into()),
                file_size: raw.p_filesz(endian).into(),
                align: raw.p_align(endian).into(),
            });
        }
        Ok(segments)
    }
}

#[inline]
fn without_addend(raw: Crel) -> Reloc {
    Reloc { offset: raw.r_offset, kind: raw.r_type, symbol: SymbolIndex(raw.r_sym), addend: None }
}

#[inline]
fn with_addend(raw: Crel) -> Reloc {
    Reloc { addend: Some(raw.r_addend), ..without_addend(raw) }
}
