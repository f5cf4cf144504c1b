//! The code that control is seen to reach in the doubtful portions of a region, and the data that this code loads.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::doubt::{Findings, fields_lie_on_operands, is_for_another_mode};
use super::portions::{Portion, PortionKind};
use crate::arch::{Decoder, Flow, Instruction, InstructionSet, Role};
use crate::code::instructions::{Instructions, LONGEST_INSTRUCTION};
use crate::code::sorted::addresses_within;
use crate::code::sources::{Region, Source};
use crate::format::Address;
use crate::inputs::Standing;

pub struct Judge<'j> {
    pub source: &'j dyn Source,
    pub decoder: &'static dyn Decoder,
    pub region: &'j Region<'j>,
    pub presumed: &'j Instructions<'j>,
    pub doubtful: &'j [&'j Portion<'j>],
    pub findings: &'j Findings,
    /// Places that control reaches, and that are not yet decoded.
    pub pending: BTreeMap<Address, InstructionSet>,
    pub code: BTreeMap<Address, Instruction>,
    /// Those of `code`.
    pub indirect_jumps: BTreeSet<Address>,
    /// Where data starts.
    pub loaded: BTreeSet<Address>,
    /// Addresses that code or data holds, for whatever purpose.
    pub taken: BTreeSet<Address>,
    /// Places that control reaches, but that do not decode.
    pub unreadable: BTreeSet<Address>,
}

impl<'j> Judge<'j> {
    pub fn portion_at(&self, address: Address) -> Option<&'j Portion<'j>> {
        let earlier = self.doubtful.partition_point(|portion| portion.range.start <= address);
        self.doubtful[..earlier].last().copied().filter(|portion| address < portion.range.end)
    }

    pub fn code_over(&self, address: Address) -> Option<&Instruction> {
        let (_, nearest) = self.code.range(..=address).next_back()?;
        (address < nearest.end()).then_some(nearest)
    }

    pub fn set_at(&self, address: Address) -> InstructionSet {
        match self.portion_at(address).map(|portion| &portion.kind) {
            Some(PortionKind::Declared(function))
                if function.standing == Standing::Function || self.region.mapping.is_some() =>
            {
                function.set
            }
            _ => self.decoder.guess_instruction_set(self.region.code.from(address)),
        }
    }

    fn reach(&mut self, address: Address) {
        if self.portion_at(address).is_some() {
            self.pending.insert(address, self.set_at(address));
        }
    }

    pub fn find_entries(&mut self) {
        for instruction in &self.presumed.notable {
            if self.portion_at(instruction.address).is_none() {
                self.note_operand(instruction);
            }
        }
        for portion in self.doubtful {
            let start = portion.range.start;
            let earlier = self.region.code.address..start;
            let falls_in = self.portion_at(start.offset(-1)).is_none()
                && self.presumed.last_before_padding(self.decoder, &earlier).is_some_and(runs_on);
            if portion.declared_set().is_some() || falls_in {
                self.reach(start);
            }
        }
        let pads = addresses_within(&self.source.landing_pads().pads, &self.region.code.range());
        for &address in pads.iter().chain(&self.findings.targets) {
            self.reach(address);
        }
    }

    fn note_operand(&mut self, instruction: &Instruction) {
        let Some(operand) = instruction.operand else { return };
        if self.portion_at(operand.target).is_none() || operand.is_high_half() {
            return;
        }
        match instruction.flow {
            Flow::Jump => _ = self.pending.insert(operand.target, instruction.set),
            Flow::Call => self.reach(operand.target),
            _ if self.decoder.effect(self.region.code.of(instruction)).loads => {
                self.note_load(instruction, operand.target)
            }
            _ => _ = self.taken.insert(operand.target),
        }
    }

    fn note_load(&mut self, load: &Instruction, target: Address) {
        self.loaded.insert(target);
        if let Some(size) = self.decoder.conventions().literal_size
            && self.decoder.loads_double_literal(self.region.code.of(load))
        {
            self.loaded.insert(target + size.into());
        }
    }

