//! Whether a function does anything with the addresses of its own labels but jump to them.
//!
//! A copy has labels of its own, and its own tables of them. That does no harm while the code only jumps. But an address
//! that is stored, compared or handed on may meet one that the original made:
//!
//! ```c
//! int resume(void **state) { if (*state == &&later) ...; *state = &&later; ... }
//! ```
//!
//! So each such address is followed forwards through the registers, from the operand that takes it or from its table. It
//! is *exposed* if it gets to anything but a move, a sum or a jump. Nothing says how many arguments a callee takes, so a
//! value that is merely left in such a register counts as handed on.
//!
//! An instruction that takes its own address, or the next one's, reads the PC. That is meant to say where the code runs, so
//! it is exposed only if the function compares it or computes with it.

use std::collections::{BTreeMap, BTreeSet};

use super::function_code::FunctionCode;
use crate::arch::{Flow, Register, RegisterSet, Step, Sum};
use crate::format::Address;
use crate::map::{Annex, Encoding, Fixup};

/// The fields of the exposed operands, and the starts of the exposed tables among the function's `annexes`.
pub fn exposed(function: &FunctionCode, annexes: &[Annex]) -> Vec<Address> {
    let operands = label_operands(function);
    let entries_of = |annex: &Annex| function.map.fixups_in(annex.range()).iter().filter_map(Fixup::target);
    let tables = annexes.iter().filter(|annex| annex.kind != Annex::PART);
    let mut targets: Vec<Address> = tables.flat_map(entries_of).collect();
    let entries_among_code = function.fixups.iter().filter(|fixup| fixup.encoding() == Encoding::TableEntry);
    targets.extend(entries_among_code.chain(&operands).filter_map(|fixup| fixup.target()));
    if targets.is_empty() {
        return Vec::new();
    }
    let unreached = unreached(function, &targets);
    let tracker = || Tracker::new(function, &targets, &unreached);

    let mut exposed = Vec::new();
    for operand in operands {
        let holder = function.index_over(operand.address).map(|index| &function.instructions[index]);
        let is_own_address = holder.is_some_and(|holder| holder.address == operand.target);
        let reads_pc = is_own_address || holder.is_some_and(|holder| holder.end() == operand.target);
        let may_be_a_base = is_own_address && operand.encoding() == Encoding::A64Adr;
        let source = Holding { may_be_a_base, ..Holding::LABEL };
        if (Tracker { reads_pc, ..tracker() }).finds_exposure(source, [operand.address]) {
            exposed.push(operand.address);
        }
    }
    for table in annexes.iter().filter(|annex| annex.kind == Annex::ADDRESS_TABLE) {
        let operands = function.fixups.iter().filter(|it| it.target().is_some_and(|it| table.range().contains(&it)));
        if tracker().finds_exposure(Holding::TABLE, operands.map(|operand| operand.address)) {
            exposed.push(table.address);
        }
    }
    exposed
}

/// The instructions that nothing is known to lead to, among which are the landing pads.
fn unreached(function: &FunctionCode, targets: &[Address]) -> Vec<Address> {
    let branches = function.instructions.iter().filter_map(|instruction| instruction.target());
    let falls = function.instructions.iter().filter(|it| it.falls_through()).map(|instruction| instruction.end());
    let reached: BTreeSet<Address> = branches.chain(falls).chain(targets.iter().copied()).collect();
    let starts = function.instructions.iter().map(|instruction| instruction.address);
    starts.filter(|start| *start != function.entry && !reached.contains(start)).collect()
}

/// The fixups that take the address of one of the function's instructions, other than its entry.
fn label_operands<'f>(function: &FunctionCode<'f>) -> Vec<&'f Fixup> {
    // In the large code model, a function reads the PC only to add 64-bit distances to it.
    let counts_from_pc = function.fixups.iter().any(|fixup| fixup.encoding() == Encoding::Rel64);
    let mut operands = function.fixups.clone();
    operands.retain(|fixup| {
        let holder = function.index_over(fixup.address).map(|index| &function.instructions[index]);
        fixup.encoding() != Encoding::TableEntry
            && holder.is_none_or(|it| it.flow == Flow::Next && !(counts_from_pc && fixup.target == it.address))
            && fixup.target().is_some_and(|target| target != function.entry && function.index_over(target).is_some())
    });
    operands
}

