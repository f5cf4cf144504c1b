//! What reading code needs to know about a CPU.

use std::ops::Range;

use super::effect::{Effect, Holder, Register, RegisterSet, Step, Width};
use super::encoding::Encoding;
use super::instruction::{Code, Flow, Instruction, InstructionSet};
use super::text::{Part, Printer, Syntax};
use crate::format::Address;

/// The facts of a CPU's calling convention and assembly language.
pub struct Conventions {
    pub pointer_size: u8,
    pub stack_pointer: Register,
    /// By instruction set.
    pub frame_pointers: [Register; 2],
    /// The registers in which a call returns its result.
    pub results: RegisterSet,
    /// The general registers in which a call may take arguments.
    pub arguments: RegisterSet,
    /// Where a call takes its first argument, unless that is on the stack.
    pub first_argument: Option<Register>,
    /// The register in which a PLT entry expects the address of the GOT.
    pub got_register: Option<Register>,
    /// The size of the constants that compilers put among the code, if they do.
    pub literal_size: Option<u8>,
    pub instruction_sets: &'static [InstructionSet],
    /// What starts a comment.
    pub comment: &'static str,
    /// The directive for four bytes of data.
    pub word_directive: &'static str,
}

impl Conventions {
    pub fn frame_pointer(&self, set: InstructionSet) -> Register {
        self.frame_pointers[set as usize]
    }
}

/// How a branch compares an unsigned value with a limit.
#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Above,
    AtLeast,
    Below,
    AtMost,
}

impl Comparison {
    /// The condition codes that ARM and AArch64 share.
    pub(super) fn from_arm_condition(condition: u32) -> Option<Comparison> {
        match condition {
            2 => Some(Comparison::AtLeast),
            3 => Some(Comparison::Below),
            8 => Some(Comparison::Above),
            9 => Some(Comparison::AtMost),
            _ => None,
        }
    }
}

/// The comparison with which a `switch` guards its table.
pub struct RangeCheck {
    /// The instruction that compares, and what it compares.
    pub address: Address,
    pub subject: Holder,
    /// When the branch is taken.
    pub comparison: Comparison,
    pub limit: u64,
}

impl RangeCheck {
    /// How many values the subject can have on one side of the branch, if that is the side of the small ones.
    pub fn value_count(&self, is_taken: bool) -> Option<u64> {
        match (self.comparison, is_taken) {
            (Comparison::AtMost, true) | (Comparison::Above, false) => self.limit.checked_add(1),
            (Comparison::Below, true) | (Comparison::AtLeast, false) => Some(self.limit),
            _ => None,
        }
    }
}

/// An address that linked code spells in a way that no single instruction's relative operand shows.
pub struct ImpliedOperand {
    pub field: Address,
    pub size: u8,
    pub target: Address,
    pub part: Part,
    pub encoding: Encoding,
}

/// What a linked file tells about the addresses in its code.
#[derive(Clone, Copy)]
pub struct Addressing {
    pub got: Option<Address>,
    /// The file is not position-independent, so its code may hold whole addresses.
    pub is_fixed: bool,
}

/// A word of data to which position-independent code adds its own address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelativeLiteral {
    pub literal: Address,
    pub added: Address,
}

/// A function that compilers call, or jump to, in place of one instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Helper {
    /// Returns from the function that jumps to it.
    Return,
    /// Goes where the register points, as a retpoline does.
    Indirect(Register),
    /// Jumps through the table that follows the call. The entries count from the table, in units of `1 << shift`.
    Switch { index: Register, entry: Width, shift: u8 },
}

pub trait Decoder: Sync {
    fn conventions(&self) -> &'static Conventions;

