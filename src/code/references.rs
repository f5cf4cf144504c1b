//! Every operand of a region that holds an address or a distance.
//!
//! The source gives those that the file records. The rest are read from the instructions: in an object's code the
//! assembler resolved them, and in a linked file that has no map, nothing tells who did.

use foldhash::HashSet;

use super::flow::{Graph, Model};
use super::sources::{Reference, ReferenceOrigin, Symbolic, UnnamedReference};
use crate::arch::text::Part;
use crate::arch::{Addressing, Encoding, ImpliedOperand, Instruction, RelativeOperand};
use crate::format::Address;

impl<'a> Model<'a> {
    /// Sorted by field.
    pub fn references(&self) -> Vec<Reference<'a>> {
        let mut all = Vec::with_capacity(self.instructions.notable.len());
        self.for_each_reference(|reference| all.push(*reference));
        all
    }

    /// The model's own blocks.
    pub fn graph(&self) -> Graph {
        let mut fields = Vec::new();
        self.for_each_reference(|reference| fields.push(reference.field));
        let mut graph = Graph::default();
        self.add_blocks(&fields, &mut graph);
        graph
    }

    /// In the order of their fields.
    #[inline]
    pub fn for_each_reference(&self, mut visit: impl FnMut(&Reference<'a>)) {
        let mut recorded = self.source.recorded_references(&self.region, &self.instructions);
        let addressing = self.source.addressing(&self.region);
        match addressing {
            Some(addressing) => self.add_implied(addressing, &mut recorded),
            None => self.add_resolved(&mut recorded),
        }
        let origin = if addressing.is_some() { ReferenceOrigin::Unknown } else { ReferenceOrigin::Assembler };

        let mut later = &mut recorded[..];
        for instruction in &self.instructions.notable {
            let Some(operand) = instruction.operand else { continue };
            let field = instruction.field();
            let is_branch = instruction.target().is_some();
            let mut is_recorded = false;
            while later.first().is_some_and(|next| next.field < field + operand.size.into())
                && let Some(reference) = later.split_off_first_mut()
            {
                is_recorded = reference.field >= field;
                reference.is_branch = is_recorded && is_branch;
                visit(reference);
            }
            if !is_recorded {
                visit(&Reference { is_branch, ..self.decoded(instruction, operand, origin) });
            }
        }
        later.iter().for_each(visit);
    }

    /// The entries of jump tables that no relocation describes. In an object, those are the ones that count from a
    /// label of their function, which the assembler can work out.
    pub fn table_entries(&self) -> Vec<UnnamedReference> {
        let is_inferred = self.source.addressing(&self.region).is_some();
        let origin = if is_inferred { ReferenceOrigin::Unknown } else { ReferenceOrigin::Assembler };
        let mut references = Vec::new();
        for table in self.jump_tables() {
            let shape = table.shape;
            if !is_inferred && (shape.is_absolute() || !self.region.code.range().contains(&Address(shape.base))) {
                continue;
            }
            let encoding = if shape.is_absolute() { Encoding::Absolute } else { Encoding::TableEntry };
            for (index, target) in (0..).zip(&table.entries) {
                let Some(target) = *target else { continue };
                let field = shape.address + index * shape.stride;
                references.push(UnnamedReference::new(field, shape.width.size, encoding, origin, target));
            }
        }
        references
    }

    #[inline(always)]
    fn decoded(&self, instruction: &Instruction, operand: RelativeOperand, origin: ReferenceOrigin) -> Reference<'a> {
        let mut reference = Reference::new(instruction.field(), operand.size, operand.encoding, origin);
        reference.pc_relative = true;
        // The operand of `adrp` is only a page. The instruction that adds the low half gives the target.
        if operand.is_high_half() {
            reference.part = Part::High;
        } else {
            self.aim(&mut reference, operand.target);
        }
        reference
    }

    #[inline(always)]
    fn aim(&self, reference: &mut Reference<'a>, target: Address) {
        reference.target = Some(target);
        let function = self
            .function_at(target)
            .or_else(|| self.function_at(reference.field).filter(|own| own.range.end == target));
        if let Some(function) = function {
            reference.symbolic =
                Some(Symbolic { name: function.name, addend: target.since(function.range.start) as i64 });
        } else if let Some(name) = self.source.got_slot(target) {
            reference.symbolic = Some(Symbolic { name, addend: 0 });
            reference.via_got = true;
        } else {
            reference.symbolic = self.source.name_at(self.region.section, target);
        }
    }

    /// The best name for an address that the region's code refers to.
    pub fn name_of(&self, target: Address) -> Option<Symbolic<'a>> {
        match self.function_at(target) {
            Some(function) => Some(Symbolic { name: function.name, addend: target.since(function.range.start) as i64 }),
            None => self.source.name_at(self.region.section, target),
        }
    }

    /// Adds the addresses that a linked file's code spells over several instructions.
    fn add_implied(&self, addressing: Addressing, references: &mut Vec<Reference<'a>>) {
        if !self.decoder.may_imply_operands(addressing) {
            return;
        }
        for operand in self.implied_operands(addressing) {
            // A number that is no address in the file is just a number.
            if self.source.memory(operand.target).is_some() {
                references.push(self.implied(&operand, ReferenceOrigin::Unknown));
            }
        }
        sort_by_field(references);
    }

    /// Adds such addresses where an object has no relocation for them. When the target is in the same section, the
    /// assembler may work out a relative literal, or both halves of a pair.
    fn add_resolved(&self, references: &mut Vec<Reference<'a>>) {
        let addressing = Addressing { got: None, is_fixed: false };
        if !self.decoder.may_imply_operands(addressing) {
            return;
        }
        let notable = &self.instructions.notable;
        let is_resolved = |field: Address| references.binary_search_by_key(&field, |one| one.field).is_err();
        let literals = self.decoder.relative_literals(self.region.code, notable);
        let high_halves = notable.iter().filter(|one| one.operand.is_some_and(|operand| operand.is_high_half()));
        let mut resolved: HashSet<Address> = high_halves
            .map(Instruction::field)
            .chain(literals.iter().map(|literal| literal.literal))
            .filter(|field| is_resolved(*field))
            .collect();
        // A high half that has no target without its low half is not among the notable instructions.
        if resolved.is_empty() && !self.source.arch().pairs_by_label() {
            return;
        }
        let operands = self.implied_operands(addressing);
        let high_halves = operands.iter().filter(|operand| operand.part == Part::High && is_resolved(operand.field));
        resolved.extend(high_halves.map(|operand| operand.field));
        let targets: HashSet<Address> =
            operands.iter().filter(|operand| resolved.contains(&operand.field)).map(|operand| operand.target).collect();
        for operand in operands.iter().filter(|operand| targets.contains(&operand.target)) {
            if self.region.code.range().contains(&operand.target) {
                references.push(Reference { pc_relative: true, ..self.implied(operand, ReferenceOrigin::Assembler) });
            }
        }
        sort_by_field(references);
    }

    fn implied_operands(&self, addressing: Addressing) -> Vec<ImpliedOperand> {
        let mut operands = Vec::new();
        for function in &self.functions {
            let run = self.instructions.all_in(&function.range);
            operands.extend(self.decoder.implied_operands(self.region.code, &run, addressing));
        }
        operands
    }

    fn implied(&self, operand: &ImpliedOperand, origin: ReferenceOrigin) -> Reference<'a> {
        let mut reference = Reference::new(operand.field, operand.size, operand.encoding, origin);
        reference.part = operand.part;
        self.aim(&mut reference, operand.target);
        reference
    }
}

/// Of two references with one field, the earlier is kept.
fn sort_by_field(references: &mut Vec<Reference>) {
    references.sort_by_key(|reference| reference.field);
    references.dedup_by_key(|reference| reference.field);
}
