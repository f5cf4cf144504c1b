//! Stands in for a decoder where another program says where the instructions are.

use crate::arch::decoder::{Addressing, Conventions, Decoder, ImpliedOperand, RangeCheck};
use crate::arch::effect::{Effect, Register, RegisterSet, Step};
use crate::arch::instruction::{Code, Flow, Instruction};
use crate::arch::text::{OperandName, Printer, Syntax};

/// Knows no instruction.
pub struct NoDecoder;

const CONVENTIONS: Conventions = Conventions {
    pointer_size: 8,
    stack_pointer: Register::SCRATCH,
    frame_pointers: [Register::SCRATCH; 2],
    results: RegisterSet::ALL,
    arguments: RegisterSet::ALL,
    first_argument: None,
    got_register: None,
    literal_size: None,
    instruction_sets: &[],
    comment: "#",
    word_directive: ".long",
};

impl Decoder for NoDecoder {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        for offset in 0..code.bytes.len() as u64 {
            instructions.push(Instruction::plain(code.address + offset, 1).with_flow(Flow::Invalid));
        }
    }

    fn effect(&self, _code: Code) -> Effect {
        Effect { writes: RegisterSet::ALL, ..Effect::default() }
    }

    fn steps(&self, _code: Code, steps: &mut Vec<Step>) {
        steps.push(Step::Clobber(RegisterSet::ALL));
    }

    fn padding(&self, _bytes: &[u8]) -> usize {
        0
    }

    fn register(&self, _name: &str) -> Option<Register> {
        None
    }

    fn range_check(&self, _code: Code, _run: &[Instruction]) -> Option<RangeCheck> {
        None
    }

    fn implied_operands(&self, _code: Code, _run: &[Instruction], _addressing: Addressing) -> Vec<ImpliedOperand> {
        Vec::new()
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(NoDecoder)
    }
}

impl Printer for NoDecoder {
    fn print(&mut self, _code: Code, _names: &[OperandName], _text: &mut String) -> bool {
        false
    }
}
