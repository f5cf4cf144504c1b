//! Instructions as the analyses see them, on any CPU.

use std::ops::Range;

use super::text::{Printer, Syntax};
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

/// How an operand is stored, which decides how far it reaches. The numbers are part of the binary format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Encoding {
    #[default]
    Other = 0,
    Absolute = 1,
    Rel8 = 2,
    Rel32 = 3,
    Rel64 = 4,
    A64Branch26 = 5,
    A64Imm19 = 6,
    A64Branch14 = 7,
    A64Adr = 8,
    A64Page = 9,
    LowHalf = 10,
    RiscvBranch = 11,
    RiscvJal = 12,
    RiscvShortBranch = 13,
    RiscvShortJump = 14,
    RiscvHigh = 15,
    ArmBranch = 16,
    ArmLiteral = 17,
    ThumbBranch8 = 18,
    ThumbBranch11 = 19,
    ThumbBranch20 = 20,
    ThumbBranch24 = 21,
    ThumbCompareBranch = 22,
    ThumbLiteral = 23,
}

/// The least and the greatest distance that a field holds.
type Reach = Option<(i64, i64)>;

/// Each encoding with its name and reach, in the order of the enum.
#[rustfmt::skip]
const ENCODINGS: [(Encoding, &str, Reach); 24] = {
    const fn signed(bits: u32) -> Option<(i64, i64)> {
        Some((i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)))
    }
    use Encoding::*;
    [
        (Other, "other", None), (Absolute, "absolute", None),
        (Rel8, "rel8", signed(8)), (Rel32, "rel32", signed(32)), (Rel64, "rel64", signed(64)),
        (A64Branch26, "branch26", signed(28)), (A64Imm19, "imm19", signed(21)), (A64Branch14, "branch14", signed(16)),
        (A64Adr, "adr21", signed(21)), (A64Page, "page21", signed(33)), (LowHalf, "low", None),
        (RiscvBranch, "branch12", signed(13)), (RiscvJal, "jal20", signed(21)),
        (RiscvShortBranch, "c-branch8", signed(9)), (RiscvShortJump, "c-jump11", signed(12)),
        (RiscvHigh, "auipc20", signed(32)),
        (ArmBranch, "branch24", signed(26)), (ArmLiteral, "literal12", signed(13)),
        (ThumbBranch8, "t-branch8", signed(9)), (ThumbBranch11, "t-branch11", signed(12)),
        (ThumbBranch20, "t-branch20", signed(21)), (ThumbBranch24, "t-branch24", signed(25)),
        (ThumbCompareBranch, "t-cbz6", Some((4, 130))), (ThumbLiteral, "literal8", Some((4, 1020))),
    ]
};

impl Encoding {
    pub fn from_code(code: u8) -> Encoding {
        ENCODINGS.get(usize::from(code)).map_or(Encoding::Other, |entry| entry.0)
    }

    pub fn from_name(name: &str) -> Encoding {
        ENCODINGS.iter().find(|entry| entry.1 == name).map_or(Encoding::Other, |entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        ENCODINGS[self as usize].1
    }

    /// The least and greatest distance to the target, for an encoding that is a distance.
    pub fn reach(self) -> Option<(i64, i64)> {
        ENCODINGS[self as usize].2
    }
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
        super::word_at(bytes, 0).map_or_else(stub, |word| decode(word, address))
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

/// A general register, by the number that its CPU encodes it with.
pub type Register = u8;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A register plus a constant.
    Register(Register, i64),
    /// The pointer stored at a register plus a constant.
    Memory(Register, i64),
}

/// What one instruction does to memory and to the general registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    pub loads: bool,
    pub stores: bool,
    /// The register that the accessed address is based on.
    pub base: Option<Register>,
    /// A bit for each register written.
    pub writes: u32,
    /// The value that is written to the one register in `writes`, or branched to, when it is this simple.
    pub source: Option<Source>,
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_are_listed_in_the_order_of_their_codes() {
        for (code, entry) in ENCODINGS.iter().enumerate() {
            assert_eq!(entry.0 as usize, code);
            assert_eq!(Encoding::from_name(entry.1), entry.0);
        }
    }
}
