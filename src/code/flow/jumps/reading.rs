//! From the values that a jump's target can have to its tables and labels.

use std::iter;

use super::jump::Targets;
use super::table::{JumpTable, Landing, TableShape, code_address, landing};
use super::trace::Trace;
use super::value::Value;
use crate::arch::{Instruction, Register};
use crate::code::flow::history::{History, Moment};
use crate::code::flow::walker::Walker;
use crate::format::Address;

/// All that a [`Reading`] depends on. Jumps with equal clues share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Clues {
    values: Vec<Value>,
    /// How many entries the jump can choose among, if a mask limits its index.
    masked_count: Option<u64>,
    has_lost_track: bool,
}

impl Clues {
    pub fn new(walker: &Walker, jump: &Instruction, trace: Trace) -> Clues {
        let lacks_count =
            trace.values.iter().any(|value| matches!(value, Value::Entry(shape) if shape.count.is_none()));
        Clues {
            values: without_crossed_tables(&trace.values),
            masked_count: if lacks_count { masked_count(walker, jump) } else { None },
            has_lost_track: trace.has_lost_track,
        }
    }
}

/// Where a jump goes, as far as its values explain that.
#[derive(Clone, Default)]
pub struct Reading {
    pub targets: Targets,
    /// It may go through a pointer that the function did not make.
    pub uses_pointer: bool,
    /// It may go to an address that the function computes in a way that we do not understand.
    pub is_unexplained: bool,
    has_lost_track: bool,
}

impl Reading {
    pub fn new(walker: &Walker, clues: &Clues) -> Reading {
        let mut reading = Reading { has_lost_track: clues.has_lost_track, ..Reading::default() };
        let mut has_unreadable_table = false;
        let mut has_stray_offset = false;
        for value in &clues.values {
            match *value {
                Value::Constant(constant) => reading.add_constant(walker, constant),
                Value::Indexed { base, stride, count: Some(count) } => {
                    reading.add_row_of_branches(walker, base, stride, count)
                }
                Value::Entry(shape) => match read_table(walker, shape, clues.masked_count) {
                    Some(table) => reading.targets.tables.push(table),
                    None if shape.is_absolute() => reading.uses_pointer = true,
                    None => has_unreadable_table = true,
                },
                Value::Opaque => reading.uses_pointer = true,
                Value::Indexed { base, stride: 1, count: None } if !is_in_function(walker, base) => {
                    has_stray_offset = true
                }
                Value::Indexed { .. } | Value::Computed => reading.is_unexplained = true,
            }
        }
        // The tracer also follows paths that cannot be taken. Where one value gives a table that fits the function, a
        // table that does not fit comes from such a path.
        let tables = &mut reading.targets.tables;
        if tables.len() > 1 && !tables.iter().all(|table| leads_astray(walker, table)) {
            tables.retain(|table| !leads_astray(walker, table));
        }
        reading.is_unexplained |= has_unreadable_table && tables.is_empty();
        // Likewise on i386, which adds a label's offset from the GOT to a register that holds the GOT's address. Where
        // one path gives that label, a path on which the register is unknown gives the bare offset.
        reading.is_unexplained |= has_stray_offset && reading.targets.labels.is_empty();
        reading.uses_pointer |= clues.values.is_empty();
        reading
    }

    /// Whether the jump may go through a table that was not found.
    pub fn is_in_doubt(&self) -> bool {
        self.is_unexplained || self.has_lost_track && self.targets.tables.is_empty()
    }

    fn add_constant(&mut self, walker: &Walker, constant: u64) {
        let target = code_address(walker.code, constant);
        let is_label = match landing(walker.code, walker.function, target) {
            Landing::Own => true,
            Landing::Unsure => walker.function.range.contains(&target) || walker.code.function_at(target).is_some(),
            Landing::End | Landing::Entry | Landing::Nowhere => false,
        };
        if is_label {
            self.targets.labels.push(target);
        } else {
            self.uses_pointer = true;
        }
    }

    /// In place of a table, ARM code may have a branch for each case.
    fn add_row_of_branches(&mut self, walker: &Walker, base: u64, stride: u64, count: u64) {
        for index in 0..count {
            let target = code_address(walker.code, base.wrapping_add(index.wrapping_mul(stride)));
            if landing(walker.code, walker.function, target) != Landing::Own {
                self.is_unexplained = true;
                return;
            }
            self.targets.labels.push(target);
        }
    }
}

fn read_table(walker: &Walker, shape: TableShape, masked_count: Option<u64>) -> Option<JumpTable> {
    let mut table = JumpTable::read(walker.code, walker.function, shape)?;
    if table.shape == shape
        && !table.is_counted()
        && shape.stride > 1
        && let Some(count) = masked_count
    {
        table.limit_to(count);
    }
    Some(table)
}

/// One register may hold table A on one path and table B on another, and be used both to load an entry and as the base
/// to add it to. The tracer follows the two uses apart, and so also pairs A's entries with B's address. This drops those
/// pairs: an entry that counts from a table's start belongs to the last table that starts at or before it.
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
