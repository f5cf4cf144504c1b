//! The Thumb instruction set. A 32-bit instruction is two halfwords, and `it` makes the next few conditional.

use super::instructions::{LR, PC, SP};
use crate::arch::bits::{bits, half_at, sign_extend};
use crate::arch::effect::{Effect, Register, ValueSource};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction};
use crate::elf::Address;

fn is_wide(first: u32) -> bool {
    first >> 11 > 0b11100
}

/// How many instructions this one makes conditional.
pub fn block_length(half: u32) -> u8 {
    if half >> 8 == 0xbf && half & 0xf != 0 { 4 - half.trailing_zeros() as u8 } else { 0 }
}

/// `add register, pc`
pub fn adds_pc_to(half: u32) -> Option<Register> {
    (half & 0xff78 == 0x4478).then_some((bits(half, 7, 7) << 3 | half & 7) as Register)
}

pub fn decode(code: Code, instructions: &mut Vec<Instruction>) {
    let (mut at, mut conditional) = (0, 0);
    while at < code.bytes.len() {
        let plain = |size: u8| Instruction { thumb: true, ..Instruction::plain(code.address + at as u64, size) };
        let first = half_at(code.bytes, at);
        let mut instruction = match (first, half_at(code.bytes, at + 2)) {
            (Some(half), _) if !is_wide(half) => narrow(half, plain(2)),
            (Some(first), Some(second)) => wide(first, second, plain(4)),
            _ => plain((code.bytes.len() - at) as u8).flowing(Flow::Invalid),
        };
        instruction.conditional |= conditional > 0;
        conditional = first.map_or(0, block_length).max(conditional.max(1) - 1);
        at += usize::from(instruction.size);
        instructions.push(instruction);
    }
}

fn aligned_pc(instruction: Instruction) -> Address {
    Address((instruction.address + 4).0 & !3)
}

fn narrow(half: u32, plain: Instruction) -> Instruction {
    let pc = plain.address + 4;
    let jump = |distance: i64, encoding| plain.flowing(Flow::Jump).referring(pc.offset(distance << 1), encoding);
    match half >> 8 {
        0xde => plain.flowing(Flow::Trap),
        0xd0..=0xdd => jump(sign_extend((half & 0xff).into(), 8), Encoding::ThumbBranch8).conditional(),
        0xe0..=0xe7 => jump(sign_extend((half & 0x7ff).into(), 11), Encoding::ThumbBranch11),
        0xb1 | 0xb3 | 0xb9 | 0xbb => {
            jump((bits(half, 9, 9) << 5 | bits(half, 7, 3)).into(), Encoding::ThumbCompareBranch).conditional()
        }
        0xbd => plain.flowing(Flow::Return),
        0x47 if half & 0x80 != 0 => plain.flowing(Flow::IndirectCall),
        0x44 | 0x46 if half & 0x87 != 0x87 => plain,
        0x44 | 0x46 | 0x47 => plain.flowing(if bits(half, 6, 3) == LR { Flow::Return } else { Flow::IndirectJump }),
        0x48..=0x4f | 0xa0..=0xa7 => {
            plain.referring(aligned_pc(plain) + u64::from(half & 0xff) * 4, Encoding::ThumbLiteral)
        }
        _ => plain,
    }
}

fn wide(first: u32, second: u32, plain: Instruction) -> Instruction {
    if first >> 11 == 0b11110 && second >> 15 == 1 {
        return branch(first, second, plain);
    }
    let literal = |adds: bool, magnitude: u32, encoding| {
        plain.referring(aligned_pc(plain).offset(if adds { magnitude.into() } else { -i64::from(magnitude) }), encoding)
    };
    let (base, adds, writes_pc) = (first & 0xf, first & 0x80 != 0, second >> 12 == PC);
    let leaving = plain.flowing(if base == SP { Flow::Return } else { Flow::IndirectJump });
    match first {
        _ if first & 0xfff0 == 0xe8d0 && second & 0xffe0 == 0xf000 => plain.flowing(Flow::IndirectJump),
        _ if matches!(first & 0xffd0, 0xe890 | 0xe910) && second >> 15 == 1 => leaving,
        _ if first & 0xff70 == 0xf850 && writes_pc && base != PC => leaving,
        0xf85f | 0xf8df if writes_pc => literal(adds, second & 0xfff, Encoding::ArmLiteral).flowing(Flow::IndirectJump),
        _ if first & 0xfe1f == 0xf81f => literal(adds, second & 0xfff, Encoding::ArmLiteral),
        _ if first & 0xff7f == 0xe95f || first & 0xff3f == 0xed1f => {
            literal(adds, (second & 0xff) << 2, Encoding::ThumbLiteral)
        }
        _ if matches!(first & 0xfbff, 0xf20f | 0xf2af) => {
            let magnitude = bits(first, 10, 10) << 11 | bits(second, 14, 12) << 8 | second & 0xff;
            literal(!adds, magnitude, Encoding::ArmLiteral)
        }
        _ => plain,
    }
}

