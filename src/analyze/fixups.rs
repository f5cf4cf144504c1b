//! The fixups table: every operand that holds an address or a distance.

use anyhow::Result;

use super::chunk::Chunk;
use super::code::{Decoded, TableEntry};
use super::texts::{self, Meant};
use super::{Linked, Scope};
use crate::arch::text::Part;
use crate::arch::{self, Encoding, FieldValue, Instruction, Reference, RelocClass, Rewrite, Role, sign_extend};
use crate::elf::{Address, Binding, Reloc, SectionIndex};
use crate::map::{Fixup, Text};
use crate::place::{Field, Location, read_fields};
use crate::scan::{Meaning, Place};

fn fields<'f>(scope: &Scope, section: SectionIndex, location: &Location, relocs: &'f [Reloc]) -> Vec<Field<'f>> {
    let mut fields = read_fields(&scope.unit.object, section, scope.linked.image, location, relocs);
    fields.retain(|field| {
        !matches!(field.class.role, Role::Hint | Role::Subtrahend) && !location.is_deleted(field.reloc.offset)
    });
    fields
}

fn encoding_of(class: RelocClass) -> Encoding {
    match (class.role, class.pc_relative, class.size) {
        (Role::Low | Role::LowOfLabel, ..) => Encoding::LowHalf,
        (Role::Word | Role::High, false, _) => Encoding::Absolute,
        (Role::High, true, _) | (Role::Branch, true, 8) => Encoding::RiscvHigh,
        (Role::Word, true, 1) => Encoding::Rel8,
        (Role::Word, true, 4) => Encoding::Rel32,
        (Role::Word, true, 8) => Encoding::Rel64,
        _ => Encoding::Other,
    }
}

impl Scope<'_> {
    /// A global's name is all that its fixup needs, which spares reading the symbol.
    fn meaning(&self, reloc: &Reloc, bias: i64) -> Meaning {
        if self.unit.object.may_be_local(reloc.symbol) || self.unit.name(reloc.symbol).is_none() {
            return self.unit.object.meaning(reloc, bias);
        }
        Meaning { symbol: reloc.symbol, addend: reloc.addend.unwrap_or(0).wrapping_add(bias), place: None }
    }

    /// The address of what a relocation names, where placement knows it.
    fn address_meant(&self, meaning: Meaning) -> Option<Address> {
        let symbol = self.unit.object.elf.symbol(meaning.symbol)?;
        if symbol.binding == Binding::Local {
            return self.address_of(meaning.place?);
        }
        let address = self.linked.placement.global_address(self.unit.name(meaning.symbol)?);
        address.map(|address| address.offset(meaning.addend))
    }

    fn is_in_got(&self, address: Address) -> bool {
        let image = self.linked.image;
        image.sections_at(address).any(|(_, section)| image.elf.section_name(section).starts_with(b".got"))
    }

    fn fixup(&self, field: &Field, meaning: Meaning, target: Option<Address>, chunk: &mut Chunk) -> Fixup {
        Fixup {
            address: field.place,
            target: target.unwrap_or_default(),
            symbol: chunk.symbol(self, meaning.symbol),
            addend: meaning.addend as i32,
            kind: Meant::Relocation(field.reloc.kind).text(),
            size: field.class.size,
            encoding: encoding_of(field.class) as u8,
            part: Part::of(field.class.role) as u8,
            flags: (u8::from(field.class.pc_relative) * Fixup::PC_RELATIVE)
                | (u8::from(target.is_some()) * Fixup::HAS_TARGET),
        }
    }
}

/// What the fixups of one code section have in common.
struct CodeFixups<'c> {
    scope: &'c Scope<'c>,
    section: &'c Decoded<'c>,
    /// Literals that code adds the PC to, with that PC.
    anchors: Vec<(Address, Address)>,
    /// The base of GOT-relative operands, from the last instruction that computed it.
    got: Option<Address>,
}

