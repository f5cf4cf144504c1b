//! The tables of a Mach-O file, turned into neutral items.

use anyhow::{Context, Result};
use object::read::macho::{
    LoadCommandData, LoadCommandVariant, MachHeader, Nlist, Section as _, Segment as _, SymbolTable,
};
use object::{Endianness, LittleEndian as LE, elf, macho};

use super::atoms::Atoms;
use super::{holds_stubs, is_got};
use crate::format::items::{Holds, Traits};
use crate::format::tables::{NO_SYMBOL, Tables};
use crate::format::{
    Address, Binding, FileFormat, FileKind, FileOffset, Heading, Section, SectionIndex, Segment, Symbol, SymbolKind,
};

pub(super) type Header = macho::MachHeader64<LE>;

pub(in crate::format) fn heading(data: &[u8]) -> Option<Heading> {
    let header = Header::parse(data, 0).ok()?;
    header.endian().ok()?;
    let kind = match header.filetype(LE) {
        macho::MH_OBJECT => FileKind::Object,
        macho::MH_EXECUTE if !header.flags(LE).contains(macho::MH_PIE) => FileKind::FixedImage,
        macho::MH_EXECUTE | macho::MH_DYLIB | macho::MH_BUNDLE => FileKind::MovableImage,
        _ => FileKind::Other,
    };
    let machine = match header.cputype(LE) {
        macho::CPU_TYPE_X86_64 => elf::EM_X86_64,
        macho::CPU_TYPE_ARM64 => elf::EM_AARCH64,
        _ => return None,
    };
    Some(Heading { format: FileFormat::MachO, kind, machine, pointer_size: 8, endian: Endianness::Little })
}

pub(super) fn load_commands(data: &[u8]) -> Result<Vec<LoadCommandData<'_, LE>>> {
    Ok(Header::parse(data, 0)?.load_commands(LE, data, 0)?.collect::<Result<_, _>>()?)
}

pub(in crate::format) fn read(data: &[u8], kind: FileKind, wants_symbols: bool) -> Result<(Tables<'_>, Atoms<'_>)> {
    let header = Header::parse(data, 0)?;
    let mut tables = Tables::new();
    let mut raw_sections = Vec::new();
    let mut symbols = SymbolTable::<Header>::default();
    let mut hints: &[u8] = &[];
    let mut entry_offset = 0;
    let mut has_chains = false;
    for command in load_commands(data)? {
        match command.variant()? {
            LoadCommandVariant::Segment64(segment, sections) => {
                for raw in segment.sections(LE, sections)? {
                    let section =
                        neutral_section(&mut tables, raw, segment.initprot(LE).contains(macho::VM_PROT_WRITE));
                    tables.add_section(section);
                    raw_sections.push(raw);
                }
                let (offset, size) = segment.file_range(LE);
                if kind != FileKind::Object && size > 0 && segment.name() != b"__LINKEDIT" {
                    let is_code = segment.initprot(LE).contains(macho::VM_PROT_EXECUTE);
                    tables.linked.segments.push(Segment::loading(
                        Address(segment.vmaddr(LE)),
                        FileOffset(offset),
                        size,
                        is_code,
                    ));
                }
            }
            LoadCommandVariant::Symtab(table) if wants_symbols => symbols = table.symbols(LE, data)?,
            LoadCommandVariant::Uuid(id) => tables.linked.build_id = Some(&id.uuid),
            LoadCommandVariant::EntryPoint(entry) => entry_offset = entry.entryoff.get(LE),
            LoadCommandVariant::LinkeditData(blob) if command.cmd() == macho::LC_LINKER_OPTIMIZATION_HINT => {
                hints = blob.data(LE, data)?;
            }
            _ => has_chains |= command.cmd() == macho::LC_DYLD_CHAINED_FIXUPS,
        }
    }
    for raw in symbols.iter() {
        let symbol =
            if raw.is_stab() { NO_SYMBOL } else { neutral_symbol(&mut tables, raw, raw.name(LE, symbols.strings())?)? };
        tables.symbols.push(symbol);
    }
    if kind == FileKind::Object && wants_symbols {
        let is_divisible = header.flags(LE).contains(macho::MH_SUBSECTIONS_VIA_SYMBOLS);
        let atoms = Atoms::cut(&mut tables, data, raw_sections, symbols.symbols(), is_divisible, hints)?;
        return Ok((tables, atoms));
    }
    let base = tables.linked.segments.first().map_or(Address(0), |first| first.address);
    tables.linked.entry = base + entry_offset;
    tables.linked.is_library = header.filetype(LE) != macho::MH_EXECUTE;
    tables.linked.chain_base = has_chains.then_some(base);
    Ok((tables, Atoms::default()))
}

