//! What the bytes are that control was not seen to reach: padding, data, or code that is entered in some other way.

use std::ops::Range;

use super::portions::{Portion, Verdict, Verdicts};
use super::reached::{Judge, runs_on};
use crate::arch::{Flow, Instruction, Role};
use crate::code::sorted::within;
use crate::format::Address;
use crate::inputs::Standing;

/// Random bytes all but never make this many plausible instructions that end in a jump or a return.
const CONVINCING_LENGTH: usize = 24;

impl Judge<'_> {
    /// Decides what the bytes of a portion are that control was not seen to reach.
    pub fn judge_unreached(&mut self, portion: &Portion, others: &mut Verdicts) {
        let mut at = portion.range.start;
        while at < portion.range.end {
            if let Some(instruction) = self.code_over(at) {
                at = instruction.end();
                continue;
            }
            let after = at + 1..portion.range.end;
            let borders = [
                self.code.range(after.clone()).next().map(|(address, _)| address),
                self.loaded.range(after.clone()).next(),
                self.taken.range(after.clone()).next(),
                self.unreadable.range(after).next(),
            ];
            let end = borders.into_iter().flatten().copied().min().unwrap_or(portion.range.end);
            if let Some((end, verdict)) = self.judge_gap(portion, at..end) {
                others.push((at..end, verdict));
                at = end;
            }
        }
    }

    /// The verdict on the start of a gap, and where it ends. `None` if code was found there.
    fn judge_gap(&mut self, portion: &Portion, gap: Range<Address>) -> Option<(Address, Verdict)> {
        if self.unreadable.contains(&gap.start) {
            return Some((gap.end, Verdict::Uncovered));
        }
        if self.loaded.contains(&gap.start) {
            return Some((self.end_of_data(&gap), Verdict::Data));
        }
        let bytes = self.region.code.slice(&gap).bytes;
        let is_taken = self.taken.contains(&gap.start);
        let padding = self.decoder.padding_run(bytes) as u64;
        let is_all_padding = padding == bytes.len() as u64;
        if padding > 0
            && !is_taken
            && (is_all_padding || gap.start != portion.range.start || portion.standing().is_none())
        {
            return Some((gap.start + padding, Verdict::Padding));
        }
        let run = self.plausible_code(portion, &gap, is_taken);
        if run.first().is_some_and(|first| self.add(*first)) {
            for instruction in &run[1..] {
                self.add(*instruction);
            }
            self.follow_pending();
            return None;
        }
        Some((gap.end, if is_taken || !self.may_run(portion, &gap) { Verdict::Data } else { Verdict::Uncovered }))
    }

    fn end_of_data(&self, gap: &Range<Address>) -> Address {
        let here = gap.start..gap.start + 1;
        let declared =
            [&self.region.data_symbols, &self.findings.tables].map(|list| within(list, &here, |data| data.start));
        let mut declared = declared.into_iter().flatten().filter(|data| !data.is_empty());
        let end = match (declared.next(), self.decoder.conventions().literal_size) {
            (Some(data), _) => data.end,
            (None, Some(size)) => gap.start + size.into(),
            (None, None) => gap.end,
        };
        // Another reference into the middle of the data does not end it, but an instruction does.
        let next_code = self.code.range(gap.start..).next().map(|(address, _)| *address);
        let portion_end = self.portion_at(gap.start).map_or(gap.end, |portion| portion.range.end);
        end.min(next_code.unwrap_or(portion_end)).min(portion_end)
    }

    /// Whether something suggests that bytes which do not decode are nevertheless meant to run.
    fn may_run(&self, portion: &Portion, gap: &Range<Address>) -> bool {
        let arch = self.source.arch();
        let has_branch =
            self.region.relocs_in(gap.clone()).iter().any(|reloc| arch.classify(reloc.kind).role == Role::Branch);
        // Other objects may jump to a global label, and other sections to the label that a section starts with.
        let is_exported = match portion.standing() {
            Some(Standing::GlobalLabel) => gap.start == portion.range.start,
            Some(_) => gap.start == self.region.code.address,
            None => false,
        };
        let could_be_jumped_to = portion.standing().is_some()
            && within(&self.findings.tables, &portion.range, |table| table.start).is_empty()
            && self.indirect_jumps.range(portion.range.clone()).next().is_some();
        has_branch || is_exported || could_be_jumped_to || portion.standing().is_none() && self.source.is_stripped()
    }

    /// The instructions of a gap if all of it is plausible, or else of a convincing start, or else none.
    fn plausible_code(&self, portion: &Portion, gap: &Range<Address>, is_taken: bool) -> Vec<Instruction> {
        let set = self.set_at(gap.start);
        let mut end = gap.end;
        let mut at = gap.start;
        let mut found: Vec<Instruction> = Vec::new();
        let mut is_whole = true;
        while at < end {
            let mut run = self.straight_run(at..end, set);
            // The code ends where the literals start that it loads.
            for instruction in &run {
                if let Some(operand) = instruction.operand
                    && instruction.target().is_none()
                    && (instruction.end()..end).contains(&operand.target)
                {
                    end = operand.target;
                }
            }
            run.retain(|instruction| instruction.address < end);
            let Some(last) = run.iter().rfind(|instruction| !self.is_padding(instruction)).or(run.last()) else {
                break;
            };
            let may_fall_through =
                portion.standing().is_some_and(|standing| standing == Standing::Function || !is_taken)
                    || run.iter().any(|instruction| self.has_relocated_distance(instruction));
            if runs_on(*last) && !may_fall_through || !run.iter().all(|instruction| self.is_plausible(instruction)) {
                is_whole = false;
                break;
            }
            at = run.last().map_or(end, Instruction::end);
            found.append(&mut run);
            if at < end {
                at = at + self.decoder.padding_run(self.region.code.slice(&(at..end)).bytes) as u64;
            }
        }
        let lands = |target: Address| {
            !(gap.start..at).contains(&target) || found.binary_search_by_key(&target, |one| one.address).is_ok()
        };
        let is_consistent = found.iter().filter_map(Instruction::target).all(lands);
        if is_consistent && (is_whole || found.len() >= CONVINCING_LENGTH) { found } else { Vec::new() }
    }

    fn has_relocated_distance(&self, instruction: &Instruction) -> bool {
        let reloc = self.region.reloc_of(self.source.arch(), instruction);
        instruction.operand.is_some() && reloc.is_some_and(|reloc| self.region.field_of(reloc) == instruction.field())
    }

    fn is_plausible(&self, instruction: &Instruction) -> bool {
        if instruction.flow == Flow::Invalid
            || self.decoder.is_unlikely(self.region.code.of(instruction))
            || !self.has_fields_on_operands(instruction)
        {
            return false;
        }
        let Some(target) = instruction.target() else { return true };
        if self.has_relocated_distance(instruction) {
            true
        } else if self.portion_at(target).is_some() {
            self.code_over(target).is_none_or(|known| known.address == target) && !self.loaded.contains(&target)
        } else if self.region.code.range().contains(&target) {
            self.presumed.size_at(target).is_some()
        } else {
            // Without a relocation, only a linked file's code can lead out of its region.
            self.region.relocs.is_empty() && self.source.memory(target).is_some_and(|memory| memory.is_code)
        }
    }
}
