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

/// Decodes the instruction at the start of `window`, if it is a common one.
#[inline]
pub(super) fn decode(window: &[u8; 16], address: Address) -> Option<Instruction> {
    let is_narrow = window[0] == 0x66;
    let mut at = usize::from(is_narrow);
    let is_wide = window[at] & 0xf8 == 0x48;
    at += usize::from(window[at] & 0xf0 == 0x40);
    let is_escaped = usize::from(window[at] == 0x0f);
    let opcode = is_escaped << 8 | usize::from(window[at + is_escaped]);
    let form = FORMS[opcode];
    at += is_escaped + 1;
    let (mode, group, base) = (window[at] >> 6, window[at] >> 3 & 7, window[at] & 7);
    let (has_modrm, has_sib) = (form & MODRM != 0, mode != 3 && base == 4);
    let is_relative = has_modrm && mode == 0 && base == 5;
    let lacks_base = mode == 0 && (base == 5 || has_sib && window[at + 1] & 7 == 5);
    let displacement = [0, 1, 4, 0][usize::from(mode)] + 4 * usize::from(lacks_base);
    let operands_end = at + usize::from(has_modrm) * (1 + usize::from(has_sib) + displacement);
    let mut immediate = usize::from(form & IMMEDIATE);
    let mut instruction = Instruction::plain(address, 0);
    if form & (KNOWN | SPECIAL) != KNOWN {
        match (opcode, group) {
            (0x8d, _) if mode != 3 => {}
            (0xc6 | 0xc7, 0) | (0xf6 | 0xf7, 2..) | (0xff, 0 | 1 | 6) => {}
            (0xf6, 0) => immediate = 1,
            (0xf7, 0) => immediate = 4,
            (0xb8..=0xbf, _) => immediate <<= u8::from(is_wide),
            _ if is_narrow => return None,
            (0xff, 2) => instruction.flow = Flow::IndirectCall,
            (0xff, 4) => instruction.flow = Flow::IndirectJump,
            (0xc3, _) => instruction.flow = Flow::Return,
            (0xe8, _) => instruction.flow = Flow::Call,
            (0xe9 | 0xeb, _) => instruction.flow = Flow::Jump,
            (0x70..=0x7f | 0x180..=0x18f, _) => (instruction.flow, instruction.conditional) = (Flow::Jump, true),
            _ => return None,
        }
    }
    immediate >>= u8::from(is_narrow && !is_wide && immediate == 4);
    instruction.size = (operands_end + immediate) as u8;
    if is_relative || matches!(instruction.flow, Flow::Call | Flow::Jump) {
        let offset = at + usize::from(is_relative);
        let (distance, encoding, size) = match immediate {
            1 if !is_relative => (i32::from(window[offset] as i8), Encoding::Rel8, 1),
            _ => (i32::from_le_bytes(*window[offset..].first_chunk()?), Encoding::Rel32, 4),
        };
        instruction.reference =
            Some(Reference { target: instruction.end().offset(distance.into()), encoding, offset: offset as u8, size });
    }
    Some(instruction)
}