fn branch(first: u32, second: u32, plain: Instruction) -> Instruction {
    let (sign, j1, j2) = (bits(first, 10, 10), bits(second, 13, 13), bits(second, 11, 11));
    let (pc, low) = (plain.address + 4, second & 0x7ff);
    let far = sign << 23 | (1 ^ j1 ^ sign) << 22 | (1 ^ j2 ^ sign) << 21 | (first & 0x3ff) << 11 | low;
    let far = sign_extend(far.into(), 24) << 1;
    match second & 0x5000 {
        0x5000 => plain.flowing(Flow::Call).referring(pc.offset(far), Encoding::ThumbBranch24),
        0x4000 => plain.flowing(Flow::Call).referring(aligned_pc(plain).offset(far), Encoding::ThumbBranch24),
        0x1000 => plain.flowing(Flow::Jump).referring(pc.offset(far), Encoding::ThumbBranch24),
        _ if bits(first, 9, 7) != 0b111 => {
            let near = sign_extend((sign << 19 | j2 << 18 | j1 << 17 | (first & 0x3f) << 11 | low).into(), 20) << 1;
            plain.flowing(Flow::Jump).conditional().referring(pc.offset(near), Encoding::ThumbBranch20)
        }
        _ if first & 0xfff0 == 0xf7f0 && second >> 12 == 0xa => plain.flowing(Flow::Trap),
        _ => plain,
    }
}

fn memory(loads: bool, base: u32, registers: u32) -> Effect {
    Effect {
        loads,
        stores: !loads,
        base: Some(base as Register),
        writes: if loads { registers } else { 0 },
        source: None,
    }
}

fn writing(register: u32, source: Option<ValueSource>) -> Effect {
    Effect { writes: 1 << register, source, ..Effect::default() }
}

fn word_load(base: u32, result: u32, offset: u32) -> Effect {
    Effect { source: Some(ValueSource::Memory(base as Register, offset.into())), ..memory(true, base, 1 << result) }
}

pub fn effect(bytes: &[u8]) -> Option<Effect> {
    let half = half_at(bytes, 0)?;
    if is_wide(half) {
        return Some(wide_effect(half, half_at(bytes, 2)?));
    }
    let (low, middle, high, load_bit) = (half & 7, bits(half, 5, 3), bits(half, 10, 8), bits(half, 11, 11) == 1);
    let any = |register: u32, constant: u32| Some(ValueSource::Register(register as Register, constant.into()));
    Some(match half >> 8 {
        0x28..=0x2f | 0x45 => Effect::default(),
        0x42 if half & 0xc0 != 0x40 => Effect::default(),
        0x1c | 0x1d => writing(low, any(middle, bits(half, 8, 6))),
        0x30..=0x37 => writing(high, any(high, half & 0xff)),
        0x20..=0x3f | 0xa0..=0xaf => writing(high, None),
        0x44 => writing(bits(half, 7, 7) << 3 | low, None),
        0x46 => writing(bits(half, 7, 7) << 3 | low, any(bits(half, 6, 3), 0)),
        0x47 => Effect { source: any(bits(half, 6, 3), 0), ..Effect::default() },
        0x00..=0x43 | 0xb2 | 0xba => writing(low, None),
        0x48..=0x4f => memory(true, PC, 1 << high),
        0x50..=0x5f => memory(bits(half, 11, 9) >= 3, middle, 1 << low),
        0x68..=0x6f => word_load(middle, low, bits(half, 10, 6) << 2),
        0x60..=0x8f => memory(load_bit, middle, 1 << low),
        0x98..=0x9f => word_load(SP, high, (half & 0xff) << 2),
        0x90..=0x97 => memory(false, SP, 0),
        0xb4 | 0xb5 | 0xbc | 0xbd => memory(load_bit, SP, half & 0xff),
        0xc0..=0xcf => memory(load_bit, high, half & 0xff),
        _ => Effect::default(),
    })
}

fn wide_effect(first: u32, second: u32) -> Effect {
    let (base, value, load_bit) = (first & 0xf, second >> 12, first & 0x10 != 0);
    match first >> 8 {
        0xe8 | 0xe9 if first & 0x40 == 0 => memory(load_bit, base, second),
        0xe8 | 0xe9 => memory(load_bit, base, 1 << value | 1 << bits(second, 11, 8)),
        0xec | 0xed if first & 0x1e0 != 0x040 => memory(load_bit, base, 0),
        0xf9 if !load_bit => memory(first & 0x20 != 0, base, 0),
        // A byte or halfword load into the PC is a prefetch.
        0xf8 | 0xf9 if load_bit && value == PC && first & 0x60 != 0x40 => Effect::default(),
        0xf8 if first & 0xf0 == 0xd0 && base != PC => word_load(base, value, second & 0xfff),
        0xf8 | 0xf9 => memory(load_bit, base, 1 << value),
        0xf0..=0xf7 if second >> 15 == 1 => Effect::default(),
        0xea | 0xeb | 0xf0..=0xf7 | 0xfa | 0xfb => writing(bits(second, 11, 8), None),
        _ => Effect::default(),
    }
}
