//! What each indirect jump of a function is: a jump within it, a tail call, or open.
//!
//! A jump through a table, or to a constant, has its targets from `tracer`. Those are new edges, along which other
//! values may arrive, so the jumps are traced again until nothing changes. A jump through a pointer can go to any
//! label whose address the program has. It is a tail call only if there is no such label and the frame is gone.
//!
//! Last comes a check of the result. Compilers leave no code that nothing leads to, so where a function has such an
//! *orphan*, some jump has a target that we missed. Each jump whose targets are not certain is then open.

use std::cell::LazyCell;

use super::jump::{IndirectJump, JumpKind};
use super::table::{JumpTable, TableShape};
use super::traced::{Traced, is_switch};
use crate::arch::{Flow, Instruction, Width};
use crate::code::decode::Disassembly;
use crate::code::flow::frame::{self, FrameTest};
use crate::code::flow::walker::Walker;
use crate::code::sorted::addresses_within;
use crate::code::sources::{FunctionBounds, without_part_suffix};
use crate::format::Address;

const MOST_ROUNDS: usize = 8;

/// Whether the targets of the function's indirect jumps can make a difference to its calls. They do if one may be a
/// tail call, or if a table may lie among the code.
pub fn matter_to_calls(code: &Disassembly, function: &FunctionBounds) -> bool {
    let notable = code.instructions.notable_in(&function.range);
    let mut jumps = notable.iter().filter(|instruction| instruction.flow == Flow::IndirectJump).peekable();
    if jumps.peek().is_none() {
        return false;
    }
    let walker = Walker::new(code, function);
    let whole = code.region.code.range();
    !code.is_all_code()
        || !jumps.all(|jump| is_switch(&walker, jump))
        || notable.iter().any(|one| one.flow == Flow::Next && one.operand.is_some_and(|it| whole.contains(&it.target)))
}

/// Appends the function's indirect jumps, in order.
pub fn find(code: &Disassembly, function: &FunctionBounds, jumps: &mut Vec<IndirectJump>) {
    let mut walker = Walker::new(code, function);
    let mut all: Vec<Traced> = Vec::new();
    for instruction in code.instructions.notable_in(&function.range) {
        if instruction.flow == Flow::IndirectJump {
            all.push(Traced::new(&walker, *instruction));
        }
    }
    if all.is_empty() {
        return;
    }
    let mut labels = Vec::new();
    for round in 1..=MOST_ROUNDS {
        separate_tables(&mut all);
        add_earlier_targets(code, function, &mut all);
        labels = address_taken_labels(code, function, &all);
        let mut edges = Vec::new();
        for traced in &all {
            edges.extend(traced.jump.distinct_targets().into_iter().map(|target| (target, traced.jump.address)));
            if traced.uses_pointer {
                edges.extend(labels.iter().map(|label| (*label, traced.jump.address)));
            }
        }
        let new_targets = walker.add_indirect_edges(edges);
        let mut has_changed = false;
        for traced in &mut all {
            if !addresses_within(&new_targets, &traced.trace.extent).is_empty() {
                has_changed = true;
                let earlier = std::mem::replace(traced, Traced::new(&walker, traced.instruction));
                // A table that was read past its end gives edges that do not exist, and values that hide the table.
                if traced.jump.tables.is_empty() && !earlier.jump.tables.is_empty() {
                    traced.jump.tables = earlier.jump.tables;
                    traced.is_unexplained = true;
                }
                traced.is_unexplained |= round == MOST_ROUNDS;
            }
        }
        if !has_changed {
            break;
        }
    }
    adopt_stray_tables(code, function, &mut all);
    let has_orphan = LazyCell::new(|| has_orphan(&walker, &labels));
    for traced in all {
        let mut jump = conclude(&walker, traced, &labels);
        let is_certain = match jump.kind {
            JumpKind::Local => jump.tables.iter().all(JumpTable::is_counted),
            JumpKind::TailCall => code.source.labels().is_complete,
            JumpKind::Open => true,
        };
        if !is_certain && *has_orphan {
            jump.kind = JumpKind::Open;
        }
        jumps.push(jump);
    }
}

/// Whether the function has code that no known edge leads to. Any jump through a pointer may lead to the `labels`.
fn has_orphan(walker: &Walker, labels: &[Address]) -> bool {
    let code = walker.code;
    let range = &walker.function.range;
    let other_entries =
        [labels, code.source.landing_pads(), &code.source.labels().in_side_tables, &code.region.inner_labels];
    for last in code.instructions.notable_in(range).iter().filter(|instruction| !instruction.falls_through()) {
        let mut at = last.end();
        while at < range.end
            && !walker.is_jumped_to(at)
            && let Some(size) = code.instructions.size_at(at)
            && other_entries.iter().all(|entries| entries.binary_search(&at).is_err())
        {
            let is_trap = code.instructions.over(at).is_some_and(|next| next.flow == Flow::Trap);
            if !is_trap && code.decoder.padding(code.region.code.from(at).take(size.into()).bytes) == 0 {
                return true;
            }
            at = at + size.into();
        }
    }
    false
}

