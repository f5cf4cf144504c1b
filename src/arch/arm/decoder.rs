//! ARM: the decoder.

use super::instructions::{self, A32, SP, THUMB};
use super::text::ArmPrinter;
use super::{effects, idioms, thumb, thumb_effects};
use crate::arch::bits::word_at;
use crate::arch::decoder::{Addressing, Conventions, Decoder, Helper, ImpliedOperand, RangeCheck, RelativeLiteral};
use crate::arch::effect::{Effect, Register, RegisterSet, Step, Width};
use crate::arch::instruction::{Code, Instruction, InstructionSet};
use crate::arch::text::{Printer, Syntax};

pub struct ArmDecoder;

const CONVENTIONS: Conventions = Conventions {
    pointer_size: 4,
    stack_pointer: SP,
    frame_pointers: [Register(11), Register(7)],
    results: RegisterSet(0b11),
    arguments: RegisterSet(0xf),
    first_argument: Some(Register(0)),
    got_register: None,
    literal_size: Some(4),
    instruction_sets: &[A32, THUMB],
    comment: "@",
    word_directive: ".word",
};

impl Decoder for ArmDecoder {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        match code.set {
            A32 => instructions::decode(code, instructions),
            THUMB => thumb::decode(code, instructions),
        }
    }

    fn effect(&self, code: Code) -> Effect {
        let effect = match code.set {
            A32 => word_at(code.bytes, 0).map(effects::effect),
            THUMB => thumb_effects::effect(code.bytes),
        };
        effect.unwrap_or_default()
    }

    fn steps(&self, code: Code, steps: &mut Vec<Step>) {
        match (code.set, word_at(code.bytes, 0)) {
            (A32, Some(word)) => effects::steps(word, code.address, steps),
            (A32, None) => {}
            (THUMB, _) => thumb_effects::steps(code, steps),
        }
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        idioms::padding(bytes)
    }

    fn register(&self, name: &str) -> Option<Register> {
        match ["sl", "fp", "ip", "sp", "lr"].iter().position(|known| *known == name) {
            Some(index) => Some(Register(10 + index as u8)),
            None => name.strip_prefix('r')?.parse().ok().map(Register),
        }
    }

    fn range_check(&self, code: Code, run: &[Instruction]) -> Option<RangeCheck> {
        idioms::range_check(code, run)
    }

    fn loads_double_literal(&self, code: Code) -> bool {
        idioms::loads_double_literal(code)
    }

    /// What libgcc has for Thumb-1, which lacks `tbb`, and on old CPUs `blx` too.
    fn helper(&self, name: &[u8]) -> Option<Helper> {
        if let Some(register) = name.strip_prefix(b"_call_via_") {
            return self.register(str::from_utf8(register).ok()?).map(Helper::Indirect);
        }
        let (entry, shift) = match name.strip_prefix(b"__gnu_thumb1_case_")? {
            b"sqi" => (Width::signed(1), 1),
            b"uqi" => (Width::unsigned(1), 1),
            b"shi" => (Width::signed(2), 1),
            b"uhi" => (Width::unsigned(2), 1),
            b"si" => (Width::signed(4), 0),
            _ => return None,
        };
        Some(Helper::Switch { index: Register(0), entry, shift })
    }

    fn guess_instruction_set(&self, code: Code) -> InstructionSet {
        idioms::guess_instruction_set(code)
    }

    fn relative_literals(&self, code: Code, run: &[Instruction]) -> Vec<RelativeLiteral> {
        idioms::relative_literals(self, code, run)
    }

    fn implied_operands(&self, code: Code, run: &[Instruction], _addressing: Addressing) -> Vec<ImpliedOperand> {
        idioms::implied_operands(self, code, run)
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(ArmPrinter::new())
    }
}
