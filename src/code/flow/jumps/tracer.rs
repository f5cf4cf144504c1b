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

use foldhash::HashMap;

use super::memory::{constant_at, entry, has_address, is_small_number};
use super::range_check::checked_index;
use super::trace::{Pending, Point, Purpose, Trace};
use super::value::{Value, distinct, masked, shifted_right};
use crate::arch::{Flow, Holder, Instruction, Register, Step, Sum, Width};
use crate::code::flow::history::{History, Moment, Root};
use crate::code::flow::walker::{FanId, Walker};
use crate::format::Address;

/// A loop that counts gives ever more values, and this ends the search for them with [`Value::Computed`].
const DEEPEST: u32 = 12;
/// So does this, where nested searches multiply. A larger function gets [`VISITS_PER_BYTE`] instead.
const MOST_VISITS: u64 = 200_000;
const VISITS_PER_BYTE: u64 = 8;
/// A range check is never far from its jump.
const MOST_VISITS_FOR_AN_INDEX: u64 = 64;
/// From this many jumps on, what arrives through a fan is worked out once, for all the traces that pass it.
const LARGE_FAN: usize = 8;

/// What arrives through each large fan. It holds only until an edge is added. `None` marks a search that is under way.
#[derive(Default)]
pub struct FanTraces(HashMap<(FanId, Holder, Purpose), Option<Trace>>);

pub fn of_target(walker: &Walker, jump: &Instruction, fan_traces: &mut FanTraces) -> Trace {
    let mut tracer = Tracer::new(walker, fan_traces, jump, 0);
    let mut steps = Vec::new();
    walker.steps(jump, &mut steps);
    let values = if steps.iter().any(|step| step.writes(Register::TARGET)) {
        tracer.values(Register::TARGET, Point { instruction: *jump, step: Some(steps.len()) }, Purpose::Target)
    } else {
        vec![Value::Computed]
    };
    tracer.finish(values)
}

struct Tracer<'t> {
    walker: &'t Walker<'t>,
    fan_traces: &'t mut FanTraces,
    extent: Range<Address>,
    has_lost_track: bool,
    visits: u64,
    /// The number of visits at which the search for the current index ends.
    index_limit: u64,
    depth: u32,
}

