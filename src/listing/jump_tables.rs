//! Where a function's indirect jumps go.
//!
//! Nothing marks the end of a table, and the entries of the next one can pass for more of its own. So a table is read
//! only when its length is known, and believed only when every entry leads to an instruction.

use super::body::Body;
use super::source::{Entries, Location, Piece};
use super::unit::Unit;
use crate::arch::text::Part;
use crate::arch::{Code, Flow, Instruction, Register, TableAt, TableShape};
use crate::elf::Address;

/// A bounds check that allows more is about something else.
const MOST_CASES: u64 = 4096;

pub fn cases(unit: &Unit, piece: &Piece, body: &Body) -> Vec<(Address, Location)> {
    let mut cases = Vec::new();
    for (index, jump) in body.instructions.iter().enumerate().filter(|(_, one)| one.flow == Flow::IndirectJump) {
        let switch = Switch { unit, piece, body, before: &body.instructions[..index], jump };
        let targets = switch.read_table().or_else(|| switch.successors_in_map());
        cases.extend(targets.into_iter().flatten().map(|target| (jump.address, target)));
    }
    cases
}

struct Switch<'s, 'a> {
    unit: &'s Unit<'a>,
    piece: &'s Piece<'s>,
    body: &'s Body<'s>,
    before: &'s [Instruction],
    jump: &'s Instruction,
}

impl Switch<'_, '_> {
    fn successors_in_map(&self) -> Option<Vec<Location>> {
        let map = self.unit.source.map(self.piece)?;
        let successors = map.successors_of(map.block_at(self.jump.address)?).iter();
        successors.map(|address| self.unit.source.locate(self.piece, *address)).collect()
    }

    fn read_table(&self) -> Option<Vec<Location>> {
        let code = Code { thumb: self.jump.thumb, ..self.piece.code() };
        let run = &self.body.instructions[..=self.before.len()];
        let shape = self.unit.arch.decoder()?.table_shape(code, run);
        let register = match shape {
            Some(shape @ TableShape { at: TableAt::Inline(table), .. }) => return self.read_inline(table, shape),
            Some(TableShape { at: TableAt::Register(register), .. }) => Some(register),
            None => None,
        };
        let count = self.unit.idioms.case_count(code, self.before).or(shape.and_then(|shape| shape.count));
        let count = count.filter(|count| *count <= MOST_CASES)?;
        self.candidates(run, register).find_map(|table| {
            let read = |entries| (0..count).map(|index| self.entry(table, index, entries)).collect();
            self.forms(table, shape).into_iter().find_map(read)
        })
    }

    /// A table in the code lasts as long as the data does.
    fn read_inline(&self, table: Address, shape: TableShape) -> Option<Vec<Location>> {
        let table = self.piece.start.with(table);
        let entries = self.forms(table, Some(shape))[0];
        let is_data = |index: &u64| {
            let holder = self.body.instruction_at(table.address + index * u64::from(entries.size));
            holder.is_some_and(|holder| holder.flow == Flow::Invalid)
        };
        let targets: Vec<_> = (0..).take_while(is_data).map_while(|index| self.entry(table, index, entries)).collect();
        Some(targets).filter(|targets| !targets.is_empty())
    }

    /// The data whose address was last put in `register`, or else any that the last few instructions mention.
    fn candidates(&self, run: &[Instruction], register: Option<Register>) -> impl Iterator<Item = Location> {
        let writes = move |instruction: &&Instruction| {
            let effect = self.unit.arch.decoder().map(|decoder| decoder.effect(self.piece.code().of(instruction)));
            register.zip(effect).is_none_or(|(register, effect)| effect.writes & 1 << register != 0)
        };
        let setters = run.iter().rev().take(if register.is_some() { 1024 } else { 10 }).filter(writes);
        let operands = setters.flat_map(|one| self.body.operands_in(one.address..one.end()));
        let targets = operands.filter(|it| it.part != Part::High && !it.via_got).filter_map(|operand| operand.target);
        targets.filter(|target| !self.piece.holds(*target)).take(if register.is_some() { 1 } else { 2 })
    }

    fn forms(&self, table: Location, shape: Option<TableShape>) -> Vec<Entries> {
        let form = |size, signed, base| Entries { size, signed, shift: 0, base, is_based_in_code: false };
        if let Some(TableShape { entry_size: size, signed, shift, base, .. }) = shape {
            return vec![Entries {
                size,
                signed,
                shift,
                base: base.unwrap_or(table.address),
                is_based_in_code: base.is_some(),
            }];
        }
        let common = [form(4, true, table.address), form(8, false, Address(0)), form(4, false, Address(0))];
        common.into_iter().chain(self.unit.source.got().map(|got| form(4, true, got))).collect()
    }

    /// An entry may lead out of the function, to its cold part.
    fn entry(&self, table: Location, index: u64, entries: Entries) -> Option<Location> {
        let target = self.unit.source.table_entry(self.piece, table, index, entries)?;
        let target = target.with(Address(target.address.0 & !self.unit.arch.mode_bit()));
        let starts_instruction = |one: &Instruction| one.address == target.address && one.flow != Flow::Invalid;
        let is_valid = match self.piece.holds(target) {
            true => self.body.instruction_at(target.address).is_some_and(starts_instruction),
            false => entries.size >= 4 && table.section != self.piece.start.section,
        };
        is_valid.then_some(target)
    }
}
