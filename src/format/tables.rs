//! A file whose tables are read whole into neutral items.
//!
//! ELF's entries can be turned into items one at a time. COFF's and Mach-O's cannot: a COMDAT group is spread over
//! several symbols, and a Mach-O section has to be cut at each of its symbols.

use super::items::{Address, Binding, Group, Section, SectionIndex, Segment, Symbol, SymbolIndex, SymbolKind};

pub(super) struct Tables<'a> {
    /// As in ELF, each of these starts with an empty entry.
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
    /// What the `name` of a section or a symbol is a position in.
    pub names: Vec<&'a [u8]>,
    pub groups: Vec<Group>,
    pub linked: Linked<'a>,
}

/// What only a linked file has.
#[derive(Default)]
pub(super) struct Linked<'a> {
    pub segments: Vec<Segment>,
    pub entry: Address,
    pub is_library: bool,
    pub build_id: Option<&'a [u8]>,
    /// The path of a debug file that was written with it, and that has the same build ID.
    pub debug_file: Option<&'a [u8]>,
    /// The address that pointers count from, if they are stored as links in the loader's chain of fixups.
    pub chain_base: Option<Address>,
}

impl<'a> Tables<'a> {
    pub fn new() -> Tables<'a> {
        Tables {
            sections: vec![Section::NULL],
            symbols: vec![NO_SYMBOL],
            names: vec![b""],
            groups: Vec::new(),
            linked: Linked::default(),
        }
    }

    pub fn add_name(&mut self, name: &'a [u8]) -> u32 {
        self.names.push(name);
        self.names.len() as u32 - 1
    }

    pub fn add_section(&mut self, section: Section) -> SectionIndex {
        self.sections.push(section);
        SectionIndex(self.sections.len() as u32 - 1)
    }

    pub fn add_group(&mut self, group: Group) {
        for index in &group.sections {
            self.sections[index.index()].traits.is_in_a_group = true;
        }
        self.groups.push(group);
    }

    pub fn name(&self, name: u32) -> &'a [u8] {
        self.names.get(name as usize).copied().unwrap_or_default()
    }
}

/// Fills the place of an entry that names nothing, so that the others keep their numbers.
pub(super) const NO_SYMBOL: Symbol =
    Symbol { name: 0, value: 0, size: 0, section: None, binding: Binding::Local, kind: SymbolKind::Section };

/// A relocation in its own format's terms. Each CPU's tables in `arch/` turn it into a [`Reloc`](super::Reloc).
#[derive(Clone, Copy, Debug)]
pub struct NativeReloc {
    pub offset: u64,
    pub kind: u16,
    pub target: NativeTarget,
    /// The size of the field in bytes, where the entry gives one.
    pub size: u8,
}

#[derive(Clone, Copy, Debug)]
pub enum NativeTarget {
    Symbol(SymbolIndex),
    /// Mostly the number of the section in which the field's own value lies.
    Number(u32),
}
