//! The tables of one ELF class, 32-bit or 64-bit, turned into the items that both classes share.

use anyhow::{Result, bail};
use object::read::elf::{Crel, Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{Endianness, elf};

use super::ElfFields;
use crate::format::items::{Holds, Traits};
use crate::format::{
    Address, Binding, FileFormat, FileKind, FileOffset, Group, Heading, Reloc, Section, SectionIndex, Segment, Symbol,
    SymbolIndex, SymbolKind,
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
        let elf = ElfFields {
            kind: raw.sh_type(endian),
            flags: raw.sh_flags(endian),
            link: raw.sh_link(endian),
            info: raw.sh_info(endian),
        };
        Some(Section {
            name: raw.sh_name(endian),
            address: Address(raw.sh_addr(endian).into()),
            offset: FileOffset(raw.sh_offset(endian).into()),
            size: raw.sh_size(endian).into(),
            stored_size: raw.sh_size(endian).into(),
            align: raw.sh_addralign(endian).into(),
            holds: match elf.kind {
                elf::SHT_PROGBITS => Holds::ProgramBytes,
                elf::SHT_NOBITS => Holds::Zeros,
                elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY => Holds::Initializers,
                _ => Holds::Table,
            },
            traits: Traits {
                is_loaded: elf.flags.contains(elf::SHF_ALLOC),
                is_executable: elf.flags.contains(elf::SHF_EXECINSTR),
                is_writable: elf.flags.contains(elf::SHF_WRITE),
                is_thread_local: elf.flags.contains(elf::SHF_TLS),
                is_merged: elf.flags.contains(elf::SHF_MERGE),
                is_in_a_group: elf.flags.contains(elf::SHF_GROUP),
                is_retained: elf.flags.contains(elf::SHF_GNU_RETAIN),
            },
            elf,
        })
    }

    /// For each section, the section that holds its relocations.
    pub fn relocation_tables(&self) -> Result<Vec<Option<SectionIndex>>> {
        let mut tables = vec![None; self.sections.len()];
        for (index, raw) in self.sections.enumerate().skip(1) {
            if matches!(raw.sh_type(self.endian), elf::SHT_REL | elf::SHT_RELA | elf::SHT_CREL) {
                let Some(entry) = tables.get_mut(raw.sh_info(self.endian) as usize) else {
                    bail!("section {index} relocates a section that does not exist");
                };
                *entry = Some(SectionIndex(index.0 as u32));
            }
        }
        Ok(tables)
    }

    pub fn groups(&self, data: &'a [u8]) -> Vec<Group> {
        let mut groups = Vec::new();
        for raw in self.sections.iter() {
            if let Ok(Some((flags, members))) = raw.group(self.endian, data)
                && flags.contains(elf::GRP_COMDAT)
            {
                groups.push(Group {
                    signature: SymbolIndex(raw.sh_info(self.endian)),
                    sections: members.iter().map(|member| SectionIndex(member.get(self.endian))).collect(),
                });
            }
        }
        groups
    }

    /// A static PIE has no interpreter, so only this flag tells it from a shared library.
    pub fn has_pie_flag(&self, data: &'a [u8]) -> bool {
        let segments = self.file.program_headers(self.endian, data).unwrap_or_default();
        let mut entries = segments.iter().filter_map(|raw| raw.dynamic(self.endian, data).ok().flatten()).flatten();
        entries
            .any(|entry| entry.d_tag(self.endian) == elf::DT_FLAGS_1 && entry.val(self.endian) & elf::DF_1_PIE.0 != 0)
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

/// `None` if `data` does not start with a file header of this class.
pub(in crate::format) fn heading<H: FileHeader<Endian = Endianness>>(data: &[u8]) -> Option<Heading> {
    let file = H::parse(data).ok()?;
    let endian = file.endian().ok()?;
    let kind = match file.e_type(endian) {
        elf::ET_REL => FileKind::Object,
        elf::ET_EXEC => FileKind::FixedImage,
        elf::ET_DYN => FileKind::MovableImage,
        _ => FileKind::Other,
    };
    Some(Heading {
        format: FileFormat::Elf,
        kind,
        machine: file.e_machine(endian),
        pointer_size: if file.is_type_64() { 8 } else { 4 },
        endian,
    })
}

#[inline]
fn without_addend(raw: Crel) -> Reloc {
    Reloc { offset: raw.r_offset, kind: raw.r_type, symbol: SymbolIndex(raw.r_sym), addend: None }
}

#[inline]
fn with_addend(raw: Crel) -> Reloc {
    Reloc { addend: Some(raw.r_addend), ..without_addend(raw) }
}
