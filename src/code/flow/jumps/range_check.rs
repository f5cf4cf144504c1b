//! Whether a branch checks the range of a value, and so gives the length of the table that the value indexes.
//!
//! The comparison must be about that very value. In this code it is not, although both operands read `(%rdi)`:
//!
//! ```text
//! cmpl $1, (%rdi)
//! mov  %rsi, %rdi
//! ja   default
//! mov  (%rdi), %eax
//! ```

use super::table::MOST_ENTRIES;
use super::value::Value;
use crate::arch::{Holder, Instruction, Step, Sum};
use crate::code::flow::history::{Derivation, History, Moment, Root};
use crate::code::flow::walker::Walker;

/// How many instructions a comparison may come before its branch.
const LONGEST_CHECK: usize = 12;

/// The value in `holder` on one side of `branch`, if the branch checks its range.
pub fn checked_index(walker: &Walker, holder: Holder, branch: &Instruction, is_taken: bool) -> Option<Value> {
    let code = walker.code;
    if !branch.conditional || !code.decoder.may_check_range(code.region.code.of(branch)) {
        return None;
    }
    let mut run: Vec<Instruction> = walker.only_path_to(branch.address).take(LONGEST_CHECK).collect();
    run.reverse();
    run.push(*branch);
    let check = code.decoder.range_check(code.region.code, &run)?;
    let count = check.value_count(is_taken).filter(|count| (1..=MOST_ENTRIES).contains(count))?;

    let mut history = History::new(run.iter().rev().copied(), |instruction, steps| walker.steps(instruction, steps));
    let before_branch = history.before(branch.address)?;
    let before_check = history.before(check.address)?;
    let mut origin = |holder, moment| match holder {
        Holder::Register(register) => history.derivation(register, moment),
        Holder::Memory(address) => Derivation { root: Root::Load { address, before: moment }, added: 0 },
    };
    let index = origin(holder, before_branch);
    let subject = origin(check.subject, before_check);
    let is_same = match (index.root, subject.root) {
        _ if index == subject => true,
        (Root::Load { address, before: one }, Root::Load { address: same, before: other }) => {
            let (earlier, later) = Moment::in_order(one, other);
            let between = history.instruction_at(earlier)?.address..history.instruction_at(later)?.address;
            let mut between = run.iter().filter(|instruction| between.contains(&instruction.address));
            let mut registers = address.base.into_iter().chain(address.index);
            address == same
                && index.added == subject.added
                && registers.all(|register| history.derivation(register, one) == history.derivation(register, other))
                && !between.any(|instruction| may_overwrite(walker, instruction, address))
        }
        _ => false,
    };
    is_same.then_some(Value::Indexed { base: 0, stride: 1, count: Some(count) })
}

/// Compilers do put stores between a comparison and its branch, but only those that they know to go elsewhere. So this
/// looks for one through the same register, whose offset is near or unknown.
fn may_overwrite(walker: &Walker, instruction: &Instruction, place: Sum) -> bool {
    const WIDEST_INDEX: u64 = 4;
    let effect = walker.code.decoder.effect(walker.code.region.code.of(instruction));
    if !effect.stores || effect.base != place.base {
        return false;
    }
    let mut steps = Vec::new();
    walker.steps(instruction, &mut steps);
    !steps.iter().any(
        |step| matches!(step, Step::Store { address, .. } if address.constant.abs_diff(place.constant) >= WIDEST_INDEX),
    )
}
