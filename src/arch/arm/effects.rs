//! ARM: what A32 instructions do to memory and registers. Thumb's are in `thumb_effects.rs`.

use super::instructions::{PC, move_constant, register_at, rotated, signed_offset};
use crate::arch::bits::{bit, bits};
use crate::arch::effect::{Effect, Register, RegisterSet, Step, Sum, Width};
use crate::format::Address;

/// `bx` or `blx` through a register.
fn is_register_branch(word: u32) -> bool {
    word & 0x0fff_ffd0 == 0x012f_ff10
}

pub fn effect(word: u32) -> Effect {
    let base = register_at(word, 16);
    let result = register_at(word, 12);
    let one = RegisterSet::only(result);
    let load_bit = bit(word, 20);
    match bits(word, 27, 25) {
        // `vld1` and its kin.
        _ if word >> 24 == 0xf4 && !load_bit => Effect::transfer(bit(word, 21), base, RegisterSet::default()),
        _ if word >> 28 == 0xf || is_register_branch(word) => Effect::default(),
        0b011 if bit(word, 4) => Effect::writing(result),
        0b010 | 0b011 => Effect::transfer(load_bit, base, one),
        0b100 => Effect::transfer(load_bit, base, RegisterSet((word & 0xffff).into())),
        0b110 if bits(word, 24, 21) != 0b0010 => Effect::transfer(load_bit, base, RegisterSet::default()),
        // Halfwords, signed bytes and pairs.
        0b000 if word & 0x90 == 0x90 && bits(word, 6, 5) != 0 => {
            Effect::transfer(load_bit || bits(word, 6, 5) == 0b10, base, one)
        }
        // `ldrex` and `strex`
        0b000 if word & 0x0180_00f0 == 0x0180_0090 => Effect::transfer(load_bit, base, one),
        // Multiplications keep their result where others keep their base.
        0b000 if word & 0x0f00_00f0 == 0x0000_0090 => Effect::writing(base),
        // Comparisons write only the flags.
        0b000 | 0b001 if !(bits(word, 24, 23) == 0b10 && load_bit) => Effect::writing(result),
        _ => Effect::default(),
    }
}

/// A register as an operand. `pc` is what the PC reads as.
pub fn value_of(register: Register, pc: Address) -> Sum {
    if register == PC { Sum::address(pc) } else { Sum::of(register) }
}

/// A register as a result. Writing the PC is a jump.
pub fn destination(register: Register) -> Register {
    if register == PC { Register::TARGET } else { register }
}

pub fn steps(word: u32, address: Address, steps: &mut Vec<Step>) {
    let pc = address + 8;
    let base = register_at(word, 16);
    if word >> 28 == 0xf {
        return;
    }
    if word & 0x0e00_0000 == 0x0400_0000 || word & 0x0e80_0070 == 0x0680_0000 {
        return transfer_steps(word, pc, steps);
    }
    if let Some(step) = arithmetic_step(word, pc) {
        return steps.push(step);
    }
    steps.push(Step::Clobber(effect(word).writes));
    // `push`, `pop`, and their forms for floating-point registers.
    let words_moved = match bits(word, 27, 25) {
        0b100 => (word & 0xffff).count_ones(),
        0b110 => word & 0xff,
        _ => return,
    };
    if bit(word, 21) {
        steps.push(Step::advance(base, signed_offset(word, 4 * words_moved)));
    }
}

fn arithmetic_step(word: u32, pc: Address) -> Option<Step> {
    let mut to = destination(register_at(word, 12));
    let first = value_of(register_at(word, 16), pc);
    let second = register_at(word, 0);
    let shift = bits(word, 11, 7);
    let value = if is_register_branch(word) {
        to = Register::TARGET;
        value_of(second, pc)
    } else if word & 0x0fef_0ff0 == 0x01a0_0000 {
        // `mov`
        value_of(second, pc)
    } else if word & 0x0fef_0070 == 0x01a0_0000 {
        // `lsl`
        Sum::default().indexed(second, shift)
    } else if word & 0x0fe0_0ff0 == 0x0080_0000 && second == PC {
        first.plus(pc.0 as i64)
    } else if word & 0x0fe0_0070 == 0x0080_0000 {
        first.indexed(second, shift)
    } else {
        match bits(word, 27, 20) {
            0x28 | 0x29 => first.plus(rotated(word)),
            0x24 | 0x25 => first.plus(-rotated(word)),
            0x20 | 0x21 => return Some(Step::Mask { to, from: register_at(word, 16), mask: rotated(word) as u64 }),
            0x26 | 0x27 => {
                return Some(Step::SubtractFrom { to, from: register_at(word, 16), constant: rotated(word) });
            }
            // `movw`, and the `movt` that follows it.
            0x30 => Sum::constant(move_constant(word).into()),
            0x34 => Sum::of(to).plus(i64::from(move_constant(word)) << 16),
            _ => return None,
        }
    };
    Some(Step::Assign { to, value })
}

/// `ldr`, `ldrb` and `str`, with a constant offset or a register shifted left.
fn transfer_steps(word: u32, pc: Address, steps: &mut Vec<Step>) {
    let base = register_at(word, 16);
    let value = register_at(word, 12);
    let moved = if bit(word, 25) {
        value_of(base, pc).indexed(register_at(word, 0), bits(word, 11, 7))
    } else {
        value_of(base, pc).plus(signed_offset(word, bits(word, 11, 0)))
    };
    let is_post_indexed = !bit(word, 24);
    let address = if is_post_indexed { value_of(base, pc) } else { moved };
    if bit(word, 20) {
        let width = Width::unsigned(if bit(word, 22) { 1 } else { 4 });
        steps.push(Step::Load { to: destination(value), address, width });
    } else {
        steps.push(Step::Store { from: value, address });
    }
    if is_post_indexed || bit(word, 21) {
        steps.push(Step::Assign { to: base, value: moved });
    }
}
