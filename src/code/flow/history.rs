//! Where the value in a register came from, read backwards along one path.

use crate::arch::{Instruction, Register, Step, Sum};
use crate::format::Address;

/// How many instructions to look back. Compilers load a call's target shortly before the call.
const REACH: usize = 24;

/// A moment on the path, counted in steps back from its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment(usize);

impl Moment {
    pub const END: Moment = Moment(0);

    /// The earlier, and then the later.
    pub fn in_order(one: Moment, other: Moment) -> (Moment, Moment) {
        if one.0 >= other.0 { (one, other) } else { (other, one) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Root {
    /// Loaded from `address`, whose registers are as they were at `before`.
    Load { address: Sum, before: Moment },
    /// Written in some other way.
    Computed { register: Register, before: Moment },
    /// It was in this register when the path began, or as far back as we look.
    Incoming(Register),
}

/// A root, and the constant that has been added to it since.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Derivation {
    pub root: Root,
    pub added: i64,
}

/// The steps of a path, decoded as far back as anyone has asked.
pub struct History<Path, StepsOf> {
    path: Path,
    steps_of: StepsOf,
    /// From the last to the first.
    steps: Vec<Step>,
    /// Each instruction, with the moment just before it.
    instructions: Vec<(Instruction, Moment)>,
}

impl<Path, StepsOf> History<Path, StepsOf>
where
    Path: Iterator<Item = Instruction>,
    StepsOf: Fn(&Instruction, &mut Vec<Step>),
{
    /// `path` gives the instructions from the last to the first.
    pub fn new(path: Path, steps_of: StepsOf) -> Self {
        History { path, steps_of, steps: Vec::with_capacity(REACH), instructions: Vec::with_capacity(REACH) }
    }

    fn extend(&mut self) -> Option<()> {
        if self.instructions.len() == REACH {
            return None;
        }
        let instruction = self.path.next()?;
        let first = self.steps.len();
        (self.steps_of)(&instruction, &mut self.steps);
        self.steps[first..].reverse();
        self.instructions.push((instruction, Moment(self.steps.len())));
        Some(())
    }

    /// After a [`Root::Incoming`], whether the path really began there.
    pub fn is_exhausted(&mut self) -> bool {
        self.path.next().is_none()
    }

    /// The moment just before the instruction at `address`.
    pub fn before(&mut self, address: Address) -> Option<Moment> {
        loop {
            if let Some((_, moment)) = self.instructions.iter().find(|(instruction, _)| instruction.address == address)
            {
                return Some(*moment);
            }
            self.extend()?;
        }
    }

    /// The instruction that has the step which starts at `moment`. If instructions with no steps start there too, the last.
    pub fn instruction_at(&self, moment: Moment) -> Option<Instruction> {
        self.instructions.iter().find(|(_, before)| before.0 >= moment.0).map(|(instruction, _)| *instruction)
    }

    /// Follows a register back from `moment`, through copies, extensions and added constants.
    pub fn derivation(&mut self, mut register: Register, moment: Moment) -> Derivation {
        let mut added = 0_i64;
        let mut index = moment.0;
        loop {
            while index >= self.steps.len() {
                if self.extend().is_none() {
                    return Derivation { root: Root::Incoming(register), added };
                }
            }
            let step = self.steps[index];
            index += 1;
            if !step.writes(register) {
                continue;
            }
            let before = Moment(index);
            match step {
                Step::Load { address, .. } => return Derivation { root: Root::Load { address, before }, added },
                Step::Extend { from, .. } => register = from,
                Step::Assign { value: Sum { base: Some(from), index: None, constant, .. }, .. } => {
                    register = from;
                    added = added.wrapping_add(constant);
                }
                _ => return Derivation { root: Root::Computed { register, before }, added },
            }
        }
    }

    /// If `register` at `moment` is the sum of two others, and one of those was loaded with an index: that index.
    pub fn index_of_added_entry(&mut self, register: Register, moment: Moment) -> Option<(Register, Moment)> {
        let Root::Computed { before, .. } = self.derivation(register, moment).root else { return None };
        let Step::Assign { value: Sum { base: Some(base), index: Some(index), .. }, .. } = self.steps[before.0 - 1]
        else {
            return None;
        };
        [base, index].into_iter().find_map(|term| match self.derivation(term, before).root {
            Root::Load { address, before } => Some((address.index?, before)),
            _ => None,
        })
    }

    /// The mask that made `register` at `moment`, if one did.
    pub fn mask_of(&mut self, register: Register, moment: Moment) -> Option<u64> {
        match self.derivation(register, moment) {
            Derivation { root: Root::Computed { before, .. }, added: 0 } => match self.steps[before.0 - 1] {
                Step::Mask { mask, .. } => Some(mask),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether `register` at `moment` equals `sum` at `sum_moment`.
    pub fn holds_sum(&mut self, register: Register, moment: Moment, sum: Sum, sum_moment: Moment) -> bool {
        let held = self.derivation(register, moment);
        let Some(wanted) = self.terms(sum, sum_moment) else { return false };
        let found = match held.root {
            Root::Computed { before, .. } if sum.index.is_some() => match self.steps[before.0 - 1] {
                Step::Assign { value, .. } => self.terms(value.plus(held.added), before),
                _ => None,
            },
            root => Some(([Some(root), None], held.added)),
        };
        found.is_some_and(|([first, second], constant)| {
            wanted == ([first, second], constant) || wanted == ([second, first], constant)
        })
    }

    /// The roots of an unscaled sum's registers, and all its constants together.
    fn terms(&mut self, sum: Sum, moment: Moment) -> Option<([Option<Root>; 2], i64)> {
        if sum.shift != 0 {
            return None;
        }
        let terms = [sum.base, sum.index].map(|register| Some(self.derivation(register?, moment)));
        let constant = terms.iter().flatten().fold(sum.constant, |total, term| total.wrapping_add(term.added));
        Some((terms.map(|term| Some(term?.root)), constant))
    }
}
