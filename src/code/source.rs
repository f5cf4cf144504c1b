//! What the model asks of a file, whether it is an object or has been linked.

use std::borrow::Cow;
use std::ops::Range;

use object::elf::RelocationType;

use super::instructions::Instructions;
use crate::arch::text::Part;
use crate::arch::{
    Addressing, Arch, Code, Contents, Decoder, Encoding, Helper, Instruction, InstructionSet, NoDecoder, Role, Step,
};
use crate::format::elf::unwind::UnwindEntry;
use crate::format::{Address, Binary, Reloc, SectionIndex, SymbolIndex};
use crate::place::Location;
use crate::scan::Standing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name<'a> {
    /// A symbol of the source's object. Most names are only passed on, so its text is not read until it is needed.
    Symbol(SymbolIndex),
    Text(&'a [u8]),
    /// The PLT entry that leads to a function.
    Stub(&'a [u8]),
    /// Code that only its address tells apart.
    Unnamed(Address),
}

/// A place as a person would write it: `name+addend`.
#[derive(Clone, Copy)]
pub struct Symbolic<'a> {
    pub name: Name<'a>,
    pub addend: i64,
}

/// A function, as a symbol, a map or an unwind table declares it, or as its code shows it.
#[derive(Clone)]
pub struct FunctionBounds<'a> {
    pub range: Range<Address>,
    pub name: Name<'a>,
    pub standing: Standing,
    /// Whether something declares where it ends.
    pub is_sized: bool,
    pub set: InstructionSet,
}

/// Turns the offsets of one input section into addresses.
#[derive(Clone, Copy)]
pub enum Position<'a> {
    At(Address),
    /// The linker may have deleted bytes.
    Placed(&'a Location),
}

impl Position<'_> {
    #[inline]
    pub fn address_of(self, offset: u64) -> Address {
        match self {
            Position::At(start) => start + offset,
            Position::Placed(location) => location.address_of(offset),
        }
    }

    #[inline]
    pub fn is_deleted(self, offset: u64) -> bool {
        matches!(self, Position::Placed(location) if location.is_deleted(offset))
    }
}

/// Contiguous executable bytes, with what is declared about them: an input section, or part of an output section.
/// Each list is sorted.
#[derive(Clone)]
pub struct Region<'a> {
    pub section: SectionIndex,
    pub position: Position<'a>,
    pub code: Code<'a>,
    pub functions: Vec<FunctionBounds<'a>>,
    /// Each change between instructions and data, if the file has them exactly.
    pub mapping: Option<Vec<(Address, Contents)>>,
    pub data_symbols: Vec<Range<Address>>,
    /// Places inside functions that other objects may jump to.
    pub inner_labels: Vec<Address>,
    pub relocs: Vec<Reloc>,
    /// Where the code goes on after the region and the linker's padding.
    pub next: Option<Address>,
}

impl Region<'_> {
    #[inline]
    pub fn field_of(&self, reloc: &Reloc) -> Address {
        self.position.address_of(reloc.offset)
    }

    pub fn relocs_in(&self, range: Range<Address>) -> &[Reloc] {
        // Most regions are one function, which needs no search.
        let mut relocs = &self.relocs[..];
        if relocs.first().is_some_and(|first| self.field_of(first) < range.start) {
            relocs = &relocs[relocs.partition_point(|reloc| self.field_of(reloc) < range.start)..];
        }
        if relocs.last().is_some_and(|last| self.field_of(last) >= range.end) {
            relocs = &relocs[..relocs.partition_point(|reloc| self.field_of(reloc) < range.end)];
        }
        relocs
    }

    /// The relocation that supplies an instruction's operand.
    pub fn reloc_of(&self, arch: &dyn Arch, instruction: &Instruction) -> Option<&Reloc> {
        let start = instruction.field().min(instruction.address);
        self.next_reloc_of(arch, instruction, &mut self.relocs_in(start..instruction.end()))
    }

    /// The same on a walk through the code, in which `later` holds the relocations that are not yet passed.
    #[inline]
    pub fn next_reloc_of<'r>(
        &self,
        arch: &dyn Arch,
        instruction: &Instruction,
        later: &mut &'r [Reloc],
    ) -> Option<&'r Reloc> {
        let start = instruction.field().min(instruction.address);
        *later = &later[later.iter().take_while(|reloc| self.field_of(reloc) < start).count()..];
        let mut relocs = later.iter().take_while(|reloc| self.field_of(reloc) < instruction.end());
        relocs.find(|reloc| arch.classify(reloc.kind).role != Role::Hint && !self.position.is_deleted(reloc.offset))
    }
}

/// The bytes from some address to the end of their section.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub bytes: &'a [u8],
    pub is_code: bool,
    pub is_writable: bool,
}

