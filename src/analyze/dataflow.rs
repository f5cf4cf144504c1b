//! Where an indirect call's target comes from, read backwards through straight-line code.

use crate::arch::{Code, Decoder, Instruction, Register, ValueSource};

/// How far back to look. Compilers load a call's target shortly before the call.
const REACH: usize = 24;

/// A walk backwards from one instruction.
pub(super) struct Trace<'a, Earlier> {
    decoder: &'a dyn Decoder,
    code: Code<'a>,
    /// Where the walk is. After an answer, this is the instruction that gave it.
    pub current: Instruction,
    earlier: Earlier,
}

/// A load of a pointer from `base + offset`.
pub(super) struct Load {
    base: Register,
    offset: i64,
}

pub(super) enum Origin {
    Load(Load),
    /// Unchanged since the start of the run, in this register.
    Incoming(Register),
    /// Written in some other way.
    Computed,
    Unknown,
}

impl<'a, Earlier: Iterator<Item = Instruction>> Trace<'a, Earlier> {
    /// `earlier` gives the instructions that run before `current`, from the nearest on.
    pub fn new(decoder: &'a dyn Decoder, code: Code<'a>, current: Instruction, earlier: Earlier) -> Self {
        Trace { decoder, code, current, earlier }
    }

    /// Where the current indirect call or jump gets its target.
    pub fn target(&mut self) -> Origin {
        match self.decoder.effect(self.code.of(&self.current)).source {
            Some(ValueSource::Memory(base, offset)) => Origin::Load(Load { base, offset }),
            Some(ValueSource::Register(register, 0)) => {
                Some(self.origin(register)).filter(|found| found.1 == 0).map_or(Origin::Unknown, |found| found.0)
            }
            _ => Origin::Computed,
        }
    }

    /// Where the value in `register` before the current instruction came from, and what has been added to it since.
    pub fn origin(&mut self, mut register: Register) -> (Origin, i64) {
        let mut added = 0_i64;
        for instruction in self.earlier.by_ref().take(REACH) {
            let next = std::mem::replace(&mut self.current, instruction);
            if !instruction.falls_through() && instruction.target() != Some(next.address) {
                return (Origin::Unknown, 0);
            }
            let effect = self.decoder.effect(self.code.of(&instruction));
            match effect.source {
                _ if effect.writes >> register & 1 == 0 => {}
                Some(ValueSource::Memory(base, offset)) if !instruction.is_call() => {
                    return (Origin::Load(Load { base, offset }), added);
                }
                Some(ValueSource::Register(from, constant)) if !instruction.is_call() => {
                    (register, added) = (from, added.wrapping_add(constant))
                }
                _ => return (Origin::Computed, added),
            }
        }
        (if self.earlier.next().is_none() { Origin::Incoming(register) } else { Origin::Unknown }, added)
    }

    /// Whether the load that was just found reads the stack.
    pub fn is_on_stack(&self, load: &Load) -> bool {
        load.base == self.decoder.stack_pointer() || load.base == self.decoder.frame_pointer(self.current.thumb)
    }

    /// The byte offset in the vtable, if the load that was just found reads through a pointer that was itself read
    /// from an object's start.
    pub fn vtable_offset(&mut self, slot: &Load) -> Option<i64> {
        let (Origin::Load(vtable), added) = self.origin(slot.base) else { return None };
        (vtable.offset == 0 && vtable.base != self.decoder.stack_pointer()).then_some(slot.offset.wrapping_add(added))
    }
}
