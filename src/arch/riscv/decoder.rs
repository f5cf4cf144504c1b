//! RISC-V: the decoder.

use super::instructions::{self, Variant};
use super::text::RiscvPrinter;
use super::{effects, idioms};
use crate::arch::decoder::{Addressing, Conventions, Decoder, Helper, ImpliedOperand, RangeCheck};
use crate::arch::effect::{Effect, Register, RegisterSet, Step};
use crate::arch::encoding::Encoding;
use crate::arch::halves;
use crate::arch::instruction::{Code, Instruction, InstructionSet};
use crate::arch::text::{Printer, Syntax};

pub struct RiscvDecoder(pub Variant);

const RV64: Conventions = Conventions {
    pointer_size: 8,
    stack_pointer: effects::SP,
    frame_pointers: [Register(8); 2],
    results: RegisterSet(0b11 << 10),
    arguments: RegisterSet(0xff << 10),
    first_argument: Some(Register(10)),
    got_register: None,
    literal_size: None,
    instruction_sets: &[InstructionSet::Main],
    comment: "#",
    word_directive: ".word",
};
const RV32: Conventions = Conventions { pointer_size: 4, ..RV64 };

impl Decoder for RiscvDecoder {
    fn conventions(&self) -> &'static Conventions {
        if self.0.is_64 { &RV64 } else { &RV32 }
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        instructions::decode(self.0, code, instructions);
    }

    fn effect(&self, code: Code) -> Effect {
        effects::effect(self.0, code)
    }

    fn steps(&self, code: Code, steps: &mut Vec<Step>) {
        effects::steps(self.0, code, steps);
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        instructions::padding(bytes)
    }

    fn register(&self, name: &str) -> Option<Register> {
        const NAMES: &str =
            "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6";
        NAMES.split(' ').position(|known| known == name).map(|index| Register(index as u8))
    }

    fn range_check(&self, code: Code, run: &[Instruction]) -> Option<RangeCheck> {
        idioms::range_check(self.0, code, run)
    }

    /// The millicode of `-msave-restore`.
    fn helper(&self, name: &[u8]) -> Option<Helper> {
        let count = name.strip_prefix(b"__riscv_restore_")?;
        count.iter().all(u8::is_ascii_digit).then_some(Helper::Return)
    }

    fn implied_operands(&self, code: Code, run: &[Instruction], _addressing: Addressing) -> Vec<ImpliedOperand> {
        halves::pairs(self, code, run, Encoding::RiscvHigh, idioms::completion)
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(RiscvPrinter { variant: self.0 })
    }
}
