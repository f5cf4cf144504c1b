//! A relocatable object as a source: its relocations say what each operand means.

use std::ops::Range;

use anyhow::Result;
use object::elf::{SHF_WRITE, SHT_REL};

use super::inference::literal_anchors;
use super::source::{Entries, Location, MarkAt, Name, Operand, Piece, Source};
use crate::arch::text::Part;
use crate::arch::{Contents, Encoding, Instruction, Role};
use crate::elf::{Address, Elf, Reloc, SectionIndex, SymbolIndex};
use crate::scan::{Object, Place, Shape, Wanted};

pub struct ObjectSource<'a> {
    object: Object<'a>,
    /// By section.
    relocations: Vec<Vec<Reloc>>,
    /// The addends are in the instructions of a CPU that we cannot decode.
    has_hidden_addends: bool,
}

fn location(place: Place) -> Location {
    Location { section: place.section.0, address: Address(place.offset) }
}

impl<'a> ObjectSource<'a> {
    pub fn new(elf: Elf<'a>) -> Result<ObjectSource<'a>> {
        let object = Object::new(elf)?;
        let relocations = (object.elf.sections())
            .map(|(index, section)| if section.is_loaded() { object.relocations(index) } else { Ok(Vec::new()) })
            .collect::<Result<_>>()?;
        let has_hidden_addends =
            object.arch.decoder().is_none() && object.elf.sections().any(|(_, section)| section.kind == SHT_REL);
        Ok(ObjectSource { object, relocations, has_hidden_addends })
    }

    /// The relocations in a range that stand for an operand.
    fn relocations_in(&self, section: u32, range: Range<Address>) -> impl Iterator<Item = &Reloc> {
        let all = self.relocations.get(section as usize).map_or(&[][..], Vec::as_slice);
        let rest = all[all.partition_point(|reloc| reloc.offset < range.start.0)..].iter();
        rest.take_while(move |reloc| reloc.offset < range.end.0)
            .filter(|reloc| !matches!(self.object.arch.classify(reloc.kind).role, Role::Hint | Role::Subtrahend))
    }

    fn relocation_at(&self, location: Location) -> Option<&Reloc> {
        self.relocations_in(location.section, location.address..location.address + 1).next()
    }

    /// How far the address that the instruction means is from the relocation's symbol plus addend.
    fn bias(&self, reloc: &Reloc, instruction: &Instruction) -> i64 {
        let field = Address(reloc.offset);
        if self.object.arch.decoder().is_some() {
            return self.object.arch.pc_bias(reloc.kind, instruction.end().since(field));
        }
        // The field is still zero, so the target that objdump printed is the PC as this CPU counts it.
        let pc = instruction.reference.map(|reference| reference.target);
        pc.filter(|pc| pc.since(instruction.address) <= 8).map_or(0, |pc| pc.since(field) as i64)
    }

    fn operand(&self, reloc: &Reloc, bias: i64) -> Operand<'a> {
        let (class, meaning) = (self.object.arch.classify(reloc.kind), self.object.meaning(reloc, bias));
        let (symbol, addend, place) = match self.has_hidden_addends {
            true => (reloc.symbol, 0, None),
            false => (meaning.symbol, meaning.addend, meaning.place),
        };
        Operand {
            field: Address(reloc.offset),
            meaning: (symbol != SymbolIndex::NULL).then(|| (Name::Symbol(self.object.symbol_name(symbol)), addend)),
            target: place.map(location),
            part: Part::of(class.role),
            pc_relative: class.pc_relative,
            via_got: class.via_got,
        }
    }

    /// A low half whose symbol only labels its high half means what that half means.
    fn low_half(&self, reloc: &Reloc) -> Option<Operand<'a>> {
        let high = self.relocation_at(location(self.object.target(reloc)?))?;
        Some(Operand { field: Address(reloc.offset), part: Part::Low, ..self.operand(high, 0) })
    }
}

