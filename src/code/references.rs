//! Every operand of a region that holds an address or a distance.
//!
//! The source gives those that the file records. The rest are read from the instructions: in an object's code the
//! assembler resolved them, and in a linked file that has no map, nothing tells who did.

use super::model::Model;
use super::source::{Origin, Reference, Symbolic};
use crate::arch::text::Part;
use crate::arch::{Addressing, Encoding, ImpliedOperand, Instruction, RelativeOperand};
use crate::elf::Address;

impl<'a> Model<'a> {
    /// Sorted by field.
    pub fn references(&self) -> Vec<Reference<'a>> {
        let mut recorded = self.source.recorded_references(&self.region, &self.instructions);
        let addressing = self.source.addressing(&self.region);
        if let Some(addressing) = addressing {
            self.add_implied(addressing, &mut recorded);
        }
        let origin = if addressing.is_some() { Origin::Unknown } else { Origin::Assembler };

        let mut all = Vec::with_capacity(self.instructions.notable.len().max(recorded.len()));
        let mut recorded = recorded.into_iter().peekable();
        for instruction in &self.instructions.notable {
            let Some(operand) = instruction.operand else { continue };
            let field = instruction.field();
            let end = field + operand.size.into();
            while let Some(reference) = recorded.next_if(|reference| reference.field < end) {
                all.push(reference);
            }
            if all.last().is_none_or(|last: &Reference| last.field < field) {
                all.push(self.decoded(instruction, operand, origin));
            }
            if let Some(last) = all.last_mut() {
                last.is_branch = instruction.target().is_some();
            }
        }
        all.extend(recorded);
        all
    }

    /// The entries of jump tables that no relocation describes. In an object, those are the ones that count from a
    /// label of their function, which the assembler can work out.
    pub fn table_entries(&self) -> Vec<Reference<'static>> {
        let is_inferred = self.source.addressing(&self.region).is_some();
        let origin = if is_inferred { Origin::Unknown } else { Origin::Assembler };
        let mut references = Vec::new();
        for table in self.jump_tables() {
            let shape = table.shape;
            if !is_inferred && (shape.is_absolute() || !self.region.code.range().contains(&Address(shape.base))) {
                continue;
            }
            let encoding = if shape.is_absolute() { Encoding::Absolute } else { Encoding::TableEntry };
            for (index, target) in (0..).zip(&table.entries).filter(|(_, target)| target.is_some()) {
                let field = shape.address + index * shape.stride;
                references
                    .push(Reference { target: *target, ..Reference::new(field, shape.width.size, encoding, origin) });
            }
        }
        references
    }

    #[inline]
    fn decoded(&self, instruction: &Instruction, operand: RelativeOperand, origin: Origin<'a>) -> Reference<'a> {
        let mut reference = Reference::new(instruction.field(), operand.size, operand.encoding, origin);
        reference.pc_relative = true;
        // A page means nothing without its low half.
        if operand.is_high_half() {
            reference.part = Part::High;
        } else {
            self.aim(&mut reference, operand.target);
        }
        reference
    }

    #[inline]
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

    fn add_implied(&self, addressing: Addressing, references: &mut Vec<Reference<'a>>) {
        let decoder = self.source.decoder();
        if !decoder.may_imply_operands(addressing) {
            return;
        }
        for function in &self.functions {
            let run = self.instructions.all_in(&function.range);
            for operand in decoder.implied_operands(self.region.code, &run, addressing) {
                // A small number may be anything.
                if self.source.memory(operand.target).is_some() {
                    references.push(self.implied(&operand));
                }
            }
        }
        references.sort_by_key(|reference| reference.field);
        references.dedup_by_key(|reference| reference.field);
    }

    fn implied(&self, operand: &ImpliedOperand) -> Reference<'a> {
        let mut reference = Reference::new(operand.field, operand.size, operand.encoding, Origin::Unknown);
        reference.part = operand.part;
        self.aim(&mut reference, operand.target);
        reference
    }
}
