//! Basic blocks and their edges.
//!
//! The compiler's own blocks are used where it recorded them. Otherwise a block starts wherever control can arrive
//! other than from the instruction before, and after each jump. A call does not end one.

use std::ops::Range;

use super::frame::Frames;
use super::model::Model;
use super::walker::Walker;
use crate::arch::{Flow, Helper, Instruction};
use crate::code::address_set::AddressSet;
use crate::code::sorted::{addresses_within, range_over};
use crate::code::sources::{CompilerBlock, FunctionBounds};
use crate::format::Address;

pub struct BasicBlock {
    pub range: Range<Address>,
    /// Its function's place among the model's.
    pub function: usize,
    /// The compiler's number for it.
    pub id: Option<u32>,
    /// Its part of the graph's `successors`.
    pub successors: Range<usize>,
    pub reference_count: u32,
    /// It ends in a jump whose targets are not all known.
    pub is_open: bool,
    pub is_landing_pad: bool,
}

/// The blocks of a region, in order.
#[derive(Default)]
pub struct Graph {
    pub blocks: Vec<BasicBlock>,
    pub successors: Vec<Address>,
}

impl Model<'_> {
    /// Replaces the contents of `graph`, whose room is thus used again. `fields` are those of the model's references.
    pub fn find_blocks(&self, fields: impl Iterator<Item = Address>, graph: &mut Graph) {
        graph.blocks.clear();
        graph.successors.clear();
        let landing_pads = addresses_within(&self.source.landing_pads().pads, &self.region.code.range());
        let arrivals = self.arrivals(landing_pads);
        for (index, function) in self.functions.iter().enumerate() {
            let walker = Walker::new(self, function);
            let frames = Frames::new(&walker);
            let mut builder =
                Builder { model: self, frames, function, index, landing_pads, arrivals: &arrivals, graph };
            match self.source.compiler_blocks(function.range.start) {
                Some(blocks) if blocks.last().is_some_and(|last| last.range.end <= function.range.end) => {
                    builder.add_recorded(blocks)
                }
                _ => builder.add_decoded(),
            }
        }
        let mut fields = fields.peekable();
        for block in &mut graph.blocks {
            while let Some(field) = fields.next_if(|field| *field < block.range.end) {
                block.reference_count += u32::from(field >= block.range.start);
            }
        }
    }

    /// The places where control can arrive.
    fn arrivals(&self, landing_pads: &[Address]) -> AddressSet {
        let whole = self.region.code.range();
        // A borrowed disassembler does not say which instructions branch.
        let may_all_branch = self.source.arch().decoder().is_none();
        let mut arrivals = AddressSet::within(&whole);
        for instruction in &self.instructions.notable {
            if let Some(operand) = instruction.operand
                && whole.contains(&operand.target)
                && (instruction.target().is_some() || may_all_branch)
                && self.instructions.can_land_at(self.decoder, operand.target)
            {
                arrivals.insert(operand.target);
            }
        }
        let labels = self.source.labels();
        let mut others: Vec<Address> = self.jumps.all_targets().collect();
        for sorted in [landing_pads, &labels.in_data, &labels.in_side_tables, &self.entered, &self.region.inner_labels]
        {
            others.extend(addresses_within(sorted, &whole));
        }
        for target in others.into_iter().filter(|target| self.instructions.can_land_at(self.decoder, *target)) {
            arrivals.insert(target);
        }
        arrivals
    }
}

/// How far a function's blocks are made.
struct Progress {
    at: Address,
    /// Whether the block before falls through to there.
    is_reached: bool,
}

/// Adds the blocks of one function.
struct Builder<'b> {
    model: &'b Model<'b>,
    frames: Frames<'b>,
    function: &'b FunctionBounds<'b>,
    index: usize,
    landing_pads: &'b [Address],
    arrivals: &'b AddressSet,
    graph: &'b mut Graph,
}

