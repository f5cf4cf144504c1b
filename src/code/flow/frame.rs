//! Whether a function still has its stack frame at a jump. A tail call can only come after the frame is gone.

use foldhash::HashSet;

use super::walker::Walker;
use crate::arch::{Instruction, Step};

/// How far to trust an epilogue.
#[derive(Clone, Copy, PartialEq)]
pub enum FrameTest {
    /// The last change of the stack pointer releases room. Code that pops a call's arguments looks the same.
    LastChange,
    /// All the changes since the function's entry add up to nothing.
    Balance,
}

/// Every path has the same stack pointer at one instruction, so any path that reaches the entry will do. `None` if no
/// known path tells.
pub fn is_gone(walker: &Walker, jump: &Instruction, proof: FrameTest) -> Option<bool> {
    let conventions = walker.code.decoder.conventions();
    let stack_pointer = conventions.stack_pointer;
    let frame_pointer = conventions.frame_pointer(jump.set);
    let mut steps = Vec::new();
    let mut visited = HashSet::default();
    // Each entry is an instruction, and the bytes that are released from there to the jump.
    let mut pending = vec![(jump.address, 0_i64)];
    while let Some((address, released)) = pending.pop() {
        if address == walker.function.range.start {
            return Some(released == 0);
        }
        for previous in walker.jumps_to(address).chain(walker.falling_into(address)) {
            if !visited.insert(previous.address) {
                continue;
            }
            steps.clear();
            walker.steps(&previous, &mut steps);
            let mut released = released;
            for step in steps.iter().rev().filter(|step| step.writes(stack_pointer)) {
                let Step::Assign { value, .. } = step else { return Some(false) };
                match value.base {
                    Some(base) if base == stack_pointer && value.index.is_none() => {
                        released = released.wrapping_add(value.constant);
                    }
                    // An epilogue restores it from the frame pointer, or adds a size too large for a constant.
                    Some(base) => {
                        return Some(
                            (base == frame_pointer || base == stack_pointer) && released > 0
                                || base == frame_pointer && value.constant > 0,
                        );
                    }
                    None => return Some(false),
                }
            }
            if proof == FrameTest::LastChange && released != 0 {
                return Some(released > 0);
            }
            pending.push((previous.address, released));
        }
    }
    None
}