/// What a register may hold.
#[derive(Clone, Copy, Default, PartialEq)]
struct Holding {
    /// A pointer into the table.
    table: bool,
    label: bool,
    /// A label plus a distance that may be the programmer's, as in `&&first + distances[n]`.
    sum: bool,
    /// The target of a `switch` on AArch64: a label plus a number of instructions, or else a distance from the very
    /// instruction that took the label.
    case: bool,
    may_be_a_base: bool,
}

impl Holding {
    const NOTHING: Holding = Holding { table: false, label: false, sum: false, case: false, may_be_a_base: false };
    const TABLE: Holding = Holding { table: true, ..Holding::NOTHING };
    const LABEL: Holding = Holding { label: true, ..Holding::NOTHING };

    fn or(self, other: Holding) -> Holding {
        Holding {
            table: self.table || other.table,
            label: self.label || other.label,
            sum: self.sum || other.sum,
            case: self.case || other.case,
            may_be_a_base: self.may_be_a_base || other.may_be_a_base,
        }
    }

    fn is_anything(self) -> bool {
        self.table || self.label || self.sum || self.case
    }
}

/// The registers that hold anything.
#[derive(Clone, Default)]
struct Registers(BTreeMap<Register, Holding>);

impl Registers {
    fn get(&self, register: Register) -> Holding {
        self.0.get(&register).copied().unwrap_or_default()
    }

    /// `constant` is what the sum's constant stands for.
    fn of_sum(&self, sum: Sum, constant: Holding) -> Holding {
        let all = sum.base.into_iter().chain(sum.index).map(|register| self.get(register)).fold(constant, Holding::or);
        if sum.index.is_none() || !all.label {
            all
        } else if sum.shift == 2 || all.may_be_a_base {
            Holding { label: false, case: true, ..all }
        } else {
            Holding { label: false, sum: true, ..all }
        }
    }

    fn set(&mut self, register: Register, holding: Holding) {
        if holding.is_anything() {
            self.0.insert(register, holding);
        } else {
            self.0.remove(&register);
        }
    }

    fn among(&self, registers: RegisterSet) -> Holding {
        let chosen = self.0.iter().filter(|(register, _)| registers.contains(**register));
        chosen.map(|(_, holding)| *holding).fold(Holding::NOTHING, Holding::or)
    }

    fn clear(&mut self, registers: RegisterSet) {
        self.0.retain(|register, _| !registers.contains(*register));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Instruction(usize),
    /// This lies between the computed jumps and their targets, which keeps a threaded interpreter linear.
    BeforeTargets,
    /// The same between calls and landing pads.
    BeforeUnreached,
}

/// Follows one operand, or one table.
struct Tracker<'t> {
    function: &'t FunctionCode<'t>,
    /// Where a computed jump is known to lead.
    targets: &'t [Address],
    unreached: &'t [Address],
    reads_pc: bool,
    held: BTreeMap<Place, Registers>,
    pending: BTreeSet<Place>,
    is_exposed: bool,
}

