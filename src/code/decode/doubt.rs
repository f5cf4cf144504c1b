//! Which portions of a region may have been misread by decoding them from their first byte to their last.

use std::ops::Range;

use super::disassembly::Disassembly;
use super::portions::{Portion, PortionKind};
use crate::arch::{Flow, Instruction, Role};
use crate::code::instructions::LONGEST_INSTRUCTION;
use crate::code::sorted::{addresses_within, within};
use crate::code::sources::{Region, Source};
use crate::format::Address;

/// What following the indirect jumps of an earlier disassembly has shown. Both lists are sorted.
#[derive(Default, PartialEq)]
pub struct Findings {
    pub tables: Vec<Range<Address>>,
    pub targets: Vec<Address>,
}

impl Disassembly<'_> {
    /// Whether decoding the portion from end to end may have misread it.
    pub(super) fn is_doubtful(&self, portion: &Portion, findings: &Findings) -> bool {
        if matches!(portion.kind, PortionKind::Padding | PortionKind::Hash) {
            return false;
        }
        let range = &portion.range;
        portion.declared_set().is_none()
            || !within(&self.region.data_symbols, range, |data| data.start).is_empty()
            || !within(&findings.tables, range, |table| table.start).is_empty()
            || !addresses_within(&findings.targets, range).is_empty()
            || self.has_doubtful_instruction(range)
            || !fields_lie_on_operands(self.source, &self.region, range, |field| self.instructions.extent_over(field))
    }

    /// Whether an instruction is invalid, jumps into the middle of another, or takes an address inside its `function`,
    /// which may keep a table there.
    fn has_doubtful_instruction(&self, function: &Range<Address>) -> bool {
        let size = function.end.since(function.start);
        for instruction in self.instructions.notable_in(function) {
            let Some(operand) = instruction.operand else {
                if instruction.flow == Flow::Invalid {
                    return true;
                }
                continue;
            };
            if instruction.is_prefixed_branch() && is_for_another_mode(self.source, &self.region, instruction) {
                return true;
            }
            // The subtraction wraps for a target at or before the function's start, so one comparison tests both ends.
            let is_inside = operand.target.since(function.start + 1) < size.saturating_sub(1);
            let is_jump_or_call = matches!(instruction.flow, Flow::Call | Flow::Jump);
            // Nearly every instruction passes this test. It uses `|` and `&` so that it is one branch, which the CPU
            // predicts well; each of its three parts alone would be unpredictable.
            if !is_inside | (is_jump_or_call & self.instructions.is_start(operand.target)) {
                continue;
            }
            let skips_a_prefix = is_jump_or_call && self.instructions.can_land_at(self.decoder, operand.target);
            if !skips_a_prefix && !operand.is_high_half() {
                return true;
            }
        }
        false
    }
}

/// Whether each relocation in `range` lies on a fitting operand of the instruction that `extent_over` finds for it.
pub fn fields_lie_on_operands(
    source: &dyn Source,
    region: &Region,
    range: &Range<Address>,
    extent_over: impl Fn(Address) -> Option<Range<Address>>,
) -> bool {
    let arch = source.arch();
    let decoder = source.decoder();
    // The linker may have put other instructions in place of a thread-local access, and of the call after it.
    let mut rewritten_until = 0;
    for reloc in region.relocs_in(range.clone()) {
        let class = arch.classify(reloc.kind);
        if class.role == Role::ThreadLocal {
            rewritten_until = reloc.offset.saturating_add(2 * LONGEST_INSTRUCTION);
        }
        if !matches!(class.role, Role::Word | Role::Branch) || reloc.offset < rewritten_until {
            continue;
        }
        let field = region.field_of(reloc);
        let Some(extent) = extent_over(field) else { return false };
        let offset = field.since(extent.start);
        if class.role == Role::Word
            && !class.pc_relative
            && !class.via_got
            && is_relative_field(source, region, &extent, field)
        {
            return false;
        }
        if !decoder.can_hold_field(offset..offset + u64::from(class.size), extent.end.since(extent.start) as u8) {
            return false;
        }
    }
    true
}

/// An absolute relocation on such a field shows code that was written for another mode of the CPU.
fn is_relative_field(source: &dyn Source, region: &Region, instruction: &Range<Address>, field: Address) -> bool {
    let decoded = source.decoder().first(region.code.slice(instruction));
    decoded.is_some_and(|decoded| decoded.operand.is_some_and(|operand| operand.offset > 0) && decoded.field() == field)
}

/// Whether a branch has a prefix that was an instruction of its own, in another mode of the CPU.
pub fn is_for_another_mode(source: &dyn Source, region: &Region, branch: &Instruction) -> bool {
    source.decoder().is_for_another_mode(region.code.of(branch), &|_| true)
}
