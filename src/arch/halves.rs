//! Addresses that take two instructions, found in linked code that has no relocations to pair them by.
//!
//! ```text
//! adrp x1, 0x21000        the high half
//! ldr  x0, [x1, #0x48]    a low half: both designate 0x21048
//! ```
//!
//! A low half is paired only where control cannot have arrived from anywhere else since the high half.

use super::decoder::{Decoder, ImpliedOperand, branch_targets};
use super::effect::{Register, Step};
use super::encoding::Encoding;
use super::instruction::{Code, Instruction};
use super::text::Part;
use crate::format::Address;

struct HighHalf {
    register: Register,
    value: Address,
    /// Taken by the first low half, which gives the high half its target.
    field: Option<Address>,
}

/// `encoding` is the high half's. `low_half` gives the register and the constant of an instruction that could complete
/// an address.
pub fn pairs(
    decoder: &dyn Decoder,
    code: Code,
    run: &[Instruction],
    encoding: Encoding,
    low_half: impl Fn(Code) -> Option<(Register, i64)>,
) -> Vec<ImpliedOperand> {
    let joins = branch_targets(run);
    let mut found = Vec::new();
    let mut highs: Vec<HighHalf> = Vec::new();
    let mut steps = Vec::new();
    for instruction in run {
        if !highs.is_empty() && joins.binary_search(&instruction.address).is_ok() {
            highs.clear();
        }
        // A far call has its target already.
        if instruction.target().is_none()
            && let Some((register, distance)) = low_half(code.of(instruction))
            && let Some(high) = highs.iter_mut().find(|high| high.register == register)
        {
            let target = high.value.offset(distance);
            if let Some(field) = high.field.take() {
                found.push(ImpliedOperand { field, size: 4, target, part: Part::High, encoding });
            }
            let field = instruction.address;
            found.push(ImpliedOperand { field, size: 4, target, part: Part::Low, encoding: Encoding::LowHalf });
        }
        steps.clear();
        decoder.steps(code.of(instruction), &mut steps);
        for step in &steps {
            highs.retain(|high| !step.writes(high.register));
            if let Step::AssignHigh { to, value } = *step {
                highs.push(HighHalf { register: to, value, field: Some(instruction.address) });
            }
        }
        if !instruction.falls_through() {
            highs.clear();
        } else if instruction.is_call() {
            highs.retain(|high| !decoder.conventions().results.contains(high.register));
        }
    }
    found
}
