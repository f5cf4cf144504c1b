//! Instructions as the model of the code sees them, on any CPU.

use std::ops::Range;

use super::bits::word_at;
use super::encoding::Encoding;
use crate::format::Address;

/// Most CPUs have one instruction set. On ARM, the alternate one is Thumb.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstructionSet {
    #[default]
    Main,
    Alternate,
}

/// A run of instructions in one instruction set.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub bytes: &'a [u8],
    pub address: Address,
    pub set: InstructionSet,
}

impl<'a> Code<'a> {
    pub fn new(bytes: &'a [u8], address: Address) -> Code<'a> {
        Code { bytes, address, set: InstructionSet::Main }
    }

    pub fn in_set(self, set: InstructionSet) -> Code<'a> {
        Code { set, ..self }
    }

    pub fn range(self) -> Range<Address> {
        self.address..self.address + self.bytes.len() as u64
    }

    /// The rest of the run from `address`; empty if that is outside it.
    pub fn from(self, address: Address) -> Code<'a> {
        let skip = usize::try_from(address.since(self.address)).unwrap_or(usize::MAX);
        Code { bytes: self.bytes.get(skip..).unwrap_or_default(), address, ..self }
    }

    /// The first `size` bytes, or all if there are fewer.
    pub fn take(self, size: u64) -> Code<'a> {
        let size = size.min(self.bytes.len() as u64);
        Code { bytes: &self.bytes[..size as usize], ..self }
    }

    pub fn slice(self, range: &Range<Address>) -> Code<'a> {
        self.from(range.start).take(range.end.since(range.start))
    }

    /// The bytes of one instruction.
    pub fn of(self, instruction: &Instruction) -> Code<'a> {
        self.from(instruction.address).take(instruction.size.into()).in_set(instruction.set)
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
    /// The bytes are no instruction that the decoder knows.
    Invalid,
}

/// An operand that is a distance from the instruction's own address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RelativeOperand {
    pub target: Address,
    pub encoding: Encoding,
    /// Where the field starts, from the instruction's start. It is negative for a field that the instruction shares
    /// with the one before it, as RISC-V's `jalr` does with `auipc`.
    pub offset: i8,
    pub size: u8,
}

impl RelativeOperand {
    /// Whether the target is only the upper part of an address, which a later instruction completes.
    pub fn is_high_half(&self) -> bool {
        self.encoding.is_page()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction {
    pub address: Address,
    pub size: u8,
    pub flow: Flow,
    pub conditional: bool,
    pub set: InstructionSet,
    pub operand: Option<RelativeOperand>,
}

impl Instruction {
    /// One that goes on to the next, and has no operand relative to its address.
    pub fn plain(address: Address, size: u8) -> Instruction {
        Instruction { address, size, flow: Flow::Next, conditional: false, set: InstructionSet::Main, operand: None }
    }

    pub fn with_flow(self, flow: Flow) -> Instruction {
        Instruction { flow, ..self }
    }

    pub(super) fn conditional(self) -> Instruction {
        Instruction { conditional: true, ..self }
    }

    /// Adds an operand whose bits are spread over the whole instruction.
    pub fn with_operand(self, target: Address, encoding: Encoding) -> Instruction {
        Instruction { operand: Some(RelativeOperand { target, encoding, offset: 0, size: self.size }), ..self }
    }

    pub fn end(&self) -> Address {
        self.address + u64::from(self.size)
    }

    /// Where the field of the relative operand starts. Without one, where the instruction does.
    #[inline]
    pub fn field(&self) -> Address {
        self.address.offset(self.operand.map_or(0, |operand| operand.offset.into()))
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call | Flow::IndirectCall)
    }

    /// Where a direct call or jump goes.
    #[inline]
    pub fn target(&self) -> Option<Address> {
        match self.flow {
            Flow::Call | Flow::Jump => Some(self.operand?.target),
            _ => None,
        }
    }

    /// Whether more bytes come before a direct branch's distance than its opcode needs. That is rare.
    #[inline]
    pub fn is_prefixed_branch(&self) -> bool {
        let Some(operand) = self.operand else { return false };
        let opcode_size = 1 + i8::from(self.conditional & (operand.size == 4));
        matches!(self.flow, Flow::Call | Flow::Jump) & (operand.offset > opcode_size)
    }

    pub fn ends_block(&self) -> bool {
        matches!(self.flow, Flow::Jump | Flow::IndirectJump | Flow::Return | Flow::Trap)
    }

    pub fn falls_through(&self) -> bool {
        !self.ends_block() || self.conditional
    }
}

/// Decodes a run of 32-bit words. Bytes left over at the end are invalid.
pub(super) fn decode_words(
    code: Code,
    decode: impl Fn(u32, Address) -> Instruction,
    instructions: &mut Vec<Instruction>,
) {
    for (index, bytes) in code.bytes.chunks(4).enumerate() {
        let address = code.address + 4 * index as u64;
        instructions.push(match word_at(bytes, 0) {
            Some(word) => decode(word, address),
            None => Instruction::plain(address, bytes.len() as u8).with_flow(Flow::Invalid),
        });
    }
}
