//! A linker for x86-64 that does exactly what a test says: these sections, in this order, with these symbols.

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::write::{Object, Relocation, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf,
};

/// Where the output's code starts, in memory and in the file.
pub const TEXT: u64 = 0x1000;
/// The room that each section gets.
pub const STRIDE: u64 = 0x40;

/// A function in a section of its own.
#[derive(Clone)]
pub struct Function {
    pub name: &'static str,
    pub is_global: bool,
    /// Its first instructions. Functions with the same filler and number of calls have the same bytes.
    pub filler: u8,
    /// Functions of the same object.
    pub calls: Vec<&'static str>,
}

impl Function {
    pub fn global(name: &'static str, filler: u8) -> Function {
        Function { name, is_global: true, filler, calls: Vec::new() }
    }

    pub fn local(name: &'static str, filler: u8) -> Function {
        Function { is_global: false, ..Function::global(name, filler) }
    }

    pub fn calling(mut self, callee: &'static str) -> Function {
        self.calls.push(callee);
        self
    }

    /// With the offset of each call's field.
    fn code(&self) -> (Vec<u8>, Vec<u64>) {
        const MOVE_TO_EAX: u8 = 0xb8;
        const CALL: u8 = 0xe8;
        const RETURN: u8 = 0xc3;
        let mut code = [MOVE_TO_EAX, self.filler, 1, 2, 3].repeat(6);
        let mut fields = Vec::new();
        for _ in &self.calls {
            fields.push(code.len() as u64 + 1);
            code.extend([CALL, 0, 0, 0, 0]);
        }
        code.push(RETURN);
        (code, fields)
    }
}

/// An object whose sections are `.text.NAME`.
pub fn compile(functions: &[Function]) -> Vec<u8> {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let mut sections = Vec::new();
    for function in functions {
        let (code, _) = function.code();
        let section = object.add_section(Vec::new(), format!(".text.{}", function.name).into(), SectionKind::Text);
        object.append_section_data(section, &code, 16);
        object.add_symbol(Symbol {
            name: function.name.into(),
            value: 0,
            size: code.len() as u64,
            kind: SymbolKind::Text,
            scope: if function.is_global { SymbolScope::Dynamic } else { SymbolScope::Compilation },
            weak: false,
            section: SymbolSection::Section(section),
            flags: SymbolFlags::None,
        });
        sections.push(section);
    }
    for (function, section) in functions.iter().zip(sections) {
        let (_, fields) = function.code();
        for (callee, offset) in function.calls.iter().zip(fields) {
            let symbol = object.symbol_id(callee.as_bytes()).unwrap();
            let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_PLT32 };
            object.add_relocation(section, Relocation { offset, symbol, addend: -4, flags }).unwrap();
        }
    }
    object.write().unwrap()
}

/// One function of the output.
pub struct Linked {
    pub function: Function,
    /// For each call, the position in the output of what it reaches.
    pub targets: Vec<usize>,
}

pub fn address(position: usize) -> u64 {
    TEXT + STRIDE * position as u64
}

/// A program that starts at its first function.
pub fn link(functions: &[Linked], has_symbols: bool) -> Vec<u8> {
    const BREAKPOINT: u8 = 0xcc;
    let mut text = Vec::new();
    for (position, linked) in functions.iter().enumerate() {
        let (mut code, fields) = linked.function.code();
        for (field, target) in fields.into_iter().zip(&linked.targets) {
            let distance = address(*target).wrapping_sub(address(position) + field + 4) as u32;
            code[field as usize..][..4].copy_from_slice(&distance.to_le_bytes());
        }
        code.resize(STRIDE as usize, BREAKPOINT);
        text.extend(code);
    }
    let mut named: Vec<(usize, &Function)> = functions.iter().map(|linked| &linked.function).enumerate().collect();
    named.sort_by_key(|(_, function)| function.is_global);
    write_program(&text, if has_symbols { &named } else { &[] })
}

/// `named` has the local functions first.
fn write_program(text: &[u8], named: &[(usize, &Function)]) -> Vec<u8> {
    let size = text.len() as u64;
    let mut file = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut file);
    writer.reserve_file_header();
    writer.reserve_program_headers(1);
    writer.reserve_until(TEXT);
    writer.reserve(size, 1);
    let text_name = writer.add_section_name(b".text");
    let text_index = writer.reserve_section_index();
    let mut symbols = Vec::new();
    if !named.is_empty() {
        let source = Sym {
            section: None,
            st_name: 0,
            st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_FILE),
            st_other: Default::default(),
            st_shndx: elf::SHN_ABS,
            st_value: 0,
            st_size: 0,
        };
        symbols.push((writer.add_string(b"a.c"), source.clone()));
        writer.reserve_symbol_index(None);
        for (position, function) in named {
            let binding = if function.is_global { elf::STB_GLOBAL } else { elf::STB_LOCAL };
            let symbol = Sym {
                section: Some(text_index.0),
                st_info: elf::SymbolInfo::new(binding, elf::STT_FUNC),
                st_value: address(*position),
                st_size: function.code().0.len() as u64,
                ..source
            };
            symbols.push((writer.add_string(function.name.as_bytes()), symbol));
            writer.reserve_symbol_index(Some(text_index));
        }
        writer.reserve_symtab_section_index();
        writer.reserve_symtab();
        writer.reserve_strtab_section_index();
        writer.reserve_strtab().unwrap();
    }
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab().unwrap();
    writer.reserve_section_headers();

    let header = FileHeader { e_type: elf::ET_EXEC, e_machine: elf::EM_X86_64, e_entry: TEXT, ..FileHeader::default() };
    writer.write_file_header(&header).unwrap();
    writer.write_align_program_headers();
    writer.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: TEXT,
        p_vaddr: TEXT,
        p_paddr: TEXT,
        p_filesz: size,
        p_memsz: size,
        p_align: TEXT,
    });
    writer.pad_until(TEXT);
    writer.write(text);
    if !symbols.is_empty() {
        writer.write_null_symbol();
        for (name, symbol) in &symbols {
            writer.write_symbol(&Sym { st_name: writer.string_offset(Some(*name)), ..*symbol });
        }
        writer.write_strtab();
    }
    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_section_header(&SectionHeader {
        sh_name: writer.section_name_offset(Some(text_name)),
        sh_type: elf::SHT_PROGBITS,
        sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        sh_addr: TEXT,
        sh_offset: TEXT,
        sh_size: size,
        sh_addralign: 16,
        ..SectionHeader::default()
    });
    if !symbols.is_empty() {
        writer.write_symtab_section_header(2 + named.iter().filter(|(_, function)| !function.is_global).count() as u32);
        writer.write_strtab_section_header();
    }
    writer.write_shstrtab_section_header();
    file
}
