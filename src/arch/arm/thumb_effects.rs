//! ARM: what Thumb instructions do to memory and registers.

use super::effects::{destination, value_of};
use super::instructions::{PC, SP, register_at};
use super::thumb::{aligned_pc, constant_bits, is_table_branch, is_wide, move_constant};
use crate::arch::bits::{bit, bits, half_at};
use crate::arch::effect::{Effect, Register, RegisterSet, Step, Sum, Width};
use crate::arch::instruction::Code;
use crate::format::Address;

/// One of the first eight registers, whose number starts at bit `low`.
pub fn low_register_at(half: u32, low: u32) -> Register {
    Register(bits(half, low + 2, low) as u8)
}

/// The result of the narrow `add` and `mov` that reach all sixteen registers.
fn any_result(half: u32) -> Register {
    Register((bits(half, 7, 7) << 3 | half & 7) as u8)
}

pub fn effect(bytes: &[u8]) -> Option<Effect> {
    let half = half_at(bytes, 0)?;
    if is_wide(half) {
        return Some(wide_effect(half, half_at(bytes, 2)?));
    }
    let low = low_register_at(half, 0);
    let middle = low_register_at(half, 3);
    let high = low_register_at(half, 8);
    let load_bit = bit(half, 11);
    Some(match half >> 8 {
        // Comparisons, and `bx`.
        0x28..=0x2f | 0x45 | 0x47 => Effect::default(),
        0x42 if half & 0xc0 != 0x40 => Effect::default(),
        0x20..=0x3f | 0xa0..=0xaf => Effect::writing(high),
        0x44 | 0x46 => Effect::writing(any_result(half)),
        0x00..=0x43 | 0xb2 | 0xba => Effect::writing(low),
        0x48..=0x4f => Effect::transfer(true, PC, RegisterSet::only(high)),
        0x50..=0x5f => Effect::transfer(bits(half, 11, 9) >= 3, middle, RegisterSet::only(low)),
        0x60..=0x8f => Effect::transfer(load_bit, middle, RegisterSet::only(low)),
        0x90..=0x9f => Effect::transfer(load_bit, SP, RegisterSet::only(high)),
        0xb4 | 0xb5 | 0xbc | 0xbd => Effect::transfer(load_bit, SP, RegisterSet((half & 0xff).into())),
        0xc0..=0xcf => Effect::transfer(load_bit, high, RegisterSet((half & 0xff).into())),
        _ => Effect::default(),
    })
}

fn wide_effect(first: u32, second: u32) -> Effect {
    let base = register_at(first, 0);
    let value = register_at(second, 12);
    let result = register_at(second, 8);
    let load_bit = bit(first, 4);
    match first >> 8 {
        0xe8 | 0xe9 if !bit(first, 6) => Effect::transfer(load_bit, base, RegisterSet(second.into())),
        0xe8 | 0xe9 => Effect::transfer(load_bit, base, RegisterSet::only(value).with(result)),
        0xec | 0xed if first & 0x1e0 != 0x040 => Effect::transfer(load_bit, base, RegisterSet::default()),
        0xf9 if !load_bit => Effect::transfer(bit(first, 5), base, RegisterSet::default()),
        // A byte or halfword load into the PC is a prefetch.
        0xf8 | 0xf9 if load_bit && value == PC && first & 0x60 != 0x40 => Effect::default(),
        0xf8 | 0xf9 => Effect::transfer(load_bit, base, RegisterSet::only(value)),
        0xf0..=0xf7 if bit(second, 15) => Effect::default(),
        0xea | 0xeb | 0xf0..=0xf7 | 0xfa | 0xfb => Effect::writing(result),
        _ => Effect::default(),
    }
}

