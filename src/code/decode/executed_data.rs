//! Instructions that were written as numbers.
//!
//! Where an assembler does not know an instruction, people spell it out, and a mapping symbol then calls it data:
//!
//! ```text
//! f:  mov   x0, x1
//!     .word 0x5e004020      // sha256h
//!     ret
//! ```
//!
//! Control cannot run into real data. So what a function starts with, falls into or branches to is judged by
//! `code_or_data`, unless an instruction loads it or takes its address. A function that has such code may have more, after a
//! call or where only that code branches to, and so the rest of its data is judged too.

use std::ops::Range;

use super::code_or_data;
use super::disassembly::Disassembly;
use super::doubt::Findings;
use super::portions::{Portion, PortionKind, Verdicts};
use crate::arch::{Flow, InstructionSet};
use crate::code::sorted::{addresses_within, within};
use crate::code::sources::FunctionBounds;
use crate::format::Address;
use crate::inputs::Standing;

/// Corrects the `verdicts` of the mapping symbols, on which `presumed` rests. `None` if they are right.
pub fn correct(presumed: &Disassembly, portions: &[Portion], verdicts: &Verdicts) -> Option<Verdicts> {
    let entered = entered_data(presumed, portions);
    if entered.is_empty() {
        return None;
    }
    let doubtful: Vec<&Portion> = entered.iter().collect();
    let mut corrected = code_or_data::decide(
        presumed.source,
        &presumed.region,
        &presumed.instructions,
        &doubtful,
        &Findings::default(),
    );
    for (range, verdict) in verdicts {
        let mut start = range.start;
        for portion in within(&entered, range, |portion| portion.range.start) {
            corrected.push((start..portion.range.start, *verdict));
            start = portion.range.end;
        }
        corrected.push((start..range.end, *verdict));
    }
    corrected.retain(|(range, _)| !range.is_empty());
    corrected.sort_by_key(|(range, _)| range.start);
    Some(corrected)
}

/// The runs of data that may be code. One that control enters is declared as a function, from there on.
fn entered_data<'a>(presumed: &Disassembly, portions: &[Portion<'a>]) -> Vec<Portion<'a>> {
    let mut entered = Vec::new();
    if presumed.data.is_empty() {
        return entered;
    }
    let uses = Uses::of(presumed);
    for portion in portions {
        let PortionKind::Declared(function) = &portion.kind else { continue };
        let later = &presumed.data[presumed.data.partition_point(|data| data.end <= portion.range.start)..];
        let mut parts = Vec::new();
        for data in later.iter().take_while(|data| data.start < portion.range.end) {
            let data = data.start.max(portion.range.start)..data.end.min(portion.range.end);
            match entry_into(presumed, function, &data, &uses) {
                Some((start, set)) => parts.push(FunctionBounds {
                    range: start..data.end,
                    standing: Standing::Function,
                    set,
                    ..function.clone()
                }),
                None if uses.read.binary_search(&data.start).is_ok() => {}
                None => parts.push(FunctionBounds { range: data, standing: Standing::GlobalLabel, ..function.clone() }),
            }
        }
        if parts.iter().any(|part| part.standing == Standing::Function) {
            for part in parts {
                entered.push(Portion { range: part.range.clone(), kind: PortionKind::Declared(part) });
            }
        }
    }
    entered
}

/// What the instructions do with the region's data. Both lists are sorted.
#[derive(Default)]
struct Uses {
    jumped_to: Vec<(Address, InstructionSet)>,
    /// Loaded, taken, or named as data.
    read: Vec<Address>,
}

impl Uses {
    fn of(presumed: &Disassembly) -> Uses {
        let mut uses = Uses::default();
        for instruction in &presumed.instructions.notable {
            let Some(operand) = instruction.operand else { continue };
            match instruction.flow {
                Flow::Jump => uses.jumped_to.push((operand.target, instruction.set)),
                Flow::Call => {}
                _ => uses.read.push(operand.target),
            }
        }
        uses.read.extend(presumed.region.data_symbols.iter().map(|data| data.start));
        uses.read.sort_unstable();
        uses.jumped_to.sort_by_key(|(target, _)| *target);
        uses
    }
}

fn entry_into(
    presumed: &Disassembly,
    function: &FunctionBounds,
    data: &Range<Address>,
    uses: &Uses,
) -> Option<(Address, InstructionSet)> {
    let bytes = presumed.region.code.slice(data).bytes;
    let content = data.start + presumed.decoder.padding_run(bytes) as u64;
    if data.start == function.range.start && function.standing == Standing::Function {
        let is_named_as_data =
            presumed.region.data_symbols.binary_search_by_key(&data.start, |symbol| symbol.start).is_ok();
        return if is_named_as_data || content == data.end { None } else { Some((data.start, function.set)) };
    }
    // After `__builtin_unreachable`, compiled code may seem to fall into the constants that follow its function. Those
    // are loaded by some instruction, which tells them from code.
    if content == data.end || !addresses_within(&uses.read, &(data.start..content + 1)).is_empty() {
        return None;
    }
    let before = presumed.instructions.last_before_padding(presumed.decoder, &(function.range.start..data.start));
    if let Some(before) = before
        && before.falls_through()
        && !before.is_call()
        && before.flow != Flow::IndirectJump
    {
        return Some((data.start, before.set));
    }
    let jumped_to = within(&uses.jumped_to, data, |(target, _)| *target).iter();
    jumped_to.copied().find(|(target, _)| uses.read.binary_search(target).is_err())
}
