//! Basic blocks and their edges.
//!
//! The compiler's own blocks are used where it recorded them. Otherwise a block starts wherever control can arrive
//! other than from the instruction before, and after each jump. A call does not end one.

use std::ops::Range;

use super::jumps::{IndirectJump, JumpKind};
use super::model::Model;
use super::source::Function;
use super::source::{CompilerBlock, Reference, addresses_within};
use super::walker::Walker;
use crate::arch::{Flow, Helper, Instruction};
use crate::elf::Address;

pub struct Block {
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
    pub blocks: Vec<Block>,
    pub successors: Vec<Address>,
}

/// The places in a region where control can arrive, a bit for each byte.
struct Arrivals {
    start: Address,
    words: Vec<u64>,
}

impl Arrivals {
    fn of(model: &Model) -> Arrivals {
        let source = model.source;
        let whole = model.region.code.range();
        let mut arrivals = Arrivals { start: whole.start, words: vec![0; model.region.code.bytes.len() / 64 + 1] };
        for target in model.instructions.notable.iter().filter_map(Instruction::target) {
            arrivals.add(model, target);
        }
        // A borrowed disassembler does not say which instructions branch.
        if source.arch().decoder().is_none() {
            for operand in model.instructions.notable.iter().filter_map(|instruction| instruction.operand) {
                arrivals.add(model, operand.target);
            }
        }
        for target in model.jumps.iter().flat_map(IndirectJump::targets) {
            arrivals.add(model, target);
        }
        let labels = source.labels();
        for sorted in
            [source.landing_pads(), &labels.in_data, &labels.in_side_tables, &model.entered, &model.region.inner_labels]
        {
            for &target in addresses_within(sorted, &whole) {
                arrivals.add(model, target);
            }
        }
        arrivals
    }

    #[inline]
    fn add(&mut self, model: &Model, address: Address) {
        let offset = address.since(self.start);
        if let Some(word) = self.words.get_mut(offset as usize / 64)
            && model.instructions.can_land_at(model.source.decoder(), address)
        {
            *word |= 1 << (offset % 64);
        }
    }

    /// The first from `address` on, or else `limit`.
    fn next(&self, address: Address, limit: Address) -> Address {
        let mut offset = address.since(self.start);
        while self.start + offset < limit
            && let Some(word) = self.words.get(offset as usize / 64)
        {
            match word >> (offset % 64) {
                0 => offset = (offset + 1).next_multiple_of(64),
                bits => return limit.min(self.start + offset + bits.trailing_zeros().into()),
            }
        }
        limit
    }

    fn contains(&self, address: Address) -> bool {
        self.next(address, address + 1) == address
    }
}

impl Model<'_> {
    /// Replaces the contents of `graph`, whose room is thus used again. `references` are the model's.
    pub fn find_blocks(&self, references: &[Reference], graph: &mut Graph) {
        graph.blocks.clear();
        graph.successors.clear();
        let arrivals = Arrivals::of(self);
        let landing_pads = addresses_within(self.source.landing_pads(), &self.region.code.range());
        for (index, function) in self.functions.iter().enumerate() {
            let mut builder =
                Builder { model: self, walker: Walker::new(self, function), function, index, landing_pads, graph };
            match self.source.compiler_blocks(function.range.start) {
                Some(blocks) if blocks.last().is_some_and(|last| last.range.end <= function.range.end) => {
                    builder.add_recorded(blocks)
                }
                _ => builder.add_decoded(&arrivals),
            }
        }
        let mut later = references.iter().peekable();
        for block in &mut graph.blocks {
            while let Some(reference) = later.next_if(|reference| reference.field < block.range.end) {
                block.reference_count += u32::from(reference.field >= block.range.start);
            }
        }
    }
}