impl<'t> Tracer<'t> {
    fn new(walker: &'t Walker<'t>, fan_traces: &'t mut FanTraces, jump: &Instruction, depth: u32) -> Tracer<'t> {
        let extent = jump.address..jump.end();
        Tracer { walker, fan_traces, extent, has_lost_track: false, visits: 0, index_limit: 0, depth }
    }

    fn finish(self, values: Vec<Value>) -> Trace {
        Trace { values, extent: self.extent, has_lost_track: self.has_lost_track }
    }

    fn look_at(&mut self, range: Range<Address>) {
        self.extent = self.extent.start.min(range.start)..self.extent.end.max(range.end);
    }

    /// What `register` can hold at `start`. A path that nothing is known to lead to adds no value.
    fn values(&mut self, register: Register, start: Point, purpose: Purpose) -> Vec<Value> {
        if self.depth >= DEEPEST {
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
        while let Some((Point { instruction, step }, holder)) = pending.points.pop_front() {
            self.visits += 1;
            if purpose == Purpose::Index && self.visits + pending.points.len() as u64 > self.index_limit {
                values.push(Value::Opaque);
                break;
            }
            if self.visits > most_visits {
                values.push(Value::Computed);
                break;
            }
            self.look_at(instruction.address..instruction.end());
            steps.clear();
            self.walker.steps(&instruction, &mut steps);
            steps.truncate(step.unwrap_or(steps.len()));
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
        distinct(values)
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
        if address == self.walker.function.range.start {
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
            self.look_at(trace.extent);
            self.has_lost_track |= trace.has_lost_track;
            values.extend(trace.values);
        } else {
            values.push(Value::Computed);
        }
    }

    /// `None` if the value is computed from itself, round a loop through the fan.
    fn trace_of_fan(&mut self, fan: FanId, holder: Holder, purpose: Purpose) -> Option<Trace> {
        let key = (fan, holder, purpose);
        if let Some(known) = self.fan_traces.0.get(&key) {
            return known.clone();
        }
        self.fan_traces.0.insert(key, None);
        let jumps = self.walker.jumps_of(fan);
        let mut pending = Pending::default();
        pending.is_for_a_fan = true;
        pending.seen_fans.insert((fan, holder));
        for jump in jumps {
            pending.add(*jump, holder);
        }
        let mut tracer = Tracer::new(self.walker, self.fan_traces, &jumps[0], self.depth - 1);
        let values = tracer.search(pending, purpose);
        let trace = tracer.finish(values);
        self.fan_traces.0.insert(key, Some(trace.clone()));
        Some(trace)
    }

    /// Where the value in `holder` was before `steps`. `None` if they made it, and then `values` has what they made.
    fn undo(
        &mut self,
        mut holder: Holder,
        instruction: Instruction,
        steps: &[Step],
        purpose: Purpose,
        values: &mut Vec<Value>,
    ) -> Option<Holder> {
        for (number, step) in steps.iter().enumerate().rev() {
            let point = Point { instruction, step: Some(number) };
            holder = match (holder, *step) {
                (Holder::Memory(slot), Step::Store { from, address }) if address == slot => Holder::Register(from),
                (Holder::Memory(slot), _) if slot.base.is_some_and(|base| step.writes(base)) => match step {
                    Step::Assign { value, .. } if self.is_stack_slot(*value, &instruction) => {
                        Holder::Memory(value.plus(slot.constant))
                    }
                    _ => {
                        values.push(Value::Opaque);
                        return None;
                    }
                },
                (Holder::Register(register), _) if step.writes(register) => match *step {
                    Step::Assign { value: Sum { base: Some(from), index: None, constant: 0, .. }, .. } => {
                        Holder::Register(from)
                    }
                    Step::Load { address, .. }
                        if self.is_stack_slot(address, &instruction) && self.points_at_stack(address, point) =>
                    {
                        Holder::Memory(address)
                    }
                    _ => {
                        values.extend(self.results(*step, point, purpose));
                        return None;
                    }
                },
                _ => holder,
            };
        }
        Some(holder)
    }

    fn is_stack_slot(&self, address: Sum, instruction: &Instruction) -> bool {
        let conventions = self.walker.code.decoder.conventions();
        address.as_offset().is_some_and(|(base, _)| {
            base == conventions.stack_pointer || base == conventions.frame_pointer(instruction.set)
        })
    }

    /// Whether an access through the stack or frame pointer is really to the stack. Code that needs no frame pointer may
    /// have just put the address of a table's entry in that register.
    fn points_at_stack(&self, address: Sum, point: Point) -> bool {
        let stack_pointer = self.walker.code.decoder.conventions().stack_pointer;
        let Some(base) = address.base else { return false };
        if base == stack_pointer {
            return true;
        }
        let path = self.walker.only_path_to(point.instruction.address);
        let mut history = History::new(path, |instruction, steps| self.walker.steps(instruction, steps));
        matches!(history.derivation(base, Moment::END).root, Root::Incoming(_))
    }

    fn results(&mut self, step: Step, point: Point, purpose: Purpose) -> Vec<Value> {
        match step {
            Step::Assign { value, .. } => self.sum(value, point, purpose),
            Step::AssignHigh { value, .. } => vec![Value::Constant(value.0)],
            Step::Extend { from, width, .. } => {
                self.values(from, point, purpose).into_iter().map(|value| value.extended(width)).collect()
            }
            Step::ShiftRight { from, by, .. } => {
                self.values(from, point, purpose).into_iter().map(|value| shifted_right(value, by)).collect()
            }
            // A mask does not give a table's length: the compiler may know that the greatest values cannot occur.
            Step::Mask { mask, .. } if purpose == Purpose::Target => vec![masked(mask)],
            Step::SubtractFrom { from, constant, .. } if purpose == Purpose::Target => {
                let values = self.values(from, point, purpose).into_iter();
                values.map(|value| value.negated().plus(Value::Constant(constant as u64))).collect()
            }
            Step::Select { from, .. } => from.into_iter().flat_map(|from| self.values(from, point, purpose)).collect(),
            Step::Load { address, width, .. } => self.load(address, width, point, purpose),
            Step::Mask { .. } | Step::SubtractFrom { .. } | Step::Store { .. } | Step::Clobber(_) => {
                self.has_lost_track |= purpose == Purpose::Target && !point.instruction.is_call();
                vec![Value::Opaque]
            }
        }
    }

    fn sum(&mut self, mut sum: Sum, point: Point, purpose: Purpose) -> Vec<Value> {
        // x86 doubles an index by using it as the base too.
        if sum.base.is_some() && sum.base == sum.index && sum.shift == 0 {
            sum = Sum { base: None, shift: 1, ..sum };
        }
        let mut bases = self.term(sum.base, point, purpose);
        let mut indices = if purpose == Purpose::Address && sum.shift > 0 {
            self.index_limit = self.visits + MOST_VISITS_FOR_AN_INDEX;
            self.term(sum.index, point, Purpose::Index)
        } else {
            self.term(sum.index, point, purpose)
        };
        // We also follow paths that cannot be taken, such as those through a call that never returns, and on those the
        // table's register may hold anything. So where some path gives it an address, only its constants are kept.
        match (has_address(self.walker.code, &bases), sum.shift == 0 && has_address(self.walker.code, &indices)) {
            (true, false) if sum.index.is_some() => bases.retain(|value| matches!(value, Value::Constant(_))),
            (false, true) if sum.base.is_some() => indices.retain(|value| matches!(value, Value::Constant(_))),
            _ => {}
        }
        // Only a range check says which entries an index can choose. One that looks constant may have been in memory,
        // where a callee could change it, and one to which a constant was added may have been negative.
        if purpose == Purpose::Address && sum.index.is_some() {
            // Unscaled, either register may be the index.
            let may_be_in_base = sum.shift == 0
                && indices
                    .iter()
                    .any(|value| matches!(value, Value::Constant(_)) && !is_small_number(self.walker.code, *value));
            let candidates = if may_be_in_base && sum.base.is_some() { &mut bases } else { &mut indices };
            for value in candidates {
                let is_unchecked = matches!(value, Value::Constant(_) | Value::Indexed { count: None, .. });
                if sum.shift > 0 && is_unchecked || is_small_number(self.walker.code, *value) {
                    *value = Value::Opaque;
                }
            }
        }
        let mut sums = Vec::new();
        for base in bases {
            for index in &indices {
                sums.push(base.plus(Value::Constant(sum.constant as u64)).plus(index.shifted(sum.shift)));
            }
        }
        distinct(sums)
    }

    fn term(&mut self, register: Option<Register>, point: Point, purpose: Purpose) -> Vec<Value> {
        match register {
            Some(register) => self.values(register, point, purpose),
            None => vec![Value::Constant(0)],
        }
    }

    fn load(&mut self, address: Sum, width: Width, point: Point, purpose: Purpose) -> Vec<Value> {
        // x86 can compare an index in memory, and load it afterwards.
        if let Some(branch) = self.walker.only_path_to(point.instruction.address).next()
            && branch.flow == Flow::Jump
            && let Some(index) = checked_index(self.walker, Holder::Memory(address), &branch, false)
        {
            return vec![index];
        }
        if purpose == Purpose::Index || purpose == Purpose::Address && address.as_address().is_none() {
            return vec![Value::Opaque];
        }
        let places = self.sum(address, point, Purpose::Address);
        let is_indexed = places.iter().any(|place| !matches!(place, Value::Constant(_)));
        let mut values = Vec::new();
        for place in places {
            values.push(match place {
                Value::Constant(address) if is_indexed => entry(self.walker.code, address, 0, Some(1), width),
                Value::Constant(address) => {
                    constant_at(self.walker.code, address, width).map_or(Value::Opaque, Value::Constant)
                }
                Value::Indexed { base, stride, count } => entry(self.walker.code, base, stride, count, width),
                _ => Value::Opaque,
            });
        }
        values
    }
}
