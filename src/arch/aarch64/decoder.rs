//! AArch64: the decoder.

use super::text::A64Printer;
use super::{effects, idioms, instructions};
use crate::arch::bits::word_at;
use crate::arch::decoder::{Addressing, Conventions, Decoder, Helper, ImpliedOperand, RangeCheck};
use crate::arch::effect::{Effect, Register, RegisterSet, Step};
use crate::arch::encoding::Encoding;
use crate::arch::halves;
use crate::arch::instruction::{Code, Instruction, InstructionSet, decode_words};
use crate::arch::text::{Printer, Syntax};

pub struct A64Decoder;

const CONVENTIONS: Conventions = Conventions {
    pointer_size: 8,
    stack_pointer: effects::SP,
    frame_pointers: [Register(29); 2],
    results: RegisterSet(0b11),
    arguments: RegisterSet(0xff),
    first_argument: Some(Register(0)),
    got_register: None,
    literal_size: None,
    instruction_sets: &[InstructionSet::Main],
    comment: "//",
    word_directive: ".word",
};

impl Decoder for A64Decoder {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        decode_words(code, instructions::decode, instructions);
    }

    fn effect(&self, code: Code) -> Effect {
        word_at(code.bytes, 0).map(effects::effect).unwrap_or_default()
    }

    fn reads(&self, code: Code) -> RegisterSet {
        word_at(code.bytes, 0).map_or(RegisterSet::ALL, effects::reads)
    }

    fn steps(&self, code: Code, steps: &mut Vec<Step>) {
        if let Some(word) = word_at(code.bytes, 0) {
            effects::steps(word, code.address, steps);
        }
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        idioms::padding(bytes)
    }

    fn register(&self, name: &str) -> Option<Register> {
        name.strip_prefix(['x', 'w'])?.parse().ok().map(Register)
    }

    fn range_check(&self, code: Code, run: &[Instruction]) -> Option<RangeCheck> {
        idioms::range_check(code, run)
    }

    /// The thunks of `-mharden-sls=blr`.
    fn helper(&self, name: &[u8]) -> Option<Helper> {
        let register = name.strip_prefix(b"__call_indirect_").or(name.strip_prefix(b"__llvm_slsblr_thunk_"))?;
        self.register(str::from_utf8(register).ok()?).map(Helper::Indirect)
    }

    fn implied_operands(&self, code: Code, run: &[Instruction], _addressing: Addressing) -> Vec<ImpliedOperand> {
        halves::pairs(self, code, run, Encoding::A64Page, idioms::completion)
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(A64Printer::new())
    }
}
