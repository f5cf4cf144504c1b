//! RISC-V: the decoder.

use super::effects::effect;
use super::instructions::{AUIPC, Width, decode_one, immediate, padding};
use super::text::RiscvPrinter;
use crate::arch::bits::{half_at, word_at};
use crate::arch::decoder::Decoder;
use crate::arch::effect::{Effect, Register};
use crate::arch::instruction::{Code, Flow, Instruction};
use crate::arch::text::{Printer, Syntax};
use crate::elf::Address;

pub struct RiscvDecoder {
    pub width: Width,
}

impl Decoder for RiscvDecoder {
    fn unit(&self) -> u8 {
        2
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        let (mut at, mut upper) = (0, None);
        while at < code.bytes.len() {
            let size = if code.bytes[at] & 3 == 3 { 4 } else { 2 };
            let word = if size == 4 { word_at(code.bytes, at) } else { half_at(code.bytes, at) };
            let plain = Instruction::plain(code.address + at as u64, size.min(code.bytes.len() - at) as u8);
            instructions
                .push(word.map_or(plain.flowing(Flow::Invalid), |word| decode_one(self.width, word, plain, upper)));
            upper = word.filter(|word| word & 0x7f == AUIPC);
            at += size;
        }
    }

    fn effect(&self, code: Code) -> Effect {
        effect(self.width, code)
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        padding(bytes)
    }

    fn stack_pointer(&self) -> Register {
        2
    }

    fn frame_pointer(&self, _thumb: bool) -> Register {
        8
    }

    fn register(&self, name: &str) -> Option<Register> {
        const NAMES: &str =
            "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6";
        NAMES.split(' ').position(|known| known == name).map(|index| index as Register)
    }

    fn plt_slot(&self, code: Code, _got: Address) -> Option<Address> {
        let (upper, load) = (word_at(code.bytes, 0)?, word_at(code.bytes, 4)?);
        let slot = code.address.offset(i64::from((upper & !0xfff) as i32) + immediate(load));
        (upper & 0x7f == AUIPC && load & 0x7f == 0x03).then(|| self.width.wrap(slot))
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(RiscvPrinter { is_64: self.width == Width::Bits64 })
    }
}
