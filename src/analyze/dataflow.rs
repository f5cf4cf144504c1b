//! Where an indirect call's target comes from, read backwards through straight-line code.

use crate::arch::{Code, Decoder, Instruction, Register, Source};

/// How far back to look. Compilers load a call's target shortly before the call.
const REACH: usize = 24;

#[derive(Clone, Copy)]
pub(super) struct Trace<'a> {
    pub decoder: &'a dyn Decoder,
    pub code: Code<'a>,
    pub run: &'a [Instruction],
}

/// A load of a pointer from `base + offset`, by instruction number `index`.
pub(super) struct Load {
    pub index: usize,
    pub base: Register,
    pub offset: i64,
}

pub(super) enum Origin {
    Load(Load),
    /// Unchanged since the start of the run, in this register.
    Incoming(Register),
    /// Written by this instruction, in some other way.
    Computed(usize),
    Unknown,
}

impl Trace<'_> {
    /// Where the indirect call or jump at `index` gets its target.
    pub fn target_of(&self, index: usize) -> Origin {
        match self.decoder.effect(self.code.of(&self.run[index])).source {
            Some(Source::Memory(base, offset)) => Origin::Load(Load { index, base, offset }),
            Some(Source::Register(register, 0)) => {
                Some(self.origin(index, register)).filter(|found| found.1 == 0).map_or(Origin::Unknown, |found| found.0)
            }
            _ => Origin::Computed(index),
        }
    }

    /// Where the value in `register` before instruction `index` came from, and what has been added to it since.
    pub fn origin(&self, index: usize, mut register: Register) -> (Origin, i64) {
        let mut added = 0_i64;
        for (index, instruction) in self.run[..index].iter().enumerate().rev().take(REACH) {
            let effect = self.decoder.effect(self.code.of(instruction));
            if !instruction.falls_through() && instruction.target() != self.run.get(index + 1).map(|next| next.address)
            {
                return (Origin::Unknown, 0);
            } else if effect.writes >> register & 1 == 0 {
                continue;
            }
            match effect.source {
                Some(Source::Memory(base, offset)) if !instruction.is_call() => {
                    return (Origin::Load(Load { index, base, offset }), added);
                }
                Some(Source::Register(from, constant)) if !instruction.is_call() => {
                    (register, added) = (from, added.wrapping_add(constant))
                }
                _ => return (Origin::Computed(index), added),
            }
        }
        (if index <= REACH { Origin::Incoming(register) } else { Origin::Unknown }, added)
    }

    pub fn is_on_stack(&self, load: &Load) -> bool {
        load.base == self.decoder.stack_pointer() || load.base == self.decoder.frame_pointer(self.run[load.index].thumb)
    }

    /// The byte offset in the vtable, if `slot` reads through a pointer that was itself read from an object's start.
    pub fn vtable_offset(&self, slot: &Load) -> Option<i64> {
        let (Origin::Load(vtable), added) = self.origin(slot.index, slot.base) else { return None };
        (vtable.offset == 0 && vtable.base != self.decoder.stack_pointer()).then_some(slot.offset.wrapping_add(added))
    }
}
