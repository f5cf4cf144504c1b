//! The tables of a COFF object or a PE file, turned into neutral items.

use anyhow::{Context, Result, bail, ensure};
use object::read::coff::{CoffHeader, SectionTable, Symbol as _, SymbolTable};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, PeFile64};
use object::{Endianness, LittleEndian as LE, Object as _, elf, pe};

use super::{SECOND_NAME_PREFIX, is_rebuilt, stem};
use crate::format::items::{Holds, Traits};
use crate::format::tables::{NO_SYMBOL, NativeReloc, NativeTarget, Tables};
use crate::format::{
    Address, Binding, FileFormat, FileKind, FileOffset, Group, Heading, Section, SectionIndex, Segment, Symbol,
    SymbolIndex, SymbolKind,
};

/// For each section, its relocations.
#[derive(Default)]
pub(in crate::format) struct Relocations<'a>(Vec<&'a [pe::ImageRelocation]>);

impl Relocations<'_> {
    pub fn exist_for(&self, section: SectionIndex) -> bool {
        self.0.get(section.index()).is_some_and(|entries| !entries.is_empty())
    }

    pub fn of(&self, section: SectionIndex) -> Vec<NativeReloc> {
        let entries = self.0.get(section.index()).copied().unwrap_or_default().iter();
        let native = entries.map(|raw| NativeReloc {
            offset: raw.virtual_address.get(LE).into(),
            kind: raw.typ.get(LE).0,
            target: NativeTarget::Symbol(symbol_index(raw.symbol_table_index.get(LE) as usize)),
            size: 0,
        });
        native.collect()
    }
}

fn symbol_index(raw: usize) -> SymbolIndex {
    SymbolIndex((raw as u32).saturating_add(1))
}

pub(in crate::format) fn heading(data: &[u8]) -> Option<Heading> {
    let (machine, kind) = if data.starts_with(b"MZ") {
        let mut offset = pe::ImageDosHeader::parse(data).ok()?.nt_headers_offset().into();
        let (headers, _) = pe::ImageNtHeaders64::parse(data, &mut offset).ok()?;
        let is_movable =
            headers.optional_header().dll_characteristics().contains(pe::IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE)
                || headers.file_header().characteristics().contains(pe::IMAGE_FILE_DLL);
        (headers.file_header().machine(), if is_movable { FileKind::MovableImage } else { FileKind::FixedImage })
    } else if let Ok(header) = pe::AnonObjectHeaderBigobj::parse(data, &mut 0) {
        (header.machine(), FileKind::Object)
    } else {
        // An object has no magic number but its machine.
        (pe::ImageFileHeader::parse(data, &mut 0).ok()?.machine(), FileKind::Object)
    };
    let machine = match machine {
        pe::IMAGE_FILE_MACHINE_AMD64 => elf::EM_X86_64,
        pe::IMAGE_FILE_MACHINE_ARM64 => elf::EM_AARCH64,
        _ => return None,
    };
    Some(Heading { format: FileFormat::Coff, kind, machine, pointer_size: 8, endian: Endianness::Little })
}

pub(in crate::format) fn read(
    data: &[u8],
    kind: FileKind,
    wants_symbols: bool,
) -> Result<(Tables<'_>, Relocations<'_>)> {
    if kind != FileKind::Object {
        Ok((read_image(data, wants_symbols)?, Relocations::default()))
    } else if pe::AnonObjectHeaderBigobj::parse(data, &mut 0).is_ok() {
        read_object::<pe::AnonObjectHeaderBigobj>(data, wants_symbols)
    } else {
        read_object::<pe::ImageFileHeader>(data, wants_symbols)
    }
}

fn read_object<H: CoffHeader>(data: &[u8], wants_symbols: bool) -> Result<(Tables<'_>, Relocations<'_>)> {
    let mut offset = 0;
    let header = H::parse(data, &mut offset)?;
    let sections = header.sections(data, offset)?;
    let symbols = header.symbols(data)?;
    let mut tables = Tables::new();
    let mut relocations = vec![&[][..]];
    for raw in sections.iter() {
        let section = neutral_section(&mut tables, raw, raw.name(symbols.strings())?);
        let size = raw.size_of_raw_data.get(LE).into();
        tables.add_section(Section { size, stored_size: size, align: raw.coff_alignment(), ..section });
        relocations.push(if raw.number_of_relocations.get(LE) == 0 { &[] } else { raw.coff_relocations(data)? });
    }
    if wants_symbols {
        add_symbols(&mut tables, &symbols)?;
        add_weak_definitions(&mut tables, &symbols)?;
        add_groups(&mut tables, &sections, &symbols)?;
    }
    Ok((tables, Relocations(relocations)))
}