fn neutral_section<'a>(
    tables: &mut Tables<'a>,
    raw: &'a macho::Section64<LE>,
    is_in_writable_segment: bool,
) -> Section {
    let flags = raw.flags(LE);
    let name = raw.name();
    let kind = raw.section_type(LE);
    let is_literal = matches!(
        kind,
        macho::S_CSTRING_LITERALS
            | macho::S_4BYTE_LITERALS
            | macho::S_8BYTE_LITERALS
            | macho::S_16BYTE_LITERALS
            | macho::S_LITERAL_POINTERS
    );
    let is_linkers_table = matches!(name, b"__eh_frame" | b"__unwind_info" | b"__cfstring")
        || name.starts_with(b"__objc_") && !holds_stubs(name);
    let holds = match kind {
        macho::S_ZEROFILL | macho::S_GB_ZEROFILL | macho::S_THREAD_LOCAL_ZEROFILL => Holds::Zeros,
        macho::S_MOD_INIT_FUNC_POINTERS | macho::S_MOD_TERM_FUNC_POINTERS => Holds::Initializers,
        _ => Holds::ProgramBytes,
    };
    let traits = Traits {
        is_loaded: !flags.contains(macho::S_ATTR_DEBUG)
            && !matches!(raw.segment_name(), b"__DWARF" | b"__LD" | b"__LLVM"),
        is_executable: flags.contains(macho::S_ATTR_PURE_INSTRUCTIONS)
            || flags.contains(macho::S_ATTR_SOME_INSTRUCTIONS),
        // An object has one nameless segment that allows everything.
        is_writable: is_in_writable_segment && raw.segment_name() != b"__TEXT",
        is_thread_local: matches!(
            kind,
            macho::S_THREAD_LOCAL_REGULAR | macho::S_THREAD_LOCAL_ZEROFILL | macho::S_THREAD_LOCAL_VARIABLES
        ),
        // Linkers may turn the pointers to initialisers into offsets.
        is_merged: is_literal || is_linkers_table || is_got(name) || holds == Holds::Initializers,
        is_retained: flags.contains(macho::S_ATTR_NO_DEAD_STRIP),
        is_in_a_group: false,
    };
    Section {
        name: tables.add_name(name),
        address: Address(raw.addr(LE)),
        offset: FileOffset(raw.offset(LE).into()),
        size: raw.size(LE),
        stored_size: raw.size(LE),
        align: 1 << raw.align(LE).min(32),
        holds,
        traits,
        ..Section::NULL
    }
}

fn neutral_symbol<'a>(tables: &mut Tables<'a>, raw: &macho::Nlist64<LE>, name: &'a [u8]) -> Result<Symbol> {
    let mut section = None;
    let mut kind = SymbolKind::Label;
    let is_global = raw.n_type().is_ext();
    if raw.n_type().typ() == macho::N_SECT {
        let holder = if raw.n_sect() > 0 { tables.sections.get(usize::from(raw.n_sect())) } else { None };
        let holder = holder.with_context(|| format!("symbol {} is in no section", name.escape_ascii()))?;
        section = Some(SectionIndex(raw.n_sect().into()));
        // Symbols have no types. Those of the compiler's own start with a letter that no C name gets.
        kind = match name {
            [] | [b'l' | b'L', ..] if !is_global => SymbolKind::Section,
            _ if holder.is_thread_local() => SymbolKind::ThreadLocal,
            _ if !holder.is_executable() => SymbolKind::Data,
            _ if name.starts_with(b"__ldmark_") || raw.n_desc(LE).contains(macho::N_ALT_ENTRY) => SymbolKind::Label,
            _ => SymbolKind::Function,
        };
    }
    let weakness = if section.is_some() { macho::N_WEAK_DEF } else { macho::N_WEAK_REF };
    let binding = match (is_global, raw.n_desc(LE).contains(weakness)) {
        (false, _) => Binding::Local,
        (true, true) => Binding::Weak,
        (true, false) => Binding::Global,
    };
    Ok(Symbol { name: tables.add_name(name), value: raw.n_value(LE), size: 0, section, binding, kind })
}
