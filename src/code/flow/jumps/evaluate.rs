//! The values that one step of an instruction gives. Its operands are traced in turn, each by a search of its own.

use super::memory::{constant_at, entry, has_address, is_small_number};
use super::range_check::checked_index;
use super::trace::{Point, Purpose};
use super::tracer::{MOST_VISITS_FOR_AN_INDEX, Tracer};
use super::value::{Value, distinct, masked, shifted_right};
use crate::arch::{Flow, Holder, Instruction, Register, Step, Sum, Width};
use crate::code::flow::history::{History, Moment, Root};

impl Tracer<'_> {
    /// Where the value in `holder` was before `steps`. `None` if they made it, and then `values` has what they made.
    pub(super) fn undo(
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