fn read_image(data: &[u8], wants_symbols: bool) -> Result<Tables<'_>> {
    let file = PeFile64::parse(data)?;
    let headers = file.nt_headers();
    let optional = headers.optional_header();
    let base = Address(optional.image_base());
    let symbols = headers.symbols(data).unwrap_or_default();
    let mut tables = Tables::new();
    tables.linked.segments.push(Segment::loading(base, FileOffset(0), optional.size_of_headers().into(), false));
    for raw in file.section_table().iter() {
        let name = raw.name(symbols.strings()).unwrap_or(raw.raw_name());
        let (_, stored_size) = raw.pe_file_range();
        let section = Section {
            address: base + raw.virtual_address.get(LE).into(),
            size: raw.virtual_size.get(LE).into(),
            stored_size: stored_size.into(),
            align: optional.section_alignment().into(),
            ..neutral_section(&mut tables, raw, name)
        };
        tables.add_section(section);
        if section.is_loaded() && section.has_bytes() {
            let segment = Segment::loading(section.address, section.offset, section.stored_size, section.is_code());
            tables.linked.segments.push(segment);
        }
    }
    tables.linked.entry = base + optional.address_of_entry_point().into();
    tables.linked.is_library = headers.file_header().characteristics().contains(pe::IMAGE_FILE_DLL);
    if let Ok(Some(code_view)) = file.pdb_info() {
        // The record is a signature, the GUID, the age, and then the path.
        let end = code_view.path().as_ptr().addr() - data.as_ptr().addr();
        let path = &data[end..][..code_view.path().len()];
        tables.linked.build_id = data.get(end.saturating_sub(20)..end);
        tables.linked.debug_file = (!path.is_empty()).then_some(path);
    }
    if wants_symbols {
        add_symbols(&mut tables, &symbols)?;
    }
    Ok(tables)
}

/// With no address, size or alignment, which an object and a linked file store differently.
fn neutral_section<'a>(tables: &mut Tables<'a>, raw: &pe::ImageSectionHeader, name: &'a [u8]) -> Section {
    let flags = raw.characteristics.get(LE);
    let is_executable = flags.contains(pe::IMAGE_SCN_MEM_EXECUTE) || flags.contains(pe::IMAGE_SCN_CNT_CODE);
    let is_for_the_linker = flags.contains(pe::IMAGE_SCN_LNK_REMOVE) || flags.contains(pe::IMAGE_SCN_LNK_INFO);
    // A driver's start-up code is discardable too, but it does get loaded.
    let is_for_tools = flags.contains(pe::IMAGE_SCN_MEM_DISCARDABLE) && !is_executable;
    let holds = if raw.pointer_to_raw_data.get(LE) == 0 && !is_executable {
        Holds::Zeros
    } else if matches!(stem(name), b".CRT" | b".ctors" | b".dtors") {
        Holds::Initializers
    } else if is_rebuilt(name) {
        Holds::Table
    } else {
        Holds::ProgramBytes
    };
    let traits = Traits {
        is_loaded: !is_for_the_linker && !is_for_tools,
        is_executable,
        is_writable: flags.contains(pe::IMAGE_SCN_MEM_WRITE),
        is_thread_local: stem(name) == b".tls",
        is_merged: is_rebuilt(name),
        ..Traits::default()
    };
    let offset = FileOffset(raw.pointer_to_raw_data.get(LE).into());
    Section { name: tables.add_name(name), offset, holds, traits, ..Section::NULL }
}

