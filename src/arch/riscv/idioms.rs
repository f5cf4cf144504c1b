//! RISC-V: what compilers and linkers write over several instructions.

use super::effects::{LOAD, LOAD_FLOAT, STORE, STORE_FLOAT, WITH_CONSTANT, register_at, steps};
use super::instructions::{JALR, Variant, immediate};
use crate::arch::bits::word_at;
use crate::arch::decoder::{Comparison, RangeCheck, just_before};
use crate::arch::effect::{Holder, Register, Step};
use crate::arch::instruction::{Code, Instruction};
use crate::format::Address;

/// `li limit, greatest; bltu limit, index, default`, with the registers either way round.
pub fn range_check(variant: Variant, code: Code, run: &[Instruction]) -> Option<RangeCheck> {
    const BLTU: u32 = 0x6063;
    const BGEU: u32 = 0x7063;
    let branch = run.last()?;
    let word = word_at(code.of(branch).bytes, 0)?;
    let left = register_at(word, 15);
    let right = register_at(word, 20);
    let readings = match word & 0x707f {
        BLTU => [(right, Comparison::Above, left), (left, Comparison::Below, right)],
        BGEU => [(right, Comparison::AtMost, left), (left, Comparison::AtLeast, right)],
        _ => return None,
    };
    let mut earlier = Vec::new();
    for instruction in just_before(run) {
        steps(variant, code.of(instruction), &mut earlier);
    }
    for (subject, comparison, limit) in readings {
        if let Some(Step::Assign { value, .. }) = earlier.iter().find(|step| step.writes(limit))
            && let Some(Address(limit)) = value.as_address()
        {
            return Some(RangeCheck { address: branch.address, subject: Holder::Register(subject), comparison, limit });
        }
    }
    None
}

/// The register and the constant of an instruction that could complete the address of an `auipc`.
pub fn completion(code: Code) -> Option<(Register, i64)> {
    let word = word_at(code.bytes, 0)?;
    let is_addi = word & 0x707f == WITH_CONSTANT;
    let has_offset = matches!(word & 0x7f, LOAD | LOAD_FLOAT | STORE | STORE_FLOAT | JALR);
    (is_addi || has_offset).then_some((register_at(word, 15), immediate(word)))
}
