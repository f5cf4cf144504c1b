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

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::table::{MOST_ENTRIES, TableShape, wrapped};
use super::value::{Value, distinct, masked, shifted_right};
use crate::arch::{Flow, Holder, Instruction, Register, Step, Sum, Width, sign_extend};
use crate::code::flow::history::{Derivation, History, Moment, Root};
use crate::code::flow::walker::Walker;
use crate::format::Address;

/// Limits that make a trace end, also in a loop that counts.
const DEEPEST: u32 = 12;
const MOST_SLOTS: u8 = 2;
const MOST_VISITS: u32 = 200_000;
/// A range check is never far from its jump.
const MOST_VISITS_FOR_AN_INDEX: u32 = 64;

/// What a value is wanted for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Target,
    /// The address of a table's entry. It makes no difference which other table its index came from.
    Address,
    /// The number of an entry. All that matters is whether a range check limits it.
    Index,
}

/// A moment in the function: before step number `step` of an instruction.
#[derive(Clone, Copy)]
struct Point {
    instruction: Instruction,
    /// Absent for after its last step.
    step: Option<usize>,
}

/// The points that a search has yet to look at, the nearest first, each with where the value is there.
#[derive(Default)]
struct Pending {
    points: VecDeque<(Point, Holder)>,
    seen: HashSet<(Address, Holder)>,
    /// In how many places in memory the value was looked for after each instruction.
    slot_counts: HashMap<Address, u8>,
}