fn add_earlier_targets(code: &Disassembly, function: &FunctionBounds, all: &mut [Traced]) {
    let tables = all.iter().flat_map(|traced| &traced.jump.tables);
    let counted: Vec<_> = tables.filter(|table| table.is_counted()).map(JumpTable::range).collect();
    for jump in all.iter_mut().map(|traced| &mut traced.jump) {
        for target in jump.tables.iter().flat_map(|table| table.earlier_targets(code, function, &counted)) {
            if !jump.labels.contains(&target) {
                jump.labels.push(target);
            }
        }
    }
}

/// Gives the tables of distances that the function refers to, and that no jump is known to use, to the jumps whose
/// values were lost track of. Those are then no tail calls, but nor is it certain that they have no other target.
fn adopt_stray_tables(code: &Disassembly, function: &FunctionBounds, all: &mut [Traced]) {
    if !all.iter().any(Traced::is_in_doubt) {
        return;
    }
    let mut strays = Vec::new();
    for instruction in code.instructions.notable_in(&function.range) {
        if let (Flow::Next, Some(operand)) = (instruction.flow, instruction.operand)
            && !all.iter().flat_map(|traced| &traced.jump.tables).any(|table| table.shape.address == operand.target)
        {
            let address = operand.target;
            let shape =
                TableShape { address, stride: 4, width: Width::signed(4), shift: 0, base: address.0, count: None };
            let is_data = code.source.memory(address).is_some_and(|memory| !memory.is_code);
            if is_data && let Some(table) = JumpTable::read(code, function, shape) {
                strays.push(table);
            }
        }
    }
    for traced in all.iter_mut().filter(|traced| !strays.is_empty() && traced.is_in_doubt()) {
        traced.jump.tables.extend(strays.iter().cloned());
        traced.is_unexplained = true;
    }
}

fn separate_tables(all: &mut [Traced]) {
    let mut shapes: Vec<TableShape> =
        all.iter().flat_map(|traced| &traced.jump.tables).map(|table| table.shape).collect();
    shapes.sort_by_key(|shape| shape.address);
    for table in all.iter_mut().flat_map(|traced| &mut traced.jump.tables) {
        table.end_before(&shapes);
    }
}

/// The labels of the function that a pointer could lead to, sorted. A `switch`'s table does not give its own away.
fn address_taken_labels(code: &Disassembly, function: &FunctionBounds, all: &[Traced]) -> Vec<Address> {
    let mut labels = addresses_within(&code.source.labels().in_data, &function.range).to_vec();
    let mut tables: Vec<&JumpTable> = all.iter().flat_map(|traced| &traced.jump.tables).collect();
    tables.sort_by_key(|table| table.shape.address);
    tables.dedup_by_key(|table| table.shape.address);
    for table in tables.iter().filter(|table| table.shape.is_absolute() && table.is_counted()) {
        for target in table.targets() {
            if let Ok(index) = labels.binary_search(&target) {
                labels.remove(index);
            }
        }
    }
    for label in code.labels_taken_by_code(function) {
        // The base that a table's entries count from is not meant as a target.
        if !tables.iter().any(|table| table.shape.base == label.0) {
            labels.push(label);
        }
    }
    labels.retain(|label| *label != function.range.start && code.instructions.size_at(*label).is_some());
    labels.sort_unstable();
    labels.dedup();
    labels
}

fn conclude(walker: &Walker, traced: Traced, labels: &[Address]) -> IndirectJump {
    let mut jump = traced.jump;
    // An array of labels may have been read from its middle, or with too short a stride.
    let may_miss_labels = jump.tables.iter().any(|table| table.shape.is_absolute() && !table.is_counted());
    if traced.uses_pointer || traced.is_unexplained || may_miss_labels {
        let known: Vec<Address> = jump.targets().collect();
        jump.labels.extend(labels.iter().filter(|label| !known.contains(label)));
    }
    let source = walker.code.source;
    jump.kind = if traced.is_unexplained {
        JumpKind::Open
    } else if !traced.uses_pointer {
        JumpKind::Local
    } else if jump.targets().next().is_some() {
        let may_leave = frame::is_gone(walker, &traced.instruction, FrameTest::Balance) != Some(false);
        if may_leave || !source.labels().is_complete { JumpKind::Open } else { JumpKind::Local }
    } else if frame::is_gone(walker, &traced.instruction, FrameTest::LastChange) == Some(true)
        && !is_split_off(walker, &traced.instruction)
        && !is_switch(walker, &traced.instruction)
    {
        JumpKind::TailCall
    } else {
        JumpKind::Open
    };
    jump
}

/// Whether the jump is in a part of a function that is entered with a frame, and has not released it.
fn is_split_off(walker: &Walker, jump: &Instruction) -> bool {
    let name = walker.code.source.text(walker.function.name);
    without_part_suffix(&name).len() < name.len() && frame::is_gone(walker, jump, FrameTest::Balance) == Some(true)
}
