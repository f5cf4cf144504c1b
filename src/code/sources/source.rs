//! What the model asks of a file, whether it is an object or has been linked.

use std::borrow::Cow;
use std::ops::Range;

use super::name::{Name, Symbolic};
use super::reference::Reference;
use super::region::{FunctionBounds, Region};
use crate::arch::{Addressing, Arch, Decoder, Helper, Instruction, NoDecoder, Step};
use crate::code::instructions::Instructions;
use crate::format::elf::unwind::{LandingPads, UnwindEntry};
use crate::format::{Address, Binary, Reloc, SectionIndex, SymbolIndex};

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

    /// The other names of the function that starts at `start`, in any order.
    fn aliases(&self, start: Address, name: Name) -> Vec<Name<'_>>;

    /// Where the linker's thunk at `address` leads, or else `address`. Where the file has relocations, those tell.
    fn behind_thunks(&self, address: Address) -> Address {
        address
    }

    /// The best name for an address that the code of section `from` refers to.
    fn name_at(&self, from: SectionIndex, address: Address) -> Option<Symbolic<'_>>;

    /// Whether functions may have lost their symbols, so that any bytes with no name may be one.
    fn is_stripped(&self) -> bool {
        false
    }

    /// Whether a link may yet put another function in this one's place.
    fn may_be_replaced(&self, _function: &FunctionBounds) -> bool {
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
    fn landing_pads(&self) -> &LandingPads;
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
