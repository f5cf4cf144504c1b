//! Which bytes of a region are instructions, and which are data or padding.
//!
//! Compiled code takes the short way: each function is decoded from its first byte to its last, and `doubt` checks the
//! result. Only what fails that check, or has no function symbol, is left to `code_or_data`. Where mapping symbols
//! already tell code from data, they are believed, except for what `executed_data` finds.

mod code_or_data;
mod disassembly;
mod doubt;
mod executed_data;
mod portions;
mod reached;
mod unreached;

pub use self::disassembly::Disassembly;
pub use self::doubt::Findings;
use self::portions::{Portion, Verdicts};
use super::sources::{Region, Source};

pub fn disassemble<'a>(source: &'a dyn Source, region: Region<'a>, findings: &Findings) -> Disassembly<'a> {
    let portions = portions::cut(source, &region);
    if let Some(mapping) = &region.mapping {
        let verdicts = portions::verdicts_of_mapping(&region, mapping);
        let presumed = Disassembly::by_verdicts(source, region, &portions, &verdicts);
        return match executed_data::correct(&presumed, &portions, &verdicts) {
            Some(verdicts) => Disassembly::by_verdicts(source, presumed.region, &portions, &verdicts),
            None => presumed,
        };
    }
    let presumed = Disassembly::by_verdicts(source, region, &portions, &Verdicts::new());
    let doubtful: Vec<&Portion> = portions.iter().filter(|portion| presumed.is_doubtful(portion, findings)).collect();
    if doubtful.is_empty() {
        return presumed;
    }
    let verdicts = code_or_data::decide(source, &presumed.region, &presumed.instructions, &doubtful, findings);
    Disassembly::by_verdicts(source, presumed.region, &portions, &verdicts)
}
