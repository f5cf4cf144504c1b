//! AArch64: what instructions do to memory and registers.

use super::instructions::{decode, is_literal_load, is_register_branch, low_half};
use crate::arch::bits::{bit, bits, signed_bits};
use crate::arch::effect::{Effect, Register, RegisterSet, Step, Sum, Width};
use crate::format::Address;

/// As a base, and in an `add` of a constant, number 31 is the stack pointer. Elsewhere it reads as zero.
pub const SP: Register = Register(31);

/// The register whose number starts at bit `low`.
pub fn register_at(word: u32, low: u32) -> Register {
    Register(bits(word, low + 4, low) as u8)
}

/// Whether the instruction (loads, stores).
fn access(word: u32) -> (bool, bool) {
    const LOAD: (bool, bool) = (true, false);
    const STORE: (bool, bool) = (false, true);
    const NEITHER: (bool, bool) = (false, false);
    let is_vector = bit(word, 26);
    let is_sve = bits(word, 28, 25) == 0b0010 && bit(word, 31);
    if is_sve {
        return if bits(word, 30, 29) == 0b11 { STORE } else { LOAD };
    }
    if word & 0x0a00_0000 != 0x0800_0000 {
        return NEITHER;
    }
    let by_load_bit = if bit(word, 22) { LOAD } else { STORE };
    let by_opcode = if bits(word, 23, 22) == 0 { STORE } else { LOAD };
    let has_register_form = !bit(word, 24) && bit(word, 21);
    match bits(word, 29, 28) {
        // Compare and swap.
        0b00 if !is_vector && bit(word, 21) && (bit(word, 23) || !bit(word, 31)) => (true, true),
        0b00 | 0b10 => by_load_bit,
        // A literal, unless it is only prefetched.
        0b01 if !bit(word, 24) => (is_vector || word >> 30 != 0b11, false),
        0b01 => by_opcode,
        _ if is_vector => by_load_bit,
        // Atomic operations, of which `ldapr` only loads.
        _ if has_register_form && bits(word, 11, 10) == 0 => (true, bits(word, 15, 12) != 0b1100),
        // `ldraa`
        _ if has_register_form && bit(word, 10) => LOAD,
        // `prfm`
        _ if word >> 30 == 0b11 && bits(word, 23, 22) == 0b10 => NEITHER,
        _ => by_opcode,
    }
}

/// The floating-point register whose number starts at bit `low`. Compilers park addresses in these when they run out
/// of general ones.
fn vector_at(word: u32, low: u32) -> Register {
    vector(bits(word, low + 4, low))
}

fn vector(number: u32) -> Register {
    Register(32 + number as u8 % 32)
}

pub fn effect(word: u32) -> Effect {
    let (loads, stores) = access(word);
    let writes = if loads { loaded_registers(word) } else { computed_registers(word) };
    let has_base = (loads || stores) && !is_literal_load(word);
    let base = has_base.then_some(register_at(word, 5));
    Effect { loads, stores, base, writes: RegisterSet(writes.0 & !(1 << SP.0)) }
}

fn loaded_registers(word: u32) -> RegisterSet {
    let is_vector = bit(word, 26);
    let register = if is_vector { vector_at } else { register_at };
    let first = RegisterSet::only(register(word, 0));
    if is_pair(word) {
        first.with(register(word, 10))
    } else if is_vector && bits(word, 29, 28) == 0 {
        // `ld1` to `ld4`, and SVE's loads, fill up to four registers in a row.
        (1..4).map(|later| vector(bits(word, 4, 0) + later)).fold(first, RegisterSet::with)
    } else {
        first
    }
}

/// A conversion between a floating-point and a general register, or a move between them.
fn is_conversion(word: u32) -> bool {
    word & 0x5f20_fc00 == 0x1e20_0000 || word & 0x5f20_0000 == 0x1e00_0000
}