/// The places inside functions that data points to, sorted, and repeated for each pointer.
#[derive(Default)]
pub struct Labels {
    /// Those that the program can load and jump to.
    pub in_data: Vec<Address>,
    /// Those in tables for someone else, such as a kernel's table of branches to patch.
    pub in_side_tables: Vec<Address>,
    /// Without relocations, a pointer cannot be told from a number.
    pub is_complete: bool,
}

/// What the operand of a call or jump stands for, seen through any PLT entry, thunk or GOT slot.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    /// Absent if only a section, or a label of the assembler's, names it.
    pub symbolic: Option<Symbolic<'a>>,
    /// Known if it is private to the same object.
    pub address: Option<Address>,
    pub via_got: bool,
}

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

/// A block as the compiler recorded it.
pub struct CompilerBlock {
    pub id: u32,
    pub range: Range<Address>,
    pub can_fall_through: bool,
}

pub trait Source: Sync {
    fn file(&self) -> &Binary<'_>;

    fn arch(&self) -> &'static dyn Arch;

    fn decoder(&self) -> &'static dyn Decoder {
        self.arch().decoder().unwrap_or(&NoDecoder)
    }

    fn text<'s>(&'s self, name: Name<'s>) -> Cow<'s, [u8]>;

    /// A number for the symbol's name that all the sources of one set of tables agree on, if it has one.
    fn shared_number(&self, _symbol: SymbolIndex) -> Option<usize> {
        None
    }

    /// Absent where nothing is loaded, and where overlays make it ambiguous.
    fn memory(&self, address: Address) -> Option<Memory<'_>>;

    /// The number that the program finds at `address` when it starts.
    fn number_at(&self, address: Address, size: u8) -> Option<u64>;

    /// The declared function that holds `address`, in any region.
    fn function_at(&self, address: Address) -> Option<FunctionBounds<'_>>;

    /// The best name for an address that the code of section `from` refers to.
    fn name_at(&self, from: SectionIndex, address: Address) -> Option<Symbolic<'_>>;

    /// Whether functions may have lost their symbols, so that any bytes with no name may be one.
    fn is_stripped(&self) -> bool {
        false
    }

    /// Whether the address is in a PLT.
    fn is_stub(&self, _address: Address) -> bool {
        false
    }

    /// What the GOT slot at `address` points to, if one is there.
    fn got_slot(&self, _address: Address) -> Option<Name<'_>> {
        None
    }

    /// These three are sorted by address.
    fn unwind_entries(&self) -> &[UnwindEntry];
    fn landing_pads(&self) -> &[Address];
    fn helpers(&self) -> &[(Address, Helper)];

    fn labels(&self) -> &Labels;

    fn compiler_blocks(&self, _function: Address) -> Option<&[CompilerBlock]> {
        None
    }

    /// Aims the relative operands of `run` where the linker will. Only an object has any that are not yet right.
    fn relocate(&self, _region: &Region, _run: &mut [Instruction]) {}

    /// The same for the steps of one instruction.
    fn relocate_steps(&self, _region: &Region, _instruction: &Instruction, _steps: &mut [Step]) {}

    /// The address of a relocation's symbol plus its addend, if the symbol is private to the object.
    fn local_target(&self, _reloc: &Reloc) -> Option<Address> {
        None
    }

    /// What the relocation of an instruction refers to.
    fn destination(&self, _region: &Region, _instruction: &Instruction, _reloc: &Reloc) -> Option<Destination<'_>> {
        None
    }

    /// The name in [`Source::destination`], which for most calls is quicker to get by itself.
    fn callee(&self, region: &Region, call: &Instruction, reloc: &Reloc) -> Option<Name<'_>> {
        Some(self.destination(region, call, reloc)?.symbolic?.name)
    }

    /// The references that the file records for a region, sorted by field.
    fn recorded_references(&self, region: &Region, instructions: &Instructions) -> Vec<Reference<'_>>;

    /// How to infer a region's references from its code, if the file records none.
    fn addressing(&self, _region: &Region) -> Option<Addressing> {
        None
    }
}

/// The part of a sorted list that lies in `range`.
pub fn within<'l, T>(sorted: &'l [T], range: &Range<Address>, address: impl Fn(&T) -> Address) -> &'l [T] {
    let rest = &sorted[sorted.partition_point(|item| address(item) < range.start)..];
    &rest[..rest.partition_point(|item| address(item) < range.end)]
}

pub fn addresses_within<'l>(sorted: &'l [Address], range: &Range<Address>) -> &'l [Address] {
    within(sorted, range, |address| *address)
}

/// Whether two names are those of different parts of one function, such as `main` and `main.cold`.
pub fn are_parts_of_one_function(one: &[u8], other: &[u8]) -> bool {
    one != other && without_part_suffix(one) == without_part_suffix(other)
}

pub fn without_part_suffix(name: &[u8]) -> &[u8] {
    for dot in memchr::memchr_iter(b'.', name) {
        if [&b".cold"[..], b".__part.", b".eh"].iter().any(|suffix| name[dot..].starts_with(suffix)) {
            return &name[..dot];
        }
    }
    name
}
