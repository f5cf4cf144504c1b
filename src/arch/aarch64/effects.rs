//! AArch64: what instructions do to memory and registers.

use super::instructions::{is_add_immediate, low_half};
use crate::arch::bits::{bits, sign_extend, word_at};
use crate::arch::effect::{Effect, Register, ValueSource};
use crate::arch::instruction::Code;

/// Whether the instruction (loads, stores).
pub fn access(word: u32) -> (bool, bool) {
    let bit = |index: u32| word >> index & 1 == 1;
    let (one_way, is_vector) = (|loads: bool| (loads, !loads), bit(26));
    if bits(word, 28, 25) == 0b0010 && bit(31) {
        return one_way(bits(word, 30, 29) != 0b11);
    }
    if word & 0x0a00_0000 != 0x0800_0000 {
        return (false, false);
    }
    match bits(word, 29, 28) {
        0b00 if !is_vector && bit(21) && (bit(23) || !bit(31)) => (true, true),
        0b00 | 0b10 => one_way(bit(22)),
        0b01 if !bit(24) => (is_vector || word >> 30 != 0b11, false),
        0b01 => one_way(bits(word, 23, 22) != 0),
        _ if is_vector => one_way(bit(22)),
        _ if !bit(24) && bit(21) && bits(word, 11, 10) == 0 => (true, bits(word, 15, 12) != 0b1100),
        _ if !bit(24) && bit(21) && bit(10) => (true, false),
        _ if word >> 30 == 0b11 && bits(word, 23, 22) == 0b10 => (false, false),
        _ => one_way(bits(word, 23, 22) != 0),
    }
}

pub fn effect(code: Code) -> Effect {
    let Some(word) = word_at(code.bytes, 0) else { return Effect::default() };
    let [first, base, second, index] = [0, 5, 10, 16].map(|low| bits(word, low + 4, low) as Register);
    let (loads, stores) = access(word);
    let is_literal = word & 0x3b00_0000 == 0x1800_0000;
    let writes = match bits(word, 28, 25) {
        _ if loads && word >> 26 & 1 == 0 => 1 << first | u32::from(bits(word, 29, 27) == 0b101) << second,
        0b1000 | 0b1001 | 0b0101 | 0b1101 => 1 << first,
        _ if word & 0x5f20_fc00 == 0x1e20_0000 || word & 0xfff0_0000 == 0xd530_0000 => 1 << first,
        _ => 0,
    };
    let source = if word & 0xffc0_0000 == 0xf940_0000 {
        low_half(word).map(|offset| ValueSource::Memory(base, offset))
    } else if word & 0xffe0_0c00 == 0xf840_0000 {
        Some(ValueSource::Memory(base, sign_extend(bits(word, 20, 12).into(), 9)))
    } else if is_add_immediate(word) {
        low_half(word).map(|constant| ValueSource::Register(base, constant))
    } else if word & 0xffe0_ffe0 == 0xaa00_03e0 {
        Some(ValueSource::Register(index, 0))
    } else {
        (word & 0xfe1f_0000 == 0xd61f_0000).then_some(ValueSource::Register(base, 0))
    };
    Effect {
        loads,
        stores,
        base: ((loads || stores) && !is_literal).then_some(base),
        writes: writes & !(1 << 31),
        source,
    }
}
