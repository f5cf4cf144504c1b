//! What each indirect jump is, once no more edges can be found: a jump within its function, a tail call, or open.
//!
//! A jump through a pointer can go to any label whose address the program has. It is a tail call only if there is no
//! such label and the frame is gone.
//!
//! Last comes a check of the result. Compilers leave no code that nothing leads to, so where a function has such an
//! *orphan*, some jump has a target that we missed. Each jump whose targets are not certain is then open.

use std::cell::LazyCell;

use foldhash::{HashMap, HashSet};

use super::jump::{JumpKind, Jumps, Targets};
use super::reading::{Reading, is_switch};
use super::table::{JumpTable, TableShape};
use crate::arch::{Flow, Instruction, Width};
use crate::code::flow::frame::{FrameTest, Frames};
use crate::code::flow::walker::Walker;
use crate::code::sources::without_part_suffix;
use crate::format::Address;

/// What tracing has made of one jump.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub instruction: Instruction,
    /// Its place among the function's readings.
    pub reading: usize,
    /// The reading is an earlier one, since the last trace no longer found any table.
    pub has_lost_its_tables: bool,
}

/// `labels` are those that a pointer may lead to.
pub fn add_jumps(walker: &Walker, outcomes: Vec<Outcome>, readings: &[Reading], labels: &[Address], jumps: &mut Jumps) {
    let frames = Frames::new(walker);
    let strays = LazyCell::new(|| stray_tables(walker, &outcomes, readings));
    let has_orphan = LazyCell::new(|| has_orphan(walker, labels));
    let mut shared = HashMap::default();
    for outcome in &outcomes {
        let reading = &readings[outcome.reading];
        // A jump that may use a stray table is no tail call, but nor is it certain that it has no other target.
        let adopted = if outcome.has_lost_its_tables || reading.is_in_doubt() { &strays[..] } else { &[] };
        let is_unexplained = reading.is_unexplained || outcome.has_lost_its_tables || !adopted.is_empty();
        let id = *shared
            .entry((outcome.reading, outcome.has_lost_its_tables))
            .or_insert_with(|| jumps.add_targets(all_targets(reading, adopted, labels, is_unexplained)));
        let targets = jumps.targets(id);

        let mut kind = JumpKind::Open;
        if !is_unexplained {
            kind = if reading.uses_pointer {
                through_pointer(&frames, &outcome.instruction, targets)
            } else {
                JumpKind::Local
            };
        }
        let is_certain = match kind {
            JumpKind::Local => targets.tables.iter().all(JumpTable::is_counted),
            JumpKind::TailCall => walker.code.source.labels().is_complete,
            JumpKind::Open => true,
        };
        if !is_certain && *has_orphan {
            kind = JumpKind::Open;
        }
        jumps.add(outcome.instruction.address, kind, id);
    }
}

fn all_targets(reading: &Reading, adopted: &[JumpTable], labels: &[Address], is_unexplained: bool) -> Targets {
    let mut targets = reading.targets.clone();
    targets.tables.extend_from_slice(adopted);
    // An array of labels may have been read from its middle, or with too short a stride.
    let may_miss_labels = targets.tables.iter().any(|table| table.shape.is_absolute() && !table.is_counted());
    if reading.uses_pointer || is_unexplained || may_miss_labels {
        let known = targets.distinct();
        targets.labels.extend(labels.iter().filter(|label| known.binary_search(label).is_err()));
    }
    targets
}

fn through_pointer(frames: &Frames, jump: &Instruction, targets: &Targets) -> JumpKind {
    let walker = frames.walker;
    if targets.iter().next().is_some() {
        let may_leave = frames.is_gone(jump, FrameTest::Balance) != Some(false);
        return if may_leave || !walker.code.source.labels().is_complete { JumpKind::Open } else { JumpKind::Local };
    }
    let is_tail_call = frames.is_gone(jump, FrameTest::LastChange) == Some(true)
        && !is_split_off(frames, jump)
        && !is_switch(walker, jump);
    if is_tail_call { JumpKind::TailCall } else { JumpKind::Open }
}

/// Whether the jump is in a part of a function that is entered with a frame, and has not released it.
fn is_split_off(frames: &Frames, jump: &Instruction) -> bool {
    let name = frames.walker.code.source.text(frames.walker.function.name);
    without_part_suffix(&name).len() < name.len() && frames.is_gone(jump, FrameTest::Balance) == Some(true)
}

/// The tables of distances that the function refers to, and that no jump is known to use.
fn stray_tables(walker: &Walker, outcomes: &[Outcome], readings: &[Reading]) -> Vec<JumpTable> {
    let Walker { code, function, .. } = *walker;
    let used = outcomes.iter().flat_map(|outcome| &readings[outcome.reading].targets.tables);
    let mut seen: HashSet<Address> = used.map(|table| table.shape.address).collect();
    let mut strays = Vec::new();
    for instruction in code.instructions.notable_in(&function.range) {
        if let (Flow::Next, Some(operand)) = (instruction.flow, instruction.operand)
            && seen.insert(operand.target)
            && code.source.memory(operand.target).is_some_and(|memory| !memory.is_code)
        {
            let address = operand.target;
            let shape =
                TableShape { address, stride: 4, width: Width::signed(4), shift: 0, base: address.0, count: None };
            strays.extend(JumpTable::read(code, function, shape));
        }
    }
    strays
}

/// Whether the function has code that no known edge leads to. Any jump through a pointer may lead to the `labels`.
fn has_orphan(walker: &Walker, labels: &[Address]) -> bool {
    let code = walker.code;
    let range = &walker.function.range;
    let other_entries =
        [labels, &code.source.landing_pads().pads, &code.source.labels().in_side_tables, &code.region.inner_labels];
    for last in code.instructions.notable_in(range).iter().filter(|instruction| !instruction.falls_through()) {
        let mut at = last.end();
        while at < range.end
            && walker.jumps_to(at).next().is_none()
            && walker.fans_to(at).is_empty()
            && let Some(size) = code.instructions.size_at(at)
            && other_entries.iter().all(|entries| entries.binary_search(&at).is_err())
        {
            let is_trap = code.instructions.over(at).is_some_and(|next| next.flow == Flow::Trap);
            if !is_trap && code.decoder.padding(code.region.code.from(at).take(size.into()).bytes) == 0 {
                return true;
            }
            at = at + size.into();
        }
    }
    false
}
