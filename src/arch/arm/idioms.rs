//! ARM: what compilers and linkers write over several instructions.

use super::instructions::{A32, THUMB, register_at, rotated};
use super::thumb::constant_bits;
use super::thumb_effects::{expand_constant, low_register_at};
use crate::arch::bits::{bits, half_at, word_at};
use crate::arch::decoder::{Comparison, Decoder, ImpliedOperand, RangeCheck, RelativeLiteral, just_before};
use crate::arch::effect::{Holder, Register, Step};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction, InstructionSet};
use crate::arch::text::Part;
use crate::format::Address;

/// `vldr` of a `d` register, and `ldrd`, from an address that counts from the PC.
pub fn loads_double_literal(code: Code) -> bool {
    let Some(word) = word_at(code.bytes, 0) else { return false };
    match code.set {
        A32 => word & 0x0f3f_0f00 == 0x0d1f_0b00 || word & 0x0f7f_00f0 == 0x014f_00d0,
        THUMB => word.rotate_left(16) & 0xff3f_0f00 == 0xed1f_0b00 || word & 0xff7f == 0xe95f,
    }
}

pub fn padding(bytes: &[u8]) -> usize {
    match (word_at(bytes, 0), half_at(bytes, 0)) {
        (Some(0xe320_f000 | 0xe1a0_0000 | 0x8000_f3af), _) => 4,
        (Some(0 | 0xd4d4_d4d4), _) => 2,
        // Half of an A32 instruction may look like Thumb's padding.
        (Some(word), _) if bytes.len().is_multiple_of(4) && word >> 28 == 0xe && word & 0xffff == 0 => 0,
        (_, Some(0 | 0xbf00 | 0x46c0 | 0xd4d4 | 0xdeff)) => 2,
        _ => usize::from(bytes == [0]),
    }
}

/// Nearly every A32 instruction starts with the condition "always".
pub fn guess_instruction_set(code: Code) -> InstructionSet {
    let words = [0, 4, 8, 12].map(|at| word_at(code.bytes, at));
    let unconditional = words.iter().filter(|word| word.is_none_or(|word| word >> 28 == 0xe)).count();
    let starts_so = words[0].is_some_and(|word| word >> 28 == 0xe);
    if code.address.0.is_multiple_of(4) && starts_so && unconditional >= 3 { A32 } else { THUMB }
}

/// `cmp index, #greatest`, and then `bhi default` or a jump on the condition `ls`.
pub fn range_check(code: Code, run: &[Instruction]) -> Option<RangeCheck> {
    let branch = run.last()?;
    let bytes = code.of(branch).bytes;
    let condition = match (branch.set, branch.operand.map(|operand| operand.encoding)) {
        (A32, _) => word_at(bytes, 0)? >> 28,
        (THUMB, Some(Encoding::ThumbBranch8)) => bits(half_at(bytes, 0)?, 11, 8),
        (THUMB, Some(Encoding::ThumbBranch20)) => bits(half_at(bytes, 0)?, 9, 6),
        _ => return None,
    };
    let comparison = Comparison::from_arm_condition(condition)?;
    // Most Thumb instructions set the flags, so only a comparison right before the branch is sure to count.
    let compare = just_before(run).next()?;
    let (register, limit) = compared_with_constant(code.of(compare))?;
    Some(RangeCheck { address: compare.address, subject: Holder::Register(register), comparison, limit: limit.into() })
}

fn compared_with_constant(code: Code) -> Option<(Register, u32)> {
    if code.set == A32 {
        let word = word_at(code.bytes, 0)?;
        return (word >> 20 == 0xe35).then_some((register_at(word, 16), rotated(word) as u32));
    }
    let first = half_at(code.bytes, 0)?;
    let Some(second) = half_at(code.bytes, 2) else {
        return (first >> 11 == 0b00101).then_some((low_register_at(first, 8), first & 0xff));
    };
    let is_compare = first & 0xfbf0 == 0xf1b0 && second & 0x8f00 == 0x0f00;
    is_compare.then_some((register_at(first, 0), expand_constant(constant_bits(first, second))))
}

/// The register to which the instruction adds the PC, or which it uses as an offset from the PC.
fn adds_pc_to(code: Code) -> Option<Register> {
    if code.set == THUMB {
        let half = half_at(code.bytes, 0)?;
        return (half & 0xff78 == 0x4478).then_some(Register((bits(half, 7, 7) << 3 | half & 7) as u8));
    }
    let word = word_at(code.bytes, 0)?;
    matches!(word & 0x0fff_0ff0, 0x008f_0000 | 0x079f_0000).then_some(register_at(word, 0))
}

/// `ldr r0, literal`, and later `add r0, pc`.
pub fn relative_literals(decoder: &dyn Decoder, code: Code, run: &[Instruction]) -> Vec<RelativeLiteral> {
    let mut loaded_from: [Option<Address>; 16] = [None; 16];
    let mut literals = Vec::new();
    let mut steps = Vec::new();
    for instruction in run {
        if let Some(register) = adds_pc_to(code.of(instruction))
            && let Some(literal) = loaded_from[usize::from(register.0)].take()
        {
            let added = instruction.address + if instruction.set == THUMB { 4 } else { 8 };
            literals.push(RelativeLiteral { literal, added });
        } else if instruction.flow == Flow::Next && instruction.operand.is_some() {
            steps.clear();
            decoder.steps(code.of(instruction), &mut steps);
            if let Some(Step::Load { to, address, .. }) = steps.first()
                && let Some(entry) = loaded_from.get_mut(usize::from(to.0))
            {
                *entry = address.as_address();
            }
        }
    }
    literals.sort_unstable();
    literals
}

pub fn implied_operands(decoder: &dyn Decoder, code: Code, run: &[Instruction]) -> Vec<ImpliedOperand> {
    let mut operands = Vec::new();
    for RelativeLiteral { literal, added } in relative_literals(decoder, code, run) {
        if let Some(distance) = word_at(code.from(literal).bytes, 0) {
            let target = added.offset((distance as i32).into());
            operands.push(ImpliedOperand {
                field: literal,
                size: 4,
                target,
                part: Part::Whole,
                encoding: Encoding::Rel32,
            });
        }
    }
    operands
}
