//! What is listed under one heading: a function, or what lies between two.

use std::ops::Range;

use crate::arch::{Code, Flow, Instruction, InstructionSet};
use crate::code::{FunctionBounds, Model, Name, Reference};
use crate::format::Address;

pub struct Passage<'a> {
    pub range: Range<Address>,
    /// Absent between functions.
    pub name: Option<Name<'a>>,
    set: InstructionSet,
    /// The function before it has no jump at its end, so even padding here is run.
    pub is_run_through: bool,
}

/// Together they cover the model's region.
pub fn cut<'a>(model: &Model<'a>) -> Vec<Passage<'a>> {
    let Range { start, end } = model.region.code.range();
    let mut passages = Vec::new();
    let mut gap = Passage { range: start..end, name: None, set: InstructionSet::Main, is_run_through: false };
    for function in &model.functions {
        let FunctionBounds { name, set, .. } = *function;
        passages.push(Passage { range: gap.range.start..function.range.start, ..gap });
        passages.push(Passage { range: function.range.clone(), name: Some(name), set, is_run_through: false });
        gap = Passage {
            range: function.range.end..end,
            name: None,
            set,
            is_run_through: model.runs_into(function).is_some(),
        };
    }
    passages.push(gap);
    passages.retain(|passage| !passage.range.is_empty());
    passages
}

/// A passage's rows. Each list is sorted.
pub struct Body<'b, 'a> {
    pub range: Range<Address>,
    /// Every byte is in one. Data counts as [`Flow::Invalid`].
    pub instructions: Vec<Instruction>,
    pub references: &'b [Reference<'a>],
    /// The first is `.L1`.
    pub labels: Vec<Address>,
}

impl<'b, 'a> Body<'b, 'a> {
    /// `references` are those of the whole model.
    pub fn of(model: &Model, passage: &Passage, references: &'b [Reference<'a>]) -> Body<'b, 'a> {
        let range = passage.range.clone();
        let references = references_in(references, &range);
        let mut body = Body { instructions: instructions(model, passage), range, references, labels: Vec::new() };

        let direct = references.iter().filter(|reference| !reference.via_got);
        let mut labels: Vec<Address> = direct.filter_map(|reference| reference.target).collect();
        labels.extend(model.indirect_targets_from(&body.range));
        labels.retain(|label| body.range.contains(label) && (*label != body.range.start || passage.name.is_none()));
        labels.sort_unstable();
        labels.dedup();
        let mut starts = body.instructions.iter().map(|instruction| instruction.address).peekable();
        labels.retain(|label| {
            while starts.next_if(|start| start < label).is_some() {}
            starts.peek() == Some(label)
        });
        body.labels = labels;
        body
    }

    /// The number of the label at `target`.
    pub fn label(&self, target: Address) -> Option<usize> {
        Some(self.labels.binary_search(&target).ok()? + 1)
    }

    pub fn reference_at(&self, field: Address) -> Option<&'b Reference<'a>> {
        references_in(self.references, &(field..field + 1)).first()
    }
}

fn references_in<'r, 'a>(references: &'r [Reference<'a>], range: &Range<Address>) -> &'r [Reference<'a>] {
    let rest = &references[references.partition_point(|reference| reference.field < range.start)..];
    &rest[..rest.partition_point(|reference| reference.field < range.end)]
}

fn instructions(model: &Model, passage: &Passage) -> Vec<Instruction> {
    let decoded = model.instructions.all_in(&passage.range);
    let decoded_size: u64 = decoded.iter().map(|instruction| u64::from(instruction.size)).sum();
    if decoded_size == passage.range.end.since(passage.range.start) {
        return decoded;
    }
    let mut all = Vec::new();
    let mut done = passage.range.start;
    for instruction in decoded {
        fill_hole(model, done..instruction.address, passage.set, &mut all);
        all.push(instruction);
        done = instruction.end();
    }
    fill_hole(model, done..passage.range.end, passage.set, &mut all);
    all
}

/// The model keeps no instructions for data, padding or uncovered code. A reader still wants to see the last two.
fn fill_hole(model: &Model, hole: Range<Address>, set: InstructionSet, all: &mut Vec<Instruction>) {
    let mut at = hole.start;
    while at < hole.end {
        let next_data = model.data.get(model.data.partition_point(|data| data.end <= at));
        let data = next_data.map_or(hole.end..hole.end, |data| data.start.clamp(at, hole.end)..data.end.min(hole.end));
        let code = model.region.code.slice(&(at..data.start)).in_set(set);
        let first = all.len();
        model.source.decoder().decode(code, all);
        let done = all[first..].last().map_or(at, Instruction::end);
        cut_data(model.region.code.slice(&(done..data.end)), all);
        at = data.end;
    }
}

/// Cuts data into aligned words, with halves and bytes at its ends.
fn cut_data(mut data: Code, instructions: &mut Vec<Instruction>) {
    while let Some(size) = [4, 2, 1].into_iter().find(|size| starts_with_number(data, *size)) {
        instructions.push(Instruction::plain(data.address, size).with_flow(Flow::Invalid));
        data = data.from(data.address + size.into());
    }
}

fn starts_with_number(data: Code, size: u8) -> bool {
    data.address.0.is_multiple_of(size.into()) && data.bytes.len() >= size.into()
}
