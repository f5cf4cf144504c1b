//! A short cut through x86-64 decoding. Compiled code is nearly all from a few dozen opcodes, and of those the tables
//! need only the length, the control flow and any PC-relative operand. Everything else is left to iced.

use super::{Encoding, Flow, Instruction, Reference};
use crate::elf::Address;

/// An opcode's form. The low four bits are the size of its immediate.
const KNOWN: u8 = 0x80;
const MODRM: u8 = 0x40;
/// The operand size changes the immediate, or the opcode needs a closer look.
const SPECIAL: u8 = 0x20;
const IMMEDIATE: u8 = 0x0f;

const fn form(opcode: usize) -> u8 {
    match opcode {
        0x00..0x40 => {
            [KNOWN | MODRM, KNOWN | MODRM, KNOWN | MODRM, KNOWN | MODRM, KNOWN | 1, KNOWN | 4, 0, 0][opcode & 7]
        }
        0x50..=0x5f | 0x90 | 0x98 | 0x99 | 0xc9 => KNOWN,
        0x63 | 0x84..=0x8b | 0xd0..=0xd3 => KNOWN | MODRM,
        0x6a | 0xa8 | 0xb0..=0xb7 => KNOWN | 1,
        0x68 | 0xa9 => KNOWN | 4,
        0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 => KNOWN | MODRM | 1,
        0x69 | 0x81 => KNOWN | MODRM | 4,
        0x8d | 0xf6 | 0xf7 | 0xff => KNOWN | SPECIAL | MODRM,
        0xc6 => KNOWN | SPECIAL | MODRM | 1,
        0xc7 => KNOWN | SPECIAL | MODRM | 4,
        0x70..=0x7f | 0xeb => KNOWN | SPECIAL | 1,
        0xb8..=0xbf | 0xe8 | 0xe9 | 0x180..=0x18f => KNOWN | SPECIAL | 4,
        0xc3 => KNOWN | SPECIAL,
        // After the escape byte: moves of vectors, `nop`, `cmov`, `xorps`, `set`, `imul`, `movzx` and `movsx`.
        0x110 | 0x111 | 0x11f | 0x128 | 0x129 | 0x140..=0x14f | 0x157 | 0x16f | 0x17f | 0x190..=0x19f => KNOWN | MODRM,
        0x1af | 0x1b6 | 0x1b7 | 0x1be | 0x1bf => KNOWN | MODRM,
        _ => 0,
    }
}

/// Two-byte opcodes follow the one-byte ones.
static FORMS: [u8; 512] = {
    let (mut forms, mut opcode) = ([0; 512], 0);
    while opcode < 512 {
        forms[opcode] = form(opcode);
        opcode += 1;
    }
    forms
};

/// The length of a ModRM byte with what it calls for, except the displacement that a SIB byte can ask for.
static OPERAND_LENGTHS: [u8; 256] = {
    let (mut lengths, mut modrm) = ([0; 256], 0);
    while modrm < 256 {
        let (mode, base) = (modrm >> 6, modrm & 7);
        lengths[modrm] = 1 + (mode != 3 && base == 4) as u8 + if modrm & 0xc7 == 5 { 4 } else { [0, 1, 4, 0][mode] };
        modrm += 1;
    }
    lengths
};

/// Appends the instruction at the start of `bytes` and returns its length, if it is a common one.
///
/// The path for plain instructions has one branch, since their mix is too varied to predict.
#[inline(always)]
pub(super) fn decode(bytes: &[u8], address: Address, instructions: &mut Vec<Instruction>) -> Option<usize> {
    let short = || bytes.iter().rfold(0, |window, byte| window << 8 | u64::from(*byte));
    let window = bytes.first_chunk().map_or_else(short, |chunk| u64::from_le_bytes(*chunk));
    let skip = |window: u64, present: bool| window >> (8 * u32::from(present));
    let is_narrow = window as u8 == 0x66;
    let window = skip(window, is_narrow);
    let (has_rex, is_wide) = (window & 0xf0 == 0x40, window & 0xf8 == 0x48);
    let window = skip(window, has_rex);
    let is_escaped = window as u8 == 0x0f;
    let [opcode, modrm, sib, ..] = skip(window, is_escaped).to_le_bytes();
    let opcode = usize::from(is_escaped) << 8 | usize::from(opcode);
    let (form, after_opcode) = (FORMS[opcode], 1 + u8::from(is_narrow) + u8::from(has_rex) + u8::from(is_escaped));
    let has_modrm = form & MODRM != 0;
    let operands = u8::from(has_modrm)
        * (OPERAND_LENGTHS[usize::from(modrm)] + 4 * u8::from((modrm & 0xc7 == 4) & (sib & 7 == 5)));
    let is_relative = has_modrm & (modrm & 0xc7 == 5);
    let mut immediate = form & IMMEDIATE;
    let size = after_opcode + operands + immediate;
    if (form & (KNOWN | SPECIAL) == KNOWN) & !is_relative & !is_narrow & (usize::from(size) <= bytes.len()) {
        instructions.push(Instruction::plain(address, size));
        return Some(size.into());
    }
    let (mut flow, mut conditional) = (Flow::Next, false);
    match (opcode, modrm >> 3 & 7) {
        _ if form & (KNOWN | SPECIAL) == KNOWN => {}
        (0x8d, _) if modrm < 0xc0 => {}
        (0xc6 | 0xc7, 0) | (0xf6 | 0xf7, 2..) | (0xff, 0 | 1 | 6) => {}
        (0xf6, 0) => immediate = 1,
        (0xf7, 0) => immediate = 4,
        (0xb8..=0xbf, _) => immediate <<= u8::from(is_wide),
        _ if is_narrow => return None,
        (0xff, 2) => flow = Flow::IndirectCall,
        (0xff, 4) => flow = Flow::IndirectJump,
        (0xc3, _) => flow = Flow::Return,
        (0xe8, _) => flow = Flow::Call,
        (0xe9 | 0xeb, _) => flow = Flow::Jump,
        (0x70..=0x7f | 0x180..=0x18f, _) => (flow, conditional) = (Flow::Jump, true),
        _ => return None,
    }
    let size = after_opcode + operands + (immediate >> u8::from(is_narrow && !is_wide && immediate == 4));
    let offset = after_opcode + u8::from(is_relative);
    let (field, end) = (bytes.get(offset.into()..size.into())?, address + size.into());
    let reference = match field {
        _ if !is_relative && !matches!(flow, Flow::Call | Flow::Jump) => None,
        [distance] => {
            Some(Reference { target: end.offset((*distance as i8).into()), encoding: Encoding::Rel8, offset, size: 1 })
        }
        _ => Some(Reference {
            target: end.offset(i32::from_le_bytes(*field.first_chunk()?).into()),
            encoding: Encoding::Rel32,
            offset,
            size: 4,
        }),
    };
    instructions.push(Instruction { address, size, flow, conditional, thumb: false, reference });
    Some(size.into())
}