impl CodeFixups<'_> {
    fn word(&self, field: &Field) -> Option<i64> {
        let raw = self.scope.linked.image.elf.number(
            self.section.code.from(field.place).bytes,
            0,
            field.class.size.max(1),
        )?;
        Some(sign_extend(raw, 8 * u32::from(field.class.size.max(1))))
    }

    fn was_relaxed(&self, field: &Field) -> bool {
        let (object, location) = (&self.scope.unit.object, self.section.location);
        // Bytes before the field are in step with the output's unless the linker deleted some, and then none are
        // needed.
        let shift = (field.reloc.offset - field.place.since(location.address)) as usize;
        let input = object.bytes(self.section.section).get(shift..).unwrap_or_default();
        let section = Rewrite { input, output: self.section.code.bytes, address: location.address };
        location.is_shortened(field.reloc.offset)
            || object.arch.was_relaxed(field.reloc.kind, section, field.place.since(location.address) as usize)
    }

    /// What the field names, and whether it names that thing's GOT slot.
    fn meaning(&self, field: &Field, bias: i64) -> (Meaning, bool) {
        let (object, relocs) = (&self.scope.unit.object, &self.section.relocs);
        if field.class.role != Role::LowOfLabel {
            return (self.scope.meaning(field.reloc, bias), field.class.via_got);
        }
        // The meaning of a low half is that of its high half.
        let high = object.target(field.reloc).and_then(|high| {
            relocs[relocs.partition_point(|reloc| reloc.offset < high.offset)..]
                .iter()
                .find(|reloc| object.arch.classify(reloc.kind).role != Role::Hint)
        });
        let reloc = high.unwrap_or(field.reloc);
        (self.scope.meaning(reloc, bias), object.arch.classify(reloc.kind).via_got)
    }

    fn relocated(&mut self, field: &Field, instruction: Option<&Instruction>, chunk: &mut Chunk) -> Fixup {
        let (scope, arch, role) = (self.scope, self.scope.unit.object.arch, field.class.role);
        let is_here = |(one, reference): &(&Instruction, Reference)| {
            reference.size > 0
                && (one.address + reference.offset.into()).0.abs_diff(field.place.0) <= 1
                && (field.class.pc_relative || role == Role::Low)
        };
        let decoded = instruction.and_then(|one| Some((one, one.reference?))).filter(is_here);
        let anchor =
            self.anchors.binary_search_by_key(&field.place, |anchor| anchor.0).ok().map(|index| self.anchors[index].1);
        let bias = match (decoded, instruction, anchor) {
            (Some((one, reference)), ..) => arch.pc_bias(field.reloc.kind, u64::from(one.size - reference.offset)),
            (_, Some(_), _) => arch.pc_bias(field.reloc.kind, 4),
            (_, None, Some(anchor)) if field.class.pc_relative => anchor.since(field.place) as i64,
            _ => 0,
        };
        let (meaning, names_slot) = self.meaning(field, bias);
        // A call that is no branch any more was part of a thread-local access.
        let is_gone = instruction.is_some()
            && decoded.is_none()
            && field.value.is_none()
            && field.class.pc_relative
            && matches!(role, Role::Branch | Role::Word);
        let relaxed = is_gone || instruction.is_some() && self.was_relaxed(field);
        if field.class.pc_relative
            && role == Role::Other
            && scope.unit.object.symbol_name(field.reloc.symbol) == b"_GLOBAL_OFFSET_TABLE_"
        {
            self.got =
                self.word(field).map(|word| field.place.offset(word.wrapping_sub(field.reloc.addend.unwrap_or(0))));
        }
        let read = match (decoded, anchor) {
            (Some((_, reference)), _) if reference.encoding != Encoding::A64Page => Some(reference.target),
            (_, Some(anchor)) if field.class.pc_relative => self.word(field).map(|word| anchor.offset(word)),
            _ if role == Role::FromGot && !relaxed => {
                self.got.zip(self.word(field)).map(|(got, word)| got.offset(word))
            }
            _ => field.value,
        };
        let via_got = names_slot && read.map_or(!relaxed, |read| scope.is_in_got(read));
        let target =
            read.or_else(|| scope.address_meant(meaning).filter(|_| !via_got && !is_gone && role != Role::ThreadLocal));
        let mut fixup = scope.fixup(field, meaning, target, chunk);
        if let Some((one, reference)) = decoded {
            (fixup.address, fixup.size, fixup.encoding) =
                (one.address + reference.offset.into(), reference.size, reference.encoding as u8);
            fixup.flags |= Fixup::PC_RELATIVE;
        } else if relaxed && role != Role::LowOfLabel {
            // Nothing relative to the PC is left: the operand is a constant now, or gone.
            (fixup.encoding, fixup.flags) = (Encoding::Other as u8, fixup.flags & !Fixup::PC_RELATIVE);
        }
        fixup.flags |=
            (u8::from(via_got) * Fixup::VIA_GOT) | (u8::from(relaxed || names_slot && !via_got) * Fixup::RELAXED);
        fixup
    }

    /// For a field in a plain instruction, or in data among the code.
    fn add_in_plain_code(&mut self, field: &Field, chunk: &mut Chunk) {
        let fixup = self.relocated(field, self.section.plain_over(field.place).as_ref(), chunk);
        chunk.fixups.push(fixup);
    }

    #[inline]
    fn add_resolved_by_assembler(&self, instruction: &Instruction, chunk: &mut Chunk) {
        let Some(reference) = instruction.reference.filter(|reference| reference.size > 0) else { return };
        let functions = chunk.functions_of(self.section);
        let functions = &functions[..functions.partition_point(|function| function.address <= reference.target)];
        let home = functions.last().filter(|function| reference.target.since(function.address) <= function.size);
        let fixup = Fixup {
            address: instruction.address + reference.offset.into(),
            target: reference.target,
            symbol: home.map_or(Text::default(), |function| function.name),
            addend: home.map_or(0, |function| reference.target.since(function.address) as i32),
            kind: Meant::Encoding(reference.encoding).text(),
            size: reference.size,
            encoding: reference.encoding as u8,
            part: Part::Whole as u8,
            flags: Fixup::PC_RELATIVE | Fixup::HAS_TARGET | Fixup::BY_ASSEMBLER,
        };
        chunk.fixups.push(fixup);
    }
}

