//! Telling code from data where the file does not say.
//!
//! x86 has no mapping symbols, and people who write it by hand put tables wherever they like:
//!
//! ```text
//! f:      lea  table(%rip), %rax      takes an address: of data, or of code that it will jump to?
//!         jmp  1f
//! table:  .long 0x5a827999, ...       nearly any bytes decode as something
//! 1:      call g                      but decoding straight through the table may miss this start
//! ```
//!
//! So the evidence is taken strongest first. What control reaches from a function's entry, a branch or a landing pad
//! is code. What an instruction loads, or a data symbol names, is data. Only for the rest does it count whether the
//! bytes decode plausibly. Bytes that do not are data if nothing can run them, and otherwise uncovered.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::instructions::{Instructions, LONGEST_INSTRUCTION};
use super::portions::{Portion, PortionKind, Verdict, Verdicts};
use super::source::{Region, Source, addresses_within, within};
use crate::arch::{Decoder, Flow, Instruction, InstructionSet, Role};
use crate::format::Address;
use crate::scan::Standing;

/// Random bytes all but never make this many plausible instructions that end in a jump or a return.
const CONVINCING_LENGTH: usize = 24;

/// What following the indirect jumps of an earlier disassembly has shown. Both lists are sorted.
#[derive(Default, PartialEq)]
pub struct Findings {
    pub tables: Vec<Range<Address>>,
    pub targets: Vec<Address>,
}

/// Whether each relocation in `range` lies inside the instruction that `extent_over` finds for it.
pub fn fields_lie_on_operands(
    source: &dyn Source,
    region: &Region,
    range: &Range<Address>,
    extent_over: impl Fn(Address) -> Option<Range<Address>>,
) -> bool {
    let arch = source.arch();
    let decoder = source.decoder();
    // The linker may have put other instructions in place of a thread-local access, and of the call after it.
    let mut rewritten_until = 0;
    for reloc in region.relocs_in(range.clone()) {
        let class = arch.classify(reloc.kind);
        if class.role == Role::ThreadLocal {
            rewritten_until = reloc.offset.saturating_add(2 * LONGEST_INSTRUCTION);
        }
        if !matches!(class.role, Role::Word | Role::Branch) || reloc.offset < rewritten_until {
            continue;
        }
        let field = region.field_of(reloc);
        let Some(extent) = extent_over(field) else { return false };
        let offset = field.since(extent.start);
        if !decoder.can_hold_field(offset..offset + u64::from(class.size), extent.end.since(extent.start) as u8) {
            return false;
        }
    }
    true
}

/// Verdicts for every byte of the `doubtful` portions. `presumed` is right about the rest of the region.
pub fn weigh(
    source: &dyn Source,
    region: &Region,
    presumed: &Instructions,
    doubtful: &[&Portion],
    findings: &Findings,
) -> Verdicts {
    let mut judge = Judge {
        source,
        decoder: source.decoder(),
        region,
        presumed,
        doubtful,
        findings,
        pending: BTreeMap::new(),
        code: BTreeMap::new(),
        loaded: region.data_symbols.iter().chain(&findings.tables).map(|data| data.start).collect(),
        taken: addresses_within(&source.labels().in_data, &region.code.range()).iter().copied().collect(),
        unreadable: BTreeSet::new(),
    };
    judge.find_entries();
    judge.follow_pending();
    let mut others = Verdicts::new();
    for portion in doubtful {
        judge.judge_unreached(portion, &mut others);
    }
    judge.verdicts(&others)
}

struct Judge<'j> {
    source: &'j dyn Source,
    decoder: &'static dyn Decoder,
    region: &'j Region<'j>,
    presumed: &'j Instructions<'j>,
    doubtful: &'j [&'j Portion<'j>],
    findings: &'j Findings,
    /// Places that control reaches, and that are not yet decoded.
    pending: BTreeMap<Address, InstructionSet>,
    code: BTreeMap<Address, Instruction>,
    /// Where data starts.
    loaded: BTreeSet<Address>,
    /// Addresses that code or data holds, for whatever purpose.
    taken: BTreeSet<Address>,
    /// Places that control reaches, but that do not decode.
    unreadable: BTreeSet<Address>,
}

impl<'j> Judge<'j> {
    fn portion_at(&self, address: Address) -> Option<&'j Portion<'j>> {
        let earlier = self.doubtful.partition_point(|portion| portion.range.start <= address);
        self.doubtful[..earlier].last().copied().filter(|portion| address < portion.range.end)
    }

    fn code_over(&self, address: Address) -> Option<&Instruction> {
        let (_, nearest) = self.code.range(..=address).next_back()?;
        (address < nearest.end()).then_some(nearest)
    }