pub fn steps(code: Code, steps: &mut Vec<Step>) {
    let clobber = Step::Clobber(effect(code.bytes).unwrap_or_default().writes);
    match (half_at(code.bytes, 0), half_at(code.bytes, 2)) {
        (Some(half), _) if matches!(half >> 8, 0xb4 | 0xb5 | 0xbc | 0xbd) => {
            let size = 4 * i64::from((half & 0x1ff).count_ones());
            steps.extend([clobber, Step::advance(SP, if bit(half, 11) { size } else { -size })]);
        }
        (Some(half), _) if !is_wide(half) => steps.push(narrow_step(half, code.address).unwrap_or(clobber)),
        (Some(first), Some(second)) => wide_steps(first, second, code.address, clobber, steps),
        _ => {}
    }
}

fn narrow_step(half: u32, address: Address) -> Option<Step> {
    let pc = address + 4;
    let low = low_register_at(half, 0);
    let middle = low_register_at(half, 3);
    let high = low_register_at(half, 8);
    let any = register_at(half, 3);
    let byte = i64::from(half & 0xff);
    let indexed = Sum::of(middle).indexed(low_register_at(half, 6), 0);
    let word = Width::unsigned(4);
    Some(match half >> 8 {
        0x00..=0x07 if bits(half, 10, 6) == 0 => Step::Assign { to: low, value: Sum::of(middle) },
        0x00..=0x07 => Step::Assign { to: low, value: Sum::default().indexed(middle, bits(half, 10, 6)) },
        0x18 | 0x19 => Step::Assign { to: low, value: indexed },
        0x1c | 0x1d => Step::Assign { to: low, value: Sum::of(middle).plus(bits(half, 8, 6).into()) },
        0x30..=0x37 => Step::advance(high, byte),
        0x38..=0x3f => Step::advance(high, -byte),
        0x44 => Step::Assign {
            to: destination(any_result(half)),
            value: if any == PC {
                Sum::of(any_result(half)).plus(pc.0 as i64)
            } else {
                value_of(any_result(half), pc).indexed(any, 0)
            },
        },
        0x46 => Step::Assign { to: destination(any_result(half)), value: value_of(any, pc) },
        0x47 => Step::Assign { to: Register::TARGET, value: value_of(any, pc) },
        0x48..=0x4f => Step::Load { to: high, address: Sum::address(aligned_pc(address)).plus(4 * byte), width: word },
        0x58 | 0x59 => Step::Load { to: low, address: indexed, width: word },
        0x5a | 0x5b => Step::Load { to: low, address: indexed, width: Width::unsigned(2) },
        0x5c | 0x5d => Step::Load { to: low, address: indexed, width: Width::unsigned(1) },
        0x60..=0x6f => transfer(bit(half, 11), low, Sum::of(middle).plus(4 * i64::from(bits(half, 10, 6))), word),
        0x78..=0x7f => transfer(true, low, Sum::of(middle).plus(bits(half, 10, 6).into()), Width::unsigned(1)),
        0x88..=0x8f => transfer(true, low, Sum::of(middle).plus(2 * i64::from(bits(half, 10, 6))), Width::unsigned(2)),
        0x90..=0x9f => transfer(bit(half, 11), high, Sum::of(SP).plus(4 * byte), word),
        0xa0..=0xa7 => Step::Assign { to: high, value: Sum::address(aligned_pc(address)).plus(4 * byte) },
        0xa8..=0xaf => Step::Assign { to: high, value: Sum::of(SP).plus(4 * byte) },
        0xb0 => Step::advance(SP, (byte & 0x7f) * if bit(half, 7) { -4 } else { 4 }),
        0xb2 => {
            let width = Width { size: if bit(half, 6) { 1 } else { 2 }, signed: !bit(half, 7) };
            Step::Extend { to: low, from: middle, width }
        }
        _ => return None,
    })
}

fn transfer(loads: bool, register: Register, address: Sum, width: Width) -> Step {
    if loads {
        Step::Load { to: destination(register), address, width }
    } else {
        Step::Store { from: register, address }
    }
}

