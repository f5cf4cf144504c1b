//! The ways out of a function, other than a call that comes back: returns, tail calls, and running off its end.

use super::frame::{FrameTest, Frames};
use super::jumps::JumpKind;
use super::model::Model;
use super::walker::Walker;
use crate::arch::{Flow, Instruction};
use crate::code::sources::{FunctionBounds, Name, Symbolic, are_parts_of_one_function};
use crate::format::Address;
use crate::inputs::Standing;

impl Model<'_> {
    /// Whether a jump leaves its function for the start of another.
    #[inline(always)]
    pub(super) fn is_tail_call(&self, frames: &Frames, jump: &Instruction) -> bool {
        match jump.target() {
            Some(target) => {
                !frames.walker.function.range.contains(&target) && self.starts_another_function(frames, jump, target)
            }
            None => self.indirect_jump(jump.address).is_some_and(|jump| jump.kind == JumpKind::TailCall),
        }
    }

    #[inline(never)]
    fn starts_another_function(&self, frames: &Frames, jump: &Instruction, mut target: Address) -> bool {
        let source = self.source;
        let function = frames.walker.function;
        let destination = self.destination(jump);
        if let Some(Symbolic { name, addend }) = destination.and_then(|destination| destination.symbolic) {
            let is_own_end =
                jump.conditional && target == function.range.end && self.region.code.range().contains(&target);
            return addend == 0
                && !is_own_end
                && !are_parts_of_one_function(&source.text(function.name), &source.text(name));
        }
        target =
            destination.and_then(|destination| destination.address).unwrap_or_else(|| source.behind_thunks(target));
        // A compiler aims a branch that cannot be taken, as for `__builtin_unreachable`, just past the function's end.
        // Another function may happen to start there.
        if target == function.range.end
            && (jump.conditional || !self.region.code.range().contains(&target) && self.region.next != Some(target))
        {
            return false;
        }
        let other = match self.function_at(target) {
            Some(other) => Some((other.range.start, other.name, other.standing)),
            None => source.function_at(target).map(|other| (other.range.start, other.name, other.standing)),
        };
        match other {
            _ if source.is_stub(target) => true,
            Some((start, ..)) if start != target => false,
            Some((_, name @ (Name::Symbol(_) | Name::Text(_)), standing)) => {
                standing != Standing::LocalLabel
                    && !are_parts_of_one_function(&source.text(function.name), &source.text(name))
            }
            // Without names, only the frame tells a tail call from a jump to the function's cold part.
            _ => !self.is_inside_unwind_entry(target) && frames.is_gone(jump, FrameTest::LastChange) == Some(true),
        }
    }

    fn is_inside_unwind_entry(&self, address: Address) -> bool {
        let entries = self.source.unwind_entries();
        let earlier = &entries[..entries.partition_point(|entry| entry.range.start <= address)];
        earlier.last().is_some_and(|entry| entry.range.start < address && address < entry.range.end)
    }

    /// Where control goes when it runs off the end of a function, past any padding.
    pub fn runs_into(&self, function: &FunctionBounds) -> Option<Address> {
        let last = self.instructions.last_before_padding(self.decoder, &function.range)?;
        // A function that is declared to end with a call does not expect it to return.
        if !last.falls_through() || last.is_call() && function.is_sized {
            return None;
        }
        let later = &self.functions[self.functions.partition_point(|other| other.range.start < function.range.end)..];
        let next = later.iter().find(|next| !next.range.is_empty()).map(|next| next.range.start);
        let between = self.region.code.slice(&(function.range.end..next.unwrap_or(self.region.code.range().end))).bytes;
        if self.decoder.padding_run(between) < between.len() {
            return None;
        }
        match next {
            Some(next) => self.instructions.size_at(next).map(|_| next),
            None => self.region.next,
        }
    }

    /// The instructions after which control may have left the function for good, in order.
    pub fn exits_of(&self, function: &FunctionBounds) -> Vec<Instruction> {
        let walker = Walker::new(self, function);
        let frames = Frames::new(&walker);
        let mut exits = Vec::new();
        for instruction in self.instructions.notable_in(&function.range) {
            let leaves = match (instruction.flow, instruction.target()) {
                (Flow::Return, _) => true,
                (Flow::Jump, Some(target)) => {
                    self.is_tail_call(&frames, instruction) || self.is_in_another(function, target)
                }
                (Flow::IndirectJump, _) => self.indirect_jump(instruction.address).is_some_and(|jump| {
                    jump.kind == JumpKind::TailCall
                        || jump.is_open()
                        || jump.targets.iter().any(|target| self.is_in_another(function, target))
                }),
                _ => false,
            };
            if leaves {
                exits.push(*instruction);
            }
        }
        if let Some(next) = self.runs_into(function)
            && self.is_in_another(function, next)
            && let Some(last) = self.instructions.before(function.range.end)
            && exits.last() != Some(&last)
        {
            exits.push(last);
        }
        exits
    }

    fn is_in_another(&self, function: &FunctionBounds, target: Address) -> bool {
        if function.range.contains(&target) {
            return false;
        }
        let source = self.source;
        source
            .function_at(target)
            .is_none_or(|other| !are_parts_of_one_function(&source.text(function.name), &source.text(other.name)))
    }
}
