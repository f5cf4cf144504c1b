//! The values that an indirect jump's target can have.
//!
//! A `switch` may be spread over a whole function, and each CPU spells it in its own way:
//!
//! ```text
//!       lea    table(%rip), %r12       hoisted out of the loop, or spilled to the stack
//! loop: cmp    $5, %eax
//!       ja     default                 rax = Indexed { count: 6 }
//!       movslq (%r12,%rax,4), %rax     rax = Entry { address: table, stride: 4, count: 6 }
//!       add    %r12, %rax              rax = the same, with base: table
//!       jmp    *%rax
//! ```
//!
//! So no sequence is matched. The target is followed backwards along every path to the steps that made it, and those
//! are evaluated in a small algebra, [`Value`]. Where paths disagree, there are several values.

use std::ops::Range;

use super::memory::may_change_unseen;
use super::range_check::checked_index;
use super::trace::{KnownTraces, Pending, Point, Purpose, Trace};
use super::value::{Value, distinct};
use crate::arch::{Flow, Holder, Instruction, Register, Step};
use crate::code::flow::walker::{FanId, Walker};
use crate::format::Address;

/// A loop that counts gives ever more values, and this ends the search for them with [`Value::Computed`].
const DEEPEST: u32 = 12;
/// So does this, where nested searches multiply. A larger function gets [`VISITS_PER_BYTE`] instead.
const MOST_VISITS: u64 = 200_000;
const VISITS_PER_BYTE: u64 = 8;
/// A range check is never far from its jump.
pub(super) const MOST_VISITS_FOR_AN_INDEX: u64 = 64;
/// From this many jumps on, what arrives through a fan is worked out once, for all the traces that pass it.
const LARGE_FAN: usize = 8;
/// A search leaves its result at this many of the branches nearest its start, where the next jump's search will pass.
const MOST_BOTTLENECKS: usize = 4;

pub fn of_target(walker: &Walker, jump: &Instruction, known: &mut KnownTraces) -> Trace {
    let mut tracer = Tracer::new(walker, known, jump, 0);
    let mut steps = Vec::new();
    walker.steps(jump, &mut steps);
    let values = if steps.iter().any(|step| step.writes(Register::TARGET)) {
        tracer.values(Register::TARGET, Point { instruction: *jump, step: Some(steps.len()) }, Purpose::Target)
    } else {
        vec![Value::Computed]
    };
    tracer.finish(values)
}

pub(super) struct Tracer<'t> {
    pub walker: &'t Walker<'t>,
    known: &'t mut KnownTraces,
    extent: Range<Address>,
    pub has_lost_track: bool,
    /// How often a limit has ended a search, whose values then say more about the limit than about the code.
    cuts: u32,
    pub visits: u64,
    /// The number of visits at which the search for the current index ends.
    pub index_limit: u64,
    depth: u32,
}

