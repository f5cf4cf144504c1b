//! The blocks of some functions, with what it takes to tell whether each function can return.

use std::ops::Range;

use crate::code::sources::Route;
use crate::format::Address;
use crate::map::Block;

/// Each list is in the order of the blocks, whose `function` is left blank.
#[derive(Default)]
pub struct Graph {
    pub blocks: Vec<Block>,
    pub successors: Vec<Address>,
    /// The blocks that end in a jump whose targets are not all known.
    pub open_blocks: Vec<Address>,
    pub landing_pads: Vec<Address>,
    pub(super) functions: Vec<GraphFunction>,
    pub(super) calls: Vec<GraphCall>,
    pub(super) exits: Vec<Exit>,
    /// The blocks that control may get to along no edge, as it does to a landing pad.
    pub(super) entrances: Vec<usize>,
}

pub(super) struct GraphFunction {
    pub range: Range<Address>,
    /// Its parts of the graph's lists.
    pub blocks: Range<usize>,
    pub calls: Range<usize>,
    pub exits: Range<usize>,
    pub entrances: Range<usize>,
    pub view: View,
}

/// How much a function's blocks say about what a call of it does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum View {
    Whole,
    /// Control may take a way that no edge shows, or the link may put another function in its place.
    Partial,
    /// It is the linker's, and only leads to another function.
    Stub,
}

/// A call that surely runs if its block does, and whose callee may be known.
#[derive(Clone, Copy)]
pub(super) struct GraphCall {
    pub target: Address,
    pub is_through_slot: bool,
    pub block: u32,
    /// From the block's start to the return address: the bytes, and the references in them.
    pub size_so_far: u32,
    pub references_so_far: u32,
    /// Nothing but alignment follows it in its block.
    pub is_last: bool,
}

impl GraphCall {
    pub fn route(&self) -> Route {
        if self.is_through_slot { Route::ThroughSlot(self.target) } else { Route::Direct(self.target) }
    }
}

/// A way from a block back to its function's caller.
#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub block: u32,
    /// Absent for a return, and for anything that may be one.
    pub tail_call: Option<Route>,
}

impl Graph {
    /// With room for what `code_size` bytes of compiled code usually have.
    pub fn with_room_for(code_size: usize) -> Graph {
        Graph {
            blocks: Vec::with_capacity(code_size / 12),
            successors: Vec::with_capacity(code_size / 8),
            calls: Vec::with_capacity(code_size / 24),
            ..Graph::default()
        }
    }

    /// Gives back the room that was not needed. Shrinking in place would keep most of it.
    pub fn shrink(&mut self) {
        self.blocks = self.blocks.to_vec();
        self.successors = self.successors.to_vec();
        self.calls = self.calls.to_vec();
    }

    /// Which of the blocks are those of the function that was added as number `index`.
    pub fn blocks_of(&self, index: usize) -> Range<usize> {
        self.functions.get(index).map_or(0..0, |function| function.blocks.clone())
    }

    pub fn successors_of(&self, block: &Block) -> &[Address] {
        &self.successors[block.first_successor as usize..][..block.successor_count as usize]
    }

    pub(super) fn block_at(&self, function: &GraphFunction, address: Address) -> Option<usize> {
        let own = &self.blocks[function.blocks.clone()];
        // Of the compiler's blocks, an empty one comes before the one that shares its address.
        let index = own.partition_point(|block| block.address < address);
        own.get(index).filter(|block| block.address == address).map(|_| function.blocks.start + index)
    }

    /// Which of `calls` are in one of the function's blocks.
    pub(super) fn calls_in(&self, function: &GraphFunction, block: usize) -> Range<usize> {
        of_block(&self.calls, &function.calls, block, |call| call.block)
    }

    /// The same for `exits`.
    pub(super) fn exits_in(&self, function: &GraphFunction, block: usize) -> Range<usize> {
        of_block(&self.exits, &function.exits, block, |exit| exit.block)
    }

    /// Ends a block at each call for which `never_returns` holds, given its place in `calls`. The code after such a call
    /// becomes a block that nothing leads to. The compiler's own blocks stay whole, and only lose their successors.
    pub(super) fn end_blocks_at(&mut self, never_returns: impl Fn(usize) -> bool) {
        let calls = std::mem::take(&mut self.calls);
        let mut rests: Vec<(usize, Block)> = Vec::new();
        let mut has_changed = false;
        // From the last on, so that the start of a block that has two such calls stays where it is.
        for (_, call) in calls.iter().enumerate().rev().filter(|(index, _)| never_returns(*index)) {
            let block = &mut self.blocks[call.block as usize];
            let has_rest = block.id == Block::DECODED && !call.is_last && call.size_so_far < block.size;
            let address = block.address + call.size_so_far.into();
            if has_rest {
                let rest = Block {
                    address,
                    size: block.size - call.size_so_far,
                    fixups: block.fixups - call.references_so_far,
                    ..*block
                };
                rests.push((call.block as usize, rest));
            }
            match self.open_blocks.binary_search(&block.address) {
                Ok(index) if has_rest => self.open_blocks[index] = address,
                Ok(index) => _ = self.open_blocks.remove(index),
                Err(_) => {}
            }
            if block.id == Block::DECODED {
                block.size = call.size_so_far;
                block.fixups = call.references_so_far;
            }
            block.successor_count = 0;
            has_changed = true;
        }
        if !rests.is_empty() {
            rests.reverse();
            self.insert_after(&rests);
        }
        if has_changed {
            self.drop_unused_successors();
        }
    }

    /// Each of the new blocks comes with the index of the old one that it follows.
    fn insert_after(&mut self, new: &[(usize, Block)]) {
        let mut blocks = Vec::with_capacity(self.blocks.len() + new.len());
        let mut done = 0;
        for (index, block) in new {
            blocks.extend_from_slice(&self.blocks[done..index + 1]);
            blocks.push(*block);
            done = index + 1;
        }
        blocks.extend_from_slice(&self.blocks[done..]);
        self.blocks = blocks;
        let shifted = |old: usize| old + new.partition_point(|(index, _)| *index < old);
        for function in &mut self.functions {
            function.blocks = shifted(function.blocks.start)..shifted(function.blocks.end);
        }
    }

    fn drop_unused_successors(&mut self) {
        let mut count = 0;
        for block in &mut self.blocks {
            let first = std::mem::replace(&mut block.first_successor, count as u32) as usize;
            for index in first..first + block.successor_count as usize {
                self.successors[count] = self.successors[index];
                count += 1;
            }
        }
        self.successors.truncate(count);
    }
}

fn of_block<T>(list: &[T], part: &Range<usize>, block: usize, block_of: impl Fn(&T) -> u32) -> Range<usize> {
    let first = part.start + list[part.clone()].partition_point(|item| (block_of(item) as usize) < block);
    first..first + list[first..part.end].iter().take_while(|item| block_of(item) as usize == block).count()
}