/// Adds the blocks of one function.
struct Builder<'b> {
    model: &'b Model<'b>,
    walker: Walker<'b>,
    function: &'b Function<'b>,
    index: usize,
    landing_pads: &'b [Address],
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

    fn add_decoded(&mut self, arrivals: &Arrivals) {
        let model = self.model;
        let Range { start: mut at, end } = self.function.range;
        let runs_into = model.runs_into(self.function);
        let mut stops = model
            .instructions
            .notable_in(&self.function.range)
            .iter()
            .filter(|instruction| instruction.ends_block() || instruction.flow == Flow::Invalid)
            .peekable();
        let mut is_reached = true;
        while at < end {
            let is_invalid = stops.peek().is_some_and(|stop| stop.flow == Flow::Invalid && stop.address <= at);
            if is_invalid || !self.starts_block(at, is_reached, arrivals) {
                at = at + model.instructions.size_at(at).map_or(1, u64::from);
                while stops.next_if(|stop| stop.address < at).is_some() {}
                is_reached = false;
                continue;
            }
            let limit = match stops.peek() {
                Some(stop) if stop.flow == Flow::Invalid => stop.address,
                Some(stop) => stop.end(),
                None => end,
            };
            let border = self.end_of_code(at, arrivals.next(at + 1, limit));
            let stop = stops.next_if(|stop| stop.end() == border);
            let mut next = None;
            if stop.is_none_or(|stop| stop.conditional) {
                let goes_on = if border < end {
                    self.is_code(border)
                        && stops.peek().is_none_or(|stop| stop.flow != Flow::Invalid || stop.address != border)
                } else {
                    runs_into.is_some()
                };
                next = goes_on.then_some(border);
            }
            self.add(at..border, stop.map_or(&[], std::slice::from_ref), next, None);
            at = border;
            is_reached = next.is_some();
        }
        // The padding that lies between the two functions is run too.
        if let Some(next) = runs_into
            && next > end
            && is_reached
        {
            self.add(end..next, &[], Some(next), None);
        }
    }

    fn is_code(&self, address: Address) -> bool {
        self.model.instructions.extent_over(address).is_some()
    }

    /// Alignment after a jump belongs to no block.
    #[inline]
    fn starts_block(&self, address: Address, is_reached: bool, arrivals: &Arrivals) -> bool {
        let model = self.model;
        let Some(size) = model.instructions.size_at(address) else {
            return arrivals.contains(address) && self.is_code(address);
        };
        let bytes = model.region.code.from(address).take(size.into()).bytes;
        is_reached || arrivals.contains(address) || model.source.decoder().padding(bytes) == 0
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
    #[inline]
    fn add(&mut self, range: Range<Address>, run: &[Instruction], next: Option<Address>, id: Option<u32>) {
        let first = self.graph.successors.len();
        let mut is_open = false;
        for instruction in run {
            match (instruction.flow, instruction.operand) {
                (Flow::Jump, Some(operand)) => is_open |= !self.add_jump(instruction, operand.target),
                (Flow::IndirectJump, _) => {
                    let Some(jump) = self.model.indirect_jump(instruction.address) else { continue };
                    is_open |= jump.kind == JumpKind::Open;
                    let mut targets: Vec<Address> = jump.targets().collect();
                    targets.sort_unstable();
                    targets.dedup();
                    self.graph.successors.append(&mut targets);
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
        self.graph.blocks.push(Block {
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
    #[inline]
    fn add_jump(&mut self, jump: &Instruction, target: Address) -> bool {
        let model = self.model;
        if self.function.range.contains(&target) {
            if model.instructions.can_land_at(model.source.decoder(), target) {
                self.graph.successors.push(target);
                return true;
            }
            // A linker may aim the jump to an absent weak function at whatever follows it, which is never taken.
            return model.data.iter().any(|data| data.contains(&target));
        }
        // A jump to the function's very end stands for what cannot happen, and may lead to padding.
        let leads_nowhere = target == self.function.range.end
            && model.function_at(target).is_none()
            && model.region.next != Some(target);
        if !leads_nowhere && !model.is_tail_call(&self.walker, jump) {
            self.graph.successors.push(target);
        }
        true
    }
}
