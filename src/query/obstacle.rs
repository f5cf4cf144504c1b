//! Why a copy of some code would go astray, however near it is. These are the rules of `ldmark_move` and of
//! `ldmark_relocate_function` in `ldmark.h`, which read the same annexes.
//!
//! Once control has left a copy by a jump, nothing may lead it back to a *label* of the original: an address in one of
//! its functions other than the entry. A jump table does that, and so does a cold part, unless they are copied too.

use std::ops::Range;

use serde::Serialize;

use crate::arch::{self, Code, Decoder, Encoding, Flow, Instruction};
use crate::format::Image;
use crate::map::rows::Hex;
use crate::map::{Address, Annex, Document, Fixup};
use crate::tables::annexes;

/// What `ldmark_relocate_function` has room for on its stack.
const MOST_PARTS: usize = 64;
const MOST_TABLES: usize = 32;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Obstacle {
    FallsThrough,
    /// Through the fixup at this address.
    Reentered {
        address: Hex,
    },
    /// The operand at this address takes a label's address, for more than a jump.
    ExposesLabel {
        address: Hex,
    },
    TooManyParts,
    /// The linked file is not in sight, or the range is not whole instructions.
    Unknown,
}

pub struct LinkedCode<'a> {
    map: &'a Document<'a>,
    image: &'a Image<'a>,
    decoder: &'a dyn Decoder,
    annexes: Vec<Annex>,
}

impl<'a> LinkedCode<'a> {
    /// `None` for a CPU that ldmark cannot decode.
    pub fn new(map: &'a Document, image: &'a Image) -> Option<LinkedCode<'a>> {
        let decoder = arch::of(&image.file).decoder()?;
        Some(LinkedCode { map, image, decoder, annexes: annexes::of(map, image, &annexes::parts(map)) })
    }

    /// What makes `ldmark_move` refuse the range.
    pub fn obstacle_to_range(&self, range: &Range<Address>) -> Option<Obstacle> {
        let Some(copy) = CopiedCode::new(self, vec![range.clone()]) else { return Some(Obstacle::Unknown) };
        if let Some(obstacle) = copy.exposed_label() {
            return Some(obstacle);
        }
        if copy.falls_through {
            return Some(Obstacle::FallsThrough);
        }
        if !copy.is_left {
            return None;
        }
        // A table may count from a label, which moves, to others that do not.
        let may_be_base = |fixup: &Fixup| copy.has_computed_jump && !copy.is_whole && !self.is_branch(fixup);
        if let Some(fixup) = copy.references_to_own_labels().find(|fixup| !moves_along(fixup) || may_be_base(fixup)) {
            return Some(reentered_by(fixup));
        }
        let holder = self.map.function_at(range.start);
        let mut entries: Vec<Address> = holder
            .into_iter()
            .chain(self.map.functions_in(range.clone()))
            .map(|it| self.entry_of(it.address))
            .collect();
        entries.dedup();
        let extents = entries
            .into_iter()
            .flat_map(|entry| self.annexes_of(entry).iter().map(Annex::range).chain(self.extent_at(entry)));
        copy.reentry_from(extents)
    }

    /// What makes `ldmark_relocate_function` refuse the function that has a part at `start`.
    pub fn obstacle_to_function(&self, start: Address) -> Option<Obstacle> {
        let annexes = self.annexes_of(self.entry_of(start));
        let parts = self.parts_of(start);
        let tables = annexes.iter().filter(|annex| annex.is_table());
        if parts.len() > MOST_PARTS || tables.count() > MOST_TABLES {
            return Some(Obstacle::TooManyParts);
        }
        let Some(copy) = CopiedCode::new(self, parts) else { return Some(Obstacle::Unknown) };
        if let Some(obstacle) = copy.exposed_label() {
            return Some(obstacle);
        }
        let can_follow = |fixup: &Fixup| {
            moves_along(fixup)
                || matches!(fixup.encoding(), Encoding::Absolute | Encoding::LowHalf)
                || fixup.encoding().is_page()
        };
        if let Some(fixup) = copy.references_to_own_labels().find(|fixup| !can_follow(fixup)) {
            return Some(reentered_by(fixup));
        }
        copy.reentry_from(
            annexes.iter().filter(|annex| copy.is_left && annex.kind == Annex::REFERENCES).map(Annex::range),
        )
    }

    /// All the parts of the function that has one at `start`, with its entry first.
    pub fn parts_of(&self, start: Address) -> Vec<Range<Address>> {
        let entry = self.entry_of(start);
        let cold = self.annexes_of(entry).iter().filter(|annex| annex.kind == Annex::PART).map(Annex::range);
        std::iter::once(self.extent_at(entry).unwrap_or(entry..entry)).chain(cold).collect()
    }

    fn annexes_of(&self, function: Address) -> &[Annex] {
        annexes::of_function(&self.annexes, function)
    }

    fn entry_of(&self, start: Address) -> Address {
        self.annexes_of(start).first().filter(|annex| annex.kind == Annex::ENTRY).map_or(start, |annex| annex.address)
    }

    fn extent_at(&self, address: Address) -> Option<Range<Address>> {
        self.map.function_at(address).map(|function| function.address..function.address + function.size)
    }

    fn is_label(&self, address: Address) -> bool {
        self.map.function_at(address).is_some_and(|function| self.entry_of(function.address) != address)
    }

    /// Whether `address` is in a function or a cold part, and not at its start.
    fn is_inner(&self, address: Address) -> bool {
        self.map.function_at(address).is_some_and(|function| function.address != address)
    }

    fn is_padding(&self, instruction: &Instruction) -> bool {
        let code = Code::new(self.image.bytes_from(instruction.address).unwrap_or_default(), instruction.address);
        self.decoder.padding(code.of(instruction).bytes) > 0
    }

    /// No-ops after the last jump are not padding if control can get there, as to an empty `case`.
    fn enters_last_no_ops(&self, part: &Range<Address>, instructions: &[Instruction]) -> bool {
        let Some(first) = instructions.iter().rev().take_while(|one| self.is_padding(one)).last() else { return false };
        instructions.iter().any(|one| match one.flow {
            Flow::IndirectJump => one.operand.is_none() && self.is_inner(part.end),
            _ => !one.is_call() && one.target().is_some_and(|target| (first.address..part.end).contains(&target)),
        })
    }

    /// Those between the pieces of data. `None` if any does not decode.
    fn instructions_in(&self, range: &Range<Address>) -> Option<Vec<Instruction>> {
        let instructions = annexes::instructions_in(self.map, self.image, range);
        instructions.iter().all(|one| one.flow != Flow::Invalid).then_some(instructions)
    }

    /// Whether the fixup is the operand of a direct call or jump.
    fn is_branch(&self, fixup: &Fixup) -> bool {
        let Some(function) = self.map.function_at(fixup.address) else { return fixup.has(Fixup::PC_RELATIVE) };
        let instructions = self.instructions_in(&(function.address..function.address + function.size));
        instructions.is_none_or(|all| all.iter().any(|one| one.target().is_some() && one.field() == fixup.address))
    }
}