/// The general registers that an instruction may read, other than a branch.
pub fn reads(word: u32) -> RegisterSet {
    const DESTINATION: u32 = 0;
    const FIRST: u32 = 5;
    const THIRD: u32 = 10;
    const SECOND: u32 = 16;
    let (loads, stores) = access(word);
    let fields: &[u32] = match bits(word, 28, 25) {
        _ if is_literal_load(word) => &[],
        _ if stores && !bit(word, 26) => &[DESTINATION, FIRST, SECOND, THIRD],
        _ if loads || stores => &[FIRST],
        // `movz` and `movn`, and then `movk`.
        0b1001 if word & 0x3f80_0000 == 0x1280_0000 => &[],
        0b1001 if bits(word, 24, 23) == 0b01 => &[DESTINATION],
        // `extr`
        0b1001 if bits(word, 24, 23) == 0b11 => &[FIRST, SECOND],
        0b1000 | 0b1001 => &[FIRST],
        // `msr`
        0b1010 if word & 0xfff0_0000 == 0xd510_0000 => &[DESTINATION],
        0b1010 | 0b1011 => &[],
        // Those with one source, such as `clz`, and `ccmp` of a constant.
        0b1101 if word & 0x5fe0_0000 == 0x5ac0_0000 || word & 0x1fe0_0800 == 0x1a40_0800 => &[FIRST],
        0b1101 if bit(word, 24) => &[FIRST, SECOND, THIRD],
        0b0111 | 0b1111 if is_conversion(word) && matches!(bits(word, 18, 16), 2 | 3 | 7) => &[FIRST],
        // `dup` and `ins`
        0b0111 if word & 0xbfe0_ec00 == 0x0e00_0c00 => &[FIRST],
        0b0111 | 0b1111 => &[],
        _ => &[FIRST, SECOND],
    };
    fields.iter().map(|low| register_at(word, *low)).fold(RegisterSet::default(), RegisterSet::with)
}

fn computed_registers(word: u32) -> RegisterSet {
    let general = RegisterSet::only(register_at(word, 0));
    let vector = RegisterSet::only(vector_at(word, 0));
    match bits(word, 28, 25) {
        0b1000 | 0b1001 | 0b0101 | 0b1101 => general,
        // `mrs`
        _ if word & 0xfff0_0000 == 0xd530_0000 => general,
        // `scvtf`, `ucvtf`, and `fmov` from a general register.
        _ if is_conversion(word) && matches!(bits(word, 18, 16), 2 | 3 | 7) => vector,
        _ if is_conversion(word) => general,
        // `smov` and `umov`
        _ if word & 0xbfe0_ec00 == 0x0e00_2c00 => general,
        // `fcmp` and `fccmp` set only the flags.
        _ if word & 0x5f20_3c00 == 0x1e20_2000 || word & 0x5f20_0c00 == 0x1e20_0400 => RegisterSet::default(),
        0b0111 | 0b1111 | 0b0010 => vector,
        _ => RegisterSet::default(),
    }
}

/// A copy of 64 bits to, from or between floating-point registers.
fn vector_move(word: u32) -> Option<Step> {
    let (to, from) = match word & 0xffff_fc00 {
        // `fmov dN, xM`
        0x9e67_0000 => (vector_at(word, 0), register_at(word, 5)),
        // `fmov xN, dM` and `mov xN, vM.d[0]`
        0x9e66_0000 | 0x4e08_3c00 => (register_at(word, 0), vector_at(word, 5)),
        // `fmov dN, dM`
        0x1e60_4000 => (vector_at(word, 0), vector_at(word, 5)),
        _ => return None,
    };
    (to != SP && from != SP).then_some(Step::Assign { to, value: Sum::of(from) })
}

fn is_pair(word: u32) -> bool {
    bits(word, 29, 27) == 0b101 && !bit(word, 25)
}

pub fn steps(word: u32, address: Address, steps: &mut Vec<Step>) {
    let to = register_at(word, 0);
    let first = register_at(word, 5);
    let second = register_at(word, 16);
    if is_register_branch(word) {
        steps.push(Step::Assign { to: Register::TARGET, value: Sum::of(first) });
    } else if word & 0x3f80_0000 == 0x1100_0000 {
        // `add` or `sub` of a constant.
        let constant = i64::from(bits(word, 21, 10)) << if bit(word, 22) { 12 } else { 0 };
        steps.push(Step::Assign { to, value: Sum::of(first).plus(if bit(word, 30) { -constant } else { constant }) });
    } else if word & 0x7fe0_0000 == 0x0b20_0000 {
        // `add` of an extended register.
        let width = Width { size: 1 << bits(word, 14, 13), signed: bit(word, 15) };
        steps.push(Step::Extend { to: Register::SCRATCH, from: second, width });
        steps.push(Step::Assign { to, value: Sum::of(first).indexed(Register::SCRATCH, bits(word, 12, 10)) });
    } else if is_pair(word) {
        pair_steps(word, steps);
    } else if word & 0x3a00_0000 == 0x3800_0000 {
        transfer_steps(word, steps);
    } else if let Some(step) = vector_move(word) {
        steps.push(step);
    } else if to != SP
        && let Some(step) = arithmetic_step(word, address)
    {
        steps.push(step);
    } else {
        steps.push(Step::Clobber(effect(word).writes));
    }
}