    /// Appends every instruction of `code`. Bytes that do not decode become [`Flow::Invalid`].
    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>);

    /// Like [`Decoder::decode`], but free to leave out the instructions that are [`Instruction::plain`]. The size of
    /// every instruction is stored in `sizes`, at its offset in `code`.
    fn sketch(&self, code: Code, sizes: &mut [u8], notable: &mut Vec<Instruction>) {
        let first = notable.len();
        self.decode(code, notable);
        for instruction in &notable[first..] {
            sizes[instruction.address.since(code.address) as usize] = instruction.size;
        }
    }

    /// The effect of the instruction at the start of `code`.
    fn effect(&self, code: Code) -> Effect;

    /// The general registers that the instruction may read.
    fn reads(&self, _code: Code) -> RegisterSet {
        RegisterSet::ALL
    }

    /// Appends what the instruction at the start of `code` does to registers, in order.
    fn steps(&self, code: Code, steps: &mut Vec<Step>);

    /// The length of the no-op or filler at the start of `bytes`, or 0.
    fn padding(&self, bytes: &[u8]) -> usize;

    /// The register that a compiler prints as `name`.
    fn register(&self, name: &str) -> Option<Register>;

    /// False if [`Decoder::range_check`] would find none for this branch, which spares listing what comes before it.
    fn may_check_range(&self, _branch: Code) -> bool {
        true
    }

    /// The comparison that decides whether the last instruction of `run` branches.
    fn range_check(&self, code: Code, run: &[Instruction]) -> Option<RangeCheck>;

    /// Whether the instruction loads a literal of twice the usual [`Conventions::literal_size`].
    fn loads_double_literal(&self, _code: Code) -> bool {
        false
    }

    /// Whether the instruction is one that data often decodes as, and that ordinary code does not use.
    fn is_unlikely(&self, _code: Code) -> bool {
        false
    }

    /// Whether the instruction only makes sense in another mode of the CPU, as those of a `.code32` part of an x86-64
    /// file do. `is_mapped` tells whether the file has anything at an address.
    fn is_for_another_mode(&self, _code: Code, _is_mapped: &dyn Fn(Address) -> bool) -> bool {
        false
    }

    /// Whether a relocated field can lie at these bytes of an instruction that has `size` of them.
    fn can_hold_field(&self, _field: Range<u64>, _size: u8) -> bool {
        true
    }

    /// What the function of this name stands for, if compilers call it in place of an instruction.
    fn helper(&self, _name: &[u8]) -> Option<Helper> {
        None
    }

    /// The instruction set of code that no symbol describes.
    fn guess_instruction_set(&self, _code: Code) -> InstructionSet {
        InstructionSet::Main
    }

    /// If all that the function at `code` does is to copy its return address into a register, that register.
    fn pc_thunk(&self, _code: Code) -> Option<Register> {
        None
    }

    /// The relative literals that `run` uses, sorted. `run` comes from [`Decoder::sketch`], so a decoder that
    /// implements this must keep every instruction there.
    fn relative_literals(&self, _code: Code, _run: &[Instruction]) -> Vec<RelativeLiteral> {
        Vec::new()
    }

    /// False if [`Decoder::implied_operands`] would find none, which spares listing every instruction for it.
    fn may_imply_operands(&self, _addressing: Addressing) -> bool {
        true
    }

    /// The operands of a linked function that only show over several instructions, or that are not relative to the PC.
    fn implied_operands(&self, code: Code, run: &[Instruction], addressing: Addressing) -> Vec<ImpliedOperand>;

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
        // Most padding is one byte, repeated.
        if bytes.iter().all(|byte| *byte == bytes[0]) && self.padding(bytes) == 1 && self.padding(&bytes[..1]) == 1 {
            return bytes.len();
        }
        let mut length = 0;
        while let step @ 1.. = self.padding(&bytes[length..]) {
            length += step;
        }
        length
    }
}

/// The instructions before the last of `run` that surely ran before it, from the nearest on. Compilers compare shortly
/// before they branch.
pub(super) fn just_before(run: &[Instruction]) -> impl Iterator<Item = &Instruction> {
    const REACH: usize = 12;
    run.iter().rev().skip(1).take(REACH).take_while(|one| one.falls_through() && !one.is_call())
}

/// Where the branches of `run` go, sorted.
pub(super) fn branch_targets(run: &[Instruction]) -> Vec<Address> {
    let mut targets: Vec<Address> = run.iter().filter_map(Instruction::target).collect();
    targets.sort_unstable();
    targets
}
