//! ARM: the decoder.

use super::effects::effect;
use super::instructions::{SP, decode, rotated};
use super::text::ArmPrinter;
use super::thumb;
use crate::arch::bits::{bits, half_at, word_at};
use crate::arch::decoder::{Decoder, TableAt, TableShape};
use crate::arch::effect::{Effect, Register};
use crate::arch::instruction::{Code, Flow, Instruction, decode_words};
use crate::arch::text::{Printer, Syntax};
use crate::elf::Address;

pub struct ArmDecoder;

/// The register to which the instruction adds the PC, or which it uses as an offset from the PC.
fn adds_pc_to(code: Code) -> Option<Register> {
    if code.thumb {
        return thumb::adds_pc_to(half_at(code.bytes, 0)?);
    }
    let word = word_at(code.bytes, 0)?;
    matches!(word & 0x0fff_0ff0, 0x008f_0000 | 0x079f_0000).then_some(word as Register & 0xf)
}

impl Decoder for ArmDecoder {
    fn unit(&self) -> u8 {
        2
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        if code.thumb {
            return thumb::decode(code, instructions);
        }
        decode_words(code, decode, instructions);
    }

    fn effect(&self, code: Code) -> Effect {
        if code.thumb { thumb::effect(code.bytes) } else { word_at(code.bytes, 0).map(effect) }.unwrap_or_default()
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        match (word_at(bytes, 0), half_at(bytes, 0)) {
            (Some(0xe320_f000 | 0xe1a0_0000 | 0x8000_f3af), _) => 4,
            (Some(0 | 0xd4d4_d4d4), _) => 2,
            // Half of an A32 instruction may look like Thumb's padding.
            (Some(word), _) if bytes.len().is_multiple_of(4) && word >> 28 == 0xe && word & 0xffff == 0 => 0,
            (_, Some(0 | 0xbf00 | 0x46c0 | 0xd4d4 | 0xdeff)) => 2,
            _ => usize::from(bytes == [0]),
        }
    }

    fn stack_pointer(&self) -> Register {
        SP as Register
    }

    fn frame_pointer(&self, thumb: bool) -> Register {
        if thumb { 7 } else { 11 }
    }

    fn register(&self, name: &str) -> Option<Register> {
        let named = ["sl", "fp", "ip", "sp", "lr"].iter().position(|known| *known == name);
        named.map(|index| 10 + index as Register).or_else(|| name.strip_prefix('r')?.parse().ok())
    }

    fn table_shape(&self, code: Code, run: &[Instruction]) -> Option<TableShape> {
        let jump = run.last()?;
        let inline = |table, entry_size, shift, base| {
            Some(TableShape {
                at: TableAt::Inline(table),
                entry_size,
                signed: entry_size == 4,
                shift,
                base,
                count: None,
            })
        };
        match word_at(code.of(jump).bytes, 0) {
            // `tbb` and `tbh`
            Some(word) if jump.thumb && word & 0xffe0_ffff == 0xf000_e8df => {
                inline(jump.end(), 1 << bits(word, 20, 20), 1, Some(jump.end()))
            }
            // `ldr pc, [base, index, lsl #2]` reads addresses; anything else adds an entry to the table's address.
            word => {
                let is_absolute = word.is_some() && self.effect(code.of(jump)).loads;
                let table = Address((jump.end() + 3).0 & !3) + if jump.conditional && !jump.thumb { 4 } else { 0 };
                inline(table, 4, 0, Some(if is_absolute { Address(0) } else { table }))
            }
        }
    }

    fn plt_slot(&self, code: Code, _got: Address) -> Option<Address> {
        let words = [0, 4, 8, 12].map(|at| word_at(code.bytes, at).unwrap_or(0));
        let slot = match words {
            [first, second, load, _] if first >> 12 == 0xe_28fc && load >> 12 == 0xe_5bcf => {
                code.address.offset(8 + rotated(first) + rotated(second) + i64::from(load & 0xfff))
            }
            [0xe59f_c004, 0xe08c_c00f, 0xe59c_f000, distance] => code.address.offset(12 + i64::from(distance as i32)),
            _ => return None,
        };
        Some(slot)
    }

    fn literal_anchors(&self, code: Code, run: &[Instruction]) -> Vec<(Address, Address)> {
        let (mut loaded_from, mut anchors) = ([None; 16], Vec::new());
        for instruction in run {
            let bytes = code.of(instruction);
            if let Some(literal) = adds_pc_to(bytes).and_then(|register| loaded_from[usize::from(register)].take()) {
                anchors.push((literal, instruction.address + if instruction.thumb { 4 } else { 8 }));
            } else if let Some(reference) = instruction.reference.filter(|_| instruction.flow == Flow::Next) {
                let written = self.effect(bytes).writes.trailing_zeros() as usize;
                loaded_from.get_mut(written).map(|slot| slot.replace(reference.target));
            }
        }
        anchors.sort_unstable();
        anchors
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(ArmPrinter::new())
    }
}
