//! RISC-V: what instructions do to memory and registers.

use super::instructions::{AUIPC, BRANCH, JALR, LUI, Variant, gather, gather_signed, immediate, upper_immediate};
use crate::arch::bits::{bit, bits, half_at, word_at};
use crate::arch::effect::{Effect, Register, RegisterSet, Step, Sum, Width};
use crate::arch::instruction::Code;
use crate::format::Address;

const ZERO: Register = Register(0);
pub const SP: Register = Register(2);

pub const LOAD: u32 = 0x03;
pub const LOAD_FLOAT: u32 = 0x07;
pub const STORE: u32 = 0x23;
pub const STORE_FLOAT: u32 = 0x27;
pub const WITH_CONSTANT: u32 = 0x13;
const WITH_CONSTANT_32: u32 = 0x1b;
const WITH_REGISTER: u32 = 0x33;
const WITH_REGISTER_32: u32 = 0x3b;
const ATOMIC: u32 = 0x2f;
/// The low six bits of every 48-bit instruction.
const LONG: u32 = 0x1f;

/// The register whose number starts at bit `low`.
pub fn register_at(word: u32, low: u32) -> Register {
    Register(bits(word, low + 4, low) as u8)
}

/// Compressed instructions name eight registers in three bits.
fn short_register_at(half: u32, low: u32) -> Register {
    Register(8 + bits(half, low + 2, low) as u8)
}

fn full_word(code: Code) -> Option<u32> {
    word_at(code.bytes, 0).filter(|word| word & 3 == 3)
}

pub fn effect(variant: Variant, code: Code) -> Effect {
    let Some(word) = full_word(code) else {
        return half_at(code.bytes, 0).map(|half| compressed_effect(variant, half)).unwrap_or_default();
    };
    if variant.has_xqci && word & 0x3f == LONG {
        return xqci_long_effect(word);
    }
    let opcode = word & 0x7f;
    // Of the atomic instructions, `sc` only stores and `lr` only loads.
    let loads = matches!(opcode, LOAD | LOAD_FLOAT) || opcode == ATOMIC && word >> 27 != 3;
    let stores = matches!(opcode, STORE | STORE_FLOAT) || opcode == ATOMIC && word >> 27 != 2;
    let result = register_at(word, 7);
    let mut writes = RegisterSet::default();
    if !matches!(opcode, LOAD_FLOAT | STORE | STORE_FLOAT | BRANCH) && result != ZERO {
        writes = writes.with(result);
    }
    Effect { loads, stores, base: (loads || stores).then_some(register_at(word, 15)), writes }
}

fn xqci_long_effect(word: u32) -> Effect {
    let value = RegisterSet::only(register_at(word, 7));
    match (bits(word, 14, 12), word >> 30) {
        (4, _) => Effect::default(),
        (5, _) | (6, 0) => Effect::transfer(true, register_at(word, 15), value),
        (6, _) => Effect::transfer(false, register_at(word, 15), value),
        _ => Effect { writes: value, ..Effect::default() },
    }
}

fn compressed_effect(variant: Variant, half: u32) -> Effect {
    let full = register_at(half, 7);
    let short_base = short_register_at(half, 7);
    let short_value = short_register_at(half, 2);
    let function = bits(half, 15, 13);
    if variant.is_code_size_instruction(half) {
        let is_push_or_pop = bits(half, 12, 11) == 0b11;
        if !is_push_or_pop {
            return Effect { writes: RegisterSet::ALL, ..Effect::default() };
        }
        let pops = bits(half, 10, 9) != 0;
        return if pops {
            Effect::transfer(true, SP, RegisterSet::ALL)
        } else {
            Effect::transfer(false, SP, RegisterSet::ALL)
        };
    }
    match (half & 3, function) {
        (quadrant @ (0 | 2), 1..=3 | 5..=7) => {
            let (base, value) = if quadrant == 0 { (short_base, short_value) } else { (SP, full) };
            let is_float = function == 1;
            Effect::transfer(
                function < 4,
                base,
                if is_float { RegisterSet::default() } else { RegisterSet::only(value) },
            )
        }
        (0, 4) => Effect::transfer(!bit(half, 11), short_base, RegisterSet::only(short_value)),
        (0, _) => Effect::writing(short_value),
        (1, 4) => Effect::writing(short_base),
        // Jumps and branches.
        (1, 5..) => Effect::default(),
        (2, 4) if register_at(half, 2) == ZERO => Effect::default(),
        _ => Effect::writing(full),
    }
}

pub fn steps(variant: Variant, code: Code, steps: &mut Vec<Step>) {
    let step = match full_word(code) {
        Some(word) => full_step(variant, word, code.address),
        None => half_at(code.bytes, 0).and_then(|half| compressed_step(variant, half)),
    };
    steps.push(step.unwrap_or_else(|| Step::Clobber(effect(variant, code).writes)));
}

fn value_of(register: Register) -> Sum {
    if register == ZERO { Sum::constant(0) } else { Sum::of(register) }
}

