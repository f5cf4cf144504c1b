//! Sections, symbols, relocations and segments in one shape for every file format.

use std::fmt;
use std::ops::{Add, Range};

use bytemuck::{Pod, Zeroable};
use object::elf;

use super::elf::ElfFields;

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

/// The unit that a linker moves whole, or a part of a linked file that holds such units.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Section {
    /// What `Binary::section_name` looks up.
    pub(super) name: u32,
    pub address: Address,
    pub offset: FileOffset,
    pub size: u64,
    /// How much of it is in the file, if any is. A PE section can end in zeros that are not.
    pub stored_size: u64,
    pub align: u64,
    pub(super) holds: Holds,
    pub(super) traits: Traits,
    /// For the readers in `elf/`, and the parts of ldmark that serve only that format.
    pub(super) elf: ElfFields,
}

/// What a section's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holds {
    /// Whatever the program put there, code or data.
    ProgramBytes,
    /// Zeros that take no room in the file.
    Zeros,
    /// Pointers to the functions that run at start-up or exit.
    Initializers,
    /// A table of the file format's own.
    Table,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Traits {
    pub is_loaded: bool,
    pub is_executable: bool,
    pub is_writable: bool,
    pub is_thread_local: bool,
    /// The linker splits it into constants, and keeps one of each.
    pub is_merged: bool,
    pub is_in_a_group: bool,
    /// The linker keeps it even if nothing refers to it.
    pub is_retained: bool,
}

impl Section {
    pub(super) const NULL: Section = Section {
        name: 0,
        address: Address(0),
        offset: FileOffset(0),
        size: 0,
        stored_size: 0,
        align: 0,
        holds: Holds::Table,
        traits: Traits {
            is_loaded: false,
            is_executable: false,
            is_writable: false,
            is_thread_local: false,
            is_merged: false,
            is_in_a_group: false,
            is_retained: false,
        },
        elf: ElfFields::NONE,
    };

    pub fn is_loaded(&self) -> bool {
        self.traits.is_loaded
    }

    pub fn is_code(&self) -> bool {
        self.traits.is_loaded && self.traits.is_executable && self.has_bytes()
    }

    /// Unlike [`Section::is_code`], this holds for code that is not loaded, or whose bytes the file leaves out.
    pub fn is_executable(&self) -> bool {
        self.traits.is_executable
    }

    pub fn is_writable(&self) -> bool {
        self.traits.is_writable
    }

    pub fn is_thread_local(&self) -> bool {
        self.traits.is_thread_local
    }

    /// Whether it is one of a set of sections, of which a link takes all or none.
    pub fn is_in_a_group(&self) -> bool {
        self.traits.is_in_a_group
    }

    /// Whether the linker keeps it even if nothing refers to it.
    pub fn is_retained(&self) -> bool {
        self.traits.is_retained
    }

    /// Whether it holds the program's own code or data, rather than zeros or a table for the linker or the loader.
    pub fn has_program_bytes(&self) -> bool {
        self.holds == Holds::ProgramBytes
    }

    pub fn is_initializer_array(&self) -> bool {
        self.holds == Holds::Initializers
    }

    pub fn has_bytes(&self) -> bool {
        self.holds != Holds::Zeros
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
    /// A local label where two atoms meet. It belongs to the second, but lld may keep it as the end of the first.
    LabelBetweenAtoms,
    ThreadLocal,
    Section,
    File,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// What `Binary::symbol_name` looks up.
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

/// Every format's CPUs go by their numbers in ELF, which has one for each.
pub type Machine = elf::Machine;
/// Every format's relocations go by the numbers of their CPU's ELF psABI, so that one table a CPU describes them.
pub type RelocKind = elf::RelocationType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Object,
    /// A program that is loaded at the addresses that it was linked for.
    FixedImage,
    /// A library, or a program that can be loaded anywhere.
    MovableImage,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Elf,
    /// With PE, its form for linked files.
    Coff,
    MachO,
}

impl fmt::Display for FileFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            FileFormat::Elf => "ELF",
            FileFormat::Coff => "PE/COFF",
            FileFormat::MachO => "Mach-O",
        })
    }
}

/// What the first bytes of a file say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    pub format: FileFormat,
    pub kind: FileKind,
    pub machine: Machine,
    pub pointer_size: u8,
    pub endian: object::Endianness,
}

/// Sections that several objects may define under one name, of which a link uses one object's (COMDAT).
#[derive(Clone)]
pub struct Group {
    pub signature: SymbolIndex,
    pub sections: Vec<SectionIndex>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reloc {
    pub offset: u64,
    pub kind: RelocKind,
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

impl Segment {
    /// A part of the file that is mapped into memory.
    pub(super) fn loading(address: Address, offset: FileOffset, file_size: u64, is_code: bool) -> Segment {
        let flags = if is_code { elf::PF_R | elf::PF_X } else { elf::PF_R };
        Segment { kind: elf::PT_LOAD, flags, offset, address, load_address: address, file_size, align: 1 << 12 }
    }
}

/// One entry of a note section.
#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    pub owner: &'a [u8],
    /// Each owner numbers its own kinds.
    pub kind: u32,
    pub contents: &'a [u8],
}
