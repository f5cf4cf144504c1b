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
//! So the surest signs count first. What control reaches from a function's entry, a branch or a landing pad
//! is code. What an instruction loads, or a data symbol names, is data. Only for the rest does it count whether the
//! bytes decode plausibly. Bytes that do not are data if nothing can run them, and otherwise uncovered.

use std::collections::{BTreeMap, BTreeSet};

use super::doubt::Findings;
use super::portions::{Portion, Verdict, Verdicts};
use super::reached::Judge;
use crate::code::instructions::Instructions;
use crate::code::sorted::addresses_within;
use crate::code::sources::{Region, Source};

/// Verdicts for every byte of the `doubtful` portions. `presumed` is right about the rest of the region.
pub fn decide(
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
        indirect_jumps: BTreeSet::new(),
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

impl Judge<'_> {
    /// Joins the instructions that were found with the `others` verdicts. A gap may have been judged as data or padding
    /// before a later branch showed code in it, and then the code wins.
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
