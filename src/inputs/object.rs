//! A relocatable object, indexed by section.

use std::sync::OnceLock;

use anyhow::Result;

use super::outline::Outline;
use super::symbols::{DefinedSymbols, Place, is_real_name};
use crate::arch::{self, Arch, NativeSection, Role};
use crate::format::{Binary, Binding, Reloc, SectionIndex, Symbol, SymbolIndex, SymbolKind};

/// What a relocation means to a reader: this far past this symbol.
#[derive(Clone, Copy)]
pub struct Meaning {
    /// A section symbol, or an assembler's own label, only when nothing better covers the place.
    pub symbol: SymbolIndex,
    pub addend: i64,
    /// The place meant, when it is in this object.
    pub place: Option<Place>,
}

pub struct Object<'a> {
    pub file: Binary<'a>,
    pub arch: &'static dyn Arch,
    /// For each section, the section with its relocations.
    relocation_sections: Vec<Option<SectionIndex>>,
    /// For each section, whether it is code: asked too often to read its header each time.
    is_code: Vec<bool>,
    last_local: Option<SymbolIndex>,
    defined: DefinedSymbols,
    outlines: Vec<OnceLock<Box<Outline>>>,
}

impl<'a> Object<'a> {
    pub fn new(file: Binary<'a>) -> Result<Object<'a>> {
        let arch = arch::of(&file);
        let relocation_sections = file.relocation_tables()?;
        let mut is_code = Vec::with_capacity(relocation_sections.len());
        for (index, section) in file.sections() {
            // A truncated object is refused here, once, so that `bytes` cannot fail.
            file.contents(index)?;
            is_code.push(section.is_code());
        }
        let last_local = last_local_symbol(&file);
        let defined = DefinedSymbols::new(&file, arch);
        let outlines = file.section_indices().map(|_| OnceLock::new()).collect();
        Ok(Object { file, arch, relocation_sections, is_code, last_local, defined, outlines })
    }

    pub fn bytes(&self, section: SectionIndex) -> &'a [u8] {
        self.file.contents(section).unwrap_or_default()
    }

