//! ARM: where Thumb instructions lead. A 32-bit one is two halfwords, and `it` makes the next few conditional.

use super::instructions::{LR, PC, SP, THUMB, register_at, return_or_jump};
use crate::arch::bits::{bit, bits, half_at, sign_extend, signed_bits};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction};
use crate::format::Address;

pub fn is_wide(first: u32) -> bool {
    first >> 11 > 0b11100
}

/// How many instructions this one makes conditional.
pub fn block_length(half: u32) -> u8 {
    if half >> 8 == 0xbf && half & 0xf != 0 { 4 - half.trailing_zeros() as u8 } else { 0 }
}

/// `tbb` or `tbh`
pub fn is_table_branch(first: u32, second: u32) -> bool {
    first & 0xfff0 == 0xe8d0 && second & 0xffe0 == 0xf000
}

/// The twelve bits that wide data-processing instructions make their constant from.
pub fn constant_bits(first: u32, second: u32) -> u32 {
    bits(first, 10, 10) << 11 | bits(second, 14, 12) << 8 | second & 0xff
}

/// The constant of `movw` or `movt`.
pub fn move_constant(first: u32, second: u32) -> u32 {
    bits(first, 3, 0) << 12 | constant_bits(first, second)
}

/// What literals are measured from.
pub fn aligned_pc(address: Address) -> Address {
    Address((address + 4).0 & !3)
}

pub fn decode(code: Code, instructions: &mut Vec<Instruction>) {
    let mut at = 0;
    let mut conditional_left = 0_u8;
    while at < code.bytes.len() {
        let short = Instruction { set: THUMB, ..Instruction::plain(code.address + at as u64, 2) };
        let first = half_at(code.bytes, at);
        let mut instruction = match (first, half_at(code.bytes, at + 2)) {
            (Some(half), _) if !is_wide(half) => narrow(half, short),
            (Some(first), Some(second)) => wide(first, second, Instruction { size: 4, ..short }),
            _ => Instruction { size: (code.bytes.len() - at) as u8, flow: Flow::Invalid, ..short },
        };
        instruction.conditional |= conditional_left > 0;
        conditional_left = first.map_or(0, block_length).max(conditional_left.saturating_sub(1));
        at += usize::from(instruction.size);
        instructions.push(instruction);
    }
}

/// A jump by a number of halfwords.
fn jump(plain: Instruction, halfwords: i64, encoding: Encoding) -> Instruction {
    plain.with_flow(Flow::Jump).with_operand(plain.address.offset(4 + 2 * halfwords), encoding)
}

fn literal(plain: Instruction, adds: bool, magnitude: u32, encoding: Encoding) -> Instruction {
    let distance = if adds { magnitude.into() } else { -i64::from(magnitude) };
    plain.with_operand(aligned_pc(plain.address).offset(distance), encoding)
}

fn narrow(half: u32, plain: Instruction) -> Instruction {
    match half >> 8 {
        0xde => plain.with_flow(Flow::Trap),
        0xd0..=0xdd => jump(plain, signed_bits(half, 7, 0), Encoding::ThumbBranch8).conditional(),
        0xe0..=0xe7 => jump(plain, signed_bits(half, 10, 0), Encoding::ThumbBranch11),
        0xb1 | 0xb3 | 0xb9 | 0xbb => {
            let halfwords = bits(half, 9, 9) << 5 | bits(half, 7, 3);
            jump(plain, halfwords.into(), Encoding::ThumbCompareBranch).conditional()
        }
        // `pop` with the PC in its list.
        0xbd => plain.with_flow(Flow::Return),
        0x47 if bit(half, 7) => plain.with_flow(Flow::IndirectCall),
        // `add` and `mov` jump when they write the PC, as `bx` always does.
        0x44 | 0x46 if half & 0x87 != 0x87 => plain,
        0x44 | 0x46 | 0x47 => plain.with_flow(return_or_jump(register_at(half, 3) == LR)),
        0x48..=0x4f | 0xa0..=0xa7 => literal(plain, true, (half & 0xff) << 2, Encoding::ThumbLiteral),
        _ => plain,
    }
}

fn wide(first: u32, second: u32, plain: Instruction) -> Instruction {
    if first >> 11 == 0b11110 && bit(second, 15) {
        return branch(first, second, plain);
    }
    let base = register_at(first, 0);
    let adds = bit(first, 7);
    let loads_pc = first & 0xff70 == 0xf850 && register_at(second, 12) == PC;
    let loads_list_with_pc = matches!(first & 0xffd0, 0xe890 | 0xe910) && bit(second, 15);
    if is_table_branch(first, second) {
        plain.with_flow(Flow::IndirectJump)
    } else if loads_list_with_pc || loads_pc && base != PC {
        plain.with_flow(return_or_jump(base == SP))
    } else if first & 0xfe1f == 0xf81f {
        let flow = if loads_pc { Flow::IndirectJump } else { Flow::Next };
        literal(plain, adds, second & 0xfff, Encoding::ArmLiteral).with_flow(flow)
    } else if first & 0xff7f == 0xe95f || first & 0xff3f == 0xed1f {
        // `ldrd` and `vldr`
        literal(plain, adds, (second & 0xff) << 2, Encoding::ThumbLiteral)
    } else if matches!(first & 0xfbff, 0xf20f | 0xf2af) {
        // `adr`, in which the same bit means the opposite.
        literal(plain, !adds, constant_bits(first, second), Encoding::ArmLiteral)
    } else {
        plain
    }
}

fn branch(first: u32, second: u32, plain: Instruction) -> Instruction {
    let sign = bits(first, 10, 10);
    let j1 = bits(second, 13, 13);
    let j2 = bits(second, 11, 11);
    let low = second & 0x7ff;
    let far = sign << 23 | (1 ^ j1 ^ sign) << 22 | (1 ^ j2 ^ sign) << 21 | (first & 0x3ff) << 11 | low;
    let far = sign_extend(far.into(), 24);
    match second & 0x5000 {
        0x5000 => jump(plain, far, Encoding::ThumbBranch24).with_flow(Flow::Call),
        // `blx` goes to a whole word, which leaves its lowest bit to Armv8.1-M's loops.
        0x4000 if bit(second, 0) => loop_branch(first, second, plain),
        0x4000 => {
            let target = aligned_pc(plain.address).offset(2 * far);
            plain.with_flow(Flow::Call).with_operand(target, Encoding::ThumbBranch24)
        }
        0x1000 => jump(plain, far, Encoding::ThumbBranch24),
        _ if bits(first, 9, 7) != 0b111 => {
            let near = sign << 19 | j2 << 18 | j1 << 17 | (first & 0x3f) << 11 | low;
            jump(plain, sign_extend(near.into(), 20), Encoding::ThumbBranch20).conditional()
        }
        _ if first & 0xfff0 == 0xf7f0 && second >> 12 == 0xa => plain.with_flow(Flow::Trap),
        _ => plain,
    }
}

/// `wls` skips a loop that has no rounds, and `le` goes back to its start. `dls` and the hints beside them go nowhere.
fn loop_branch(first: u32, second: u32, plain: Instruction) -> Instruction {
    const ENDLESS_LE: u32 = 0xf02f;
    if bit(second, 13) || bits(first, 10, 7) != 0 {
        return plain;
    }
    let halfwords = i64::from(bits(second, 10, 1) << 1 | bits(second, 11, 11));
    let is_loop_end = register_at(first, 0) == PC;
    let branch = jump(plain, if is_loop_end { -halfwords } else { halfwords }, Encoding::Other);
    if first == ENDLESS_LE { branch } else { branch.conditional() }
}
