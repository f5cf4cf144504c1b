//! The relocations of a placed section, as the linker carried them out. Each is read back from the output, since the
//! linker may have sent it through a stub, or turned its instruction into another.

use anyhow::Result;
use foldhash::HashMap;

use crate::arch::text::Part;
use crate::arch::{Encoding, FieldValue, Instruction, RelativeLiteral, Rewrite, Role, sign_extend};
use crate::code::instructions::Instructions;
use crate::code::sources::input::{InputObject, high_half_or_self, table_bias};
use crate::code::sources::{Position, Reference, Region, TableExtent};
use crate::format::{Address, Binding, GOT_SYMBOL, Image, Reloc, SectionIndex};
use crate::inputs::{IndexedObject, Meaning};
use crate::place::{Field, Location, Placement, read_fields};

pub struct PlacedReferences<'p, 'a> {
    pub input: &'p InputObject<'a>,
    pub indexed: &'p IndexedObject<'a>,
    pub placement: &'p Placement,
    pub image: &'p Image<'p>,
}

/// What the references of one section of code have in common.
struct SectionContext<'c> {
    region: &'c Region<'c>,
    location: &'c Location,
    literals: Vec<RelativeLiteral>,
    /// The base of GOT-relative operands, from the last instruction that computed it.
    got: Option<Address>,
}