impl<'t> Tracker<'t> {
    fn new(function: &'t FunctionCode, targets: &'t [Address], unreached: &'t [Address]) -> Tracker<'t> {
        Tracker {
            function,
            targets,
            unreached,
            reads_pc: false,
            held: BTreeMap::new(),
            pending: BTreeSet::new(),
            is_exposed: false,
        }
    }

    /// The operand in each of the `fields` is a `source`.
    fn finds_exposure(mut self, source: Holding, fields: impl IntoIterator<Item = Address>) -> bool {
        let sources: Option<BTreeSet<usize>> =
            fields.into_iter().map(|field| self.function.index_over(field)).collect();
        // A field in data among the code may be read in any way.
        let Some(sources) = sources else { return true };
        self.pending = sources.iter().copied().map(Place::Instruction).collect();
        // This ends, since a place is only visited again when more may be held there.
        while !self.is_exposed
            && let Some(place) = self.pending.pop_first()
        {
            let registers = self.held.get(&place).cloned().unwrap_or_default();
            match place {
                Place::Instruction(index) if sources.contains(&index) => self.visit(index, source, registers),
                Place::Instruction(index) => self.visit(index, Holding::NOTHING, registers),
                Place::BeforeTargets => self.go_to(self.targets, &registers),
                Place::BeforeUnreached => self.go_to(self.unreached, &registers),
            }
        }
        self.is_exposed
    }

    fn visit(&mut self, index: usize, operand: Holding, mut registers: Registers) {
        let function = self.function;
        let instruction = &function.instructions[index];
        let conventions = function.decoder.conventions();
        let jump = self.execute(index, operand, &mut registers);
        let own_target = instruction.target().filter(|target| function.index_over(*target).is_some());
        let handed_on = match instruction.flow {
            Flow::Return => conventions.results,
            Flow::Call | Flow::IndirectCall => conventions.arguments,
            Flow::Jump if own_target.is_none() => conventions.arguments,
            Flow::IndirectJump if !jump.is_anything() => conventions.arguments,
            _ => RegisterSet::default(),
        };
        // A sum may lead anywhere, so there is no telling what reads it there.
        self.is_exposed |= jump.sum;
        self.hand_on(registers.among(handed_on));

        if instruction.is_call() {
            registers.clear(conventions.results);
            self.merge(Place::BeforeUnreached, &registers);
        } else {
            self.go_to(own_target.as_slice(), &registers);
        }
        if instruction.falls_through() {
            self.go_to(&[instruction.end()], &registers);
        }
        // After a `switch`, its base is of no more use.
        if instruction.flow == Flow::IndirectJump && !jump.case {
            self.merge(Place::BeforeTargets, &registers);
        }
    }

    fn hand_on(&mut self, holding: Holding) {
        self.is_exposed |= holding.is_anything() && !self.reads_pc;
    }

    /// Returns what an indirect jump goes to.
    fn execute(&mut self, index: usize, operand: Holding, registers: &mut Registers) -> Holding {
        let function = self.function;
        let code = function.code_of(index);
        let mut steps = Vec::new();
        function.decoder.steps(code, &mut steps);
        // No step shows what a comparison reads, or any other instruction that is not followed.
        if function.instructions[index].flow == Flow::Next && matches!(steps[..], [] | [Step::Clobber(_)]) {
            self.is_exposed |= registers.among(function.decoder.reads(code)).or(operand).is_anything();
        }
        for step in steps {
            match step {
                Step::Assign { to, value } => registers.set(to, registers.of_sum(value, operand)),
                Step::AssignHigh { to, .. } => registers.set(to, operand),
                Step::Extend { to, from, .. }
                | Step::ShiftRight { to, from, .. }
                | Step::Mask { to, from, .. }
                | Step::SubtractFrom { to, from, .. } => registers.set(to, registers.get(from)),
                Step::Select { to, from } => registers.set(to, registers.get(from[0]).or(registers.get(from[1]))),
                Step::Load { to, address, .. } => {
                    let is_entry = registers.of_sum(address, operand).table;
                    registers.set(to, if is_entry { Holding::LABEL } else { Holding::NOTHING });
                }
                Step::Store { from, .. } => self.hand_on(registers.get(from)),
                Step::Clobber(written) => registers.clear(written),
            }
        }
        // What reads these is not known.
        self.is_exposed |= registers.among(RegisterSet::FLOATING_POINT).is_anything();
        registers.0.remove(&Register::SCRATCH);
        registers.0.remove(&Register::TARGET).unwrap_or_default()
    }

    fn go_to(&mut self, addresses: &[Address], registers: &Registers) {
        let function = self.function;
        for index in addresses.iter().filter_map(|address| function.index_over(*address)) {
            self.merge(Place::Instruction(index), registers);
        }
    }

    fn merge(&mut self, place: Place, arriving: &Registers) {
        for (register, holding) in &arriving.0 {
            let held = self.held.entry(place).or_default().0.entry(*register).or_default();
            if held.or(*holding) != *held {
                *held = held.or(*holding);
                self.pending.insert(place);
            }
        }
    }
}
