//! The references that no input's relocation describes, since the linker made them. All are read from the output.
//!
//! | Where | What leads to code |
//! |---|---|
//! | The ELF header and `.dynamic` | The entry point, `DT_INIT` and `DT_FINI` |
//! | `.dynsym` | Each exported function's value |
//! | Dynamic relocations | The word that the loader adjusts, and the addend from which it does so |
//! | The GOT | Each slot that holds a function's address |
//! | `.init_array` and its kin | Each entry. Inputs declare them, but the linker sorts and reverses them |
//! | Unwind tables | Each entry's start, the search table, and a personality routine |
//! | PLTs and thunks | Each operand |

use std::ops::Range;

use object::elf::{self, RelocationType};

use super::image::LoadedImage;
use super::reference::{LinkerTable, ReferenceOrigin, UnnamedReference};
use super::stubs::{self, StubTarget};
use crate::arch::text::Part;
use crate::arch::{Addressing, Code, Encoding, sign_extend};
use crate::format::elf::unwind::{self, PointerField, PointerForm};
use crate::format::elf::{Packing, packed};
use crate::format::{Address, Binary, FileKind, FileOffset, Reloc, Section, SectionIndex, SymbolKind, is_got};

/// Sorted by field. `stubs` are the ranges of code that the linker wrote.
pub fn references(loaded: &LoadedImage, stubs: &[Range<Address>]) -> Vec<UnnamedReference> {
    let code = loaded.sections.iter().filter(|section| section.is_code).map(|section| section.range.clone());
    // Room that is never touched costs nothing, and growing would copy tens of megabytes.
    let expected = 2 * (loaded.image.dynamic_relocations().all().len() + loaded.unwind_entries().len());
    let mut finder = Finder { loaded, code: code.collect(), found: Vec::with_capacity(expected) };
    finder.add_entry_point();
    for (index, section) in &loaded.image.loaded {
        let name = loaded.image.file.section_name(section);
        match section.elf_type() {
            elf::SHT_DYNAMIC => finder.add_dynamic_entries(section),
            elf::SHT_DYNSYM => finder.add_exports(section),
            _ if section.is_initializer_array() || matches!(name, b".ctors" | b".dtors") => {
                finder.add_initializers(section)
            }
            _ if is_got(name) && loaded.image.file.kind() == FileKind::FixedImage => finder.add_got_slots(section),
            _ if name == b".eh_frame_hdr" => finder.add_unwind_index(section),
            _ if name == b".eh_frame" => finder.add_personalities(*index, section),
            _ => {}
        }
    }
    for (index, section) in &loaded.image.loaded {
        match Packing::of(&loaded.image.file, section) {
            Some(Packing::Plain { has_addends }) => finder.add_plain_relocations(*index, section, has_addends),
            Some(Packing::Android { has_addends }) => finder.add_android_relocations(*index, section, has_addends),
            Some(Packing::Relr { .. }) | None => {}
        }
    }
    finder.add_adjusted_words();
    for entry in loaded.unwind_entries() {
        finder.add_unwind_pointer(entry.start_field, entry.range.start, LinkerTable::Unwind);
    }
    for range in stubs {
        finder.add_stubs(range);
    }
    // The sort is stable, so of two descriptions of one field, the one that was found first stays.
    finder.found.sort_by_key(|reference| reference.field);
    finder.found.dedup_by_key(|reference| reference.field);
    finder.found
}

struct Finder<'f> {
    loaded: &'f LoadedImage<'f>,
    code: Vec<Range<Address>>,
    found: Vec<UnnamedReference>,
}