    /// The instructions from the start of `range`, up to and including the first that does not go on to the next.
    pub fn straight_run(&self, range: Range<Address>, set: InstructionSet) -> Vec<Instruction> {
        let code = self.region.code.slice(&range).in_set(set);
        let mut window = 4 * LONGEST_INSTRUCTION;
        loop {
            let mut run = self.decoder.instructions(code.take(window));
            let is_whole = window >= code.bytes.len() as u64;
            let last =
                run.iter().position(|instruction| !instruction.falls_through() || instruction.flow == Flow::Invalid);
            // The window may have cut its last instruction short.
            let last =
                last.filter(|last| is_whole || run[*last].end().since(range.start) + LONGEST_INSTRUCTION <= window);
            if is_whole || last.is_some() {
                run.truncate(last.map_or(run.len(), |last| last + 1));
                self.source.relocate(self.region, &mut run);
                return run;
            }
            window *= 4;
        }
    }

    pub fn is_padding(&self, instruction: &Instruction) -> bool {
        self.decoder.padding(self.region.code.of(instruction).bytes) > 0
    }

    pub fn has_fields_on_operands(&self, instruction: &Instruction) -> bool {
        let extent = instruction.address..instruction.end();
        let before = instruction.address.offset(-2 * LONGEST_INSTRUCTION as i64).max(self.region.code.address);
        let arch = self.source.arch();
        let nearby = self.region.relocs_in(before..extent.end);
        nearby.iter().any(|reloc| arch.classify(reloc.kind).role == Role::ThreadLocal)
            || fields_lie_on_operands(self.source, self.region, &extent, |_| Some(extent.clone()))
    }

    pub fn follow_pending(&mut self) {
        while let Some((start, set)) = self.pending.pop_first() {
            let Some(portion) = self.portion_at(start) else { continue };
            if self.code.contains_key(&start) {
                continue;
            }
            // A call may never return, and then anything can follow it.
            let mut follows_call = false;
            for instruction in self.straight_run(start..portion.range.end, set) {
                let address = instruction.address;
                if follows_call && (self.loaded.contains(&address) || self.taken.contains(&address)) {
                    break;
                }
                if let Some(known) = self.code_over(instruction.end().offset(-1))
                    && known.end() == instruction.end()
                    && known.address <= address
                {
                    break;
                }
                if !self.add(instruction) {
                    let rest = self.region.code.slice(&(address..portion.range.end)).bytes;
                    if !follows_call || self.decoder.padding_run(rest) < rest.len() {
                        self.unreadable.insert(address);
                    }
                    break;
                }
                follows_call = instruction.is_call() || follows_call && self.is_padding(&instruction);
                if instruction.end() == portion.range.end && instruction.falls_through() && !follows_call {
                    self.reach(portion.range.end);
                }
            }
        }
    }

    /// Records an instruction, unless it contradicts what is known.
    pub fn add(&mut self, instruction: Instruction) -> bool {
        let end = instruction.end();
        let overlaps_start = self.code_over(instruction.address).is_some();
        let inner = self.code.range(instruction.address..end).next().map(|(_, inner)| *inner);
        if instruction.flow == Flow::Invalid
            || overlaps_start
            || inner.is_some_and(|inner| inner.end() != end)
            || !self.has_fields_on_operands(&instruction)
            || self.branches_to_no_code(&instruction)
            || instruction.is_prefixed_branch() && is_for_another_mode(self.source, self.region, &instruction)
        {
            return false;
        }
        // Code that jumps over a `lock` prefix may have had the rest decoded first. The whole instruction replaces it.
        if let Some(inner) = inner {
            self.code.remove(&inner.address);
        }
        self.code.insert(instruction.address, instruction);
        if instruction.flow == Flow::IndirectJump {
            self.indirect_jumps.insert(instruction.address);
        }
        self.note_operand(&instruction);
        true
    }

    /// Whether a conditional branch leads outside all code. In a stripped file, that means that we guessed the wrong
    /// instruction set. A branch to 0 does not count, since that is where an absent weak function is.
    fn branches_to_no_code(&self, instruction: &Instruction) -> bool {
        let is_code = |target| self.source.memory(target).is_some_and(|memory| memory.is_code);
        self.source.is_stripped()
            && instruction.conditional
            && instruction.target().is_some_and(|target| target.0 != 0 && !is_code(target))
    }
}

/// Whether control surely goes on after the instruction.
pub fn runs_on(instruction: Instruction) -> bool {
    instruction.falls_through() && !instruction.is_call()
}