fn arithmetic_step(word: u32, address: Address) -> Option<Step> {
    let to = register_at(word, 0);
    let first = register_at(word, 5);
    let second = register_at(word, 16);
    if word & 0x1f00_0000 == 0x1000_0000 {
        let value = decode(word, address).operand?.target;
        let is_page = bit(word, 31);
        return Some(if is_page {
            Step::AssignHigh { to, value }
        } else {
            Step::Assign { to, value: Sum::address(value) }
        });
    }
    if word >> 24 == 0x58 {
        // `ldr` of a literal, as in a thunk that reaches anywhere.
        let address = Sum::address(decode(word, address).operand?.target);
        return Some(Step::Load { to, address, width: Width::unsigned(8) });
    }
    if word & 0x7fe0_0000 == 0x0b00_0000 && first != SP && second != SP {
        return Some(Step::Assign { to, value: Sum::of(first).indexed(second, bits(word, 15, 10)) });
    }
    if word & 0x7fe0_ffe0 == 0x2a00_03e0 && second != SP {
        // `mov`
        return Some(Step::Assign { to, value: Sum::of(second) });
    }
    if word & 0x7fe0_0c00 == 0x1a80_0000 && first != SP && second != SP {
        // `csel`
        return Some(Step::Select { to, from: [first, second] });
    }
    if word & 0x3f80_0000 != 0x1300_0000 || first == SP {
        return None;
    }
    // The bit-field moves that are spelled `sxtb`, `uxth`, `lsl` and `sbfiz`.
    let rotation = bits(word, 21, 16);
    let top_bit = bits(word, 15, 10);
    if rotation == 0 && matches!(top_bit, 7 | 15 | 31) {
        let width = Width { size: (top_bit as u8 + 1) / 8, signed: !bit(word, 30) };
        return Some(Step::Extend { to, from: first, width });
    }
    let register_bits = if bit(word, 31) { 64_u32 } else { 32 };
    let shift = register_bits.checked_sub(rotation)?;
    (top_bit < rotation).then_some(Step::Assign { to, value: Sum::default().indexed(first, shift) })
}

/// A load or store of one register.
fn transfer_steps(word: u32, steps: &mut Vec<Step>) {
    let is_vector = bit(word, 26);
    let value = if is_vector { vector_at(word, 0) } else { register_at(word, 0) };
    let base = register_at(word, 5);
    let size_bits = bits(word, 31, 30);
    let short_offset = signed_bits(word, 20, 12);
    let mut advance = None;
    let address = match (low_half(word), bit(word, 21), bits(word, 11, 10)) {
        (Some(offset), ..) => Sum::of(base).plus(offset),
        (None, true, 0b10) => Sum::of(base).indexed(register_at(word, 16), if bit(word, 12) { size_bits } else { 0 }),
        (None, true, _) => return steps.push(Step::Clobber(effect(word).writes)),
        (None, false, mode) => {
            if mode & 1 == 1 {
                advance = Some(Step::advance(base, short_offset));
            }
            Sum::of(base).plus(if mode == 0b01 { 0 } else { short_offset })
        }
    };
    if is_vector && size_bits != 3 {
        steps.push(Step::Clobber(effect(word).writes));
    } else if value != SP {
        let width = Width { size: 1 << size_bits, signed: bit(word, 23) };
        match access(word) {
            (true, _) => steps.push(Step::Load { to: value, address, width }),
            (_, true) => steps.push(Step::Store { from: value, address }),
            _ => {}
        }
    }
    steps.extend(advance);
}

/// `ldp` and `stp`
fn pair_steps(word: u32, steps: &mut Vec<Step>) {
    let base = register_at(word, 5);
    let is_vector = bit(word, 26);
    let size = 4_u8 << if is_vector { bits(word, 31, 30) } else { word >> 31 };
    let offset = signed_bits(word, 21, 15) * i64::from(size);
    let is_post_indexed = bits(word, 24, 23) == 0b01;
    let start = Sum::of(base).plus(if is_post_indexed { 0 } else { offset });
    let register = if is_vector { vector_at } else { register_at };
    let mut halves = [(register(word, 0), start), (register(word, 10), start.plus(size.into()))];
    // Both loads use the base as it was.
    if halves[0].0 == base {
        halves.reverse();
    }
    for (value, address) in halves {
        if value == SP {
            continue;
        }
        if is_vector && size != 8 {
            steps.push(Step::Clobber(effect(word).writes));
        } else if bit(word, 22) {
            steps.push(Step::Load { to: value, address, width: Width { size, signed: bit(word, 30) && !is_vector } });
        } else {
            steps.push(Step::Store { from: value, address });
        }
    }
    if bit(word, 23) {
        steps.push(Step::advance(base, offset));
    }
}
