//! An object that has not been linked.
//!
//! Its sections all start at 0, and its operands are blank. So each section gets an address of its own, and
//! relocations are applied as things are read: the model then sees what it would see in a program.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use object::Endian;
use object::elf::SHT_REL;

use super::address_map;
use super::input::{InputObject, high_half_or_self, table_bias};
use super::linkage::{Lead, Linkage, Route, functions_named};
use super::name::{Name, Symbolic};
use super::reference::{Reference, TableExtent};
use super::region::{FunctionBounds, Position, Region};
use super::source::{CompilerBlock, Destination, Labels, Memory, Source};
use crate::arch::{Arch, Code, Helper, Instruction, RelativeOperand, Role, Step, Sum};
use crate::code::instructions::Instructions;
use crate::format::elf::unwind::{self, LandingPads, Loaded, UnwindEntry};
use crate::format::{Address, Binary, Binding, GOT_SYMBOL, Reloc, SectionIndex, Symbol, SymbolIndex};
use crate::inputs::{Object, Place};

/// Well above the numbers that code holds for other reasons.
pub const FIRST_OBJECT_ADDRESS: Address = Address(0x1000_0000);
/// Keeps the end of one section apart from the start of the next, and each aligned for literals.
const SECTION_SPACING: u64 = 16;
/// The addresses must suit a 32-bit CPU, and distances of 32 bits.
const LAST_ADDRESS: Address = Address(0x7fff_ffff);
/// Only the file's own bytes are ever read, so a huge `.bss` needs no more room than this.
const MOST_ROOM_WITHOUT_BYTES: u64 = 1 << 20;

pub struct ObjectSource<'a> {
    input: InputObject<'a>,
    /// The sections that a program would load, by address.
    sections: Vec<(Range<Address>, SectionIndex)>,
    /// From here on, each symbol has an address that stands for wherever it, or its GOT slot, will be.
    outside: Address,
    /// By section.
    relocated: Vec<OnceLock<Vec<u8>>>,
    helpers: Vec<(Address, Helper)>,
    unwind_entries: OnceLock<Vec<UnwindEntry>>,
    landing_pads: OnceLock<LandingPads>,
    compiler_blocks: HashMap<Address, Vec<CompilerBlock>>,
    /// The addends are in the instructions of a CPU that we cannot decode.
    has_hidden_addends: bool,
}

