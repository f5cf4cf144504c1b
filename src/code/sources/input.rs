//! What an object's symbols and relocations say, once its sections have addresses, made up or final.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;

use super::name::{Name, Symbolic, is_function_name};
use super::reference::{Reference, ReferenceOrigin, TableExtent};
use super::region::{FunctionBounds, Position, Region};
use super::source::{Destination, Labels};
use crate::arch::text::Part;
use crate::arch::{Code, Instruction, RelocClass, Role};
use crate::format::{Address, Reloc, SectionIndex, SymbolIndex};
use crate::inputs::{FunctionSymbol, Meaning, Object, Place};

/// Sections whose pointers to code are for the unwinder, or mark instructions without leading control there.
const NOT_LABELS: [&[u8]; 6] =
    [b".eh_frame", b".gcc_except_table", b".ARM.ex", b".sframe", b".note", b"__patchable_function_entries"];

pub struct InputObject<'a> {
    pub object: &'a Object<'a>,
    /// By section.
    positions: Vec<Option<Position<'a>>>,
    /// The sections of code that have an address, sorted by it.
    code: Vec<(Range<Address>, SectionIndex)>,
    labels: OnceLock<Labels>,
}

impl<'a> InputObject<'a> {
    pub fn new(object: &'a Object<'a>, positions: Vec<Option<Position<'a>>>) -> InputObject<'a> {
        let mut code = Vec::new();
        for (section, position) in object.file.section_indices().zip(&positions) {
            if let Some(position) = position
                && object.is_code(section)
            {
                code.push((position.address_of(0)..position.address_of(object.bytes(section).len() as u64), section));
            }
        }
        code.sort_by_key(|(range, _)| (range.start, range.end));
        InputObject { object, positions, code, labels: OnceLock::new() }
    }

    #[inline]
    pub fn position(&self, section: SectionIndex) -> Option<Position<'a>> {
        *self.positions.get(section.index())?
    }

    #[inline]
    pub fn address_of(&self, place: Place) -> Option<Address> {
        Some(self.position(place.section)?.address_of(place.offset))
    }

    fn code_section_at(&self, address: Address) -> Option<(SectionIndex, Address)> {
        let (range, section) = self.code[..self.code.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some((*section, range.start))
    }

    pub fn region(&self, section: SectionIndex, position: Position<'a>, code: Code<'a>) -> Result<Region<'a>> {
        let outline = self.object.outline(section);
        let mapping = outline.mapping.iter().map(|(offset, contents)| (position.address_of(*offset), *contents));
        let data_symbols = outline.data_symbols.iter();
        Ok(Region {
            section,
            position,
            code,
            functions: self.functions(section, position),
            mapping: if outline.mapping.is_empty() { None } else { Some(mapping.collect()) },
            data_symbols: data_symbols
                .map(|data| position.address_of(data.start)..position.address_of(data.end))
                .collect(),
            inner_labels: outline.inner_labels.iter().map(|offset| position.address_of(*offset)).collect(),
            relocs: self.object.relocations(section)?,
            next: None,
        })
    }

