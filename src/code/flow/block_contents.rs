//! What a function's finished blocks hold: their calls, their references, and the labels that lead into them.

use std::ops::Range;

use super::graph::{Graph, GraphCall, View};
use super::model::Model;
use crate::arch::Flow;
use crate::code::sorted::addresses_within;
use crate::code::sources::{FunctionBounds, Name};
use crate::format::Address;

impl Model<'_> {
    /// Notes the blocks that the unwinder, a patched branch or a nonlocal `goto` may lead to.
    pub(super) fn add_entrances(
        &self,
        function: &FunctionBounds,
        landing_pads: &[Address],
        first_block: usize,
        graph: &mut Graph,
    ) -> View {
        let source = self.source;
        let range = &function.range;
        if matches!(function.name, Name::Stub(_)) {
            return View::Stub;
        }
        let mut taken = self.labels_taken_by_code(function);
        for sorted in [landing_pads, &source.labels().in_data, &source.labels().in_side_tables] {
            taken.extend(addresses_within(sorted, range));
        }
        for label in taken {
            match graph.blocks[first_block..].binary_search_by_key(&label, |block| block.address) {
                Ok(index) => graph.entrances.push(first_block + index),
                Err(_) => return View::Partial,
            }
        }
        let is_caught_elsewhere = !addresses_within(&source.landing_pads().caught_elsewhere, range).is_empty();
        if is_caught_elsewhere || source.may_be_replaced(function) { View::Partial } else { View::Whole }
    }

    /// Notes the calls of the function's blocks, and counts their references, which it takes from the front of `fields`.
    /// Returns false if one leads into the function itself, as a retpoline's does: that may never come back, and yet
    /// return to the function's caller.
    pub(super) fn add_calls(
        &self,
        function: &FunctionBounds,
        fields: &mut &[Address],
        first_block: usize,
        graph: &mut Graph,
    ) -> bool {
        let mut notable = self.instructions.notable_in(&function.range).iter().peekable();
        let mut are_ordinary = true;
        for (index, block) in graph.blocks.iter_mut().enumerate().skip(first_block) {
            let end = block.address + block.size.into();
            take_before(fields, block.address);
            // Inline assembly may branch in the middle of one of the compiler's blocks.
            let mut may_be_passed_by = false;
            while let Some(call) = notable.next_if(|next| next.address < end) {
                if call.address < block.address {
                    continue;
                }
                may_be_passed_by |= call.ends_block();
                if !call.is_call() {
                    continue;
                }
                let Some(operand) = call.operand else { continue };
                if function.range.contains(&operand.target) && operand.target != function.range.start {
                    // A call of the next instruction only reads the PC.
                    are_ordinary &= operand.target == call.end();
                    continue;
                }
                if call.conditional || may_be_passed_by || call.end() > end {
                    continue;
                }
                block.fixups += take_before(fields, call.end());
                let has_later_field = fields.first().is_some_and(|field| *field < end);
                graph.calls.push(GraphCall {
                    target: operand.target,
                    is_through_slot: call.flow == Flow::IndirectCall,
                    block: index as u32,
                    size_so_far: call.end().since(block.address) as u32,
                    references_so_far: block.fixups,
                    is_last: !has_later_field && self.is_all_padding(call.end()..end),
                });
            }
            block.fixups += take_before(fields, end);
        }
        are_ordinary
    }

    #[inline]
    fn is_all_padding(&self, range: Range<Address>) -> bool {
        let mut at = range.start;
        while at < range.end
            && let Some(size) = self.instructions.size_at(at)
            && self.decoder.padding(self.region.code.from(at).take(size.into()).bytes) > 0
        {
            at = at + size.into();
        }
        at >= range.end
    }
}

/// Takes the fields before `limit` off the front of the list, and counts them.
#[inline]
fn take_before(fields: &mut &[Address], limit: Address) -> u32 {
    let count = fields.iter().take_while(|field| **field < limit).count();
    *fields = &fields[count..];
    count as u32
}
