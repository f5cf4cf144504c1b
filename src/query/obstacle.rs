//! Why a copy of some code would go astray, however near it is. These are the rules of `ldmark_move` in `ldmark.h`.
//!
//! A copy ends where the range does, so the last instruction must not run on. And once control has left the copy by a
//! jump, nothing may lead it back to a *label* of the original: an address in one of its functions other than the
//! start. A jump table does that, and so does a function's `.cold` part.

use std::ops::Range;

use serde::Serialize;

use crate::arch::{self, Code, Decoder, Encoding, Flow, Instruction, InstructionSet};
use crate::format::Image;
use crate::map::rows::Hex;
use crate::map::{Address, Document, Fixup, Function};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Obstacle {
    FallsThrough,
    /// Through the fixup at this address.
    Reentered {
        address: Hex,
    },
    /// The linked file is not in sight, or the range is not whole instructions.
    Unknown,
}

pub fn find(map: &Document, image: &Image, range: &Range<Address>, touching: &[Fixup]) -> Option<Obstacle> {
    let Some(decoder) = arch::of(&image.file).decoder() else { return Some(Obstacle::Unknown) };
    let program = LinkedCode { map, image, decoder };
    let Some(instructions) = program.instructions_in(range) else { return Some(Obstacle::Unknown) };
    // A compiler ends a function with a call only if that does not return.
    let stops = instructions
        .iter()
        .rfind(|last| last.flow == Flow::Trap || !program.is_padding(last))
        .is_some_and(|last| !last.falls_through() || (last.is_call() && !program.is_label(range.end)));
    if !stops {
        return Some(Obstacle::FallsThrough);
    }

    let copy = CopiedRange {
        program,
        range: range.clone(),
        is_whole: !program.is_label(range.start) && !program.is_label(range.end),
        // A jump through one slot, as to a function of another module, is as good as a direct one.
        has_computed_jump: instructions.iter().any(|one| one.flow == Flow::IndirectJump && one.operand.is_none()),
    };
    let jumps_out = instructions
        .iter()
        .any(|one| one.flow == Flow::Jump && one.target().is_some_and(|target| !range.contains(&target)));
    if !jumps_out && !copy.has_computed_jump {
        return None;
    }
    let reentry = touching.iter().find(|fixup| copy.is_reentered_by(fixup))?;
    Some(Obstacle::Reentered { address: Hex(reentry.address.0) })
}

#[derive(Clone, Copy)]
struct LinkedCode<'a> {
    map: &'a Document<'a>,
    image: &'a Image<'a>,
    decoder: &'a dyn Decoder,
}

impl LinkedCode<'_> {
    fn is_label(&self, address: Address) -> bool {
        self.map.function_at(address).is_some_and(|function| function.address != address)
    }

    fn is_padding(&self, instruction: &Instruction) -> bool {
        self.decoder.padding(self.image.bytes_from(instruction.address).unwrap_or_default()) > 0
    }

    /// Those between the pieces of data. `None` if any does not decode.
    fn instructions_in(&self, range: &Range<Address>) -> Option<Vec<Instruction>> {
        let is_thumb = self.map.function_at(range.start).is_some_and(|function| function.has(Function::THUMB));
        let set = if is_thumb { InstructionSet::Alternate } else { InstructionSet::Main };
        let code = Code::new(self.image.bytes_from(range.start)?, range.start).in_set(set);
        let mut instructions = Vec::new();
        let mut start = range.start;
        let later = &self.map.data[self.map.data.partition_point(|data| data.address < range.start)..];
        for data in later.iter().take_while(|data| data.address < range.end) {
            self.decoder.decode(code.slice(&(start..data.address)), &mut instructions);
            start = range.end.min(data.address + data.size);
        }
        self.decoder.decode(code.slice(&(start..range.end)), &mut instructions);
        instructions.iter().all(|one| one.flow != Flow::Invalid).then_some(instructions)
    }

    /// Whether the fixup is the operand of a direct call or jump.
    fn is_branch(&self, fixup: &Fixup) -> bool {
        let Some(function) = self.map.function_at(fixup.address) else { return fixup.has(Fixup::PC_RELATIVE) };
        let instructions = self.instructions_in(&(function.address..function.address + function.size));
        instructions.is_none_or(|all| all.iter().any(|one| one.target().is_some() && one.field() == fixup.address))
    }
}

struct CopiedRange<'a> {
    program: LinkedCode<'a>,
    range: Range<Address>,
    /// It cuts no function.
    is_whole: bool,
    has_computed_jump: bool,
}

impl CopiedRange<'_> {
    fn is_reentered_by(&self, fixup: &Fixup) -> bool {
        let program = self.program;
        if !fixup.target().is_some_and(|target| self.range.contains(&target) && program.is_label(target)) {
            return false;
        }
        let encoding = fixup.encoding();
        if self.range.contains(&fixup.address) {
            let moves_along = encoding == Encoding::TableEntry || (encoding.reach().is_some() && !encoding.is_page());
            // A table may count from this label, which moves, to others that do not.
            return !moves_along || (self.has_computed_jump && !self.is_whole && !program.is_branch(fixup));
        }
        if encoding == Encoding::TableEntry && fixup.has(Fixup::BY_ASSEMBLER) {
            return !self.is_whole;
        }
        // Running the range again, from its start, is up to the code around it.
        if fixup.target == self.range.start && !self.has_computed_jump {
            return false;
        }
        if program.map.code.iter().any(|section| fixup.address.since(section.address) < section.size) {
            // Another function may take a label's address, but has no way to hand it to this one's jumps.
            !self.is_whole || program.is_branch(fixup)
        } else {
            // The loader's tables only repeat what the data says.
            !fixup.has(Fixup::BY_LINKER)
        }
    }
}