    pub fn functions(&self, section: SectionIndex, position: Position) -> Vec<FunctionBounds<'a>> {
        self.object.outline(section).functions.iter().map(|function| declaration(function, position)).collect()
    }

    pub fn function_at(&self, address: Address) -> Option<FunctionBounds<'a>> {
        let (section, _) = self.code_section_at(address)?;
        let position = self.position(section)?;
        let functions = &self.object.outline(section).functions;
        let earlier = functions.partition_point(|function| position.address_of(function.offset) <= address);
        Some(declaration(functions[..earlier].last()?, position)).filter(|function| address < function.range.end)
    }

    /// The other symbols that name the place of a function's symbol, from the best name to the worst.
    pub fn aliases(&self, name: Name) -> Vec<SymbolIndex> {
        let object = self.object;
        let Name::Symbol(own) = name else { return Vec::new() };
        let Some((section, symbol)) = object.file.symbol(own).and_then(|symbol| Some((symbol.section?, symbol))) else {
            return Vec::new();
        };
        let others = object.symbols_at(section, object.arch.symbol_offset(&symbol)).filter(|(index, _)| *index != own);
        others.filter(|(_, other)| is_function_name(&object.file, other)).map(|(index, _)| index).collect()
    }

    pub fn text<'s>(&'s self, name: Name<'s>) -> Cow<'s, [u8]> {
        match name {
            Name::Symbol(symbol) => self.object.symbol_name(symbol).into(),
            Name::Text(text) | Name::Stub(text) => text.into(),
            Name::Unnamed(address) => {
                let (section, start) = self.code_section_at(address).unwrap_or((SectionIndex::NULL, Address(0)));
                [self.object.section_name(section), format!("+{:#x}", address.since(start)).as_bytes()].concat().into()
            }
        }
    }

    /// A global's name is all that most references need, which spares reading the symbol.
    #[inline]
    pub fn meaning(&self, reloc: &Reloc, bias: i64) -> Meaning {
        if self.object.may_be_local(reloc.symbol) {
            return self.object.meaning(reloc, bias);
        }
        Meaning { symbol: reloc.symbol, addend: reloc.addend.unwrap_or(0).wrapping_add(bias), place: None }
    }

    pub fn local_target(&self, reloc: &Reloc) -> Option<Address> {
        self.object.local_symbol(reloc.symbol)?;
        self.address_of(self.object.target(reloc)?)
    }

    pub fn destination(&self, region: &Region, instruction: &Instruction, reloc: &Reloc) -> Option<Destination<'a>> {
        let arch = self.object.arch;
        let reloc = high_half_or_self(self.object, &region.relocs, reloc);
        let class = arch.classify(reloc.kind);
        if class.role == Role::ThreadLocal {
            return None;
        }
        let to_end = instruction.operand.map_or(4, |operand| u64::from(operand.size));
        let meaning = self.meaning(reloc, arch.pc_bias(reloc.kind, to_end));
        let is_named = !self.object.may_be_local(meaning.symbol)
            || self.object.file.symbol(meaning.symbol).is_some_and(|symbol| self.object.is_real_name(&symbol));
        Some(Destination {
            symbolic: is_named.then_some(Symbolic { name: Name::Symbol(meaning.symbol), addend: meaning.addend }),
            address: meaning.place.and_then(|place| self.address_of(place)),
            via_got: class.via_got,
        })
    }

    /// A reference as its relocation declares it, with no target yet.
    #[inline]
    pub fn reference(&self, reloc: &Reloc, class: RelocClass, field: Address, meaning: Meaning) -> Reference<'a> {
        Reference {
            field,
            size: class.size,
            encoding: self.object.arch.encoding(reloc.kind),
            part: Part::of(class.role),
            origin: ReferenceOrigin::Relocation(reloc.kind),
            target: None,
            symbolic: Some(Symbolic { name: Name::Symbol(meaning.symbol), addend: meaning.addend }),
            pc_relative: class.pc_relative,
            via_got: class.via_got,
            relaxed: false,
            is_branch: false,
        }
    }

    /// The relocations of a data section that may point into code. Most of what data points at is other data, which the
    /// symbol's section shows without naming it.
    pub fn relocs_that_may_lead_to_code(&self, section: SectionIndex) -> Result<Vec<Reloc>> {
        let mut relocs = self.object.relocations(section)?;
        relocs.retain(|reloc| {
            let home = self.object.file.symbol(reloc.symbol).and_then(|symbol| symbol.section);
            home.is_none_or(|home| self.object.is_code(home))
        });
        Ok(relocs)
    }

    pub fn labels(&self) -> &Labels {
        self.labels.get_or_init(|| {
            let mut labels = Labels { is_complete: true, ..Labels::default() };
            for section in self.object.file.section_indices() {
                if !self.object.is_code(section) && self.object.has_relocations(section) {
                    self.add_labels(section, &mut labels);
                }
            }
            labels.in_data.sort_unstable();
            labels.in_side_tables.sort_unstable();
            labels
        })
    }

    fn add_labels(&self, section: SectionIndex, labels: &mut Labels) {
        let object = self.object;
        let name = object.section_name(section);
        let is_loaded = object.file.section(section).is_some_and(|header| header.is_loaded());
        if !is_loaded || NOT_LABELS.iter().any(|prefix| name.starts_with(prefix)) {
            return;
        }
        let Ok(relocs) = object.relocations(section) else {
            labels.is_complete = false;
            return;
        };
        let is_ordinary = [&b".rodata"[..], b".data", b".sdata", b".srodata", b".tdata", b".ldata", b".lrodata"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        for reloc in relocs.iter().filter(|reloc| object.may_be_local(reloc.symbol)) {
            let class = object.arch.classify(reloc.kind);
            let is_pointer = class.role == Role::Word && !class.pc_relative;
            // In ordinary data, a distance is an entry of a jump table, and counts from somewhere else than itself.
            let list = match (is_ordinary, class.role) {
                (true, _) if is_pointer => &mut labels.in_data,
                (false, Role::Word | Role::Minuend) => &mut labels.in_side_tables,
                _ => continue,
            };
            if let Some(place) = object.target(reloc)
                && object.is_code(place.section)
                && let Some(address) = self.address_of(place)
            {
                list.push(object.arch.code_address(address));
            }
        }
    }
}

fn declaration<'a>(function: &FunctionSymbol, position: Position) -> FunctionBounds<'a> {
    FunctionBounds {
        range: position.address_of(function.offset)..position.address_of(function.end()),
        name: Name::Symbol(function.symbol),
        standing: function.standing,
        is_sized: function.is_sized,
        set: function.set,
    }
}

/// RISC-V's `%pcrel_lo` names the label of its `auipc`, and not the target. For such a relocation this gives that of the
/// `auipc`, which has the real symbol.
pub fn high_half_or_self<'r>(object: &Object, relocs: &'r [Reloc], reloc: &'r Reloc) -> &'r Reloc {
    if object.arch.classify(reloc.kind).role != Role::LowOfLabel {
        return reloc;
    }
    let Some(high) = object.target(reloc) else { return reloc };
    let from_high = &relocs[relocs.partition_point(|other| other.offset < high.offset)..];
    from_high.iter().find(|other| object.arch.classify(other.kind).role != Role::Hint).unwrap_or(reloc)
}

/// What to add to the addend of the data at `field` to get the code that it leads to. The code adds the address of a
/// table to its entry, where the linker subtracted the entry's own. `tables` are sorted.
pub fn table_bias(tables: &[TableExtent], field: Address, class: RelocClass) -> i64 {
    let earlier = &tables[..tables.partition_point(|table| table.range.start <= field)];
    match earlier.last() {
        Some(table) if class.pc_relative && table.range.contains(&field) => table.base.since(field) as i64,
        _ => 0,
    }
}