pub(super) fn add_for_code(scope: &Scope, section: &Decoded, chunk: &mut Chunk) {
    let anchors = scope.decoder.literal_anchors(section.code, &section.notable);
    let (mut work, first) = (CodeFixups { scope, section, anchors, got: None }, chunk.fixups.len());
    let fields = fields(scope, section.section, section.location, &section.relocs);
    let mut ahead = &fields[..];
    for instruction in &section.notable {
        let mut is_relocated = false;
        while let [field, rest @ ..] = ahead
            && field.place < instruction.end()
        {
            ahead = rest;
            if field.place < instruction.address {
                work.add_in_plain_code(field, chunk);
                continue;
            }
            let fixup = work.relocated(field, Some(instruction), chunk);
            // An x86 instruction can have a relocated constant beside a displacement that the assembler resolved.
            let is_beside =
                instruction.reference.is_some_and(|own| instruction.address + own.offset.into() < fixup.address);
            if is_beside && !is_relocated {
                work.add_resolved_by_assembler(instruction, chunk);
            }
            is_relocated = true;
            chunk.fixups.push(fixup);
        }
        if !is_relocated {
            work.add_resolved_by_assembler(instruction, chunk);
        }
    }
    ahead.iter().for_each(|field| work.add_in_plain_code(field, chunk));
    // Relaxation can move a field by a byte.
    if !chunk.fixups[first..].is_sorted_by_key(|fixup| fixup.address) {
        chunk.fixups[first..].sort_by_key(|fixup| fixup.address);
    }
}

