//! AArch64: what compilers and linkers write over several instructions.

use super::effects::register_at;
use super::instructions::low_half;
use crate::arch::bits::{bit, bits, word_at};
use crate::arch::decoder::{Comparison, RangeCheck, just_before};
use crate::arch::effect::{Holder, Register};
use crate::arch::instruction::{Code, Instruction};

pub fn padding(bytes: &[u8]) -> usize {
    const NOP: u32 = 0xd503_201f;
    const LLD_FILLER: u32 = 0xd4d4_d4d4;
    const MOLD_FILLER: u32 = 0xd420_7d00;
    match word_at(bytes, 0) {
        Some(0 | NOP | LLD_FILLER | MOLD_FILLER) => 4,
        _ if !bytes.len().is_multiple_of(4) && matches!(bytes[0], 0 | 0xd4) => 1,
        _ => 0,
    }
}

/// `cmp index, #greatest; b.hi default`
pub fn range_check(code: Code, run: &[Instruction]) -> Option<RangeCheck> {
    let branch = word_at(code.of(run.last()?).bytes, 0).filter(|word| word >> 24 == 0x54)?;
    let comparison = Comparison::from_arm_condition(branch & 0xf)?;
    for instruction in just_before(run) {
        let word = word_at(code.of(instruction).bytes, 0)?;
        if word & 0x7fc0_0000 == 0x7100_0000 {
            let subject = Holder::Register(register_at(word, 5));
            return Some(RangeCheck {
                address: instruction.address,
                subject,
                comparison,
                limit: bits(word, 21, 10).into(),
            });
        }
        let is_arithmetic = matches!(bits(word, 28, 24), 0b10001 | 0b01011 | 0b11010);
        let may_set_flags = is_arithmetic && bit(word, 29);
        if may_set_flags {
            return None;
        }
    }
    None
}

/// The register and the constant of an instruction that could complete the page of an `adrp`.
pub fn completion(code: Code) -> Option<(Register, i64)> {
    let word = word_at(code.bytes, 0)?;
    Some((register_at(word, 5), low_half(word)?))
}
