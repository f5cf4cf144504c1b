//! What reading code needs to know about a CPU.

use std::ops::Range;

use super::effect::{Effect, Register};
use super::instruction::{Code, Flow, Instruction};
use super::text::{Printer, Syntax};
use crate::elf::Address;

#[derive(Clone, Copy, Debug)]
pub enum TableAt {
    /// In a data section; this register holds its address.
    Register(Register),
    /// In the code, soon after the jump.
    Inline(Address),
}

/// How an indirect jump reads its table: the target is `base + (entry << shift)`.
#[derive(Clone, Copy, Debug)]
pub struct TableShape {
    pub at: TableAt,
    pub entry_size: u8,
    pub signed: bool,
    pub shift: u8,
    /// Absent when only the table's relocations tell the targets.
    pub base: Option<Address>,
    /// The number of entries, when a bounds check shows it.
    pub count: Option<u64>,
}

/// What is left of a [`Decoder::forecast`], and the address that it has got to.
#[derive(Clone, Copy)]
pub struct Forecast<'a> {
    pub address: Address,
    pub steps: &'a [u8],
}

pub trait Decoder: Sync {
    /// The alignment of instructions, in bytes.
    fn unit(&self) -> u8;

    /// Appends every instruction of `code`. Bytes that do not decode become [`Flow::Invalid`].
    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>);

    /// Notes on an input section that speed up the sketch of its linked bytes, if those differ only in the sorted
    /// ranges of `unsure`. They pay where finding an instruction's length is most of the work.
    fn forecast(&self, _input: &[u8], _unsure: &[Range<u32>]) -> Vec<u8> {
        Vec::new()
    }

    /// Like [`Decoder::decode`], but free to leave out the instructions that are [`Instruction::plain`]. The size of
    /// every instruction is stored in `sizes`, at its offset in `code`.
    fn sketch(&self, code: Code, _forecast: &mut Forecast, sizes: &mut [u8], notable: &mut Vec<Instruction>) {
        let first = notable.len();
        self.decode(code, notable);
        notable[first..].iter().for_each(|one| sizes[one.address.since(code.address) as usize] = one.size);
    }

    /// The effect of the instruction at the start of `code`.
    fn effect(&self, code: Code) -> Effect;

    /// The length of the no-op or filler at the start of `bytes`, or 0.
    fn padding(&self, bytes: &[u8]) -> usize;

    fn stack_pointer(&self) -> Register;

    fn frame_pointer(&self, thumb: bool) -> Register;

    /// The register that a compiler prints as `name`.
    fn register(&self, name: &str) -> Option<Register>;

    /// Recognises the jump-table idiom that ends with the last of `run`.
    fn table_shape(&self, _code: Code, _run: &[Instruction]) -> Option<TableShape> {
        None
    }

    /// The slot that the PLT entry at the start of `code` jumps through. `got` is the table's base.
    fn plt_slot(&self, code: Code, got: Address) -> Option<Address>;

    /// Where position-independent code adds the PC to a literal: (the literal's address, the PC added).
    /// `run` comes from `sketch`, so a decoder that implements this must keep every instruction there.
    fn literal_anchors(&self, _code: Code, _run: &[Instruction]) -> Vec<(Address, Address)> {
        Vec::new()
    }

    fn printer(&self, syntax: Syntax) -> Box<dyn Printer>;
}

impl dyn Decoder + '_ {
    pub fn instructions(&self, code: Code) -> Vec<Instruction> {
        let mut instructions = Vec::new();
        self.decode(code, &mut instructions);
        instructions
    }

    /// The instruction at the start of `code`, if it decodes.
    pub fn first(&self, code: Code) -> Option<Instruction> {
        const LONGEST: u64 = 16;
        self.instructions(code.take(LONGEST)).first().copied().filter(|first| first.flow != Flow::Invalid)
    }

    /// The length of all the padding at the start of `bytes`.
    pub fn padding_run(&self, bytes: &[u8]) -> usize {
        let mut length = 0;
        while let step @ 1.. = self.padding(&bytes[length..]) {
            length += step;
        }
        length
    }
}