/// Adds the entries of a data section that point into code. `table_entries` are sorted.
pub(super) fn add_for_data(
    scope: &Scope,
    section: SectionIndex,
    location: &Location,
    table_entries: &[TableEntry],
    chunk: &mut Chunk,
) -> Result<()> {
    let (object, image) = (&scope.unit.object, scope.linked.image);
    if image.elf.section(location.output).is_some_and(|output| output.is_initializer_array()) {
        return Ok(());
    }
    let mut relocs = object.relocations(section)?;
    // Most of what data points at is other data, which the symbol's section shows without naming it.
    let home = |reloc: &Reloc| object.elf.symbol(reloc.symbol)?.section;
    relocs.retain(|reloc| home(reloc).is_none_or(|home| scope.is_code(home)));
    let mut table_entries = &table_entries[table_entries.partition_point(|entry| entry.0.section < section)..];
    for field in fields(scope, section, location, &relocs) {
        let here = Place { section, offset: field.reloc.offset };
        table_entries = &table_entries[table_entries.iter().take_while(|entry| entry.0 < here).count()..];
        let entry = table_entries.first().filter(|entry| entry.0 == here).map(|entry| &entry.1);
        let bias = entry
            .zip(object.target(field.reloc))
            .map_or(0, |(entry, raw): (&Place, Place)| entry.offset.wrapping_sub(raw.offset) as i64);
        let meaning = scope.meaning(field.reloc, bias);
        let target = field
            .value
            .map(|value| Address(value.offset(bias).0 & !object.arch.mode_bit()))
            .or_else(|| scope.address_meant(meaning));
        if target.is_some_and(|target| image.code_sections().any(|(_, code)| code.contains(target))) {
            let fixup = scope.fixup(&field, meaning, target, chunk);
            chunk.fixups.push(fixup);
        }
    }
    Ok(())
}

/// `.init_array` and its kin have no symbols and linkers reorder them, so they are read from the output alone.
/// `chunks` are sorted by address.
pub(super) fn of_initializer_arrays(linked: Linked, chunks: &[Chunk]) -> Vec<Chunk> {
    let (image, arch, size) = (linked.image, arch::of(&linked.image.elf), linked.image.elf.pointer_size());
    let Some(kind) = arch.pointer_relocation(size) else { return Vec::new() };
    let name_at = |address: Address| {
        let functions = chunks[..chunks.partition_point(|chunk| chunk.address <= address)].iter().rev();
        let mut functions =
            functions.flat_map(|chunk| chunk.functions.iter().rev()).skip_while(|one| one.address > address);
        functions.next().filter(|function| function.address == address && texts::is_shared(function.name))
    };
    let entry = |address: Address| {
        let FieldValue::Whole(target) = arch.read_back(image, kind, image.bytes_from(address)?, address)? else {
            return None;
        };
        let target = Address(target.0 & !arch.mode_bit());
        let (symbol, kind) =
            (name_at(target).map_or(Text::default(), |function| function.name), Meant::Relocation(kind).text());
        let fixup = Fixup {
            address,
            target,
            symbol,
            kind,
            size,
            encoding: Encoding::Absolute as u8,
            flags: Fixup::HAS_TARGET,
            ..Fixup::default()
        };
        image.code_sections().any(|(_, code)| code.contains(target)).then_some(fixup)
    };
    let arrays = image.loaded.iter().filter(|(_, section)| section.is_initializer_array());
    let chunk = |(_, array): &(SectionIndex, crate::elf::Section)| {
        let fixups = (0..array.size).step_by(size.into()).filter_map(|offset| entry(array.address + offset)).collect();
        let mut chunk = Chunk::at(array.address);
        chunk.fixups = fixups;
        chunk
    };
    arrays.map(chunk).collect()
}
