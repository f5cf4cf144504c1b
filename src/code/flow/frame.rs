//! Whether a function still has its stack frame at a jump. A tail call can only come after the frame is gone.
//!
//! Every path has the same stack pointer at one instruction, so any path back from the jump will do. What a walk finds
//! is remembered for each place on its path, so that a function with thousands of jumps is still walked only once.

use std::cell::RefCell;

use foldhash::{HashMap, HashSet};

use super::walker::{FanId, Walker};
use crate::arch::{Instruction, Register, Step};
use crate::format::Address;

/// How far to trust an epilogue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameTest {
    /// The last change of the stack pointer releases room. Code that pops a call's arguments looks the same.
    LastChange,
    /// All the changes since the function's entry add up to nothing.
    Balance,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Before(Address),
    After(FanId),
}

/// What ended a walk back.
#[derive(Clone, Copy)]
enum End {
    Entry,
    /// The stack pointer moved by a constant, was restored from the frame pointer, or grew by a size in a register.
    Change,
    /// It was set to above the frame pointer, as `leave` does.
    Leave,
    /// It was set in some other way.
    Lost,
}

#[derive(Clone, Copy)]
struct Finding {
    end: End,
    /// The bytes that are released from the end of the walk to its start.
    released: i64,
}

impl Finding {
    fn is_frame_gone(self) -> bool {
        match self.end {
            End::Entry => self.released == 0,
            End::Change => self.released > 0,
            End::Leave => true,
            End::Lost => false,
        }
    }

    fn plus(self, released: i64) -> Finding {
        Finding { released: self.released.wrapping_add(released), ..self }
    }
}

/// A place that a walk has got to.
#[derive(Clone, Copy)]
struct Visit {
    place: Place,
    /// From here to the jump.
    released: i64,
    /// The visit that led here.
    parent: Option<usize>,
}

pub struct Frames<'f> {
    pub walker: &'f Walker<'f>,
    /// `None` where no known path tells.
    known: RefCell<HashMap<(Place, FrameTest), Option<Finding>>>,
}

impl<'f> Frames<'f> {
    pub fn new(walker: &'f Walker<'f>) -> Frames<'f> {
        Frames { walker, known: RefCell::default() }
    }

    /// `None` if no known path tells.
    pub fn is_gone(&self, jump: &Instruction, test: FrameTest) -> Option<bool> {
        let mut visits = vec![Visit { place: Place::Before(jump.address), released: 0, parent: None }];
        let found = self.walk(jump, test, &mut visits);
        let mut known = self.known.borrow_mut();
        let Some((last, finding)) = found else {
            known.extend(visits.iter().map(|visit| ((visit.place, test), None)));
            return None;
        };
        for visit in std::iter::successors(Some(visits[last]), |visit| Some(visits[visit.parent?])) {
            known.insert((visit.place, test), Some(finding.plus(visit.released.wrapping_neg())));
        }
        Some(finding.is_frame_gone())
    }

    /// Also returns the visit at which the walk ended.
    fn walk(&self, jump: &Instruction, test: FrameTest, visits: &mut Vec<Visit>) -> Option<(usize, Finding)> {
        let walker = self.walker;
        let known = self.known.borrow();
        let frame_pointer = walker.code.decoder.conventions().frame_pointer(jump.set);
        let mut steps = Vec::new();
        let mut seen = HashSet::default();
        let mut pending = vec![0];
        while let Some(index) = pending.pop() {
            let Visit { place, released, .. } = visits[index];
            match known.get(&(place, test)) {
                Some(Some(finding)) => return Some((index, finding.plus(released))),
                Some(None) => continue,
                None => {}
            }
            let mut visit = |place, released| {
                if seen.insert(place) {
                    pending.push(visits.len());
                    visits.push(Visit { place, released, parent: Some(index) });
                }
            };
            let earlier: Vec<Instruction> = match place {
                Place::Before(address) if address == walker.function.range.start => {
                    return Some((index, Finding { end: End::Entry, released }));
                }
                Place::Before(address) => {
                    for fan in walker.fans_to(address) {
                        visit(Place::After(*fan), released);
                    }
                    walker.jumps_to(address).chain(walker.falling_into(address)).collect()
                }
                Place::After(fan) => walker.jumps_of(fan).to_vec(),
            };
            for previous in earlier {
                steps.clear();
                walker.steps(&previous, &mut steps);
                let mut released = released;
                let mut end = self.undo(&steps, frame_pointer, &mut released);
                if test == FrameTest::LastChange && released != 0 {
                    end = end.or(Some(End::Change));
                }
                match end {
                    Some(end) => return Some((index, Finding { end, released })),
                    None => visit(Place::Before(previous.address), released),
                }
            }
        }
        None
    }

    /// Adds what `steps` release, unless they set the stack pointer in a way that ends the walk.
    fn undo(&self, steps: &[Step], frame_pointer: Register, released: &mut i64) -> Option<End> {
        let stack_pointer = self.walker.code.decoder.conventions().stack_pointer;
        for step in steps.iter().rev().filter(|step| step.writes(stack_pointer)) {
            let Step::Assign { value, .. } = step else { return Some(End::Lost) };
            match value.base {
                Some(base) if base == stack_pointer && value.index.is_none() => {
                    *released = released.wrapping_add(value.constant);
                }
                Some(base) if base == frame_pointer && value.constant > 0 => return Some(End::Leave),
                Some(base) if base == frame_pointer || base == stack_pointer => return Some(End::Change),
                _ => return Some(End::Lost),
            }
        }
        None
    }
}