impl Builder<'_> {
    fn add_recorded(&mut self, blocks: &[CompilerBlock]) {
        let instructions = &self.model.instructions;
        for (index, block) in blocks.iter().enumerate() {
            let is_stopped = !block.range.is_empty()
                && instructions.before(block.range.end).is_some_and(|last| !last.falls_through());
            let mut next = None;
            if block.can_fall_through && !is_stopped {
                next = blocks.get(index + 1).map(|next| next.range.start);
            }
            self.add(block.range.clone(), instructions.notable_in(&block.range), next, Some(block.id));
        }
    }

    fn add_decoded(&mut self) {
        let model = self.model;
        let Range { start, end } = self.function.range;
        let mut line = Progress { at: start, is_reached: true };
        for instruction in model.instructions.notable_in(&self.function.range) {
            if instruction.ends_block() {
                self.add_line(&mut line, instruction.end(), Some(instruction));
            } else if instruction.flow == Flow::Invalid {
                self.add_line(&mut line, instruction.address, None);
                line = Progress { at: instruction.end(), is_reached: false };
            }
        }
        self.add_line(&mut line, end, None);
        // The padding that lies between two functions is run too.
        if line.is_reached
            && let Some(next) = model.runs_into(self.function).filter(|next| *next > end)
        {
            self.add(end..next, &[], Some(next), None);
        }
    }

    /// Adds the blocks up to `limit`, before which nothing branches but the `last` instruction.
    #[inline]
    fn add_line(&mut self, line: &mut Progress, limit: Address, last: Option<&Instruction>) {
        while line.at < limit {
            if !self.starts_block(line) {
                line.at = line.at + self.model.instructions.size_at(line.at).map_or(1, u64::from);
                line.is_reached = false;
                continue;
            }
            let border = self.end_of_code(line.at, self.arrivals.next(line.at + 1, limit));
            let last = if border == limit { last } else { None };
            let goes_on = last.is_none_or(|last| last.conditional) && self.goes_on_at(border);
            self.add(line.at..border, last.map_or(&[], std::slice::from_ref), goes_on.then_some(border), None);
            *line = Progress { at: border, is_reached: goes_on };
        }
    }

    /// Whether control that gets to `border` finds more code to run.
    #[inline]
    fn goes_on_at(&self, border: Address) -> bool {
        let model = self.model;
        if border >= self.function.range.end {
            return model.runs_into(self.function).is_some();
        }
        model.is_all_code() || model.instructions.over(border).is_some_and(|next| next.flow != Flow::Invalid)
    }

    /// Alignment after a jump belongs to no block.
    #[inline]
    fn starts_block(&self, &Progress { at, is_reached }: &Progress) -> bool {
        let model = self.model;
        let Some(size) = model.instructions.size_at(at) else { return self.arrivals.contains(at) };
        is_reached
            || self.arrivals.contains(at)
            || model.decoder.padding(model.region.code.from(at).take(size.into()).bytes) == 0
    }

    /// Where the instructions from `start` on give way to something else, or else `limit`.
    #[inline]
    fn end_of_code(&self, start: Address, limit: Address) -> Address {
        if self.model.is_all_code() {
            return limit;
        }
        let mut at = start;
        while at < limit
            && let Some(extent) = self.model.instructions.extent_over(at)
        {
            at = extent.end;
        }
        at.min(limit)
    }

    /// `run` holds the block's instructions, or at least those that end it. `next` is where it may fall through to.
    #[inline(always)]
    fn add(&mut self, range: Range<Address>, run: &[Instruction], next: Option<Address>, id: Option<u32>) {
        let first = self.graph.successors.len();
        let mut is_open = false;
        for instruction in run {
            match (instruction.flow, instruction.operand) {
                (Flow::Jump, Some(operand)) => is_open |= !self.add_jump(instruction, operand.target),
                (Flow::IndirectJump, _) => {
                    let Some(jump) = self.model.indirect_jump(instruction.address) else { continue };
                    is_open |= jump.is_open();
                    self.graph.successors.append(&mut jump.targets.distinct());
                }
                (Flow::Return, Some(operand)) if self.model.helper_of(instruction) == Some(Helper::Return) => {
                    self.graph.successors.push(operand.target);
                }
                _ => {}
            }
        }
        if let Some(next) = next
            && !self.graph.successors[first..].contains(&next)
        {
            self.graph.successors.push(next);
        }
        self.graph.blocks.push(BasicBlock {
            is_landing_pad: self.landing_pads.binary_search(&range.start).is_ok(),
            range,
            function: self.index,
            id,
            successors: first..self.graph.successors.len(),
            reference_count: 0,
            is_open,
        });
    }

    /// Returns false if the jump leads to bytes that may run, but are in no block.
    #[inline(always)]
    fn add_jump(&mut self, jump: &Instruction, target: Address) -> bool {
        let model = self.model;
        if self.function.range.contains(&target) {
            if model.instructions.can_land_at(model.decoder, target) {
                self.graph.successors.push(target);
                return true;
            }
            // A linker may aim the jump to an absent weak function at whatever follows it, which is never taken.
            return range_over(&model.data, target).is_some();
        }
        // A jump to the function's very end stands for what cannot happen, and may lead to padding.
        let leads_nowhere = target == self.function.range.end
            && model.function_at(target).is_none()
            && model.region.next != Some(target);
        if !leads_nowhere && !model.is_tail_call(&self.frames, jump) {
            self.graph.successors.push(target);
        }
        true
    }
}