fn add_symbols<'a, H: CoffHeader>(tables: &mut Tables<'a>, symbols: &SymbolTable<'a, &'a [u8], H>) -> Result<()> {
    tables.symbols.resize(symbols.len() + 1, NO_SYMBOL);
    for (index, raw) in symbols.iter() {
        let name = if raw.has_aux_file_name() {
            symbols.aux_file_name(index, raw.number_of_aux_symbols())?
        } else {
            raw.name(symbols.strings())?
        };
        let section = raw.section().map(|section| SectionIndex(section.0 as u32));
        let holder = section.map(|section| tables.sections.get(section.index()).copied());
        let holder =
            holder.map(|holder| holder.with_context(|| format!("symbol {index} is in no section"))).transpose()?;
        let is_generated = raw.has_aux_section() || name.is_empty();
        let is_second_name = holder.is_some() && name.starts_with(SECOND_NAME_PREFIX);
        let kind = match holder {
            _ if raw.has_aux_file_name() => SymbolKind::File,
            _ if is_generated => SymbolKind::Section,
            _ if is_second_name => SymbolKind::Label,
            // GNU as adds an entry to a file's first function. If that is static, lld then leaves it out of its map, as it
            // does a label.
            _ if raw.storage_class() == pe::IMAGE_SYM_CLASS_STATIC && raw.number_of_aux_symbols() > 0 => {
                SymbolKind::Label
            }
            _ if raw.derived_type() == pe::IMAGE_SYM_DTYPE_FUNCTION => SymbolKind::Function,
            Some(holder) if holder.is_thread_local() => SymbolKind::ThreadLocal,
            Some(holder) if !holder.is_executable() => SymbolKind::Data,
            _ => SymbolKind::Label,
        };
        let binding = match raw.storage_class() {
            pe::IMAGE_SYM_CLASS_EXTERNAL if !is_generated && !is_second_name => Binding::Global,
            pe::IMAGE_SYM_CLASS_WEAK_EXTERNAL => Binding::Weak,
            _ => Binding::Local,
        };
        let value = holder.map_or(Address(0), |holder| holder.address) + raw.value().into();
        let symbol = Symbol { name: tables.add_name(name), value: value.0, size: 0, section, binding, kind };
        tables.symbols[symbol_index(index.0).index()] = symbol;
    }
    Ok(())
}

/// An object writes a weak definition as a reference, with a symbol to fall back on. GNU ld copies one such entry to its
/// output, and not always that of the definition which won.
fn add_weak_definitions<'a, H: CoffHeader>(tables: &mut Tables, symbols: &SymbolTable<'a, &'a [u8], H>) -> Result<()> {
    for (index, _) in symbols.iter().filter(|(_, raw)| raw.has_aux_weak_external()) {
        let weak = symbol_index(index.0);
        let fallback = symbol_index(symbols.aux_weak_external(index)?.default_symbol().0);
        let Some(&Symbol { section: Some(section), value, .. }) = tables.symbols.get(fallback.index()) else {
            continue;
        };
        let kind = if tables.sections[section.index()].is_code() { SymbolKind::Function } else { SymbolKind::Data };
        let symbol = &mut tables.symbols[weak.index()];
        *symbol = Symbol { section: Some(section), value, kind, ..*symbol };
    }
    Ok(())
}

/// A COMDAT section competes under the name of the first symbol in it, after its own. Others may be tied to it.
fn add_groups<'a, H: CoffHeader>(
    tables: &mut Tables,
    sections: &SectionTable,
    symbols: &SymbolTable<'a, &'a [u8], H>,
) -> Result<()> {
    #[derive(Clone)]
    enum State {
        Plain,
        AwaitsSignature,
        Leads(SymbolIndex, Vec<SectionIndex>),
    }
    let mut states = vec![State::Plain; tables.sections.len()];
    let mut ties = Vec::new();
    for (index, raw) in symbols.iter() {
        let Some(section) = raw.section() else { continue };
        let own = SectionIndex(section.0 as u32);
        if !raw.has_aux_section() {
            if matches!(states[own.index()], State::AwaitsSignature) {
                let is_shared = raw.storage_class() == pe::IMAGE_SYM_CLASS_EXTERNAL;
                states[own.index()] =
                    if is_shared { State::Leads(symbol_index(index.0), vec![own]) } else { State::Plain };
            }
        } else if sections.section(section)?.characteristics.get(LE).contains(pe::IMAGE_SCN_LNK_COMDAT) {
            let aux = symbols.aux_section(index)?;
            match aux.selection {
                // `-ffunction-sections` uses this kind, since only a COMDAT section can be collected.
                pe::IMAGE_COMDAT_SELECT_NODUPLICATES => {}
                pe::IMAGE_COMDAT_SELECT_ASSOCIATIVE => {
                    let high = if H::is_type_bigobj() { aux.high_number.get(LE) } else { 0 };
                    ties.push((own, usize::from(aux.number.get(LE)) | usize::from(high) << 16));
                }
                _ => states[own.index()] = State::AwaitsSignature,
            }
        }
    }
    for (section, leader) in ties {
        ensure!(leader != section.index(), "section {section} is tied to itself");
        match states.get_mut(leader) {
            Some(State::Leads(_, members)) => members.push(section),
            Some(_) => {}
            None => bail!("section {section} is tied to one that does not exist"),
        }
    }
    for state in states {
        if let State::Leads(signature, sections) = state {
            tables.add_group(Group { signature, sections });
        }
    }
    Ok(())
}