impl Finder<'_> {
    fn file(&self) -> &Binary<'_> {
        &self.loaded.image.file
    }

    fn word_size(&self) -> u64 {
        self.file().pointer_size().into()
    }

    /// The word that is in the file, whatever the loader does to it.
    fn word_at(&self, field: Address) -> Option<u64> {
        self.file().number(self.loaded.image.bytes_from(field)?, 0, self.file().pointer_size())
    }

    fn leads_to_code(&self, pointer: Address) -> bool {
        let target = self.loaded.arch.code_address(pointer);
        self.code.iter().any(|code| code.contains(&target))
    }

    /// Adds a reference if it leads to code.
    fn add(&mut self, mut reference: UnnamedReference) {
        reference.target = self.loaded.arch.code_address(reference.target);
        if self.leads_to_code(reference.target) {
            self.found.push(reference);
        }
    }

    fn add_pointer(&mut self, field: Address, pointer: Option<u64>, origin: ReferenceOrigin) {
        let Some(target) = pointer.map(Address) else { return };
        self.add(UnnamedReference::new(field, self.file().pointer_size(), Encoding::Absolute, origin, target));
    }

    fn add_word(&mut self, field: Address, origin: ReferenceOrigin) {
        self.add_pointer(field, self.word_at(field), origin);
    }

    /// The header has an address only where a segment holds it.
    fn add_entry_point(&mut self) {
        const ENTRY_OFFSET: u64 = 24;
        let mut loads = self.loaded.image.loads();
        if let Some(first) = loads.find(|segment| segment.offset == FileOffset(0) && segment.file_size > ENTRY_OFFSET)
            && self.file().entry() != Address(0)
        {
            self.add_word(first.address + ENTRY_OFFSET, ReferenceOrigin::Linker(LinkerTable::Entry));
        }
    }

    fn add_dynamic_entries(&mut self, section: &Section) {
        for entry in entries(section, 2 * self.word_size()) {
            let tag = self.word_at(entry);
            if tag == Some(elf::DT_INIT.0 as u64) || tag == Some(elf::DT_FINI.0 as u64) {
                self.add_word(entry + self.word_size(), ReferenceOrigin::Linker(LinkerTable::Dynamic));
            }
        }
    }

    fn add_exports(&mut self, section: &Section) {
        let Ok(dynamic) = Binary::parse_dynamic(self.loaded.image.file.data) else { return };
        for (index, symbol) in dynamic.symbols() {
            if symbol.names_a_place() && symbol.kind != SymbolKind::ThreadLocal && symbol.section.is_some() {
                let field = section.address + dynamic.symbol_value_offset(index);
                self.add_pointer(field, Some(symbol.value), ReferenceOrigin::Linker(LinkerTable::Export));
            }
        }
    }

    fn add_initializers(&mut self, section: &Section) {
        let size = self.file().pointer_size();
        let dynamic = self.loaded.image.dynamic_relocations();
        let Some(kind) = self.loaded.arch.pointer_relocation(size) else { return };
        for entry in entries(section, size.into()) {
            let is_signed = dynamic.at(entry).is_some_and(|reloc| self.loaded.arch.signs_pointer(reloc.kind));
            if is_signed || dynamic.is_signed_in_place(entry) {
                continue;
            }
            self.add_pointer(entry, self.loaded.number_at(entry, size), ReferenceOrigin::Relocation(kind));
        }
    }

    /// In a position-independent file, each slot that holds an address has a dynamic relocation instead.
    fn add_got_slots(&mut self, section: &Section) {
        for slot in entries(section, self.word_size()) {
            self.add_word(slot, ReferenceOrigin::Linker(LinkerTable::Got));
        }
    }

    /// The pointer that a dynamic relocation hands to the program, if it is one into this file.
    fn pointer_of(&self, reloc: &Reloc) -> Option<u64> {
        let arch = self.loaded.arch;
        if !arch.is_relative(reloc.kind) && !arch.calls_resolver(reloc.kind) {
            return None;
        }
        reloc.addend.map(|addend| addend as u64).or_else(|| self.word_at(Address(reloc.offset)))
    }

    /// An entry's offset leads to code where the loader has to write into the code itself.
    fn add_plain_relocations(&mut self, index: SectionIndex, section: &Section, has_addends: bool) {
        let word_size = self.word_size();
        let entry_size = word_size * if has_addends { 3 } else { 2 };
        let relocs = self.file().relocations(index).unwrap_or_default();
        for (entry, reloc) in entries(section, entry_size).zip(relocs) {
            let origin = ReferenceOrigin::Dynamic(reloc.kind);
            if reloc.kind != RelocationType(0) {
                self.add_pointer(entry, Some(reloc.offset), origin);
            }
            if has_addends {
                self.add_pointer(entry + 2 * word_size, self.pointer_of(&reloc), origin);
            }
        }
    }

    /// Each number counts from the one before and has no fixed length, so no encoding of ours can rewrite it.
    fn add_android_relocations(&mut self, index: SectionIndex, section: &Section, has_addends: bool) {
        let file = &self.loaded.image.file;
        packed::read_android(file, file.contents(index).unwrap_or_default(), has_addends, |entry| {
            let origin = ReferenceOrigin::Dynamic(entry.reloc.kind);
            let fields =
                [(entry.offset_field, Some(entry.reloc.offset)), (entry.addend_field, self.pointer_of(&entry.reloc))];
            for (field, pointer) in fields {
                if let Some(target) = pointer.map(Address)
                    && !field.is_empty()
                {
                    let address = section.address + field.start as u64;
                    self.add(UnnamedReference::new(address, field.len() as u8, Encoding::Other, origin, target));
                }
            }
        });
    }

    /// The words that the loader adjusts, by a relocation in any packing.
    fn add_adjusted_words(&mut self) {
        let LoadedImage { arch, image, .. } = *self.loaded;
        let dynamic = image.dynamic_relocations();
        for reloc in dynamic.all().iter().filter(|reloc| reloc.addend.is_none() || arch.is_relative(reloc.kind)) {
            let origin = ReferenceOrigin::Dynamic(reloc.kind);
            self.add_adjusted_word(
                Address(reloc.offset),
                self.pointer_of(reloc),
                origin,
                arch.signs_pointer(reloc.kind),
            );
        }
        for place in dynamic.relr_places() {
            let pointer = self.word_at(place).and_then(|stored| arch.loaded_pointer(image, place, stored));
            let origin = ReferenceOrigin::Linker(LinkerTable::Relr);
            self.add_adjusted_word(place, pointer, origin, dynamic.is_signed_in_place(place));
        }
    }

    fn add_adjusted_word(&mut self, place: Address, pointer: Option<u64>, origin: ReferenceOrigin, is_signed: bool) {
        let Some(target) = pointer.map(Address).filter(|target| self.leads_to_code(*target)) else { return };
        let encoding = if is_signed { Encoding::Other } else { Encoding::Absolute };
        let origin = self.origin_of_word(place, origin);
        self.add(UnnamedReference::new(place, self.file().pointer_size(), encoding, origin, target));
    }

    fn origin_of_word(&self, place: Address, otherwise: ReferenceOrigin) -> ReferenceOrigin {
        let is_in_got = self.loaded.section_at(place).is_some_and(|section| is_got(section.name));
        if is_in_got { ReferenceOrigin::Linker(LinkerTable::Got) } else { otherwise }
    }

    fn add_unwind_pointer(&mut self, field: PointerField, target: Address, kind: LinkerTable) {
        let encoding = match (field.form, field.size) {
            (PointerForm::Absolute, _) => Encoding::Absolute,
            (PointerForm::Relative, 4) => Encoding::Rel32,
            (PointerForm::Relative, 8) => Encoding::Rel64,
            (PointerForm::Relative31, _) => Encoding::Rel31,
            _ => Encoding::Other,
        };
        self.add(UnnamedReference::new(field.address, field.size, encoding, ReferenceOrigin::Linker(kind), target));
    }

    fn add_personalities(&mut self, index: SectionIndex, section: &Section) {
        let bytes = self.file().contents(index).unwrap_or_default();
        for (field, routine) in unwind::personalities(self.file(), bytes, section.address) {
            self.add_unwind_pointer(field, routine, LinkerTable::Personality);
        }
    }

    fn add_unwind_index(&mut self, section: &Section) {
        let bytes = self.loaded.image.bytes_from(section.address).unwrap_or_default();
        for offset in unwind::index_rows(self.file(), bytes).step_by(unwind::INDEX_ROW_SIZE) {
            let Some(distance) = self.file().number(bytes, offset as u64, 4) else { break };
            let target = section.address.offset(sign_extend(distance, 32));
            let field = section.address + offset as u64;
            let origin = ReferenceOrigin::Linker(LinkerTable::UnwindIndex);
            self.add(UnnamedReference::new(field, 4, Encoding::TableEntry, origin, target));
        }
    }

    /// A stub's operands are listed wherever they lead, as those of any other code are.
    fn add_stubs(&mut self, range: &Range<Address>) {
        let loaded = self.loaded;
        let (Some(decoder), Some(memory)) = (loaded.arch.decoder(), loaded.memory(range.start)) else { return };
        let code = Code::new(memory.bytes, range.start).slice(range);
        let origin =
            ReferenceOrigin::Linker(if loaded.is_stub(range.start) { LinkerTable::Plt } else { LinkerTable::Thunk });
        let addressing = Addressing { got: loaded.got(), is_fixed: self.file().kind() == FileKind::FixedImage };
        for stub in stubs::all_in(loaded, code) {
            let first = self.found.len();
            let run = decoder.instructions(code.slice(&(stub.range.start..stub.end_of_code)).in_set(stub.set));
            for operand in decoder.implied_operands(code, &run, addressing) {
                let reference =
                    UnnamedReference::new(operand.field, operand.size, operand.encoding, origin, operand.target);
                self.found.push(UnnamedReference { part: operand.part, ..reference });
            }
            for instruction in &run {
                let Some(operand) = instruction.operand else { continue };
                let part = if operand.is_high_half() { Part::High } else { Part::Whole };
                let reference =
                    UnnamedReference::new(instruction.field(), operand.size, operand.encoding, origin, operand.target);
                self.found.push(UnnamedReference { part, ..reference });
            }
            // Some stubs add up their target from constants that no encoding of ours describes.
            let (StubTarget::Slot(goal) | StubTarget::Code(goal)) = stub.goal;
            if self.found[first..].iter().all(|reference| reference.target != goal) {
                let mut literals = entries_of(stub.end_of_code..stub.range.end, 4);
                let reference = match literals.find(|field| self.leads_to(*field, goal)) {
                    Some(literal) => {
                        UnnamedReference::new(literal, self.file().pointer_size(), Encoding::Absolute, origin, goal)
                    }
                    None => UnnamedReference {
                        pc_relative: true,
                        ..UnnamedReference::new(stub.range.start, 4, Encoding::Other, origin, goal)
                    },
                };
                self.found.insert(first, reference);
            }
        }
    }

    fn leads_to(&self, field: Address, target: Address) -> bool {
        self.word_at(field).is_some_and(|word| self.loaded.arch.code_address(Address(word)) == target)
    }
}

fn entries(section: &Section, size: u64) -> impl Iterator<Item = Address> + use<> {
    let length = if section.has_bytes() { section.size } else { 0 };
    entries_of(section.address..section.address + length, size)
}

fn entries_of(range: Range<Address>, size: u64) -> impl Iterator<Item = Address> {
    (0..range.end.since(range.start) / size).map(move |index| range.start + index * size)
}