impl<'a> PlacedReferences<'_, 'a> {
    fn fields<'f>(&self, section: SectionIndex, location: &Location, relocs: &'f [Reloc]) -> Vec<Field<'f>> {
        let mut fields = read_fields(self.input.object, section, self.image, location, relocs);
        fields.retain(|field| {
            !matches!(field.class.role, Role::Hint | Role::Subtrahend) && !location.is_deleted(field.reloc.offset)
        });
        fields
    }

    /// The address of what a relocation names, where placement knows it.
    fn address_meant(&self, meaning: Meaning) -> Option<Address> {
        if self.input.object.file.symbol(meaning.symbol)?.binding == Binding::Local {
            return self.input.address_of(meaning.place?);
        }
        Some(self.placement.global_address(self.indexed.name(meaning.symbol)?)?.offset(meaning.addend))
    }

    pub fn of_data(
        &self,
        section: SectionIndex,
        location: &Location,
        tables: &[TableExtent],
    ) -> Result<Vec<Reference<'a>>> {
        let arch = self.input.object.arch;
        let relocs = self.input.relocs_that_may_lead_to_code(section)?;
        let mut references = Vec::new();
        for field in self.fields(section, location, &relocs) {
            let bias = table_bias(tables, field.place, field.class);
            let meaning = self.input.meaning(field.reloc, bias);
            let target = match field.value {
                Some(value) => Some(arch.code_address(value.offset(bias))),
                None => self.address_meant(meaning),
            };
            if target.is_some_and(|target| self.image.code_sections().any(|(_, code)| code.contains(target))) {
                let declared = self.input.reference(field.reloc, field.class, field.place, meaning);
                references.push(Reference { target, via_got: false, ..declared });
            }
        }
        Ok(references)
    }

    pub fn pointers_in(&self, section: SectionIndex) -> Vec<Address> {
        let arch = self.input.object.arch;
        let mut targets = Vec::new();
        for reloc in self.input.relocs_that_may_lead_to_code(section).unwrap_or_default() {
            if Some(reloc.kind) == arch.pointer_relocation(self.image.file.pointer_size())
                && let Some(target) = self.address_meant(self.input.meaning(&reloc, 0))
                && self.image.code_sections().any(|(_, code)| code.contains(target))
            {
                targets.push(arch.code_address(target));
            }
        }
        targets
    }

    pub fn of_code(&self, region: &Region, instructions: &Instructions) -> Vec<Reference<'a>> {
        let (Position::Placed(location), Some(decoder)) = (region.position, self.input.object.arch.decoder()) else {
            return Vec::new();
        };
        let literals = decoder.relative_literals(region.code, &instructions.notable);
        let mut section = SectionContext { region, location, literals, got: None };
        let fields = self.fields(region.section, location, &region.relocs);
        let mut references = Vec::with_capacity(fields.len());
        let mut later = &instructions.notable[..];
        for field in &fields {
            references.push(self.in_code(&mut section, field, instructions.next_over(field.place, &mut later)));
        }
        if references.iter().any(|reference| reference.encoding.is_page() && reference.target.is_none()) {
            self.complete_pages(&fields, instructions, &mut references);
        }
        // Relaxation can move a field by a byte.
        if !references.is_sorted_by_key(|reference| reference.field) {
            references.sort_by_key(|reference| reference.field);
        }
        references
    }

    /// Gives targets to the pairs that placement does not read back, since they name no symbol's address: those that
    /// lead to a thread-local variable's GOT slot, and those that count from the GOT's own page.
    fn complete_pages(&self, fields: &[Field], instructions: &Instructions, references: &mut [Reference]) {
        let object = self.input.object;
        let mut pages = HashMap::default();
        let mut got_page = None;
        for (index, (field, reference)) in fields.iter().zip(references.iter_mut()).enumerate() {
            if reference.encoding.is_page()
                && reference.target.is_none()
                && let Some(operand) = instructions.over(field.place).and_then(|instruction| instruction.operand)
            {
                reference.target = Some(operand.target);
                pages.entry(field.reloc.symbol).or_insert((operand.target, Vec::new())).1.push(index);
            }
            if object.symbol_name(field.reloc.symbol) == GOT_SYMBOL {
                got_page = instructions.over(field.place).and_then(|high| Some(high.operand?.target));
            }
        }
        for (index, field) in fields.iter().enumerate() {
            let reference = &references[index];
            let bytes = instructions.code.from(field.place).bytes;
            if reference.encoding == Encoding::LowHalf
                && reference.target.is_none()
                && let Some(FieldValue::Low(low)) =
                    object.arch.read_instruction_field(field.reloc.kind, bytes, field.place)
            {
                match pages.get(&field.reloc.symbol) {
                    Some((page, highs)) => {
                        for half in highs.iter().chain([&index]) {
                            references[*half].target = Some(page.offset(low));
                        }
                    }
                    None if reference.via_got => references[index].target = got_page.map(|page| page.offset(low)),
                    None => {}
                }
            }
        }
    }

    fn signed_number(&self, section: &SectionContext, field: &Field) -> Option<i64> {
        let size = field.class.size.max(1);
        let number = self.image.file.number(section.region.code.from(field.place).bytes, 0, size)?;
        Some(sign_extend(number, 8 * u32::from(size)))
    }

    fn was_relaxed(&self, section: &SectionContext, field: &Field) -> bool {
        let object = self.input.object;
        let location = section.location;
        let at = field.place.since(location.address);
        // Bytes before the field are in step with the output's unless the linker deleted some, and then none are needed.
        let input = object.bytes(section.region.section).get((field.reloc.offset - at) as usize..).unwrap_or_default();
        let rewrite = Rewrite { input, output: section.region.code.bytes, address: location.address };
        location.is_shortened(field.reloc.offset) || object.arch.was_relaxed(field.reloc.kind, rewrite, at as usize)
    }

    /// `instruction` is absent for a field in data among the code.
    #[inline(always)]
    fn in_code(&self, section: &mut SectionContext, field: &Field, instruction: Option<Instruction>) -> Reference<'a> {
        let object = self.input.object;
        let Field { reloc, class, place, .. } = *field;
        // The relative operand that the field has become, if any.
        let mut decoded = None;
        if let Some(instruction) = instruction
            && let Some(operand) = instruction.operand
            && instruction.field().0.abs_diff(place.0) <= 1
        {
            decoded = Some((instruction, operand));
        }
        let added_pc = match section.literals.binary_search_by_key(&place, |literal| literal.literal) {
            Ok(index) if class.pc_relative => Some(section.literals[index].added),
            _ => None,
        };
        let bias = match (decoded, instruction, added_pc) {
            (Some((instruction, _)), ..) => {
                object.arch.pc_bias(reloc.kind, instruction.end().since(instruction.field()))
            }
            (None, Some(_), _) => object.arch.pc_bias(reloc.kind, 4),
            (None, None, Some(pc)) => pc.since(place) as i64,
            (None, None, None) => 0,
        };
        let meant = if class.role == Role::LowOfLabel {
            high_half_or_self(object, &section.region.relocs, reloc)
        } else {
            reloc
        };
        let meaning = self.input.meaning(meant, bias);
        let names_slot = class.via_got || class.role == Role::LowOfLabel && object.arch.classify(meant.kind).via_got;

        // Where a call's relocation no longer lies on a branch, the linker has relaxed a thread-local access.
        let is_gone = instruction.is_some()
            && decoded.is_none()
            && field.value.is_none()
            && class.pc_relative
            && matches!(class.role, Role::Branch | Role::Word);
        let relaxed = is_gone || instruction.is_some() && self.was_relaxed(section, field);
        if let Some(got) = field.got_address(object, self.image, section.location) {
            section.got = Some(got);
        }
        let read = match (decoded, added_pc) {
            (Some((_, operand)), _) if !operand.is_high_half() => Some(operand.target),
            (_, Some(pc)) => self.signed_number(section, field).map(|distance| pc.offset(distance)),
            _ if class.role == Role::FromGot && !relaxed => {
                section.got.zip(self.signed_number(section, field)).map(|(got, distance)| got.offset(distance))
            }
            _ => field.value,
        };

        let mut reference = self.input.reference(reloc, class, place, meaning);
        reference.via_got = names_slot && read.map_or(!relaxed, |read| self.image.is_in_got(read));
        reference.relaxed = relaxed || names_slot && !reference.via_got;
        reference.target = read;
        if read.is_none() && !reference.via_got && !is_gone && class.role != Role::ThreadLocal {
            reference.target = self.address_meant(meaning);
        }
        if let Some((instruction, operand)) = decoded {
            reference.field = instruction.field();
            reference.size = operand.size;
            reference.encoding = operand.encoding;
            reference.pc_relative = true;
        } else if relaxed && class.role != Role::LowOfLabel {
            self.describe_relaxed(section, field, &mut reference);
        }
        reference
    }

    /// Nothing relative to the PC is left of the operand: it is a constant now, or gone.
    fn describe_relaxed(&self, section: &SectionContext, field: &Field, reference: &mut Reference) {
        let arch = self.input.object.arch;
        let bytes = section.region.code.from(field.place).bytes;
        reference.pc_relative = false;
        // A load from the GOT may have become the `add` of a low half.
        if field.value.is_some()
            && matches!(arch.read_instruction_field(field.reloc.kind, bytes, field.place), Some(FieldValue::Low(_)))
        {
            return;
        }
        reference.encoding = Encoding::Other;
        let number = self.image.file.number(bytes, 0, field.class.size);
        if field.class.via_got && number.is_some() && number.map(Address) == reference.target {
            reference.encoding = Encoding::Absolute;
            reference.part = Part::Whole;
        } else if field.class.role == Role::High && arch.decoder().is_some_and(|decoder| decoder.padding(bytes) > 0) {
            reference.target = None;
        }
    }
}
