//! AArch64: the decoder.

use super::effects::{access, effect};
use super::instructions::{decode, low_half};
use super::text::A64Printer;
use crate::arch::bits::{bits, word_at};
use crate::arch::decoder::{Decoder, TableAt, TableShape};
use crate::arch::effect::{Effect, Register};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Instruction, decode_words};
use crate::arch::text::{Printer, Syntax};
use crate::elf::Address;

pub struct A64Decoder;

const NOP: u32 = 0xd503_201f;

impl Decoder for A64Decoder {
    fn unit(&self) -> u8 {
        4
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        decode_words(code, decode, instructions);
    }

    fn effect(&self, code: Code) -> Effect {
        effect(code)
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        // lld fills with 0xd4 bytes, and mold with `brk #1000`.
        match word_at(bytes, 0) {
            Some(0 | NOP | 0xd4d4_d4d4 | 0xd420_7d00) => 4,
            _ if !bytes.len().is_multiple_of(4) && matches!(bytes[0], 0 | 0xd4) => 1,
            _ => 0,
        }
    }

    fn stack_pointer(&self) -> Register {
        31
    }

    fn frame_pointer(&self, _thumb: bool) -> Register {
        29
    }

    fn register(&self, name: &str) -> Option<Register> {
        name.strip_prefix(['x', 'w'])?.parse().ok()
    }

    /// `ldrb w, [table, index]; adr base, label; add target, base, w, sxtb #2; br target`, in any order.
    fn table_shape(&self, code: Code, run: &[Instruction]) -> Option<TableShape> {
        let recent = || run.iter().rev().take(24).filter_map(|one| Some((one, word_at(code.of(one).bytes, 0)?)));
        let target = bits(recent().next()?.1, 9, 5);
        let (_, add) = recent().find(|(_, word)| word >> 24 == 0x8b && bits(*word, 4, 0) == target)?;
        let is_indexed_load = |word: u32| word & 0x3f20_0c00 == 0x3820_0800 && access(word).0;
        let (_, load) = recent().find(|(_, word)| is_indexed_load(*word) && bits(*word, 4, 0) == bits(add, 20, 16))?;
        let adr = recent().find(|(_, word)| word & 0x9f00_0000 == 0x1000_0000 && bits(*word, 4, 0) == bits(add, 9, 5));
        let is_extending = bits(add, 21, 21) == 1;
        let bound =
            recent().find(|(_, word)| word & 0x7fc0_001f == 0x7100_001f && bits(*word, 9, 5) == bits(load, 20, 16));
        Some(TableShape {
            at: TableAt::Register(bits(load, 9, 5) as Register),
            entry_size: 1 << bits(load, 31, 30),
            signed: bits(load, 23, 23) == 1 || is_extending && bits(add, 15, 15) == 1,
            shift: bits(add, if is_extending { 12 } else { 15 }, 10) as u8,
            base: adr.and_then(|(adr, _)| adr.reference).map(|reference| reference.target),
            count: bound.map(|(_, compare)| u64::from(bits(compare, 21, 10)) + 1),
        })
    }

    fn plt_slot(&self, code: Code, _got: Address) -> Option<Address> {
        const BTI: u32 = 0xd503_245f;
        let code = if word_at(code.bytes, 0)? == BTI { code.from(code.address + 4) } else { code };
        let page = decode(word_at(code.bytes, 0)?, code.address).reference?;
        (page.encoding == Encoding::A64Page).then_some(page.target.offset(low_half(word_at(code.bytes, 4)?)?))
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(A64Printer::new())
    }
}
