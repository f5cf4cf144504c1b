//! x86-64 and i386: the decoder.

use std::ops::Range;

use super::instructions::InstructionReader;
use super::text::X86Printer;
use super::{effects, idioms};
use crate::arch::decoder::{Addressing, Conventions, Decoder, Helper, ImpliedOperand, RangeCheck};
use crate::arch::effect::{Effect, Register, RegisterSet, Step};
use crate::arch::instruction::{Code, Instruction, InstructionSet};
use crate::arch::text::{Printer, Syntax};
use crate::format::Address;

pub struct X86Decoder {
    pub bitness: u32,
}

const X86_64: Conventions = Conventions {
    pointer_size: 8,
    stack_pointer: effects::SP,
    frame_pointers: [effects::BP; 2],
    results: RegisterSet(0b101),
    arguments: RegisterSet(0b11_1100_0110),
    first_argument: Some(effects::DI),
    got_register: None,
    literal_size: None,
    instruction_sets: &[InstructionSet::Main],
    comment: "#",
    word_directive: ".long",
};
const I386: Conventions = Conventions {
    pointer_size: 4,
    arguments: RegisterSet(0b111),
    first_argument: None,
    got_register: Some(effects::BX),
    ..X86_64
};

impl Decoder for X86Decoder {
    fn conventions(&self) -> &'static Conventions {
        if self.bitness == 64 { &X86_64 } else { &I386 }
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        InstructionReader::new(self.bitness, code).decode(instructions);
    }

    fn sketch(&self, code: Code, sizes: &mut [u8], notable: &mut Vec<Instruction>) {
        InstructionReader::new(self.bitness, code).sketch(&mut sizes[..code.bytes.len()], notable);
    }

    fn effect(&self, code: Code) -> Effect {
        effects::effect(self.bitness, code)
    }

    fn reads(&self, code: Code) -> RegisterSet {
        effects::reads(self.bitness, code)
    }

    fn steps(&self, code: Code, steps: &mut Vec<Step>) {
        effects::steps(self.bitness, code, steps);
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        idioms::padding(self.bitness, bytes)
    }

    fn register(&self, name: &str) -> Option<Register> {
        let name = name.trim_start_matches('%').strip_prefix(['r', 'e'])?;
        match ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"].iter().position(|known| *known == name) {
            Some(index) => Some(Register(index as u8)),
            None => name.parse().ok().map(Register),
        }
    }

    fn may_check_range(&self, branch: Code) -> bool {
        idioms::unsigned_comparison(branch).is_some()
    }

    fn range_check(&self, code: Code, run: &[Instruction]) -> Option<RangeCheck> {
        idioms::range_check(self.bitness, code, run)
    }

    fn is_unlikely(&self, code: Code) -> bool {
        idioms::is_unlikely(code)
    }

    fn is_for_another_mode(&self, code: Code, is_mapped: &dyn Fn(Address) -> bool) -> bool {
        self.bitness == 64 && idioms::is_32_bit_code(code, is_mapped)
    }

    fn can_hold_field(&self, field: Range<u64>, size: u8) -> bool {
        field.start > 0 && field.end <= size.into()
    }

    /// The names that gcc, clang and Linux give to the thunks that guard against speculation.
    fn helper(&self, name: &[u8]) -> Option<Helper> {
        const RETPOLINES: [&[u8]; 3] = [b"__x86_indirect_thunk_", b"__llvm_retpoline_", b"__llvm_external_retpoline_"];
        if name == b"__x86_return_thunk" {
            return Some(Helper::Return);
        }
        let register = RETPOLINES.iter().find_map(|prefix| name.strip_prefix(*prefix))?;
        self.register(str::from_utf8(register).ok()?).map(Helper::Indirect)
    }

    fn pc_thunk(&self, code: Code) -> Option<Register> {
        idioms::pc_thunk(code)
    }

    fn may_imply_operands(&self, addressing: Addressing) -> bool {
        addressing.is_fixed || self.bitness == 32
    }

    fn implied_operands(&self, code: Code, run: &[Instruction], addressing: Addressing) -> Vec<ImpliedOperand> {
        idioms::implied_operands(self.bitness, code, run, addressing)
    }

    fn printer(&self, syntax: Syntax) -> Box<dyn Printer> {
        Box::new(X86Printer::new(self.bitness, syntax))
    }
}