    pub fn section_name(&self, section: SectionIndex) -> &'a [u8] {
        match self.file.section(section) {
            Some(header) => self.file.section_name(&header),
            None => b"",
        }
    }

    /// A symbol's name. A section symbol has its section's.
    pub fn symbol_name(&self, index: SymbolIndex) -> &'a [u8] {
        match self.file.symbol(index) {
            Some(Symbol { kind: SymbolKind::Section, section: Some(section), .. }) => self.section_name(section),
            Some(symbol) => self.file.symbol_name(&symbol),
            None => b"",
        }
    }

    #[inline]
    pub fn is_code(&self, section: SectionIndex) -> bool {
        self.is_code.get(section.index()) == Some(&true)
    }

    /// Rules out most global symbols without reading them, since local ones come first in the table.
    #[inline]
    pub fn may_be_local(&self, symbol: SymbolIndex) -> bool {
        self.last_local.is_some_and(|last| symbol <= last)
    }

    #[inline]
    pub fn local_symbol(&self, index: SymbolIndex) -> Option<Symbol> {
        if !self.may_be_local(index) {
            return None;
        }
        self.file.symbol(index).filter(|symbol| symbol.binding == Binding::Local)
    }

    fn relocation_section(&self, section: SectionIndex) -> Option<SectionIndex> {
        *self.relocation_sections.get(section.index())?
    }

    pub fn has_relocations(&self, section: SectionIndex) -> bool {
        self.relocation_section(section).is_some()
    }

    /// A section's relocations, sorted by offset, each with its addend.
    pub fn relocations(&self, section: SectionIndex) -> Result<Vec<Reloc>> {
        let Some(index) = self.relocation_section(section) else { return Ok(Vec::new()) };
        let mut relocs = match self.file.native_relocations(section) {
            Some(natives) => {
                let native = NativeSection { file: &self.file, index: section, bytes: self.bytes(section) };
                self.arch.translate(&native, &natives)?
            }
            None => self.file.relocations(index)?,
        };
        if !relocs.is_sorted_by_key(|reloc| reloc.offset) {
            relocs.sort_by_key(|reloc| reloc.offset);
        }
        // A section's entries all have an addend, or none has.
        if relocs.first().is_some_and(|first| first.addend.is_none()) {
            for reloc in &mut relocs {
                reloc.addend = Some(self.arch.addend(&self.file, reloc, self.bytes(section)));
            }
        }
        Ok(relocs)
    }

    /// The symbols of a section as (offset, index, symbol), by offset and then from the best name to the worst.
    pub fn symbols_in(&self, section: SectionIndex) -> impl Iterator<Item = (u64, SymbolIndex, Symbol)> {
        let defined = self.defined.in_section(section);
        defined.iter().filter_map(|(offset, index)| Some((*offset, *index, self.file.symbol(*index)?)))
    }

    /// The symbols at one place, from the best name to the worst.
    pub fn symbols_at(&self, section: SectionIndex, offset: u64) -> impl Iterator<Item = (SymbolIndex, Symbol)> {
        let defined = self.defined.in_section(section);
        let later = defined[defined.partition_point(|(other, _)| *other < offset)..].iter();
        later
            .take_while(move |(other, _)| *other == offset)
            .filter_map(|(_, index)| Some((*index, self.file.symbol(*index)?)))
    }

    /// Whether a person wrote this name, rather than an assembler or a mark.
    pub fn is_real_name(&self, symbol: &Symbol) -> bool {
        is_real_name(&self.file, symbol)
    }

    /// The functions and the data in a section of code.
    pub fn outline(&self, section: SectionIndex) -> &Outline {
        static EMPTY: Outline = Outline::EMPTY;
        match self.outlines.get(section.index()) {
            Some(cell) => cell.get_or_init(|| {
                Box::new(Outline::new(
                    &self.file,
                    self.arch,
                    self.symbols_in(section),
                    self.bytes(section).len() as u64,
                ))
            }),
            None => &EMPTY,
        }
    }

    /// Symbol plus addend, if the symbol is defined here. Another object's definition may still win.
    pub fn target(&self, reloc: &Reloc) -> Option<Place> {
        let (_, place) = self.defined_target(reloc)?;
        Some(place)
    }

    #[inline]
    fn defined_target(&self, reloc: &Reloc) -> Option<(Symbol, Place)> {
        let symbol = self.file.symbol(reloc.symbol)?;
        let section = symbol.section?;
        if self.arch.classify(reloc.kind).role == Role::Hint {
            return None;
        }
        let offset = self.arch.symbol_offset(&symbol).wrapping_add_signed(reloc.addend.unwrap_or(0));
        Some((symbol, Place { section, offset }))
    }

    /// The place that the field at `offset` points to, given its section's `relocs`. `None` if it has no relocation;
    /// `Some(None)` if a partial link removed the code.
    pub fn pointer_at(&self, relocs: &[Reloc], offset: u64) -> Option<Option<Place>> {
        let first = relocs.partition_point(|reloc| reloc.offset < offset);
        let here = relocs[first..].iter().take_while(|reloc| reloc.offset == offset);
        // A difference of two symbols can take two relocations. The target is the one that is not subtracted.
        let reloc = here.min_by_key(|reloc| self.arch.classify(reloc.kind).role == Role::Subtrahend)?;
        let Some(mut place) = self.target(reloc) else { return Some(None) };
        if self.is_code(place.section) {
            place.offset &= !self.arch.mode_bit();
        }
        Some(Some(place))
    }

    /// Names what `reloc` refers to, once `bias` (see `Arch::pc_bias`) is added to its addend.
    pub fn meaning(&self, reloc: &Reloc, bias: i64) -> Meaning {
        let addend = reloc.addend.unwrap_or(0).wrapping_add(bias);
        let Some((symbol, mut place)) = self.defined_target(reloc) else {
            return Meaning { symbol: reloc.symbol, addend, place: None };
        };
        place.offset = place.offset.wrapping_add_signed(bias);
        if !self.is_real_name(&symbol)
            && let Some((symbol, addend)) = self.name_of(place)
        {
            return Meaning { symbol, addend, place: Some(place) };
        }
        Meaning { symbol: reloc.symbol, addend, place: Some(place) }
    }

    /// The real symbol that covers `place`, and how far into it the place is.
    pub fn name_of(&self, place: Place) -> Option<(SymbolIndex, i64)> {
        if !self.defined.has_real_name(place.section) {
            return None;
        }
        if !self.is_code(place.section) {
            return self.defined.real_symbol_covering(&self.file, place);
        }
        let function = self.outline(place.section).function_at(place.offset)?;
        Some((function.symbol, (place.offset - function.offset) as i64))
    }
}

fn last_local_symbol(file: &Binary) -> Option<SymbolIndex> {
    let mut indices = (0..file.symbol_count()).map(SymbolIndex);
    indices.rfind(|index| file.symbol(*index).is_some_and(|symbol| symbol.binding == Binding::Local))
}