fn wide_steps(first: u32, second: u32, address: Address, clobber: Step, steps: &mut Vec<Step>) {
    let base = register_at(first, 0);
    if is_table_branch(first, second) {
        let pc = address + 4;
        let shift = bits(second, 4, 4);
        let entry = value_of(base, pc).indexed(register_at(second, 0), shift);
        steps.push(Step::Load { to: Register::SCRATCH, address: entry, width: Width::unsigned(1 << shift) });
        steps.push(Step::Assign { to: Register::TARGET, value: Sum::address(pc).indexed(Register::SCRATCH, 1) });
        return;
    }
    let effect = wide_effect(first, second);
    if first >> 9 == 0x7c && (effect.loads || effect.stores && !bit(first, 8)) {
        return wide_transfer_steps(first, second, address, steps);
    }
    steps.push(wide_arithmetic_step(first, second, address).unwrap_or(clobber));
    // `push`, `pop`, and their forms for pairs and for floating-point registers.
    let words_moved = match first >> 8 {
        0xe8 | 0xe9 if !bit(first, 6) => second.count_ones(),
        0xe8 | 0xe9 | 0xec | 0xed => second & 0xff,
        _ => return,
    };
    if bit(first, 5) {
        steps.push(Step::advance(base, i64::from(words_moved) * if bit(first, 7) { 4 } else { -4 }));
    }
}

fn wide_transfer_steps(first: u32, second: u32, address: Address, steps: &mut Vec<Step>) {
    let base = register_at(first, 0);
    let long_offset = i64::from(second & 0xfff);
    let short_offset = i64::from(second & 0xff) * if bit(second, 9) { 1 } else { -1 };
    let mut advance = None;
    let place = if base == PC {
        Sum::address(aligned_pc(address)).plus(if bit(first, 7) { long_offset } else { -long_offset })
    } else if bit(first, 7) {
        Sum::of(base).plus(long_offset)
    } else if !bit(second, 11) {
        Sum::of(base).indexed(register_at(second, 0), bits(second, 5, 4))
    } else {
        if bit(second, 8) {
            advance = Some(Step::advance(base, short_offset));
        }
        Sum::of(base).plus(if bit(second, 10) { short_offset } else { 0 })
    };
    let width = Width { size: 1 << bits(first, 6, 5), signed: bit(first, 8) };
    steps.push(transfer(bit(first, 4), register_at(second, 12), place, width));
    steps.extend(advance);
}

fn wide_arithmetic_step(first: u32, second: u32, address: Address) -> Option<Step> {
    let to = register_at(second, 8);
    // Branches share these opcodes, and comparisons name the PC as their result.
    if bit(second, 15) || to == PC {
        return None;
    }
    let base = value_of(register_at(first, 0), aligned_pc(address));
    let other = register_at(second, 0);
    let shift = bits(second, 14, 12) << 2 | bits(second, 7, 6);
    let shifts_left = bits(second, 5, 4) == 0;
    let twelve_bits = constant_bits(first, second);
    let value = match first & 0xfbf0 {
        0xeb00 | 0xeb10 if shifts_left => base.indexed(other, shift),
        0xea40 if first == 0xea4f && shifts_left && shift == 0 => Sum::of(other),
        0xea40 if first == 0xea4f && shifts_left => Sum::default().indexed(other, shift),
        0xf100 | 0xf110 => base.plus(expand_constant(twelve_bits).into()),
        0xf1a0 | 0xf1b0 => base.plus(-i64::from(expand_constant(twelve_bits))),
        0xf200 => base.plus(twelve_bits.into()),
        0xf2a0 => base.plus(-i64::from(twelve_bits)),
        // `movw`, and the `movt` that follows it.
        0xf240 => Sum::constant(move_constant(first, second).into()),
        0xf2c0 => Sum::of(to).plus(i64::from(move_constant(first, second)) << 16),
        _ => return None,
    };
    Some(Step::Assign { to, value })
}

/// The manual's `ThumbExpandImm`: a byte, repeated or rotated.
pub fn expand_constant(twelve_bits: u32) -> u32 {
    let byte = twelve_bits & 0xff;
    match twelve_bits >> 8 {
        0 => byte,
        1 => byte * 0x0001_0001,
        2 => byte * 0x0100_0100,
        3 => byte * 0x0101_0101,
        _ => (byte | 0x80).rotate_right(twelve_bits >> 7),
    }
}
