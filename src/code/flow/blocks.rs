//! Basic blocks and their edges.
//!
//! The compiler's own blocks are used where it recorded them. Otherwise a block starts wherever control can arrive
//! other than from the instruction before, and after each jump. A call ends one only if it never returns, which
//! `never_returning` works out once all the blocks are known.

use std::ops::Range;

use super::frame::Frames;
use super::graph::{Exit, Graph, GraphFunction, View};
use super::jumps::JumpKind;
use super::model::Model;
use super::walker::Walker;
use crate::arch::{Flow, Helper, Instruction};
use crate::code::address_set::AddressSet;
use crate::code::sorted::{addresses_within, range_over};
use crate::code::sources::{CompilerBlock, FunctionBounds, Route};
use crate::format::Address;
use crate::map::{Block, Text};

impl Model<'_> {
    /// Appends the blocks of each function. `fields` are those of the model's references.
    pub fn add_blocks(&self, fields: &[Address], graph: &mut Graph) {
        let landing_pads = addresses_within(&self.source.landing_pads().pads, &self.region.code.range());
        let arrivals = self.arrivals(landing_pads);
        let mut fields = fields;
        for function in &self.functions {
            let first_block = graph.blocks.len();
            let first_call = graph.calls.len();
            let first_exit = graph.exits.len();
            let first_entrance = graph.entrances.len();
            let walker = Walker::new(self, function);
            let frames = Frames::new(&walker);
            let mut builder = Builder { model: self, frames, function, landing_pads, arrivals: &arrivals, graph };
            match self.source.compiler_blocks(function.range.start) {
                Some(blocks) if blocks.last().is_some_and(|last| last.range.end <= function.range.end) => {
                    builder.add_recorded(blocks)
                }
                _ => builder.add_decoded(),
            }
            let mut view = self.add_entrances(function, landing_pads, first_block, graph);
            if !self.add_calls(function, &mut fields, first_block, graph) && view == View::Whole {
                view = View::Partial;
            }
            graph.functions.push(GraphFunction {
                range: function.range.clone(),
                blocks: first_block..graph.blocks.len(),
                calls: first_call..graph.calls.len(),
                exits: first_exit..graph.exits.len(),
                entrances: first_entrance..graph.entrances.len(),
                view,
            });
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
    /// A handler may go on after a trap, as an interrupt does after `hlt`.
    follows_trap: bool,
}

/// Adds the blocks of one function.
struct Builder<'b> {
    model: &'b Model<'b>,
    frames: Frames<'b>,
    function: &'b FunctionBounds<'b>,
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
            if block.can_fall_through && !is_stopped && next.is_none() {
                self.add_exit(None);
            }
            if index > 0 && instructions.before(block.range.start).is_some_and(|last| last.flow == Flow::Trap) {
                self.graph.entrances.push(self.graph.blocks.len());
            }
            self.add(block.range.clone(), instructions.notable_in(&block.range), next, block.id);
        }
    }

    fn add_decoded(&mut self) {
        let model = self.model;
        let Range { start, end } = self.function.range;
        let mut line = Progress { at: start, is_reached: true, follows_trap: false };
        for instruction in model.instructions.notable_in(&self.function.range) {
            if instruction.ends_block() {
                self.add_line(&mut line, instruction.end(), Some(instruction));
            } else if instruction.flow == Flow::Invalid {
                self.add_line(&mut line, instruction.address, None);
                line = Progress { at: instruction.end(), is_reached: false, follows_trap: false };
            }
        }
        self.add_line(&mut line, end, None);
        // The padding that lies between two functions is run too.
        if line.is_reached
            && let Some(next) = model.runs_into(self.function).filter(|next| *next > end)
        {
            self.add(end..next, &[], Some(next), Block::DECODED);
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
            let falls_through = last.is_none_or(|last| last.conditional);
            let goes_on = falls_through && self.goes_on_at(border);
            if falls_through && !goes_on {
                self.add_exit(None);
            }
            // Code that nothing is known to lead to may have a way in that we do not see.
            if !line.is_reached && (line.follows_trap || !self.arrivals.contains(line.at)) {
                self.graph.entrances.push(self.graph.blocks.len());
            }
            self.add(
                line.at..border,
                last.map_or(&[], std::slice::from_ref),
                goes_on.then_some(border),
                Block::DECODED,
            );
            let follows_trap = last.is_some_and(|last| last.flow == Flow::Trap);
            *line = Progress { at: border, is_reached: goes_on, follows_trap };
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
    fn starts_block(&self, &Progress { at, is_reached, .. }: &Progress) -> bool {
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

    /// Notes a way out of the block that is added next.
    fn add_exit(&mut self, tail_call: Option<Route>) {
        self.graph.exits.push(Exit { block: self.graph.blocks.len() as u32, tail_call });
    }

    /// `run` holds the block's instructions, or at least those that end it. `next` is where it may fall through to.
    #[inline(always)]
    fn add(&mut self, range: Range<Address>, run: &[Instruction], next: Option<Address>, id: u32) {
        let first = self.graph.successors.len();
        let mut is_open = false;
        for instruction in run {
            match (instruction.flow, instruction.operand) {
                (Flow::Jump, Some(operand)) => is_open |= !self.add_jump(instruction, operand.target),
                (Flow::IndirectJump, _) => is_open |= !self.add_indirect_jump(instruction),
                (Flow::Return, operand) => {
                    if self.model.helper_of(instruction) == Some(Helper::Return) {
                        self.graph.successors.extend(operand.map(|operand| operand.target));
                    }
                    self.add_exit(None);
                }
                (Flow::Jump | Flow::Invalid, _) => self.add_exit(None),
                _ => {}
            }
        }
        if let Some(next) = next
            && !self.graph.successors[first..].contains(&next)
        {
            self.graph.successors.push(next);
        }
        if is_open {
            self.add_exit(None);
            self.graph.open_blocks.push(range.start);
        }
        if self.landing_pads.binary_search(&range.start).is_ok() {
            self.graph.landing_pads.push(range.start);
        }
        self.graph.blocks.push(Block {
            address: range.start,
            size: range.end.since(range.start) as u32,
            fixups: 0,
            function: Text::default(),
            id,
            first_successor: first as u32,
            successor_count: (self.graph.successors.len() - first) as u32,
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
            self.add_exit(None);
            // A linker may aim the jump to an absent weak function at whatever follows it, which is never taken.
            return range_over(&model.data, target).is_some();
        }
        // A compiler aims a branch that cannot be taken just past the function's end, where there may be only padding.
        let leads_nowhere = target == self.function.range.end
            && model.function_at(target).is_none()
            && model.region.next != Some(target);
        if leads_nowhere || model.is_tail_call(&self.frames, jump) {
            self.add_exit(Some(Route::Direct(target)));
        } else {
            self.graph.successors.push(target);
        }
        true
    }

    /// Returns false if the jump is open.
    fn add_indirect_jump(&mut self, instruction: &Instruction) -> bool {
        let Some(jump) = self.model.indirect_jump(instruction.address) else { return false };
        if jump.kind == JumpKind::TailCall {
            self.add_exit(instruction.operand.map(|slot| Route::ThroughSlot(slot.target)));
        }
        self.graph.successors.append(&mut jump.targets.distinct());
        !jump.is_open()
    }
}