impl<'t> Tracer<'t> {
    fn new(walker: &'t Walker<'t>, known: &'t mut KnownTraces, jump: &Instruction, depth: u32) -> Tracer<'t> {
        let extent = jump.address..jump.end();
        Tracer { walker, known, extent, has_lost_track: false, cuts: 0, visits: 0, index_limit: 0, depth }
    }

    fn finish(self, values: Vec<Value>) -> Trace {
        Trace { values, extent: self.extent, has_lost_track: self.has_lost_track }
    }

    fn look_at(&mut self, range: Range<Address>) {
        self.extent = self.extent.start.min(range.start)..self.extent.end.max(range.end);
    }

    /// What `register` can hold at `start`. A path that nothing is known to lead to adds no value.
    pub(super) fn values(&mut self, register: Register, start: Point, purpose: Purpose) -> Vec<Value> {
        if self.depth >= DEEPEST {
            self.cuts += 1;
            return vec![Value::Computed];
        }
        // ARM can make the jump itself depend on the range check.
        if start.instruction.flow == Flow::IndirectJump
            && let Some(index) = checked_index(self.walker, Holder::Register(register), &start.instruction, true)
        {
            return vec![index];
        }
        let mut pending = Pending::default();
        pending.points.push_back((start, Holder::Register(register)));
        self.search(pending, purpose)
    }

    /// Follows each of the `pending` points back to the steps that made its value.
    fn search(&mut self, mut pending: Pending, purpose: Purpose) -> Vec<Value> {
        let function = &self.walker.function.range;
        let most_visits = MOST_VISITS.max(function.end.since(function.start).saturating_mul(VISITS_PER_BYTE));
        self.depth += 1;
        let mut values = Vec::new();
        let mut steps = Vec::new();
        let earlier_cuts = self.cuts;
        let had_lost_track = std::mem::take(&mut self.has_lost_track);
        // Every path so far has passed these branches, and found no value before them, so they have all the values.
        let mut bottlenecks = Vec::new();
        while let Some((Point { instruction, step }, holder)) = pending.points.pop_front() {
            self.visits += 1;
            if purpose == Purpose::Index && self.visits + pending.points.len() as u64 > self.index_limit {
                values.push(Value::Opaque);
                break;
            }
            if self.visits > most_visits {
                self.cuts += 1;
                values.push(Value::Computed);
                break;
            }
            self.look_at(instruction.address..instruction.end());
            if instruction.flow == Flow::Jump && purpose != Purpose::Index {
                let key = (instruction.address, holder, purpose);
                if let Some(trace) = self.known.after_branches.get(&key) {
                    self.take_over(trace.clone(), &mut values);
                    continue;
                }
                if values.is_empty() && pending.points.is_empty() && bottlenecks.len() < MOST_BOTTLENECKS {
                    bottlenecks.push(key);
                }
            }
            steps.clear();
            self.walker.steps(&instruction, &mut steps);
            steps.truncate(step.unwrap_or(steps.len()));
            if let Holder::Memory(slot) = holder
                && step.is_none()
                && may_change_unseen(self.walker, &instruction, &steps, slot)
            {
                values.push(Value::Opaque);
                // An earlier range check no longer limits an index. A table's address is still worth finding.
                if purpose == Purpose::Index {
                    continue;
                }
            }
            let earlier_holder = self.undo(holder, instruction, &steps, purpose, &mut values);
            let may_be_skipped = instruction.conditional && instruction.flow == Flow::Next && step.is_none();
            if let Some(earlier_holder) = earlier_holder {
                let mut address = instruction.address;
                // The search for an index is limited to a number of instructions, so it must not skip any.
                if let (Holder::Register(register), Purpose::Target | Purpose::Address) = (earlier_holder, purpose) {
                    address = self.skip_unrelated(register, address, &mut steps);
                }
                self.go_back(earlier_holder, address, purpose, &mut pending, &mut values);
            }
            if may_be_skipped && earlier_holder != Some(holder) {
                self.go_back(holder, instruction.address, purpose, &mut pending, &mut values);
            }
        }
        self.depth -= 1;
        let values = distinct(values);
        if self.cuts == earlier_cuts {
            for key in bottlenecks {
                let trace =
                    Trace { values: values.clone(), extent: self.extent.clone(), has_lost_track: self.has_lost_track };
                self.known.after_branches.insert(key, trace);
            }
        }
        self.has_lost_track |= had_lost_track;
        values
    }

    fn take_over(&mut self, trace: Trace, values: &mut Vec<Value>) {
        self.look_at(trace.extent);
        self.has_lost_track |= trace.has_lost_track;
        values.extend(trace.values);
    }

    /// Moves back from `address`, for as long as the code is a straight line that leaves `register` alone.
    fn skip_unrelated(&mut self, register: Register, mut address: Address, steps: &mut Vec<Step>) -> Address {
        for previous in self.walker.only_path_to(address) {
            if previous.conditional {
                break;
            }
            steps.clear();
            self.walker.steps(&previous, steps);
            if steps.iter().any(|step| step.writes(register)) {
                break;
            }
            address = previous.address;
            self.visits += 1;
        }
        self.extent.start = self.extent.start.min(address);
        address
    }

    /// Queues each instruction that can run just before `address`, unless it is the range check that ends the search.
    fn go_back(
        &mut self,
        holder: Holder,
        address: Address,
        purpose: Purpose,
        pending: &mut Pending,
        values: &mut Vec<Value>,
    ) {
        if self.walker.is_entry(address) {
            values.push(Value::Opaque);
        }
        let falling = self.walker.falling_into(address);
        if !self.walker.is_jumped_to(address)
            && let Some(previous @ Instruction { flow: Flow::Next, .. }) = falling
        {
            return pending.add(previous, holder);
        }
        let jumps = self.walker.jumps_to(address).map(|jump| (jump, true));
        for (instruction, is_taken) in jumps.chain(falling.map(|previous| (previous, false))) {
            if instruction.flow == Flow::Jump
                && let Some(index) = checked_index(self.walker, holder, &instruction, is_taken)
            {
                values.push(index);
            } else {
                pending.add(instruction, holder);
            }
        }
        for fan in self.walker.fans_to(address) {
            if pending.seen_fans.insert((*fan, holder)) {
                self.go_through(*fan, holder, purpose, pending, values);
            }
        }
    }

    fn go_through(
        &mut self,
        fan: FanId,
        holder: Holder,
        purpose: Purpose,
        pending: &mut Pending,
        values: &mut Vec<Value>,
    ) {
        let jumps = self.walker.jumps_of(fan);
        if purpose == Purpose::Index && jumps.len() as u64 > MOST_VISITS_FOR_AN_INDEX {
            values.push(Value::Opaque);
        } else if purpose == Purpose::Index || jumps.len() < LARGE_FAN || pending.is_for_a_fan {
            for jump in jumps {
                pending.add(*jump, holder);
            }
        } else if let Some(trace) = self.trace_of_fan(fan, holder, purpose) {
            self.take_over(trace, values);
        } else {
            self.cuts += 1;
            values.push(Value::Computed);
        }
    }

    /// `None` if the value is computed from itself, round a loop through the fan.
    fn trace_of_fan(&mut self, fan: FanId, holder: Holder, purpose: Purpose) -> Option<Trace> {
        let key = (fan, holder, purpose);
        if let Some(known) = self.known.through_fans.get(&key) {
            return known.clone();
        }
        self.known.through_fans.insert(key, None);
        let jumps = self.walker.jumps_of(fan);
        let mut pending = Pending::default();
        pending.is_for_a_fan = true;
        pending.seen_fans.insert((fan, holder));
        for jump in jumps {
            pending.add(*jump, holder);
        }
        let mut tracer = Tracer::new(self.walker, self.known, &jumps[0], self.depth - 1);
        let values = tracer.search(pending, purpose);
        let trace = tracer.finish(values);
        self.known.through_fans.insert(key, Some(trace.clone()));
        Some(trace)
    }
}
