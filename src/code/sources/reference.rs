//! Fields that hold an address or a distance. Each becomes a fixup in the map.

use std::ops::Range;

use object::elf::RelocationType;

use super::name::Symbolic;
use crate::arch::Encoding;
use crate::arch::text::Part;
use crate::format::Address;

/// Who filled an operand in.
#[derive(Clone, Copy, PartialEq)]
pub enum ReferenceOrigin {
    Relocation(RelocationType),
    /// A relocation that a map recorded.
    Recorded,
    Assembler,
    Linker(LinkerTable),
    /// The linker, for the loader.
    Dynamic(RelocationType),
    /// It was read from linked code, which does not tell.
    Unknown,
}

/// What the linker made that holds a reference.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkerTable {
    Entry,
    Dynamic,
    Export,
    Got,
    Relr,
    Unwind,
    UnwindIndex,
    Personality,
    Plt,
    Thunk,
}

impl LinkerTable {
    /// As a fixup's `type`.
    pub fn name(self) -> &'static str {
        match self {
            LinkerTable::Entry => "entry",
            LinkerTable::Dynamic => "dynamic",
            LinkerTable::Export => "export",
            LinkerTable::Got => "got",
            LinkerTable::Relr => "relr",
            LinkerTable::Unwind => "unwind",
            LinkerTable::UnwindIndex => "unwind-index",
            LinkerTable::Personality => "personality",
            LinkerTable::Plt => "plt",
            LinkerTable::Thunk => "thunk",
        }
    }
}

/// A field that holds an address or a distance.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub field: Address,
    pub size: u8,
    pub encoding: Encoding,
    pub part: Part,
    pub origin: ReferenceOrigin,
    /// What the operand designates, which is the GOT slot if it goes through one.
    pub target: Option<Address>,
    pub symbolic: Option<Symbolic<'a>>,
    pub pc_relative: bool,
    pub via_got: bool,
    /// The linker turned the instruction into another.
    pub relaxed: bool,
    /// It is the operand of a direct call or jump, so the program does not get to see the address.
    pub is_branch: bool,
}

impl<'a> Reference<'a> {
    /// One that holds a whole address, and has no target or name yet.
    pub fn new(field: Address, size: u8, encoding: Encoding, origin: ReferenceOrigin) -> Reference<'a> {
        Reference {
            field,
            size,
            encoding,
            part: Part::Whole,
            origin,
            target: None,
            symbolic: None,
            pc_relative: encoding.reach().is_some(),
            via_got: false,
            relaxed: false,
            is_branch: false,
        }
    }
}

/// A [`Reference`] that has a target and no symbol, in less than half the room. A large link has a million.
#[derive(Clone, Copy)]
pub struct UnnamedReference {
    pub field: Address,
    pub size: u8,
    pub encoding: Encoding,
    pub part: Part,
    pub origin: ReferenceOrigin,
    pub target: Address,
    pub pc_relative: bool,
}

impl UnnamedReference {
    /// One that holds a whole address.
    pub fn new(field: Address, size: u8, encoding: Encoding, origin: ReferenceOrigin, target: Address) -> Self {
        let pc_relative = encoding.reach().is_some();
        UnnamedReference { field, size, encoding, part: Part::Whole, origin, target, pc_relative }
    }
}

impl From<UnnamedReference> for Reference<'_> {
    #[inline]
    fn from(unnamed: UnnamedReference) -> Self {
        let UnnamedReference { field, size, encoding, part, origin, target, pc_relative } = unnamed;
        Reference { part, target: Some(target), pc_relative, ..Reference::new(field, size, encoding, origin) }
    }
}

/// Where a jump table lies, and the address that the code adds to its entries.
#[derive(Clone)]
pub struct TableExtent {
    pub range: Range<Address>,
    pub base: Address,
}
