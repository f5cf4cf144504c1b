//! The calls of a function, and whom they call.

use std::iter;

use super::frame::Frames;
use super::history::{History, Moment, Root};
use super::model::Model;
use super::walker::Walker;
use crate::arch::{Flow, Helper, Instruction, Register, Step, Sum};
use crate::code::sources::{FunctionBounds, Name};
use crate::format::{Address, Reloc};

pub struct CallSite<'a> {
    pub address: Address,
    pub size: u8,
    pub is_tail: bool,
    pub dispatch: CallKind,
    /// The function meant, which a PLT entry or a thunk may stand in for.
    pub callee: Option<Name<'a>>,
}

#[derive(Clone, Copy)]
pub enum CallKind {
    Direct(Address),
    Indirect,
    /// Through this entry of a table that the object points to, as a virtual call goes.
    LikelyVirtual {
        slot: u16,
    },
}

impl<'a> Model<'a> {
    /// Visits the calls of a function, in order.
    pub fn for_each_call(&self, function: &FunctionBounds, mut visit: impl FnMut(CallSite<'a>)) {
        let walker = Walker::new(self, function);
        let frames = Frames::new(&walker);
        let arch = self.source.arch();
        let mut relocs = self.region.relocs_in(function.range.clone());
        for instruction in self.instructions.notable_in(&function.range) {
            let is_tail = match instruction.flow {
                Flow::Call | Flow::IndirectCall => false,
                Flow::Jump | Flow::IndirectJump if self.is_tail_call(&frames, instruction) => true,
                // Thumb-1 calls a helper for a `switch`. It is listed as a call, although it comes back to one of the cases.
                Flow::IndirectJump if matches!(self.helper_of(instruction), Some(Helper::Switch { .. })) => false,
                _ => continue,
            };
            let (dispatch, callee) = match instruction.operand {
                Some(operand)
                    if instruction.target().is_some() || instruction.flow == Flow::IndirectJump && !is_tail =>
                {
                    let reloc = self.region.next_reloc_of(arch, instruction, &mut relocs);
                    (CallKind::Direct(operand.target), self.callee(instruction, operand.target, reloc))
                }
                _ => self.indirect_callee(&walker, instruction),
            };
            visit(CallSite { address: instruction.address, size: instruction.size, is_tail, dispatch, callee });
        }
    }

    fn callee(&self, call: &Instruction, target: Address, reloc: Option<&Reloc>) -> Option<Name<'a>> {
        if let Some(reloc) = reloc
            && let Some(name) = self.source.callee(&self.region, call, reloc)
        {
            return Some(name);
        }
        let meant = reloc.and_then(|reloc| self.source.destination(&self.region, call, reloc)?.address);
        let target = meant.unwrap_or_else(|| self.source.behind_thunks(target));
        match self.function_at(target) {
            Some(function) => Some(function.name),
            None => self.source.function_at(target).map(|function| function.name),
        }
    }

    fn indirect_callee(&self, walker: &Walker, call: &Instruction) -> (CallKind, Option<Name<'a>>) {
        let path = iter::once(*call).chain(walker.some_path_to(call.address));
        let mut history = History::new(path, |instruction, steps| walker.steps(instruction, steps));
        let target = history.derivation(Register::TARGET, Moment::END);
        let (Root::Load { before, .. } | Root::Computed { before, .. }) = target.root else {
            return (CallKind::Indirect, None);
        };
        if let Some(load) = history.instruction_at(before)
            && let Some(name) = self.owner_of_got_slot(walker, &load)
        {
            return (CallKind::Indirect, Some(name));
        }
        if target.added == 0
            && let Root::Load { address, before } = target.root
            && let Some(slot) = self.vtable_slot(&mut history, call, address, before)
        {
            return (CallKind::LikelyVirtual { slot }, None);
        }
        (CallKind::Indirect, None)
    }

    /// The function whose GOT slot the instruction reads.
    fn owner_of_got_slot(&self, walker: &Walker, load: &Instruction) -> Option<Name<'a>> {
        if let Some(destination) = self.destination(load) {
            return if destination.via_got { Some(destination.symbolic?.name) } else { None };
        }
        if let Some(operand) = load.operand {
            return self.source.got_slot(operand.target);
        }
        // With no relocation to go by, the slot's address may have to be put together from two halves.
        self.source.addressing(&self.region)?;
        let mut steps = Vec::new();
        walker.steps(load, &mut steps);
        let Some(Step::Load { address, .. }) = steps.first() else { return None };
        let (base, low) = address.as_offset()?;
        for earlier in walker.only_path_to(load.address).take(4) {
            steps.clear();
            walker.steps(&earlier, &mut steps);
            match steps.iter().find(|step| step.writes(base)) {
                Some(Step::AssignHigh { value, .. }) => return self.source.got_slot(value.offset(low)),
                Some(_) => break,
                None => {}
            }
        }
        None
    }

    /// The slot that a load from `entry` reads, if it goes through a pointer at the start of an object. Where a class
    /// has several bases, that object is the one that the call gets as `this`.
    fn vtable_slot<Path, StepsOf>(
        &self,
        history: &mut History<Path, StepsOf>,
        call: &Instruction,
        entry: Sum,
        before_load: Moment,
    ) -> Option<u16>
    where
        Path: Iterator<Item = Instruction>,
        StepsOf: Fn(&Instruction, &mut Vec<Step>),
    {
        let conventions = self.decoder.conventions();
        let (table_register, offset) = entry.as_offset()?;
        let table = history.derivation(table_register, before_load);
        let Root::Load { address: pointer, before } = table.root else { return None };
        if pointer.base == Some(conventions.stack_pointer) {
            return None;
        }
        if pointer.constant != 0 || pointer.index.is_some() {
            let before_call = history.before(call.address)?;
            if !history.holds_sum(conventions.first_argument?, before_call, pointer, before) {
                return None;
            }
        }
        let offset = offset.wrapping_add(table.added);
        let pointer_size = i64::from(self.source.file().pointer_size());
        if offset % pointer_size == 0 { u16::try_from(offset / pointer_size).ok() } else { None }
    }
}