impl<'a> Source<'a> for ObjectSource<'a> {
    fn pieces(&self) -> Vec<Piece<'a>> {
        let (object, mut pieces) = (&self.object, Vec::new());
        for (section, _) in object.elf.sections().filter(|(_, section)| section.is_code()) {
            let (start, section_name) =
                (Location { section: section.0, address: Address(0) }, object.section_name(section));
            let functions = object.outline(section).functions.iter();
            Piece { start, bytes: object.bytes(section), name: None, section_name, ends_section: true }.cut(
                functions.map(|one| (one.offset, one.size, Name::Symbol(object.symbol_name(one.symbol)))),
                &mut pieces,
            );
        }
        pieces
    }

    fn marks(&self) -> Result<Vec<MarkAt>> {
        let mut marks = Vec::new();
        for site in Wanted::default().sites(&self.object)? {
            let Some(start) = site.place.map(location) else { continue };
            marks.push(MarkAt { location: start, is_end: false, name: site.name.to_vec() });
            // Only the link narrows a bracket down to its one access.
            if let Shape::Range { end } | Shape::Access { end, .. } = site.shape {
                marks.push(MarkAt { location: start.with(Address(end)), is_end: true, name: site.name.to_vec() });
            }
        }
        Ok(marks)
    }

    fn runs(&self, piece: &Piece, each: &mut dyn FnMut(Range<Address>, Contents)) {
        let Range { start, end } = piece.range();
        for (run, contents) in self.object.outline(SectionIndex(piece.start.section)).runs(start.0..end.0) {
            each(Address(run.start)..Address(run.end), contents);
        }
    }

    fn operands(&self, piece: &Piece, instructions: &[Instruction], operands: &mut Vec<Operand<'a>>) {
        let anchors = literal_anchors(self.object.arch, piece, instructions);
        for reloc in self.relocations_in(piece.start.section, piece.range()) {
            let (field, class) = (Address(reloc.offset), self.object.arch.classify(reloc.kind));
            let Some((holder, later)) =
                instructions[instructions.partition_point(|one| one.end() <= field)..].split_first()
            else {
                continue;
            };
            let anchor = anchors.iter().find(|anchor| anchor.0 == field && class.pc_relative);
            let bias = anchor.map_or_else(|| self.bias(reloc, holder), |anchor| anchor.1.since(field) as i64);
            let low_half = (class.role == Role::LowOfLabel).then(|| self.low_half(reloc)).flatten();
            let operand = low_half.unwrap_or_else(|| self.operand(reloc, bias));
            operands.push(operand);
            // One relocation covers both halves of a far call.
            let partner =
                later.first().filter(|next| next.reference.is_some_and(|it| it.encoding == Encoding::RiscvHigh));
            operands.extend(partner.map(|next| Operand { field: next.address, ..operand }));
        }
    }

    fn locate(&self, piece: &Piece, address: Address) -> Option<Location> {
        (address.0 <= self.object.bytes(SectionIndex(piece.start.section)).len() as u64)
            .then(|| piece.start.with(address))
    }

    fn name(&self, Location { section, address }: Location) -> Option<(Name<'a>, i64)> {
        let section = SectionIndex(section);
        Some(match self.object.name_of(Place { section, offset: address.0 }) {
            Some((symbol, addend)) => (Name::Symbol(self.object.symbol_name(symbol)), addend),
            None => (Name::Symbol(self.object.section_name(section)), address.0 as i64),
        })
    }

    fn constants(&self, location: Location) -> Option<&'a [u8]> {
        let section = self.object.elf.section(SectionIndex(location.section))?;
        let is_constant = !section.is_code() && !section.flags.contains(SHF_WRITE);
        self.object
            .bytes(SectionIndex(location.section))
            .get(usize::try_from(location.address.0).ok()?..)
            .filter(|_| is_constant)
    }

    fn table_entry(&self, piece: &Piece, table: Location, index: u64, entries: Entries) -> Option<Location> {
        let distance = index * u64::from(entries.size);
        let entry = table.with(table.address + distance);
        let Some(reloc) = self.relocation_at(entry) else {
            let number = self.object.elf.number(
                self.object.bytes(SectionIndex(entry.section)),
                entry.address.0,
                entries.size,
            )?;
            return entries.is_based_in_code.then(|| piece.start.with(entries.target(number)));
        };
        let (class, target) = (self.object.arch.classify(reloc.kind), location(self.object.target(reloc)?));
        let is_entry = class.size == entries.size && self.object.elf.section(SectionIndex(target.section))?.is_code();
        // The code adds the table's address, where the linker subtracts the entry's.
        let excess = if class.pc_relative { distance } else { 0 };
        is_entry.then(|| target.with(Address(target.address.0.wrapping_sub(excess))))
    }
}