impl<'a> ObjectSource<'a> {
    /// Lays the sections out from `start` on.
    pub fn new(object: &'a Object<'a>, start: Address) -> Result<ObjectSource<'a>> {
        let mut positions = vec![None; object.file.section_count() as usize];
        let mut sections = Vec::new();
        let mut next = start;
        for (index, section) in object.file.sections().filter(|(_, section)| section.is_loaded()) {
            let size = if section.has_bytes() { section.size } else { section.size.min(MOST_ROOM_WITHOUT_BYTES) };
            positions[index.index()] = Some(Position::At(next));
            sections.push((next..next + size, index));
            next = next + size.next_multiple_of(SECTION_SPACING) + SECTION_SPACING;
            ensure!(next < LAST_ADDRESS, "too large to read unlinked; name fewer objects, or the linked file");
        }
        let mut source = ObjectSource {
            input: InputObject::new(object, positions),
            sections,
            outside: next,
            relocated: object.file.section_indices().map(|_| OnceLock::new()).collect(),
            helpers: Vec::new(),
            unwind_entries: OnceLock::new(),
            landing_pads: OnceLock::new(),
            compiler_blocks: HashMap::default(),
            has_hidden_addends: object.arch.decoder().is_none()
                && object.file.sections().any(|(_, section)| section.elf_type() == SHT_REL),
        };
        for (index, symbol) in object.file.symbols() {
            if let Some(helper) = source.decoder().helper(object.file.symbol_name(&symbol)) {
                source.helpers.push((source.symbol_address(index), helper));
            }
        }
        source.helpers.sort_by_key(|(address, _)| *address);
        Ok(source)
    }

    /// Reads the blocks that the compiler recorded, if it did.
    pub fn use_compiler_blocks(&mut self) -> Result<()> {
        self.compiler_blocks = address_map::read(&self.input)?;
        Ok(())
    }

    pub fn object(&self) -> &'a Object<'a> {
        self.input.object
    }

    /// Where another object's addresses can start.
    pub fn end(&self) -> Address {
        let symbols = 2 * u64::from(self.object().file.symbol_count());
        self.outside + symbols.next_multiple_of(SECTION_SPACING) + SECTION_SPACING
    }

    pub fn sections(&self) -> &[(Range<Address>, SectionIndex)] {
        &self.sections
    }

    pub fn address_of(&self, place: Place) -> Option<Address> {
        self.input.address_of(place)
    }

    /// Absent if the section is not one that a program loads.
    pub fn position(&self, section: SectionIndex) -> Option<Position<'a>> {
        self.input.position(section)
    }

    pub fn regions(&self) -> Result<Vec<Region<'a>>> {
        let object = self.object();
        let code = self.sections.iter().filter(|(range, section)| object.is_code(*section) && !range.is_empty());
        code.map(|(range, section)| {
            self.input.region(*section, Position::At(range.start), Code::new(object.bytes(*section), range.start))
        })
        .collect()
    }

    /// The entries of a data section that point into this object's code. `tables` are sorted.
    pub fn data_references(&self, section: SectionIndex, tables: &[TableExtent]) -> Result<Vec<Reference<'a>>> {
        let object = self.object();
        let mut references = Vec::new();
        for reloc in self.input.relocs_that_may_lead_to_code(section)? {
            let class = object.arch.classify(reloc.kind);
            let Some(field) = self.address_of(Place { section, offset: reloc.offset }) else { continue };
            let meaning = object.meaning(&reloc, table_bias(tables, field, class));
            if let Some(place) = meaning.place
                && class.role != Role::Subtrahend
            {
                let target = self.address_of(place).map(|target| object.arch.code_address(target));
                references.push(Reference { target, ..self.input.reference(&reloc, class, field, meaning) });
            }
        }
        Ok(references)
    }

    fn place_at(&self, address: Address) -> Option<Place> {
        let (range, section) =
            self.sections[..self.sections.partition_point(|(range, _)| range.start <= address)].last()?;
        (address <= range.end).then_some(Place { section: *section, offset: address.since(range.start) })
    }

    fn outside_address(&self, symbol: SymbolIndex) -> Address {
        self.outside + 2 * u64::from(symbol.0)
    }

    fn symbol_address(&self, index: SymbolIndex) -> Address {
        let object = self.object();
        if let Some(symbol) = object.file.symbol(index)
            && let Some(section) = symbol.section
            && let Some(address) = self.address_of(Place { section, offset: object.arch.symbol_offset(&symbol) })
        {
            return address;
        }
        self.outside_address(index)
    }

    /// Symbol plus addend plus `bias`, or the address that stands for it.
    fn value_of(&self, reloc: &Reloc, bias: i64) -> Address {
        let object = self.object();
        match object.target(reloc) {
            // A section that is not loaded stays at 0, as it does in a link.
            Some(place) if !object.arch.classify(reloc.kind).via_got => {
                self.address_of(place).unwrap_or(Address(place.offset)).offset(bias)
            }
            _ => self.outside_address(reloc.symbol),
        }
    }

    /// A section's bytes, with the relocations applied that are plain numbers. The GOT is taken to be at 0.
    pub fn relocated_bytes(&self, section: SectionIndex) -> &[u8] {
        let object = self.object();
        if !object.has_relocations(section) {
            return object.bytes(section);
        }
        self.relocated[section.index()].get_or_init(|| {
            let mut bytes = object.bytes(section).to_vec();
            for reloc in object.relocations(section).unwrap_or_default() {
                let class = object.arch.classify(reloc.kind);
                // A single byte may be the start of a longer number, which the assembler has already written.
                if class.size < 2 {
                    continue;
                }
                let Some(old) = object.file.number(&bytes, reloc.offset, class.size) else { continue };
                let field = self.address_of(Place { section, offset: reloc.offset }).unwrap_or_default();
                let value = self.value_of(&reloc, 0);
                let new = match class.role {
                    Role::Word if class.pc_relative => value.since(field),
                    Role::Word | Role::FromGot | Role::Minuend => value.0,
                    Role::Subtrahend => old.wrapping_sub(value.0),
                    _ => continue,
                };
                let field = &mut bytes[reloc.offset as usize..][..class.size.into()];
                field.copy_from_slice(&new.to_le_bytes()[..field.len()]);
                if object.file.endian.is_big_endian() {
                    field.reverse();
                }
            }
            bytes
        })
    }

    /// How far the address that an instruction means is from its relocation's symbol plus addend.
    fn bias(&self, reloc: &Reloc, field: Address, instruction: &Instruction) -> i64 {
        let arch = self.arch();
        if arch.decoder().is_some() {
            return arch.pc_bias(reloc.kind, instruction.end().since(field));
        }
        // The field is still zero, so the target that the borrowed disassembler printed is the PC as this CPU counts it.
        match instruction.operand {
            Some(operand) if operand.target.since(instruction.address) <= 8 => operand.target.since(field) as i64,
            _ => 0,
        }
    }
}

