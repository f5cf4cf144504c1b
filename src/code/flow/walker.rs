//! Walking backwards through one function, along the edges that are known so far.

use std::cell::OnceCell;

use crate::arch::{Code, Flow, Helper, Instruction, Register, Step, Sum};
use crate::code::address_set::AddressSet;
use crate::code::decode::Disassembly;
use crate::code::sources::FunctionBounds;
use crate::format::Address;

pub struct Walker<'w> {
    pub code: &'w Disassembly<'w>,
    pub function: &'w FunctionBounds<'w>,
    /// Where the known jumps lead. Most walks need no more than that.
    targets: OnceCell<AddressSet>,
    /// The direct jumps, as (to, from), sorted.
    direct_edges: OnceCell<Vec<(Address, Address)>>,
    /// The same for the indirect jumps.
    indirect_edges: Vec<(Address, Address)>,
}

impl<'w> Walker<'w> {
    pub fn new(code: &'w Disassembly<'w>, function: &'w FunctionBounds<'w>) -> Walker<'w> {
        Walker { code, function, targets: OnceCell::new(), direct_edges: OnceCell::new(), indirect_edges: Vec::new() }
    }

    /// Returns the targets of those edges that were not known before, sorted.
    pub fn add_indirect_edges(&mut self, mut edges: Vec<(Address, Address)>) -> Vec<Address> {
        edges.sort_unstable();
        edges.dedup();
        edges.retain(|edge| self.indirect_edges.binary_search(edge).is_err());
        let new_targets: Vec<Address> = edges.iter().map(|(to, _)| *to).collect();
        if let Some(targets) = self.targets.get_mut() {
            for target in &new_targets {
                targets.insert(*target);
            }
        }
        self.indirect_edges.append(&mut edges);
        self.indirect_edges.sort();
        new_targets
    }

    fn find_direct_edges(&self) -> Vec<(Address, Address)> {
        let mut edges = Vec::new();
        for instruction in self.code.instructions.notable_in(&self.function.range) {
            if let (Flow::Jump, Some(target)) = (instruction.flow, instruction.target()) {
                edges.push((target, instruction.address));
            }
        }
        edges.sort_unstable();
        edges
    }

    #[inline]
    pub fn is_jumped_to(&self, address: Address) -> bool {
        self.targets.get_or_init(|| self.find_targets()).contains(address)
    }

    fn find_targets(&self) -> AddressSet {
        let mut targets = AddressSet::within(&self.function.range);
        for instruction in self.code.instructions.notable_in(&self.function.range) {
            if let (Flow::Jump, Some(operand)) = (instruction.flow, instruction.operand) {
                targets.insert(operand.target);
            }
        }
        for (target, _) in &self.indirect_edges {
            targets.insert(*target);
        }
        targets
    }

    /// The jumps that lead to `address`.
    pub fn jumps_to(&self, address: Address) -> impl Iterator<Item = Instruction> {
        let mut lists: [&[(Address, Address)]; 2] = [&[], &[]];
        if self.is_jumped_to(address) {
            lists = [self.direct_edges.get_or_init(|| self.find_direct_edges()), &self.indirect_edges];
        }
        let edges = lists.into_iter().flat_map(move |edges| {
            edges[edges.partition_point(|(to, _)| *to < address)..].iter().take_while(move |(to, _)| *to == address)
        });
        edges.filter_map(|(_, from)| self.code.instructions.over(*from))
    }

    /// The instruction that falls through to `address`.
    #[inline]
    pub fn falling_into(&self, address: Address) -> Option<Instruction> {
        if address <= self.function.range.start {
            return None;
        }
        self.code.instructions.before(address).filter(Instruction::falls_through)
    }

    /// One path to `address`, from the nearest instruction back. It takes a jump only where nothing falls through.
    pub fn some_path_to(&self, address: Address) -> impl Iterator<Item = Instruction> {
        let decoder = self.code.decoder;
        let instructions = &self.code.instructions;
        let mut at = address;
        let mut earlier = instructions.back_from(at);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let falling = earlier.next().filter(|last| at > self.function.range.start && last.falls_through());
                let is_alignment =
                    falling.is_none_or(|falling| decoder.padding(self.code.region.code.of(&falling).bytes) > 0);
                if is_alignment && let Some(jump) = self.jumps_to(at).min_by_key(|jump| jump.address) {
                    at = jump.address;
                    earlier = instructions.back_from(at);
                    return Some(jump);
                }
                at = falling?.address;
                falling
            },
        )
        .fuse()
    }

    /// The instructions that surely run before `address`, with no jump in between, from the nearest back.
    #[inline]
    pub fn only_path_to(&self, address: Address) -> impl Iterator<Item = Instruction> {
        self.code.instructions.back_from(address).take_while(|previous| {
            previous.end() > self.function.range.start && previous.falls_through() && !self.is_jumped_to(previous.end())
        })
    }

    /// Appends what an instruction does to registers, with its operands relocated and any helper looked through.
    pub fn steps(&self, instruction: &Instruction, steps: &mut Vec<Step>) {
        let source = self.code.source;
        let decoder = self.code.decoder;
        let first = steps.len();
        match self.code.helper_of(instruction) {
            Some(Helper::Indirect(register)) => {
                steps.push(Step::Assign { to: Register::TARGET, value: Sum::of(register) })
            }
            Some(Helper::Switch { index, entry, shift }) => {
                let table = Address(instruction.end().0.next_multiple_of(if entry.size == 4 { 4 } else { 1 }));
                let address = Sum::address(table).indexed(index, entry.size.trailing_zeros());
                steps.push(Step::Load { to: Register::SCRATCH, address, width: entry });
                let value = Sum::address(table).indexed(Register::SCRATCH, shift.into());
                steps.push(Step::Assign { to: Register::TARGET, value });
            }
            _ => {
                decoder.steps(self.code.region.code.of(instruction), steps);
                source.relocate_steps(&self.code.region, instruction, &mut steps[first..]);
            }
        }
        if !instruction.is_call() || instruction.target() == Some(instruction.end()) {
            return;
        }
        let conventions = decoder.conventions();
        let mut thunk_register = None;
        // Only code that keeps the GOT's address in a register has to ask where it is.
        if conventions.got_register.is_some()
            && let Some(callee) = instruction.target()
            && let Some(memory) = source.memory(callee)
        {
            thunk_register = decoder.pc_thunk(Code::new(memory.bytes, callee));
        }
        // The other registers may be kept: a compiler that can see the callee relies on that.
        steps.push(match thunk_register {
            Some(to) => Step::Assign { to, value: Sum::address(instruction.end()) },
            None => Step::Clobber(conventions.results),
        });
    }
}
