//! The state of a search back from a jump, and its result.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::value::Value;
use crate::arch::{Flow, Holder, Instruction};
use crate::code::flow::walker::FanId;
use crate::format::Address;

const MOST_SLOTS: u8 = 2;

/// What a value is wanted for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Target,
    /// The address of a table's entry. It makes no difference which other table its index came from.
    Address,
    /// The number of an entry. All that matters is whether a range check limits it.
    Index,
}

/// A moment in the function: before step number `step` of an instruction.
#[derive(Clone, Copy)]
pub struct Point {
    pub instruction: Instruction,
    /// Absent for after its last step.
    pub step: Option<usize>,
}

/// The points that a search has yet to look at, the nearest first, each with where the value is there.
#[derive(Default)]
pub struct Pending {
    pub points: VecDeque<(Point, Holder)>,
    seen: HashSet<(Address, Holder)>,
    /// The search is for what arrives through a fan. It passes other fans itself, so that it is complete.
    pub is_for_a_fan: bool,
    pub seen_fans: HashSet<(FanId, Holder)>,
    /// In how many places in memory the value was looked for after each instruction.
    slot_counts: HashMap<Address, u8>,
}

impl Pending {
    pub fn add(&mut self, instruction: Instruction, holder: Holder) {
        // Paths can only meet at an instruction that has two ways on, or that may not run.
        if instruction.flow == Flow::Next && !instruction.conditional {
            return self.points.push_back((Point { instruction, step: None }, holder));
        }
        if !self.seen.insert((instruction.address, holder)) {
            return;
        }
        // On a path that cannot be taken, as after a call that never returns, pushes and pops need not balance. If that
        // path is a loop, the slot's offset would differ each time round, and the search would never end.
        if matches!(holder, Holder::Memory(_)) {
            let count = self.slot_counts.entry(instruction.address).or_default();
            if *count == MOST_SLOTS {
                return;
            }
            *count += 1;
        }
        self.points.push_back((Point { instruction, step: None }, holder));
    }
}

#[derive(Clone)]
pub struct Trace {
    pub values: Vec<Value>,
    /// The code that was looked at. An edge that leads anywhere else cannot change the values.
    pub extent: Range<Address>,
    /// An opaque value came from an instruction that we do not follow, and so may be an entry of a table.
    pub has_lost_track: bool,
}

/// What earlier searches have found, without which each of a thousand jumps would walk the whole function again. It
/// holds only until an edge is added.
#[derive(Default)]
pub struct KnownTraces {
    /// What arrives through each large fan. `None` marks a search that is under way.
    pub through_fans: HashMap<(FanId, Holder, Purpose), Option<Trace>>,
    /// What a holder has after a branch.
    pub after_branches: HashMap<(Address, Holder, Purpose), Trace>,
}
