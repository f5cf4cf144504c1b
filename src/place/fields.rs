//! Relocated fields, read back from the output: what they point at, and whether that is what they should.

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::{Fate, Location, Placer, Refusal, SectionId, Unit, gaps};
use crate::arch::{FieldValue, RelocClass, Role};
use crate::elf::{Address, Binding, Image, Reloc, SectionIndex, SymbolIndex, SymbolKind};
use crate::scan::Object;

/// One relocation of a placed section.
pub struct Field<'f> {
    pub reloc: &'f Reloc,
    pub class: RelocClass,
    pub place: Address,
    /// The value of symbol plus addend that the linker used, where it can be read. Both halves of a pair get the whole.
    pub value: Option<Address>,
}

/// Reads each of a placed section's `relocs` back from the output.
pub fn read_fields<'f>(
    object: &Object,
    section: SectionIndex,
    image: &Image,
    location: &Location,
    relocs: &'f [Reloc],
) -> Vec<Field<'f>> {
    let linked = image.section_bytes(location.output, location.address).unwrap_or_default();
    let (mut halves, mut sequence_end) = (Vec::new(), 0);
    let read = |(number, reloc): (usize, &'f Reloc)| {
        let (class, place) = (object.arch.classify(reloc.kind), location.address_of(reloc.offset));
        // Relaxing a thread-local access overwrites the call that follows it, relocated field and all.
        let is_there = reloc.offset >= sequence_end && !location.is_deleted(reloc.offset);
        if class.role == Role::ThreadLocal {
            sequence_end = object.arch.rewritable(reloc, object.bytes(section)).end;
        }
        let bytes = linked.get(place.since(location.address) as usize..).filter(|_| is_there);
        let operand = bytes.and_then(|bytes| object.arch.read_back(image, reloc.kind, bytes, place));
        if matches!(class.role, Role::High | Role::Low | Role::LowOfLabel) {
            halves.push((number, operand));
        }
        let value = if let Some(FieldValue::Whole(whole)) = operand { Some(whole) } else { None };
        Field { reloc, class, place, value }
    };
    let mut fields: Vec<Field> = relocs.iter().enumerate().map(read).collect();
    if !halves.is_empty() {
        join_halves(object, &halves, &mut fields);
    }
    fields
}

/// Gives a value to the fields in `halves`, which holds their numbers and what was read there.
fn join_halves(object: &Object, halves: &[(usize, Option<FieldValue>)], fields: &mut [Field]) {
    // Halves belong together when they name the same thing, or when one names the other's label.
    let key = |Field { reloc, class, .. }: &Field| match class.role {
        Role::LowOfLabel => object.target(reloc).map(|high| (SymbolIndex::NULL, high.offset as i64, false)),
        Role::High if class.pc_relative && object.arch.pairs_by_label() => {
            Some((SymbolIndex::NULL, reloc.offset as i64, false))
        }
        _ => Some((reloc.symbol, reloc.addend.unwrap_or(0), class.via_got)),
    };
    let mut pairs: HashMap<_, (Option<Address>, Option<i64>)> = HashMap::default();
    for (key, operand) in halves.iter().filter_map(|(number, operand)| key(&fields[*number]).zip(*operand)) {
        let pair = pairs.entry(key).or_default();
        match operand {
            FieldValue::High(high) => pair.0 = Some(high),
            FieldValue::Low(low) => pair.1 = Some(low),
            FieldValue::Whole(whole) => {
                *pair = (pair.0.or(Some(Address(whole.0 & !0xfff))), Some(whole.0 as i64 & 0xfff))
            }
        }
    }
    for (number, operand) in halves {
        let field = &mut fields[*number];
        let (high, low) = key(field).and_then(|key| pairs.get(&key).copied()).unwrap_or_default();
        field.value = match *operand {
            Some(FieldValue::Whole(address)) => Some(address),
            Some(FieldValue::High(high)) => low.map(|low| high.offset(low)),
            Some(FieldValue::Low(low)) => high.map(|high| high.offset(low)),
            None => high.zip(low).map(|(high, low)| high.offset(low)),
        };
    }
}

impl Placer<'_, '_> {
    /// Bytes alone cannot tell a section from one that differs only in what it refers to.
    pub(super) fn check_marked_fields(&mut self) -> Result<()> {
        let agrees =
            |id: &SectionId| self.result.location(*id).map_or(Ok(true), |location| self.fields_agree(*id, location));
        let verdicts: Vec<bool> = self.goal.marked.par_iter().map(agrees).collect::<Result<_>>()?;
        for (id, _) in self.goal.marked.iter().zip(verdicts).filter(|(_, agrees)| !agrees) {
            self.result.set(*id, Fate::Refused(Refusal::OtherTargets));
        }
        Ok(())
    }

    /// False if, with the section at `location`, some field would surely miss its target.
    pub(super) fn fields_agree(&self, id: SectionId, location: &Location) -> Result<bool> {
        let Some(unit) = self.index.unit(id.object) else { return Ok(true) };
        let (object, relocs) = (&unit.object, unit.object.relocations(id.section)?);
        let contradicts = |Field { reloc, class, value: found, .. }: Field| {
            // Zero is what a linker leaves for the loader, in formats of dynamic relocation that we do not read.
            let found = found.filter(|found| found.0 != 0 && !class.via_got && class.role != Role::LowOfLabel)?;
            let expected = self.expected_target(unit, id, location, reloc)?;
            let narrow = u64::MAX >> (64 - 8 * u32::from(class.size.max(4).min(object.elf.pointer_size())));
            let differs = found.since(expected) & narrow > object.arch.mode_bit();
            Some(differs && !self.is_stub(found.offset(object.arch.pc_bias(reloc.kind, 4)), class.role))
        };
        let fields = read_fields(object, id.section, self.image, location, &relocs);
        Ok(!fields.into_iter().any(|field| contradicts(field) == Some(true)))
    }

    fn expected_target(&self, unit: &Unit, id: SectionId, location: &Location, reloc: &Reloc) -> Option<Address> {
        let (symbol, addend) = (unit.object.elf.symbol(reloc.symbol)?, reloc.addend?);
        if symbol.binding != Binding::Local {
            return self.result.global_address(unit.name(reloc.symbol)?).map(|address| address.offset(addend));
        }
        let target = SectionId { section: symbol.section.filter(|_| symbol.kind != SymbolKind::Resolver)?, ..id };
        let home =
            if target == id { location } else { self.result.location(target).filter(|home| !home.one_of_copies)? };
        let offset = unit.object.arch.symbol_offset(&symbol);
        // Linkers differ on whether deleted bytes count against an addend.
        let moves = home.address_of(offset).offset(addend) != home.address_of(offset.saturating_add_signed(addend))
            && addend > 0;
        (!moves).then(|| home.address_of(offset).offset(addend))
    }

    fn is_stub(&self, address: Address, role: Role) -> bool {
        let mut holders = self.image.sections_at(address);
        holders.any(|(output, section)| {
            self.image.is_plt(section)
                || role == Role::Branch && gaps::thunk_length(self.image, *output, address).is_some()
        })
    }
}