fn reentered_by(fixup: &Fixup) -> Obstacle {
    Obstacle::Reentered { address: Hex(fixup.address.0) }
}

/// Whether the fixup is a distance, which leads to the copy of a label by itself.
fn moves_along(fixup: &Fixup) -> bool {
    let encoding = fixup.encoding();
    encoding == Encoding::TableEntry || (encoding.reach().is_some() && !encoding.is_page())
}

struct CopiedCode<'a> {
    program: &'a LinkedCode<'a>,
    parts: Vec<Range<Address>>,
    /// It cuts no function.
    is_whole: bool,
    has_computed_jump: bool,
    falls_through: bool,
    /// Control can leave it other than by a call or a return.
    is_left: bool,
}

impl<'a> CopiedCode<'a> {
    /// `None` if it does not decode.
    fn new(program: &'a LinkedCode, parts: Vec<Range<Address>>) -> Option<CopiedCode<'a>> {
        let is_whole = parts.iter().all(|part| !program.is_inner(part.start) && !program.is_inner(part.end));
        let mut copy =
            CopiedCode { program, parts, is_whole, has_computed_jump: false, falls_through: false, is_left: false };
        for part in copy.parts.clone() {
            let instructions = program.instructions_in(&part)?;
            // A compiler ends a function with a call only if that does not return.
            let stops = instructions
                .iter()
                .rfind(|last| last.flow == Flow::Trap || !program.is_padding(last))
                .is_some_and(|last| !last.falls_through() || (last.is_call() && !program.is_inner(part.end)));
            copy.falls_through |= !stops || program.enters_last_no_ops(&part, &instructions);
            for jump in instructions.iter().filter(|one| matches!(one.flow, Flow::Jump | Flow::IndirectJump)) {
                // A jump through one slot, as to a function of another module, uses no table.
                copy.has_computed_jump |= jump.flow == Flow::IndirectJump && jump.operand.is_none();
                copy.is_left |= jump.target().is_none_or(|target| !copy.holds(target));
            }
        }
        copy.is_left |= copy.falls_through;
        Some(copy)
    }

    fn holds(&self, address: Address) -> bool {
        self.parts.iter().any(|part| part.contains(&address))
    }

    fn leads_to_own_label(&self, fixup: &Fixup) -> bool {
        fixup.target().is_some_and(|target| self.holds(target) && self.program.is_label(target))
    }

    fn references_to_own_labels(&self) -> impl Iterator<Item = &Fixup> {
        let fixups = self.parts.iter().flat_map(|part| self.program.map.fixups_in(part.clone()));
        fixups.filter(|fixup| self.leads_to_own_label(fixup))
    }

    fn exposed_label(&self) -> Option<Obstacle> {
        let program = self.program;
        let is_exposed = |fixup: &&Fixup| {
            let Some(part) = program.map.function_at(fixup.address) else { return false };
            let annexes = program.annexes_of(program.entry_of(part.address));
            let later = &annexes[annexes.partition_point(|annex| annex.address < fixup.address)..];
            later.first().is_some_and(|annex| annex.address == fixup.address && annex.kind == Annex::EXPOSED)
        };
        self.references_to_own_labels()
            .find(is_exposed)
            .map(|fixup| Obstacle::ExposesLabel { address: Hex(fixup.address.0) })
    }

    fn reentry_from(&self, extents: impl Iterator<Item = Range<Address>>) -> Option<Obstacle> {
        let mut fixups = extents.flat_map(|extent| self.program.map.fixups_in(extent));
        fixups.find(|fixup| self.is_reentered_by(fixup)).map(reentered_by)
    }

    fn is_reentered_by(&self, fixup: &Fixup) -> bool {
        if self.holds(fixup.address) || !self.leads_to_own_label(fixup) {
            return false;
        }
        if fixup.encoding() == Encoding::TableEntry && fixup.has(Fixup::BY_ASSEMBLER) {
            return !self.is_whole;
        }
        // Running the code again, from its start, is up to the code around it.
        if fixup.target == self.parts[0].start && !self.has_computed_jump {
            return false;
        }
        let is_in_code =
            self.program.map.code.iter().any(|section| fixup.address.since(section.address) < section.size);
        // Another function may take a label's address, but has no way to hand it to this one's jumps.
        !is_in_code || !self.is_whole || self.program.is_branch(fixup)
    }
}
