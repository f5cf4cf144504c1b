//! From the values that a jump's target can have to its tables and labels.

use std::iter;

use super::jump::{IndirectJump, JumpKind};
use super::table::{JumpTable, Landing, code_address, landing};
use super::tracer::{self, Trace};
use super::value::Value;
use crate::arch::{Instruction, Register};
use crate::code::flow::history::{History, Moment};
use crate::code::flow::walker::Walker;
use crate::format::Address;

/// A jump, as far as its values explain it.
pub struct Traced {
    pub instruction: Instruction,
    pub trace: Trace,
    pub jump: IndirectJump,
    /// It may go through a pointer that the function did not make.
    pub uses_pointer: bool,
    /// It may go to an address that the function computes in a way that we do not understand.
    pub is_unexplained: bool,
}

impl Traced {
    pub fn new(walker: &Walker, instruction: Instruction) -> Traced {
        let mut traced = Traced {
            instruction,
            trace: tracer::of_target(walker, &instruction),
            jump: IndirectJump {
                address: instruction.address,
                kind: JumpKind::Open,
                tables: Vec::new(),
                labels: Vec::new(),
            },
            uses_pointer: false,
            is_unexplained: false,
        };
        let mut has_unreadable_table = false;
        let mut has_stray_offset = false;
        for value in without_crossed_tables(&traced.trace.values) {
            match value {
                Value::Constant(constant) => {
                    let target = code_address(walker.code, constant);
                    match landing(walker.code, walker.function, target) {
                        Landing::Own => traced.jump.labels.push(target),
                        Landing::Unsure if walker.function.range.contains(&target) => traced.jump.labels.push(target),
                        Landing::Unsure if walker.code.function_at(target).is_some() => traced.jump.labels.push(target),
                        _ => traced.uses_pointer = true,
                    }
                }
                Value::Indexed { base, stride, count: Some(count) } => {
                    traced.add_row_of_branches(walker, base, stride, count)
                }
                Value::Entry(shape) => match JumpTable::read(walker.code, walker.function, shape) {
                    Some(mut table) => {
                        if table.shape == shape
                            && !table.is_counted()
                            && shape.stride > 1
                            && let Some(count) = masked_count(walker, &instruction)
                        {
                            table.limit_to(count);
                        }
                        traced.jump.tables.push(table);
                    }
                    None if shape.is_absolute() => traced.uses_pointer = true,
                    None => has_unreadable_table = true,
                },
                Value::Opaque => traced.uses_pointer = true,
                Value::Indexed { base, stride: 1, count: None } if !is_in_function(walker, base) => {
                    has_stray_offset = true
                }
                Value::Indexed { .. } | Value::Computed => traced.is_unexplained = true,
            }
        }
        // Beside a table that fits, one that does not comes from a path that cannot be taken.
        let tables = &mut traced.jump.tables;
        if tables.len() > 1 && !tables.iter().all(|table| leads_astray(walker, table)) {
            tables.retain(|table| !leads_astray(walker, table));
        }
        traced.is_unexplained |= has_unreadable_table && traced.jump.tables.is_empty();
        // So does a label's offset from the GOT, added to a register that elsewhere is known to hold the GOT's address.
        traced.is_unexplained |= has_stray_offset && traced.jump.labels.is_empty();
        traced.uses_pointer |= traced.trace.values.is_empty();
        traced
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_unexplained || self.trace.has_lost_track && self.jump.tables.is_empty()
    }

    /// In place of a table, ARM code may have a branch for each case.
    fn add_row_of_branches(&mut self, walker: &Walker, base: u64, stride: u64, count: u64) {
        for index in 0..count {
            let target = code_address(walker.code, base.wrapping_add(index.wrapping_mul(stride)));
            if landing(walker.code, walker.function, target) != Landing::Own {
                self.is_unexplained = true;
                return;
            }
            self.jump.labels.push(target);
        }
    }
}

/// Where one register holds either of two tables, for the load and again for the sum, the values pair each table's
/// entries with the other's address too. An entry that counts from its own table belongs to the last one before it.
fn without_crossed_tables(values: &[Value]) -> Vec<Value> {
    let mut starts = Vec::new();
    for value in values {
        if let Value::Entry(shape) = value
            && values.iter().any(|other| matches!(other, Value::Entry(other) if other.address.0 == shape.base))
        {
            starts.push(shape.base);
        }
    }
    let mut kept = values.to_vec();
    kept.retain(|value| match value {
        Value::Entry(shape) if starts.contains(&shape.base) => {
            starts.iter().filter(|start| **start <= shape.address.0).max() == Some(&shape.base)
        }
        _ => true,
    });
    kept
}

/// Whether an entry leads into the middle of another function. Without symbols, that may be a part of this one.
fn leads_astray(walker: &Walker, table: &JumpTable) -> bool {
    let is_foreign = |target: Address| {
        !walker.function.range.contains(&target) && landing(walker.code, walker.function, target) == Landing::Unsure
    };
    !walker.code.source.is_stripped() && table.targets().any(is_foreign)
}

fn is_in_function(walker: &Walker, number: u64) -> bool {
    walker.function.range.contains(&code_address(walker.code, number))
}

/// Whether the jump adds an entry of a table to its base, as a `switch` does. Wherever that leads, it is no tail call.
pub fn is_switch(walker: &Walker, jump: &Instruction) -> bool {
    let path = iter::once(*jump).chain(walker.only_path_to(jump.address));
    let mut history = History::new(path, |instruction, steps| walker.steps(instruction, steps));
    history.index_of_added_entry(Register::TARGET, Moment::END).is_some()
}

/// How many entries a `switch` can choose among, if a mask limits its index.
fn masked_count(walker: &Walker, jump: &Instruction) -> Option<u64> {
    let path = iter::once(*jump).chain(walker.only_path_to(jump.address));
    let mut history = History::new(path, |instruction, steps| walker.steps(instruction, steps));
    let (index, before_load) = history.index_of_added_entry(Register::TARGET, Moment::END)?;
    history.mask_of(index, before_load)?.checked_add(1)
}