fn full_step(variant: Variant, word: u32, address: Address) -> Option<Step> {
    let to = register_at(word, 7);
    let first = register_at(word, 15);
    let second = register_at(word, 20);
    let offset = value_of(first).plus(immediate(word));
    let function = bits(word, 14, 12);
    Some(match (word & 0x7f, function, word >> 25) {
        (JALR, ..) => Step::Assign { to: Register::TARGET, value: offset },
        (STORE, ..) => Step::Store { from: second, address: offset },
        _ if to == ZERO => return None,
        (LOAD, ..) => {
            Step::Load { to, address: offset, width: Width { size: 1 << (function & 3), signed: function < 4 } }
        }
        (LUI, ..) => Step::Assign { to, value: Sum::constant(upper_immediate(word)) },
        (AUIPC, ..) => Step::AssignHigh { to, value: variant.wrap(address.offset(upper_immediate(word))) },
        (WITH_CONSTANT_32, 0, _) if immediate(word) == 0 => Step::Extend { to, from: first, width: Width::signed(4) },
        (WITH_CONSTANT, 0, _) => Step::Assign { to, value: offset },
        (WITH_CONSTANT, 1, 0 | 1) => Step::Assign { to, value: Sum::default().indexed(first, bits(word, 25, 20)) },
        (WITH_CONSTANT, 5, 0 | 1) => Step::ShiftRight { to, from: first, by: bits(word, 25, 20) as u8 },
        (WITH_REGISTER, 0, 0) if second == ZERO => Step::Assign { to, value: value_of(first) },
        (WITH_REGISTER, 0, 0) => Step::Assign { to, value: value_of(first).indexed(second, 0) },
        // `sh1add` to `sh3add`
        (WITH_REGISTER | WITH_REGISTER_32, 2 | 4 | 6, 0x10) => {
            Step::Assign { to, value: value_of(second).indexed(first, function / 2) }
        }
        _ => return None,
    })
}

fn compressed_step(variant: Variant, half: u32) -> Option<Step> {
    let full = register_at(half, 7);
    let other = register_at(half, 2);
    let short_base = short_register_at(half, 7);
    let short_value = short_register_at(half, 2);
    let constant = gather_signed(half, &[(12, 12), (6, 2)]);
    let word_address = Sum::of(short_base).plus(gather(half, &[(5, 5), (12, 10), (6, 6)]) << 2);
    let double_address = Sum::of(short_base).plus(gather(half, &[(6, 5), (12, 10)]) << 3);
    let stack = Sum::of(SP);
    Some(match (half & 3, bits(half, 15, 13)) {
        (0, 0) => {
            Step::Assign { to: short_value, value: stack.plus(gather(half, &[(10, 7), (12, 11), (5, 5), (6, 6)]) << 2) }
        }
        (0, 2) => Step::Load { to: short_value, address: word_address, width: Width::signed(4) },
        (0, 3) if variant.is_64 => Step::Load { to: short_value, address: double_address, width: Width::signed(8) },
        (0, 6) => Step::Store { from: short_value, address: word_address },
        (0, 7) if variant.is_64 => Step::Store { from: short_value, address: double_address },
        (1, 0) => Step::advance(full, constant),
        (1, 1) if variant.is_64 && constant == 0 => Step::Extend { to: full, from: full, width: Width::signed(4) },
        (1, 2) => Step::Assign { to: full, value: Sum::constant(constant) },
        (1, 3) if full == SP => {
            Step::advance(SP, gather_signed(half, &[(12, 12), (4, 3), (5, 5), (2, 2), (6, 6)]) << 4)
        }
        (1, 3) => Step::Assign { to: full, value: Sum::constant(constant << 12) },
        (1, 4) if bits(half, 11, 10) == 0 => {
            Step::ShiftRight { to: short_base, from: short_base, by: constant as u8 & 0x3f }
        }
        (2, 0) => Step::Assign { to: full, value: Sum::default().indexed(full, constant as u32 & 0x3f) },
        (2, 2) => {
            let address = stack.plus(gather(half, &[(3, 2), (12, 12), (6, 4)]) << 2);
            Step::Load { to: full, address, width: Width::signed(4) }
        }
        (2, 3) if variant.is_64 => {
            let address = stack.plus(gather(half, &[(4, 2), (12, 12), (6, 5)]) << 3);
            Step::Load { to: full, address, width: Width::signed(8) }
        }
        (2, 4) if other == ZERO => Step::Assign { to: Register::TARGET, value: Sum::of(full) },
        (2, 4) if bit(half, 12) => Step::Assign { to: full, value: Sum::of(full).indexed(other, 0) },
        (2, 4) => Step::Assign { to: full, value: Sum::of(other) },
        (2, 6) => Step::Store { from: other, address: stack.plus(gather(half, &[(8, 7), (12, 9)]) << 2) },
        (2, 7) if variant.is_64 => {
            Step::Store { from: other, address: stack.plus(gather(half, &[(9, 7), (12, 10)]) << 3) }
        }
        _ => return None,
    })
}
