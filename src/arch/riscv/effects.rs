//! RISC-V: what instructions do to memory and registers.

use super::instructions::{JALR, Width, gather, immediate};
use crate::arch::bits::{bits, half_at, sign_extend, word_at};
use crate::arch::effect::{Effect, Register, ValueSource};
use crate::arch::instruction::Code;

pub fn effect(width: Width, code: Code) -> Effect {
    let Some(word) = word_at(code.bytes, 0).filter(|word| word & 3 == 3) else {
        return half_at(code.bytes, 0).map_or_else(Effect::default, |half| compressed_effect(width, half));
    };
    let (opcode, function, base) = (word & 0x7f, bits(word, 14, 12), bits(word, 19, 15) as Register);
    let loads = matches!(opcode, 0x03 | 0x07) || opcode == 0x2f && word >> 27 != 3;
    let stores = matches!(opcode, 0x23 | 0x27) || opcode == 0x2f && word >> 27 != 2;
    let source = match (opcode, function) {
        (0x03, _) if function == 2 + u32::from(width == Width::Bits64) => {
            Some(ValueSource::Memory(base, immediate(word)))
        }
        (0x13 | JALR, 0) => Some(ValueSource::Register(base, immediate(word))),
        _ => None,
    };
    let has_result = !matches!(opcode, 0x07 | 0x23 | 0x27 | 0x63);
    let writes = u32::from(has_result) << bits(word, 11, 7) & !1;
    Effect { loads, stores, base: (loads || stores).then_some(base), writes, source }
}

pub fn compressed_effect(width: Width, half: u32) -> Effect {
    let (full, other) = (bits(half, 11, 7) as Register, bits(half, 6, 2) as Register);
    let [short_base, short_value] = [7, 2].map(|low| 8 + bits(half, low + 2, low) as Register);
    let (quadrant, function) = (half & 3, bits(half, 15, 13));
    let pointer_load = if width == Width::Bits64 { 3 } else { 2 };
    let writing = |register: Register, source| Effect { writes: 1 << register, source, ..Effect::default() };
    match (quadrant, function) {
        (0 | 2, 1..=3 | 5..=7) => {
            let (base, value) = if quadrant == 0 { (short_base, short_value) } else { (2, full) };
            let offset = match width == Width::Bits64 {
                true => gather(half, &[(6, 5), (12, 10)]).0 << 3,
                false => gather(half, &[(5, 5), (12, 10), (6, 6)]).0 << 2,
            };
            let source = (function == pointer_load).then_some(ValueSource::Memory(base, offset as i64));
            let writes = u32::from(matches!(function, 2 | 3)) << value;
            Effect { loads: function < 4, stores: function > 4, base: Some(base), writes, source }
        }
        (0, 4) => {
            let loads = bits(half, 11, 11) == 0;
            Effect {
                loads,
                stores: !loads,
                base: Some(short_base),
                writes: u32::from(loads) << short_value,
                source: None,
            }
        }
        (0, _) => writing(short_value, None),
        (1, 0) => writing(full, Some(ValueSource::Register(full, sign_extend(gather(half, &[(12, 12), (6, 2)]).0, 6)))),
        (1, 4) => writing(short_base, None),
        (1, 5..) => Effect::default(),
        (2, 4) if other == 0 => Effect { source: Some(ValueSource::Register(full, 0)), ..Effect::default() },
        (2, 4) if bits(half, 12, 12) == 0 => writing(full, Some(ValueSource::Register(other, 0))),
        _ => writing(full, None),
    }
}
