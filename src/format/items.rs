//! Sections, symbols, relocations and segments in one shape for every ELF class.

use std::fmt;
use std::ops::{Add, Range};

use bytemuck::{Pod, Zeroable};
use object::elf;

/// A link-time virtual address. Like the CPU's, its arithmetic wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    /// The address `distance` bytes away, in either direction.
    pub fn offset(self, distance: i64) -> Address {
        Address(self.0.wrapping_add_signed(distance))
    }

    /// How far this address is past `base`; huge when it lies before.
    pub fn since(self, base: Address) -> u64 {
        self.0.wrapping_sub(base.0)
    }
}

impl Add<u64> for Address {
    type Output = Address;

    fn add(self, distance: u64) -> Address {
        Address(self.0.wrapping_add(distance))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// A position in a linked file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct FileOffset(pub u64);

/// A section's position in its file's table of section headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectionIndex(pub u32);

impl SectionIndex {
    /// The empty entry that starts every table of sections.
    pub const NULL: SectionIndex = SectionIndex(0);

    /// For indexing a slice that has an element for each section.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for SectionIndex {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A symbol's position in its file's symbol table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SymbolIndex(pub u32);

impl SymbolIndex {
    /// The empty entry that starts every symbol table. A relocation that needs no symbol refers to it.
    pub const NULL: SymbolIndex = SymbolIndex(0);

    /// For indexing a slice that has an element for each symbol.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for SymbolIndex {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Section {
    /// An offset in the table of section names; see `Binary::section_name`.
    pub name: u32,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub address: Address,
    pub offset: FileOffset,
    pub size: u64,
    /// `sh_link` and `sh_info`, whose meanings depend on `kind`.
    pub link: u32,
    pub info: u32,
    pub align: u64,
}

impl Section {
    pub fn is_loaded(&self) -> bool {
        self.flags.contains(elf::SHF_ALLOC)
    }

    pub fn is_code(&self) -> bool {
        self.flags.contains(elf::SHF_ALLOC | elf::SHF_EXECINSTR) && self.has_bytes()
    }

    pub fn is_initializer_array(&self) -> bool {
        matches!(self.kind, elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY)
    }

    pub fn has_bytes(&self) -> bool {
        self.kind != elf::SHT_NOBITS
    }

    pub fn contains(&self, address: Address) -> bool {
        address.since(self.address) < self.size
    }

    pub fn range(&self) -> Range<Address> {
        self.address..self.address + self.size
    }
}

/// Where several symbols name one place, the earliest binding here gives the best name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    Global,
    Weak,
    Local,
}

/// Where several symbols name one place, the earliest kind here gives the best name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    Function,
    /// A function that picks an implementation at load time; references to it go through a stub.
    Resolver,
    Data,
    Label,
    ThreadLocal,
    Section,
    File,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// An offset in the table of symbol names; see `Binary::symbol_name`.
    pub name: u32,
    pub value: u64,
    pub size: u64,
    /// Absent for undefined, absolute and common symbols.
    pub section: Option<SectionIndex>,
    pub binding: Binding,
    pub kind: SymbolKind,
}

impl Symbol {
    pub fn is_function(&self) -> bool {
        matches!(self.kind, SymbolKind::Function | SymbolKind::Resolver)
    }

    /// Whether an object defines it outside every section: as common, with its alignment for a value, or as absolute.
    pub fn is_common_or_absolute(&self) -> bool {
        self.section.is_none() && self.value != 0
    }

    /// Whether it names a place in a section, rather than the section or a source file.
    pub fn names_a_place(&self) -> bool {
        self.section.is_some() && !matches!(self.kind, SymbolKind::Section | SymbolKind::File)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reloc {
    pub offset: u64,
    pub kind: elf::RelocationType,
    pub symbol: SymbolIndex,
    /// Absent when the addend is stored in the relocated field.
    pub addend: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub kind: elf::ProgramType,
    pub flags: elf::ProgramFlags,
    pub offset: FileOffset,
    pub address: Address,
    pub load_address: Address,
    pub file_size: u64,
    pub align: u64,
}

/// One entry of a note section.
#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    pub owner: &'a [u8],
    /// Each owner numbers its own kinds.
    pub kind: u32,
    pub contents: &'a [u8],
}