    fn set_at(&self, address: Address) -> InstructionSet {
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

    fn find_entries(&mut self) {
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
        let pads = addresses_within(self.source.landing_pads(), &self.region.code.range());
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
            _ if self.decoder.effect(self.region.code.of(instruction)).loads => _ = self.loaded.insert(operand.target),
            _ => _ = self.taken.insert(operand.target),
        }
    }

    /// The instructions from the start of `range`, up to and including the first that does not go on to the next.
    fn straight_run(&self, range: Range<Address>, set: InstructionSet) -> Vec<Instruction> {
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

    fn is_padding(&self, instruction: &Instruction) -> bool {
        self.decoder.padding(self.region.code.of(instruction).bytes) > 0
    }

    fn has_fields_on_operands(&self, instruction: &Instruction) -> bool {
        let extent = instruction.address..instruction.end();
        let before = instruction.address.offset(-2 * LONGEST_INSTRUCTION as i64).max(self.region.code.address);
        let arch = self.source.arch();
        let nearby = self.region.relocs_in(before..extent.end);
        nearby.iter().any(|reloc| arch.classify(reloc.kind).role == Role::ThreadLocal)
            || fields_lie_on_operands(self.source, self.region, &extent, |_| Some(extent.clone()))
    }

    fn follow_pending(&mut self) {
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
    fn add(&mut self, instruction: Instruction) -> bool {
        let end = instruction.end();
        let overlaps_start = self.code_over(instruction.address).is_some();
        let inner = self.code.range(instruction.address..end).next().map(|(_, inner)| *inner);
        if instruction.flow == Flow::Invalid
            || overlaps_start
            || inner.is_some_and(|inner| inner.end() != end)
            || !self.has_fields_on_operands(&instruction)
            || self.branches_to_no_code(&instruction)
        {
            return false;
        }
        // The same instruction without its prefix.
        if let Some(inner) = inner {
            self.code.remove(&inner.address);
        }
        self.code.insert(instruction.address, instruction);
        self.note_operand(&instruction);
        true
    }

    /// In a stripped file, this shows code that was read in the wrong instruction set. An absent weak function is at 0.
    fn branches_to_no_code(&self, instruction: &Instruction) -> bool {
        let is_code = |target| self.source.memory(target).is_some_and(|memory| memory.is_code);
        self.source.is_stripped()
            && instruction.conditional
            && instruction.target().is_some_and(|target| target.0 != 0 && !is_code(target))
    }

    /// Decides what the bytes of a portion are that control was not seen to reach.
    fn judge_unreached(&mut self, portion: &Portion, others: &mut Verdicts) {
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
        let declared = self.region.data_symbols.iter().chain(&self.findings.tables);
        let mut declared = declared.filter(|data| data.start == gap.start && !data.is_empty());
        let end = match (declared.next(), self.decoder.conventions().literal_size) {
            (Some(data), _) => data.end,
            (None, Some(size)) => gap.start + size.into(),
            (None, None) => gap.end,
        };
        // Data may be referred to in its middle, but not run there.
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
        let mut own_code = self.code.range(portion.range.clone());
        let could_be_jumped_to = portion.standing().is_some()
            && within(&self.findings.tables, &portion.range, |table| table.start).is_empty()
            && own_code.any(|(_, instruction)| instruction.flow == Flow::IndirectJump);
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

    /// Code may have been found in what was already given another verdict, and then it wins.
    fn verdicts(&self, others: &Verdicts) -> Verdicts {
        let mut verdicts = Verdicts::new();
        for portion in self.doubtful {
            // Instructions that decode before one that does not may be misread too, as 16-bit code is.
            if portion.declared_set().is_some() && self.unreadable.range(portion.range.clone()).next().is_some() {
                verdicts.push((portion.range.clone(), Verdict::Uncovered));
                continue;
            }
            let mut at = portion.range.start;
            while at < portion.range.end {
                let (end, verdict) = match self.code_over(at) {
                    Some(instruction) => (instruction.end(), Verdict::Code(instruction.set)),
                    None => {
                        let (range, verdict) = &others[others.partition_point(|(range, _)| range.end <= at)];
                        let next_code = self.code.range(at..range.end).next();
                        (next_code.map_or(range.end, |(address, _)| *address), *verdict)
                    }
                };
                match verdicts.last_mut() {
                    Some((last, same)) if *same == verdict && at > portion.range.start => last.end = end,
                    _ => verdicts.push((at..end, verdict)),
                }
                at = end;
            }
        }
        verdicts
    }
}

/// Whether control surely goes on after the instruction.
fn runs_on(instruction: Instruction) -> bool {
    instruction.falls_through() && !instruction.is_call()
}
