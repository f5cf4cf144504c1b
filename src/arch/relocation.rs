//! Relocations, classified once into terms that are the same on every CPU.

use super::encoding::Encoding;
use crate::format::Address;

/// What a relocation's field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// No operand: a hint to the linker.
    Hint,
    /// A plain number, in data or inside a variable-length instruction.
    Word,
    /// A branch, which the linker may send through a stub.
    Branch,
    /// A whole address in the bits of a fixed-width instruction.
    Field,
    /// One half of an address. The halves of one symbol and addend add up to it.
    High,
    Low,
    /// A low half whose symbol is the label of its high half.
    LowOfLabel,
    /// A distance from the global offset table.
    FromGot,
    /// The first term of a difference of two labels.
    Minuend,
    Subtrahend,
    ThreadLocal,
    Other,
    /// No psABI that we know has it.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct RelocClass {
    pub role: Role,
    pub size: u8,
    pub pc_relative: bool,
    /// The field designates the symbol's GOT slot, unless the linker relaxes it.
    pub via_got: bool,
}

impl RelocClass {
    /// Most fields have four bytes.
    pub(super) const UNKNOWN: RelocClass = RelocClass::absolute(Role::Unknown, 4);

    pub(super) const fn absolute(role: Role, size: u8) -> RelocClass {
        RelocClass { role, size, pc_relative: false, via_got: false }
    }

    pub(super) const fn relative(role: Role, size: u8) -> RelocClass {
        RelocClass { role, size, pc_relative: true, via_got: false }
    }

    pub(super) const fn got(self) -> RelocClass {
        RelocClass { via_got: true, ..self }
    }

    /// The encoding of the fields that are stored alike on every CPU.
    pub(super) fn plain_encoding(self) -> Encoding {
        match (self.role, self.pc_relative, self.size) {
            (Role::Low | Role::LowOfLabel, ..) => Encoding::LowHalf,
            (Role::Word | Role::High, false, _) => Encoding::Absolute,
            (Role::Word, true, 1) => Encoding::Rel8,
            (Role::Word, true, 4) => Encoding::Rel32,
            (Role::Word, true, 8) => Encoding::Rel64,
            (Role::Unknown, ..) => Encoding::Unknown,
            _ => Encoding::Other,
        }
    }
}

/// A relocated field, read back. The parts add up to the symbol's address plus the addend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldValue {
    Whole(Address),
    High(Address),
    Low(i64),
}

/// Where a field that was meant for the global offset table leads. The linker may have relaxed its instruction into one
/// that needs no slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GotAccess {
    /// The instruction still reads the symbol's address from this slot.
    Slot(Address),
    /// The instruction became a direct call or jump.
    Branch(Address),
    /// Only what lies at the address can tell which it is.
    SlotOrSymbol(Address),
}

/// Bytes of an input section beside what the linker made of them.
#[derive(Clone, Copy)]
pub struct Rewrite<'a> {
    pub input: &'a [u8],
    pub output: &'a [u8],
    /// The address of `output[0]`.
    pub address: Address,
}
