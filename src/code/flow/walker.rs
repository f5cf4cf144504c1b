//! Walking backwards through one function, along the edges that are known so far.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::HashMap;

use crate::arch::{Code, Flow, Helper, Instruction, Register, Step, Sum};
use crate::code::address_set::AddressSet;
use crate::code::decode::Disassembly;
use crate::code::sorted::addresses_within;
use crate::code::sources::FunctionBounds;
use crate::format::Address;

/// Indirect jumps that share their targets. A threaded interpreter has an edge from each of its handlers to every other,
/// and a walk that passes them as one fan stays linear.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FanId(usize);

struct Fan {
    jumps: Vec<Instruction>,
    /// Sorted.
    targets: Rc<[Address]>,
}

pub struct Walker<'w> {
    pub code: &'w Disassembly<'w>,
    pub function: &'w FunctionBounds<'w>,
    /// Where other functions jump into this one, as its cold part does. Sorted.
    side_entries: &'w [Address],
    /// Where the known jumps lead. Most walks need no more than that.
    targets: OnceCell<AddressSet>,
    /// The direct jumps, as (to, from), sorted.
    direct_edges: OnceCell<Vec<(Address, Address)>>,
    fans: Vec<Fan>,
    fans_by_targets: HashMap<Rc<[Address]>, FanId>,
    fans_by_target: HashMap<Address, Vec<FanId>>,
}

impl<'w> Walker<'w> {
    pub fn new(code: &'w Disassembly<'w>, function: &'w FunctionBounds<'w>) -> Walker<'w> {
        Walker {
            code,
            function,
            side_entries: &[],
            targets: OnceCell::new(),
            direct_edges: OnceCell::new(),
            fans: Vec::new(),
            fans_by_targets: HashMap::default(),
            fans_by_target: HashMap::default(),
        }
    }

    pub fn with_side_entries(code: &'w Disassembly<'w>, function: &'w FunctionBounds<'w>, all: &'w [Address]) -> Self {
        Walker { side_entries: addresses_within(all, &function.range), ..Walker::new(code, function) }
    }

    /// Whether control can get to `address` from another function.
    pub fn is_entry(&self, address: Address) -> bool {
        address == self.function.range.start || self.side_entries.binary_search(&address).is_ok()
    }

    /// The fan that leads to exactly these addresses, which are sorted. A new one has no jumps yet.
    pub fn fan_of(&mut self, targets: Vec<Address>) -> FanId {
        if let Some(known) = self.fans_by_targets.get(&targets[..]) {
            return *known;
        }
        let id = FanId(self.fans.len());
        for target in &targets {
            self.fans_by_target.entry(*target).or_default().push(id);
            if let Some(known) = self.targets.get_mut() {
                known.insert(*target);
            }
        }
        let targets: Rc<[Address]> = targets.into();
        self.fans_by_targets.insert(targets.clone(), id);
        self.fans.push(Fan { jumps: Vec::new(), targets });
        id
    }

    pub fn join(&mut self, fan: FanId, jump: Instruction) {
        self.fans[fan.0].jumps.push(jump);
    }

    pub fn jumps_of(&self, fan: FanId) -> &[Instruction] {
        &self.fans[fan.0].jumps
    }

    pub fn targets_of(&self, fan: FanId) -> &[Address] {
        &self.fans[fan.0].targets
    }

    pub fn fans_to(&self, address: Address) -> &[FanId] {
        self.fans_by_target.get(&address).map_or(&[], Vec::as_slice)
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
        for target in self.fans_by_target.keys().chain(self.side_entries) {
            targets.insert(*target);
        }
        targets
    }

    /// The direct jumps that lead to `address`, in order.
    pub fn jumps_to(&self, address: Address) -> impl Iterator<Item = Instruction> {
        let mut edges: &[(Address, Address)] = &[];
        if self.is_jumped_to(address) {
            edges = self.direct_edges.get_or_init(|| self.find_direct_edges());
        }
        let later = edges[edges.partition_point(|(to, _)| *to < address)..].iter();
        later.take_while(move |(to, _)| *to == address).filter_map(|(_, from)| self.code.instructions.over(*from))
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
                if is_alignment && let Some(jump) = self.jumps_to(at).next() {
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
        // A call is taken to overwrite only its results. A compiler that can see the callee may keep values across the
        // call even in registers that the convention lets the callee change.
        steps.push(match thunk_register {
            Some(to) => Step::Assign { to, value: Sum::address(instruction.end()) },
            None => Step::Clobber(conventions.results),
        });
    }
}
