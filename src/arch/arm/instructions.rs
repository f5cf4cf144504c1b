//! ARM: where A32 instructions lead. Thumb's are in `thumb.rs`.

use crate::arch::bits::{bit, bits, signed_bits, word_at};
use crate::arch::effect::Register;
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction, InstructionSet, decode_words};
use crate::format::Address;

pub const A32: InstructionSet = InstructionSet::Main;
pub const THUMB: InstructionSet = InstructionSet::Alternate;

const FP: Register = Register(11);
pub const SP: Register = Register(13);
pub const LR: Register = Register(14);
pub const PC: Register = Register(15);

/// The register whose number starts at bit `low`.
pub fn register_at(word: u32, low: u32) -> Register {
    Register(bits(word, low + 3, low) as u8)
}

/// The constant of a data-processing instruction.
pub fn rotated(word: u32) -> i64 {
    bits(word, 7, 0).rotate_right(2 * bits(word, 11, 8)).into()
}

/// The constant of `movw` or `movt`.
pub fn move_constant(word: u32) -> u32 {
    bits(word, 19, 16) << 12 | bits(word, 11, 0)
}

/// The offset of a load or store, whose sign has a bit of its own.
pub fn signed_offset(word: u32, magnitude: u32) -> i64 {
    if bit(word, 23) { magnitude.into() } else { -i64::from(magnitude) }
}

pub fn return_or_jump(returns: bool) -> Flow {
    if returns { Flow::Return } else { Flow::IndirectJump }
}

pub fn decode(code: Code, instructions: &mut Vec<Instruction>) {
    let first = instructions.len();
    decode_words(code, decode_word, instructions);
    // CPUs with no `blx` call through a register by setting the link register first.
    for instruction in instructions[first..].iter_mut().skip(1) {
        let previous = word_at(code.from(instruction.address.offset(-4)).bytes, 0);
        if previous.is_some_and(links_to_after_next) {
            instruction.flow = match instruction.flow {
                Flow::IndirectJump | Flow::Return => Flow::IndirectCall,
                Flow::Jump => Flow::Call,
                other => other,
            };
        }
    }
}

/// `mov lr, pc` or `add lr, pc, #0`. The PC reads as two instructions ahead.
fn links_to_after_next(word: u32) -> bool {
    matches!(word & 0x0fff_ffff, 0x01a0_e00f | 0x028f_e000)
}

fn decode_word(word: u32, address: Address) -> Instruction {
    let plain = Instruction { conditional: word >> 28 < 0xe, ..Instruction::plain(address, 4) };
    let pc = address + 8;
    let has_no_condition = word >> 28 == 0xf;
    if bits(word, 27, 25) == 0b101 {
        // With no condition it is `blx`, whose link bit adds two bytes to the distance instead.
        let half_step = if has_no_condition && bit(word, 24) { 2 } else { 0 };
        let flow = if has_no_condition || bit(word, 24) { Flow::Call } else { Flow::Jump };
        let target = pc.offset(signed_bits(word, 23, 0) << 2 | half_step);
        return plain.with_flow(flow).with_operand(target, Encoding::ArmBranch);
    }
    if has_no_condition {
        return plain;
    }
    let instruction = plain.with_flow(flow(word));
    match literal_distance(word) {
        Some(distance) => instruction.with_operand(pc.offset(distance), Encoding::ArmLiteral),
        None => instruction,
    }
}

fn flow(word: u32) -> Flow {
    let base = register_at(word, 16);
    let writes_pc = register_at(word, 12) == PC;
    if word & 0x0fff_fff0 == 0x012f_ff10 {
        // `bx`
        return_or_jump(register_at(word, 0) == LR)
    } else if word & 0x0fff_fff0 == 0x012f_ff30 {
        Flow::IndirectCall
    } else if word & 0x0ff0_00f0 == 0x07f0_00f0 {
        Flow::Trap
    } else if word & 0x0e10_8000 == 0x0810_8000 {
        // `ldm` with the PC in its list.
        return_or_jump(base == SP || base == FP)
    } else if word & 0x0c50_0000 == 0x0410_0000 && writes_pc {
        // `ldr pc`
        return_or_jump(base == SP)
    } else if bits(word, 27, 26) == 0 && writes_pc && bits(word, 24, 23) != 0b10 {
        // Arithmetic into the PC, of which `mov pc, lr` returns.
        return_or_jump(word & 0x0fef_0fff == 0x01a0_000e)
    } else {
        Flow::Next
    }
}

/// How far from the PC the data is that `ldr`, `vldr`, `ldrd` or `adr` names.
fn literal_distance(word: u32) -> Option<i64> {
    let writes_pc = register_at(word, 12) == PC;
    if word & 0x0f3f_0000 == 0x051f_0000 {
        Some(signed_offset(word, bits(word, 11, 0)))
    } else if word & 0x0f3f_0e00 == 0x0d1f_0a00 {
        Some(signed_offset(word, bits(word, 7, 0) << 2))
    } else if word & 0x0f7f_00f0 == 0x014f_00d0 {
        Some(signed_offset(word, bits(word, 11, 8) << 4 | word & 0xf))
    } else if word & 0x0fff_0000 == 0x028f_0000 && !writes_pc {
        Some(rotated(word))
    } else if word & 0x0fff_0000 == 0x024f_0000 && !writes_pc {
        Some(-rotated(word))
    } else {
        None
    }
}
