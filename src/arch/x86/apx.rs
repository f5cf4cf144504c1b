//! The lengths, relative operands and results of APX, which iced does not know.
//!
//! APX has two new encodings. A REX2 prefix (`d5` and a byte) goes before an old opcode, so swapping it for a REX
//! prefix gives an instruction of the same shape that iced can read. The EVEX forms all have a ModRM byte and never
//! branch, so their length follows from a few rules.

use crate::arch::bits::word_at;
use crate::arch::effect::{Register, RegisterSet, Step, Sum};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction, RelativeOperand};
use crate::format::Address;

const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;

/// An instruction with REX in place of REX2. It names other registers, but ends at the same address.
pub struct LegacyForm {
    bytes: Vec<u8>,
    address: Address,
    pub bytes_saved: u8,
}

impl LegacyForm {
    pub fn code(&self) -> Code<'_> {
        Code::new(&self.bytes, self.address)
    }
}

fn prefix_count(bytes: &[u8]) -> usize {
    let prefixes = [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3];
    bytes.iter().take(8).take_while(|byte| prefixes.contains(byte)).count()
}

pub fn without_rex2(code: Code) -> Option<LegacyForm> {
    legacy_form(code, 0)
}

/// The same with bit 4 of each register's number in place of bit 3, which shows the registers that APX adds.
pub fn with_high_register_bits(code: Code) -> Option<LegacyForm> {
    legacy_form(code, 4)
}

fn legacy_form(code: Code, register_bits: u8) -> Option<LegacyForm> {
    let (prefixes, rest) = code.take(16).bytes.split_at(prefix_count(code.bytes));
    let [REX2, payload, rest @ ..] = rest else { return None };
    let mut bytes = prefixes.to_vec();
    bytes.push(0x40 | payload & 8 | payload >> register_bits & 7);
    let implies_escape = payload & 0x80 != 0;
    if implies_escape {
        bytes.push(0x0f);
    }
    bytes.extend_from_slice(rest);
    let bytes_saved = u8::from(!implies_escape);
    Some(LegacyForm { bytes, address: code.address + bytes_saved.into(), bytes_saved })
}

/// `jmpabs`, whose target is a whole address.
pub fn absolute_jump(code: Code) -> Option<Instruction> {
    const SIZE: u8 = 11;
    let is_jump = code.bytes.starts_with(&[REX2, 0, 0xa1]) && code.bytes.len() >= SIZE.into();
    is_jump.then_some(Instruction::plain(code.address, SIZE).with_flow(Flow::IndirectJump))
}

/// The ModRM byte of an EVEX instruction, and where it is.
fn evex_modrm(code: Code) -> Option<(u8, usize)> {
    let start = prefix_count(code.bytes);
    let [EVEX, _, _, _, _, modrm, ..] = code.bytes[start..] else { return None };
    Some((modrm, start + 5))
}

pub fn evex_has_memory_operand(code: Code) -> bool {
    evex_modrm(code).is_some_and(|(modrm, _)| modrm >> 6 != 3)
}

/// What an EVEX instruction does to the general registers.
pub fn evex_steps(code: Code, steps: &mut Vec<Step>) -> Option<()> {
    const STACK_POINTER: Register = Register(4);
    let (modrm, offset) = evex_modrm(code)?;
    let [first, second, third, opcode] = *code.bytes[offset - 4..].first_chunk()?;
    // Most bits of the registers' numbers are stored inverted.
    let reg = Register(modrm >> 3 & 7 | !first >> 4 & 8 | !first & 16);
    let rm = Register(modrm & 7 | !first >> 2 & 8 | (first & 8) << 1);
    let extra = Register(!second >> 3 & 15 | (!third & 8) << 1);
    let is_integer = first & 7 == 4;
    let has_own_result = is_integer && third & 16 != 0;
    let has_two_registers = modrm >> 6 == 3;
    match opcode {
        // `push2` and `pop2`
        0xff if has_own_result && modrm >> 3 == 0b11_110 => steps.push(Step::advance(STACK_POINTER, -16)),
        0x8f if has_own_result => {
            steps.extend([Step::Clobber(RegisterSet::only(rm).with(extra)), Step::advance(STACK_POINTER, 16)])
        }
        0x01 | 0x03 if has_own_result && has_two_registers => {
            steps.push(Step::Assign { to: extra, value: Sum::of(reg).indexed(rm, 0) })
        }
        // In `setcc` and `imul` with a constant, the same bit only asks for the upper half to be cleared.
        _ if has_own_result && !matches!(opcode, 0x40..=0x4f | 0x69 | 0x6b) => {
            steps.push(Step::Clobber(RegisterSet::only(extra)))
        }
        // Any register that it names, and the two of a multiplication.
        _ => {
            let named = RegisterSet(0b101).with(reg).with(rm).with(extra);
            steps.push(Step::Clobber(RegisterSet(named.0 & !RegisterSet::only(STACK_POINTER).0)));
        }
    }
    Some(())
}

pub fn evex_instruction(code: Code) -> Option<Instruction> {
    let (modrm, modrm_offset) = evex_modrm(code)?;
    let [first, second, _, opcode] = *code.bytes[modrm_offset - 4..].first_chunk()?;
    let mode = modrm >> 6;
    let has_sib = mode != 3 && modrm & 7 == 4;
    let base = if has_sib { code.bytes.get(modrm_offset + 1)? & 7 } else { modrm & 7 };
    let displacement_offset = modrm_offset + 1 + usize::from(has_sib);
    let displacement_size = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    let is_16_bit = second & 0x83 == 0x01;
    let constant_size = constant_size(first & 7, opcode, modrm, is_16_bit)?;
    let size = displacement_offset + displacement_size + constant_size;
    if size > code.bytes.len() {
        return None;
    }
    let mut instruction = Instruction::plain(code.address, size as u8);
    if mode == 0 && modrm & 7 == 5 {
        let target = instruction.end().offset((word_at(code.bytes, displacement_offset)? as i32).into());
        let offset = displacement_offset as i8;
        instruction.operand = Some(RelativeOperand { target, encoding: Encoding::Rel32, offset, size: 4 });
    }
    Some(instruction)
}

/// Map 4 holds the old integer instructions, with their old opcodes and constants.
fn constant_size(map: u8, opcode: u8, modrm: u8, is_16_bit: bool) -> Option<usize> {
    let full = if is_16_bit { 2 } else { 4 };
    let is_test = modrm >> 3 & 7 < 2;
    Some(match (map, opcode) {
        (0, _) => return None,
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => 1,
        (4, 0x69 | 0x81) => full,
        (4, 0xf6) if is_test => 1,
        (4, 0xf7) if is_test => full,
        (7, _) => 4,
        _ => 0,
    })
}
