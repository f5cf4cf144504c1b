//! Instructions as the analyses see them, on any CPU.

use super::bits::word_at;
use super::encoding::Encoding;
use crate::elf::Address;

/// A run of instructions in one instruction set.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub bytes: &'a [u8],
    pub address: Address,
    pub thumb: bool,
}

impl<'a> Code<'a> {
    /// The rest of the run from `address`; empty if that is outside it.
    pub fn from(self, address: Address) -> Code<'a> {
        let bytes = usize::try_from(address.since(self.address)).ok().and_then(|skip| self.bytes.get(skip..));
        Code { bytes: bytes.unwrap_or_default(), address, ..self }
    }

    pub fn take(self, size: u64) -> Code<'a> {
        Code { bytes: &self.bytes[..size.min(self.bytes.len() as u64) as usize], ..self }
    }

    pub fn of(self, instruction: &Instruction) -> Code<'a> {
        Code { thumb: instruction.thumb, ..self.from(instruction.address).take(instruction.size.into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    IndirectCall,
    Jump,
    IndirectJump,
    Return,
    Trap,
    Invalid,
}

/// An operand that is relative to the instruction's own address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reference {
    pub target: Address,
    pub encoding: Encoding,
    /// Where the field starts in the instruction, and its length.
    pub offset: u8,
    pub size: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction {
    pub address: Address,
    pub size: u8,
    pub flow: Flow,
    pub conditional: bool,
    pub thumb: bool,
    pub reference: Option<Reference>,
}

/// Decodes a run of 32-bit words. A stub at the end is invalid.
pub(super) fn decode_words(
    code: Code,
    decode: impl Fn(u32, Address) -> Instruction,
    instructions: &mut Vec<Instruction>,
) {
    instructions.extend(code.bytes.chunks(4).enumerate().map(|(index, bytes)| {
        let address = code.address + 4 * index as u64;
        let stub = || Instruction::plain(address, bytes.len() as u8).flowing(Flow::Invalid);
        word_at(bytes, 0).map_or_else(stub, |word| decode(word, address))
    }));
}

impl Instruction {
    /// One that goes on to the next, and has no operand relative to its address.
    pub fn plain(address: Address, size: u8) -> Instruction {
        Instruction { address, size, flow: Flow::Next, conditional: false, thumb: false, reference: None }
    }

    pub(super) fn flowing(self, flow: Flow) -> Instruction {
        Instruction { flow, ..self }
    }

    pub(super) fn conditional(self) -> Instruction {
        Instruction { conditional: true, ..self }
    }

    /// Adds a reference whose field is the whole instruction.
    pub(super) fn referring(self, target: Address, encoding: Encoding) -> Instruction {
        Instruction { reference: Some(Reference { target, encoding, offset: 0, size: self.size }), ..self }
    }

    pub fn end(&self) -> Address {
        self.address + u64::from(self.size)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call | Flow::IndirectCall)
    }

    /// Where a direct call or jump goes.
    pub fn target(&self) -> Option<Address> {
        self.reference.filter(|_| matches!(self.flow, Flow::Call | Flow::Jump)).map(|reference| reference.target)
    }

    pub fn ends_block(&self) -> bool {
        matches!(self.flow, Flow::Jump | Flow::IndirectJump | Flow::Return | Flow::Trap)
    }

    pub fn falls_through(&self) -> bool {
        !self.ends_block() || self.conditional
    }
}