impl Pending {
    fn add(&mut self, instruction: Instruction, holder: Holder) {
        // Paths can only meet at an instruction that has two ways on, or that may not run.
        if instruction.flow == Flow::Next && !instruction.conditional {
            return self.points.push_back((Point { instruction, step: None }, holder));
        }
        if !self.seen.insert((instruction.address, holder)) {
            return;
        }
        // A path that cannot be taken, as after a call that never returns, may leave the stack pointer off. In a loop,
        // the slot would seem to move on for ever.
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

pub struct Trace {
    pub values: Vec<Value>,
    /// The code that was looked at. An edge that leads anywhere else cannot change the values.
    pub extent: Range<Address>,
    /// An opaque value came from an instruction that we do not follow, and so may be an entry of a table.
    pub has_lost_track: bool,
}

pub fn of_target(walker: &Walker, jump: &Instruction) -> Trace {
    let mut tracer =
        Tracer { walker, has_lost_track: false, extent: jump.address..jump.end(), visits: 0, index_limit: 0, depth: 0 };
    let mut steps = Vec::new();
    walker.steps(jump, &mut steps);
    let values = if steps.iter().any(|step| step.writes(Register::TARGET)) {
        tracer.values(Register::TARGET, Point { instruction: *jump, step: Some(steps.len()) }, Purpose::Target)
    } else {
        vec![Value::Computed]
    };
    Trace { values, extent: tracer.extent, has_lost_track: tracer.has_lost_track }
}

struct Tracer<'t> {
    walker: &'t Walker<'t>,
    extent: Range<Address>,
    has_lost_track: bool,
    visits: u32,
    /// The number of visits at which the search for the current index ends.
    index_limit: u32,
    depth: u32,
}

impl Tracer<'_> {
    /// What `register` can hold at `start`. A path that nothing is known to lead to adds no value.
    fn values(&mut self, register: Register, start: Point, purpose: Purpose) -> Vec<Value> {
        if self.depth == DEEPEST {
            return vec![Value::Computed];
        }
        // ARM can make the jump itself depend on the range check.
        if start.instruction.flow == Flow::IndirectJump
            && let Some(index) = self.checked_index(Holder::Register(register), &start.instruction, true)
        {
            return vec![index];
        }
        self.depth += 1;
        let mut values = Vec::new();
        let mut steps = Vec::new();
        let mut pending = Pending::default();
        pending.points.push_back((start, Holder::Register(register)));
        while let Some((Point { instruction, step }, holder)) = pending.points.pop_front() {
            self.visits += 1;
            if purpose == Purpose::Index && self.visits + pending.points.len() as u32 > self.index_limit {
                values.push(Value::Opaque);
                break;
            }
            if self.visits > MOST_VISITS {
                values.push(Value::Computed);
                break;
            }
            self.extent = self.extent.start.min(instruction.address)..self.extent.end.max(instruction.end());
            steps.clear();
            self.walker.steps(&instruction, &mut steps);
            steps.truncate(step.unwrap_or(steps.len()));
            let earlier_holder = self.undo(holder, instruction, &steps, purpose, &mut values);
            let may_be_skipped = instruction.conditional && instruction.flow == Flow::Next && step.is_none();
            if let Some(earlier_holder) = earlier_holder {
                let mut address = instruction.address;
                // The search for an index counts each instruction.
                if let (Holder::Register(register), Purpose::Target | Purpose::Address) = (earlier_holder, purpose) {
                    address = self.skip_unrelated(register, address, &mut steps);
                }
                self.go_back(earlier_holder, address, &mut pending, &mut values);
            }
            if may_be_skipped && earlier_holder != Some(holder) {
                self.go_back(holder, instruction.address, &mut pending, &mut values);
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
    fn go_back(&self, holder: Holder, address: Address, pending: &mut Pending, values: &mut Vec<Value>) {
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
                && let Some(index) = self.checked_index(holder, &instruction, is_taken)
            {
                values.push(index);
            } else {
                pending.add(instruction, holder);
            }
        }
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

    /// Code that needs no frame pointer may use its register for the address of an entry.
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
        // After a call that never returns, we see paths that do not exist, on which a table's register holds anything.
        match (self.has_address(&bases), sum.shift == 0 && self.has_address(&indices)) {
            (true, false) if sum.index.is_some() => bases.retain(|value| matches!(value, Value::Constant(_))),
            (false, true) if sum.base.is_some() => indices.retain(|value| matches!(value, Value::Constant(_))),
            _ => {}
        }
        // Only a range check says which entries an index can choose. One that looks constant may have been in memory,
        // where a callee could change it, and one to which a constant was added may have been negative.
        if purpose == Purpose::Address && sum.index.is_some() {
            // Unscaled, either register may be the index.
            let may_be_in_base = sum.shift == 0
                && indices.iter().any(|value| matches!(value, Value::Constant(_)) && !self.is_small_number(*value));
            let candidates = if may_be_in_base && sum.base.is_some() { &mut bases } else { &mut indices };
            for value in candidates {
                let is_unchecked = matches!(value, Value::Constant(_) | Value::Indexed { count: None, .. });
                if sum.shift > 0 && is_unchecked || self.is_small_number(*value) {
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

    /// Whether the value is a constant that is no address, or an unchecked index plus one.
    fn is_small_number(&self, value: Value) -> bool {
        let source = self.walker.code.source;
        let number = match value {
            Value::Constant(number @ ..MOST_ENTRIES) => number,
            Value::Indexed { base, stride: 1, count: None } if (base as i64).unsigned_abs() < MOST_ENTRIES => base,
            _ => return false,
        };
        source.memory(Address(number)).is_none()
    }

    fn has_address(&self, values: &[Value]) -> bool {
        let code = self.walker.code;
        values.len() > 1 && values.iter().any(|value| matches!(value, Value::Constant(constant) if code.source.memory(wrapped(code, *constant)).is_some()))
    }

    fn load(&mut self, address: Sum, width: Width, point: Point, purpose: Purpose) -> Vec<Value> {
        // x86 can compare an index in memory, and load it afterwards.
        if let Some(branch) = self.walker.only_path_to(point.instruction.address).next()
            && branch.flow == Flow::Jump
            && let Some(index) = self.checked_index(Holder::Memory(address), &branch, false)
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
                Value::Constant(address) if is_indexed => self.entry(address, 0, Some(1), width),
                Value::Constant(address) => self.constant_at(address, width).map_or(Value::Opaque, Value::Constant),
                Value::Indexed { base, stride, count } => self.entry(base, stride, count, width),
                _ => Value::Opaque,
            });
        }
        values
    }

    fn entry(&self, address: u64, stride: u64, count: Option<u64>, width: Width) -> Value {
        let code = self.walker.code;
        let address = wrapped(code, address);
        if code.source.memory(address).is_none() && !code.region.code.range().contains(&address) {
            return Value::Opaque;
        }
        // An index that counts bytes was scaled in a way that we did not follow, and its bound is not in entries.
        let size = u64::from(width.size.max(1));
        let count = if stride >= size || count == Some(1) { count } else { None };
        Value::Entry(TableShape { address, stride: stride.max(size), width, shift: 0, base: 0, count })
    }

    fn constant_at(&self, address: u64, width: Width) -> Option<u64> {
        let code = self.walker.code;
        let address = wrapped(code, address);
        if code.source.memory(address)?.is_writable && !code.region.code.range().contains(&address) {
            return None;
        }
        let number = code.source.number_at(address, width.size)?;
        Some(if width.signed { sign_extend(number, 8 * u32::from(width.size)) as u64 } else { number })
    }

    /// The value in `holder` on one side of `branch`, if the branch checks its range.
    fn checked_index(&self, holder: Holder, branch: &Instruction, is_taken: bool) -> Option<Value> {
        const LONGEST_CHECK: usize = 12;
        let code = self.walker.code;
        if !branch.conditional || !code.decoder.may_check_range(code.region.code.of(branch)) {
            return None;
        }
        let mut run: Vec<Instruction> = self.walker.only_path_to(branch.address).take(LONGEST_CHECK).collect();
        run.reverse();
        run.push(*branch);
        let check = code.decoder.range_check(code.region.code, &run)?;
        let count = check.value_count(is_taken).filter(|count| (1..=MOST_ENTRIES).contains(count))?;

        let mut history =
            History::new(run.into_iter().rev(), |instruction, steps| self.walker.steps(instruction, steps));
        let before_branch = history.before(branch.address)?;
        let before_check = history.before(check.address)?;
        let is_same = match (holder, check.subject) {
            (Holder::Register(index), Holder::Register(subject)) => {
                history.derivation(index, before_branch) == history.derivation(subject, before_check)
            }
            (Holder::Memory(index), Holder::Memory(subject)) => index == subject,
            (Holder::Memory(place), Holder::Register(subject)) => {
                is_load_of(history.derivation(subject, before_check), place)
            }
            (Holder::Register(index), Holder::Memory(place)) => {
                is_load_of(history.derivation(index, before_branch), place)
            }
        };
        is_same.then_some(Value::Indexed { base: 0, stride: 1, count: Some(count) })
    }
}

fn is_load_of(derivation: Derivation, place: Sum) -> bool {
    matches!(derivation, Derivation { root: Root::Load { address, .. }, added: 0 } if address == place)
}
