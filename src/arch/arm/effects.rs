//! ARM: what A32 instructions do to memory and registers.

use super::instructions::{rotated, signed_offset};
use crate::arch::bits::bits;
use crate::arch::effect::{Effect, Register, ValueSource};

pub fn effect(word: u32) -> Effect {
    let [base, result, other] = [16, 12, 0].map(|low| bits(word, low + 3, low) as Register);
    let load_bit = bits(word, 20, 20) == 1;
    let memory = |loads: bool, writes: u32| Effect { loads, stores: !loads, base: Some(base), writes, source: None };
    let single = |loads: bool| memory(loads, u32::from(loads) << result);
    let writing = |source| Effect { writes: 1 << result, source, ..Effect::default() };
    match bits(word, 27, 25) {
        _ if word >> 24 == 0xf4 && !load_bit => memory(bits(word, 21, 21) == 1, 0),
        _ if word >> 28 == 0xf => Effect::default(),
        _ if word & 0x0fff_ffd0 == 0x012f_ff10 => {
            Effect { source: Some(ValueSource::Register(other, 0)), ..Effect::default() }
        }
        0b010 if word & 0x0170_0000 == 0x0110_0000 => {
            Effect { source: Some(ValueSource::Memory(base, signed_offset(word, bits(word, 11, 0)))), ..single(true) }
        }
        0b011 if bits(word, 4, 4) == 1 => writing(None),
        0b010 | 0b011 => single(load_bit),
        0b100 => memory(load_bit, if load_bit { word & 0xffff } else { 0 }),
        0b110 if bits(word, 24, 21) != 0b0010 => memory(load_bit, 0),
        0b000 if word & 0x90 == 0x90 && bits(word, 6, 5) != 0 => single(load_bit || bits(word, 6, 5) == 0b10),
        0b000 if word & 0x0180_00f0 == 0x0180_0090 => single(load_bit),
        0b000 if word & 0x0fef_0ff0 == 0x01a0_0000 => writing(Some(ValueSource::Register(other, 0))),
        0b001 if bits(word, 24, 21) == 0b0100 => writing(Some(ValueSource::Register(base, rotated(word)))),
        0b000 | 0b001 if !(bits(word, 24, 23) == 0b10 && load_bit) => writing(None),
        _ => Effect::default(),
    }
}
