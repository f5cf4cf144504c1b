//! What a function's instructions do, where the tables do not say: a block with no successor may end in a return or in
//! a system call, and a fixup may be a branch or take an address.

use rayon::prelude::*;

use crate::arch::{Code, Decoder, Flow, Instruction, InstructionSet};
use crate::format::{Address, Image};
use crate::map::{Block, Call, Document, Function};

#[derive(Default)]
pub struct Shape {
    /// It holds a return, or a jump to a thunk or a part that may.
    pub has_return: bool,
    pub has_tail_call: bool,
    /// The known targets of its indirect jumps.
    pub cases: Vec<Address>,
    /// The fields of its direct calls and jumps, in order.
    pub branch_fields: Vec<Address>,
    /// The functions that its blocks lead on to, as addresses. The padding that it runs through counts as its own.
    pub exits: Vec<Address>,
}

/// One for each function of the map. All but the last of some folded functions get an empty one.
pub fn of_all(map: &Document, image: &Image, decoder: &dyn Decoder) -> Vec<Shape> {
    let of_one = |instructions: &mut Vec<Instruction>, (index, function): (usize, &Function)| {
        let end = map.functions.get(index + 1).map_or(Address(u64::MAX), |next| next.address);
        let set = if function.has(Function::THUMB) { InstructionSet::Alternate } else { InstructionSet::Main };
        let has_tail_call = map.calls_in(function.address..end).iter().any(|call| call.has(Call::TAIL));
        let mut shape = Shape { has_tail_call, ..Shape::default() };
        for block in map.blocks_in(function.address..end) {
            let bytes = image.bytes_from(block.address).unwrap_or_default();
            instructions.clear();
            decoder.decode(Code::new(bytes, block.address).in_set(set).take(block.size.into()), instructions);
            shape.add_block(map, function, block, instructions);
        }
        shape
    };
    map.functions.par_iter().enumerate().map_init(Vec::new, of_one).collect()
}

impl Shape {
    fn add_block(&mut self, map: &Document, function: &Function, block: &Block, instructions: &[Instruction]) {
        let successors = map.successors_of(block);
        let is_outside = |address: &Address| address.since(function.address) >= function.size;
        self.exits.extend(successors.iter().copied().filter(is_outside));
        for instruction in instructions {
            let is_jump_to_a_part = instruction.flow == Flow::Jump
                && instruction.target().is_some_and(|target| is_outside(&target) && successors.contains(&target));
            self.has_return |= instruction.flow == Flow::Return || is_jump_to_a_part;
        }

        // A branch may take two instructions, and then the first has the fixup.
        let mut later = instructions;
        for fixup in map.fixups_in(block.address..block.address + block.size.into()) {
            later = &later[later.iter().take_while(|one| one.end() <= fixup.address).count()..];
            if later.iter().take(2).any(|one| one.target() == Some(fixup.target)) {
                self.branch_fields.push(fixup.address);
            }
        }

        // A `switch` may also go through a retpoline or a helper, so a case is whatever no instruction explains.
        let Some(last) = instructions.last() else { return };
        let is_explained = |successor: Address| {
            successor == last.end() && last.falls_through()
                || instructions.iter().rev().take(2).any(|one| one.target() == Some(successor))
        };
        self.cases.extend(successors.iter().filter(|successor| !is_explained(**successor)));
    }
}