impl Loaded for ObjectSource<'_> {
    fn file(&self) -> &Binary<'_> {
        &self.object().file
    }

    fn loaded_bytes(&self, address: Address) -> Option<&[u8]> {
        Some(self.memory(address)?.bytes)
    }
}

impl Linkage for ObjectSource<'_> {
    fn follow(&self, (Route::Direct(address) | Route::ThroughSlot(address)): Route) -> Option<Lead<'_>> {
        let index = SymbolIndex(u32::try_from(address.0.checked_sub(self.outside.0)? / 2).ok()?);
        let symbol = self.object().file.symbol(index)?;
        // The address stands for a GOT slot if the symbol is defined here.
        let is_defined = symbol.section.is_some();
        Some(if is_defined {
            Lead::Code(self.symbol_address(index))
        } else {
            Lead::Import(self.object().symbol_name(index))
        })
    }

    fn functions_named(&self, names: &[&[u8]]) -> Vec<Address> {
        let object = self.object();
        let place =
            |symbol: Symbol| Some(Place { section: symbol.section?, offset: object.arch.symbol_offset(&symbol) });
        functions_named(&object.file, names).filter_map(|symbol| self.address_of(place(symbol)?)).collect()
    }
}

impl Source for ObjectSource<'_> {
    fn file(&self) -> &Binary<'_> {
        &self.object().file
    }

    fn arch(&self) -> &'static dyn Arch {
        self.object().arch
    }

    fn text<'s>(&'s self, name: Name<'s>) -> Cow<'s, [u8]> {
        self.input.text(name)
    }

    fn memory(&self, address: Address) -> Option<Memory<'_>> {
        let place = self.place_at(address)?;
        let section = self.object().file.section(place.section).filter(|section| place.offset < section.size)?;
        let bytes = self.relocated_bytes(place.section).get(place.offset as usize..).unwrap_or_default();
        Some(Memory { bytes, is_code: section.is_code(), is_writable: section.is_writable() })
    }

    fn number_at(&self, address: Address, size: u8) -> Option<u64> {
        self.object().file.number(self.memory(address)?.bytes, 0, size)
    }

    fn function_at(&self, address: Address) -> Option<FunctionBounds<'_>> {
        self.input.function_at(address)
    }

    fn aliases(&self, _start: Address, name: Name) -> Vec<Name<'_>> {
        self.input.aliases(name).into_iter().map(Name::Symbol).collect()
    }

    fn may_be_replaced(&self, function: &FunctionBounds) -> bool {
        let Some(Place { section, offset }) = self.place_at(function.range.start) else { return false };
        self.object().symbols_at(section, offset).any(|(_, symbol)| symbol.binding == Binding::Weak)
    }

    fn name_at(&self, _from: SectionIndex, address: Address) -> Option<Symbolic<'_>> {
        let place = self.place_at(address)?;
        Some(match self.object().name_of(place) {
            Some((symbol, addend)) => Symbolic { name: Name::Symbol(symbol), addend },
            None => {
                Symbolic { name: Name::Text(self.object().section_name(place.section)), addend: place.offset as i64 }
            }
        })
    }

    fn unwind_entries(&self) -> &[UnwindEntry] {
        self.unwind_entries.get_or_init(|| {
            let elf = &self.object().file;
            let mut entries = Vec::new();
            for (section, _) in elf.sections_named(b".eh_frame") {
                let address = self.address_of(Place { section, offset: 0 }).unwrap_or_default();
                entries.extend(unwind::dwarf_entries(elf, self.relocated_bytes(section), address));
            }
            entries.sort_by_key(|entry| entry.range.start);
            entries
        })
    }

    fn landing_pads(&self) -> &LandingPads {
        self.landing_pads.get_or_init(|| unwind::landing_pads(self, self.unwind_entries()))
    }

    fn helpers(&self) -> &[(Address, Helper)] {
        &self.helpers
    }

    fn labels(&self) -> &Labels {
        self.input.labels()
    }

    fn compiler_blocks(&self, function: Address) -> Option<&[CompilerBlock]> {
        self.compiler_blocks.get(&function).map(Vec::as_slice)
    }

    fn relocate(&self, region: &Region, run: &mut [Instruction]) {
        for instruction in run {
            let field = instruction.field();
            if let Some(operand) = instruction.operand
                && let Some(reloc) = region.reloc_of(self.arch(), instruction)
                && region.field_of(reloc) == field
            {
                let target = self.value_of(reloc, self.bias(reloc, field, instruction));
                instruction.operand = Some(RelativeOperand { target, ..operand });
            }
        }
    }

    fn relocate_steps(&self, region: &Region, instruction: &Instruction, steps: &mut [Step]) {
        let Some(reloc) = region.reloc_of(self.arch(), instruction) else { return };
        let role = self.arch().classify(reloc.kind).role;
        let value = self.value_of(reloc, self.bias(reloc, region.field_of(reloc), instruction));
        match steps.first_mut() {
            _ if role == Role::Branch => {}
            Some(Step::Assign { value: sum, .. }) if self.object().symbol_name(reloc.symbol) == GOT_SYMBOL => {
                *sum = Sum::constant(0)
            }
            Some(Step::AssignHigh { value: high, .. }) => *high = value,
            Some(
                Step::Assign { value: sum, .. } | Step::Load { address: sum, .. } | Step::Store { address: sum, .. },
            ) => {
                // The first of two halves is given the whole address.
                let is_second_half = sum.base.is_some() && matches!(role, Role::High | Role::Low | Role::LowOfLabel);
                sum.constant = if is_second_half { 0 } else { value.0 as i64 };
            }
            _ => {}
        }
    }

    fn local_target(&self, reloc: &Reloc) -> Option<Address> {
        self.input.local_target(reloc)
    }

    fn destination(&self, region: &Region, instruction: &Instruction, reloc: &Reloc) -> Option<Destination<'_>> {
        self.input.destination(region, instruction, reloc)
    }

    fn recorded_references(&self, region: &Region, instructions: &Instructions) -> Vec<Reference<'_>> {
        let object = self.object();
        let literals = self.decoder().relative_literals(region.code, &instructions.notable);
        let mut references = Vec::with_capacity(region.relocs.len());
        for reloc in &region.relocs {
            let class = object.arch.classify(reloc.kind);
            if matches!(class.role, Role::Hint | Role::Subtrahend) {
                continue;
            }
            let field = region.field_of(reloc);
            let instruction = instructions.over(field);
            let bias = match (instruction, literals.binary_search_by_key(&field, |literal| literal.literal)) {
                (Some(instruction), _) => self.bias(reloc, field, &instruction),
                (None, Ok(index)) if class.pc_relative => literals[index].added.since(field) as i64,
                _ => 0,
            };
            let meant = high_half_or_self(object, &region.relocs, reloc);
            let meaning = object.meaning(meant, bias);
            let mut reference = self.input.reference(reloc, class, field, meaning);
            reference.via_got = object.arch.classify(meant.kind).via_got;
            if self.has_hidden_addends {
                reference.symbolic = Some(Symbolic { name: Name::Symbol(reloc.symbol), addend: 0 });
            } else if !reference.via_got && class.role != Role::ThreadLocal {
                reference.target = meaning.place.and_then(|place| self.address_of(place));
            }
            if let Some(instruction) = instruction
                && let Some(operand) = instruction.operand
                && instruction.field() == field
            {
                reference.encoding = operand.encoding;
            }
            if meant.symbol == SymbolIndex::NULL {
                reference.symbolic = None;
            }
            references.push(reference);
        }
        references
    }
}
