//! A relocatable object, indexed by section.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use object::elf;

use super::Outline;
use crate::arch::{self, Arch, Role};
use crate::elf::{Binding, Elf, FileId, Reloc, Symbol, SymbolKind};

/// An object that the linker may have used.
#[derive(Clone)]
pub struct Input<'a> {
    /// As the map shows it: `dir/x.o` or `dir/libx.a(x.o)`.
    pub name: Vec<u8>,
    pub data: &'a [u8],
    /// The file that holds its bytes.
    pub file: FileId,
    /// The archive, and its name there.
    pub member: Option<(FileId, &'a [u8])>,
    pub linkage: Linkage,
    /// Made by link-time optimisation, so that the linker knew it by another name.
    pub generated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Always,
    IfNeeded,
}

/// A position in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub section: u32,
    pub offset: u64,
}

/// What a relocation means to a reader: this far past this symbol.
#[derive(Clone, Copy)]
pub struct Meaning {
    /// A section symbol, or an assembler's own label, only when nothing better covers the place.
    pub symbol: u32,
    pub addend: i64,
    /// The place meant, when it is in this object.
    pub place: Option<Place>,
}

pub struct Object<'a> {
    pub elf: Elf<'a>,
    pub arch: &'static dyn Arch,
    /// For each section, the section with its relocations, or 0.
    relocation_sections: Vec<u32>,
    /// For each section, whether it is code: asked too often to read its header each time.
    code: Vec<bool>,
    /// No local symbol has this index or a later one.
    locals_end: u32,
    /// The symbols that name places, sorted by place and then from the best name to the worst.
    defined: Vec<(Place, u32)>,
    /// For each section, where its symbols start in `defined`.
    first_defined: Vec<u32>,
    /// For each section, whether a person named anything in it. Sections of literals have thousands of labels.
    named: Vec<bool>,
    outlines: Vec<OnceLock<Box<Outline>>>,
}

impl<'a> Object<'a> {
    pub fn new(elf: Elf<'a>) -> Result<Object<'a>> {
        let (arch, count) = (<dyn Arch>::of(&elf), elf.section_count() as usize);
        let (mut relocation_sections, mut code) = (vec![0; count], Vec::with_capacity(count));
        for (index, section) in elf.sections() {
            elf.contents(index)?;
            code.push(section.is_code());
            if matches!(section.kind, elf::SHT_REL | elf::SHT_RELA | elf::SHT_CREL) {
                let target = relocation_sections.get_mut(section.info as usize);
                *target.with_context(|| format!("section {index} relocates a section that does not exist"))? = index;
            }
        }
        let place_of = |symbol: &Symbol| Some(Place { section: symbol.section?, offset: arch.symbol_offset(symbol) });
        let mut ranked: Vec<_> = (elf.symbols().filter(|(_, symbol)| symbol.names_a_place()))
            .filter_map(|(index, symbol)| Some((place_of(&symbol)?, symbol.kind, symbol.binding, index)))
            .collect();
        ranked.sort_unstable();
        let defined: Vec<_> = ranked.into_iter().map(|(place, _, _, index)| (place, index)).collect();
        let mut first_defined = vec![0; count + 1];
        defined.iter().for_each(|(place, _)| first_defined[place.section as usize + 1] += 1);
        (0..count).for_each(|section| first_defined[section + 1] += first_defined[section]);
        let is_local = |index: &u32| elf.symbol(*index).is_some_and(|symbol| symbol.binding == Binding::Local);
        let locals_end = (0..elf.symbol_count()).rfind(is_local).map_or(0, |last| last + 1);
        let outlines = (0..count).map(|_| OnceLock::new()).collect();
        let mut object = Object {
            elf,
            arch,
            relocation_sections,
            code,
            locals_end,
            defined,
            first_defined,
            named: Vec::new(),
            outlines,
        };
        let is_named = |section| object.symbols_in(section).any(|(.., symbol)| object.is_real_name(&symbol));
        object.named = (0..count as u32).map(is_named).collect();
        Ok(object)
    }

    pub fn bytes(&self, section: u32) -> &'a [u8] {
        self.elf.contents(section).unwrap_or_default()
    }

    pub fn section_name(&self, section: u32) -> &'a [u8] {
        self.elf.section(section).map(|header| self.elf.section_name(&header)).unwrap_or_default()
    }

    /// A symbol's name. A section symbol has its section's.
    pub fn symbol_name(&self, index: u32) -> &'a [u8] {
        match self.elf.symbol(index) {
            Some(Symbol { kind: SymbolKind::Section, section: Some(section), .. }) => self.section_name(section),
            symbol => symbol.map(|symbol| self.elf.symbol_name(&symbol)).unwrap_or_default(),
        }
    }

    #[inline]
    pub fn is_code(&self, section: u32) -> bool {
        self.code.get(section as usize) == Some(&true)
    }

    #[inline]
    pub fn may_be_local(&self, symbol: u32) -> bool {
        symbol < self.locals_end
    }

    #[inline]
    pub fn local_symbol(&self, index: u32) -> Option<Symbol> {
        self.may_be_local(index).then(|| self.elf.symbol(index))?.filter(|symbol| symbol.binding == Binding::Local)
    }

    pub fn has_relocations(&self, section: u32) -> bool {
        self.relocation_sections.get(section as usize).is_some_and(|index| *index != 0)
    }

    /// A section's relocations, sorted by offset, each with its addend.
    pub fn relocations(&self, section: u32) -> Result<Vec<Reloc>> {
        let Some(&index @ 1..) = self.relocation_sections.get(section as usize) else { return Ok(Vec::new()) };
        let mut relocs = self.elf.relocations(index)?;
        if !relocs.is_sorted_by_key(|reloc| reloc.offset) {
            relocs.sort_by_key(|reloc| reloc.offset);
        }
        for reloc in relocs.iter_mut().filter(|reloc| reloc.addend.is_none()) {
            reloc.addend = Some(self.arch.addend(&self.elf, reloc, self.bytes(section)));
        }
        Ok(relocs)
    }

    fn defined_in(&self, section: u32) -> &[(Place, u32)] {
        match self.first_defined.get(section as usize..) {
            Some([first, end, ..]) => &self.defined[*first as usize..*end as usize],
            _ => &[],
        }
    }

    /// The symbols of a section as (offset, index, symbol), by offset and then from the best name to the worst.
    pub fn symbols_in(&self, section: u32) -> impl Iterator<Item = (u64, u32, Symbol)> {
        self.defined_in(section)
            .iter()
            .filter_map(|(place, index)| Some((place.offset, *index, self.elf.symbol(*index)?)))
    }

    /// Whether a person wrote this name, rather than an assembler or a mark.
    pub fn is_real_name(&self, symbol: &Symbol) -> bool {
        let starts = |prefix: &[u8]| self.elf.symbol_name_starts_with(symbol, prefix);
        symbol.names_a_place()
            && (symbol.binding != Binding::Local && symbol.kind != SymbolKind::Label
                || !(starts(b".L")
                    || starts(b"\0")
                    || starts(b"__ldmark_")
                    || starts(b"$") && arch::mapping_symbol(self.elf.symbol_name(symbol)).is_some()))
    }

    /// The functions and the data in a section of code.
    pub fn outline(&self, section: u32) -> &Outline {
        static EMPTY: Outline = Outline::EMPTY;
        self.outlines
            .get(section as usize)
            .map_or(&EMPTY, |cell| cell.get_or_init(|| Box::new(Outline::of(self, section))))
    }

    /// Symbol plus addend, if the symbol is defined here. Another object's definition may still win.
    pub fn target(&self, reloc: &Reloc) -> Option<Place> {
        self.defined_target(reloc).map(|(_, place)| place)
    }

    #[inline]
    fn defined_target(&self, reloc: &Reloc) -> Option<(Symbol, Place)> {
        let symbol = self.elf.symbol(reloc.symbol)?;
        let section = symbol.section.filter(|_| self.arch.classify(reloc.kind).role != Role::Hint)?;
        let offset = self.arch.symbol_offset(&symbol).wrapping_add_signed(reloc.addend.unwrap_or(0));
        Some((symbol, Place { section, offset }))
    }

    /// The place that the field at `offset` points to, given its section's `relocs`. `None` if it has no relocation;
    /// `Some(None)` if a partial link removed the code.
    pub fn pointer_at(&self, relocs: &[Reloc], offset: u64) -> Option<Option<Place>> {
        let here = relocs[relocs.partition_point(|reloc| reloc.offset < offset)..]
            .iter()
            .take_while(|reloc| reloc.offset == offset);
        let reloc = here.min_by_key(|reloc| self.arch.classify(reloc.kind).role == Role::Subtrahend)?;
        let mode_bit = |place: &Place| if self.is_code(place.section) { self.arch.mode_bit() } else { 0 };
        Some(self.target(reloc).map(|place| Place { offset: place.offset & !mode_bit(&place), ..place }))
    }

    /// Names what `reloc` refers to, once `bias` (see `Arch::pc_bias`) is added to its addend.
    pub fn meaning(&self, reloc: &Reloc, bias: i64) -> Meaning {
        let addend = reloc.addend.unwrap_or(0).wrapping_add(bias);
        let Some((symbol, place)) = self.defined_target(reloc) else {
            return Meaning { symbol: reloc.symbol, addend, place: None };
        };
        let place = Place { offset: place.offset.wrapping_add_signed(bias), ..place };
        let better = (!self.is_real_name(&symbol)).then(|| self.name_of(place)).flatten();
        let (symbol, addend) = better.unwrap_or((reloc.symbol, addend));
        Meaning { symbol, addend, place: Some(place) }
    }

    /// The real symbol that covers `place`, and how far into it the place is.
    pub fn name_of(&self, place: Place) -> Option<(u32, i64)> {
        if self.named.get(place.section as usize) != Some(&true) {
            return None;
        } else if self.is_code(place.section) {
            let stretch = self.outline(place.section).function_at(place.offset)?;
            return Some((stretch.symbol, (place.offset - stretch.offset) as i64));
        }
        let defined = self.defined_in(place.section);
        let before = defined[..defined.partition_point(|(start, _)| *start <= place)].iter().rev();
        let real = before.take(64).filter_map(|(start, index)| Some((start.offset, *index, self.elf.symbol(*index)?)));
        let mut real = real.filter(|(_, _, symbol)| self.is_real_name(symbol)).peekable();
        let start = real.peek()?.0;
        let (_, index, symbol) = real.take_while(|(offset, ..)| *offset == start).last()?;
        (place.offset - start < symbol.size.max(1)).then_some((index, (place.offset - start) as i64))
    }

    /// Each COMDAT group, as its signature's symbol and its sections.
    pub fn groups(&self) -> impl Iterator<Item = (u32, impl Iterator<Item = u32>)> {
        let groups = self.elf.sections().filter(|(_, section)| section.kind == elf::SHT_GROUP);
        groups.filter_map(|(index, section)| {
            let mut words =
                self.bytes(index).chunks_exact(4).filter_map(|word| Some(self.elf.number(word, 0, 4)? as u32));
            (words.next()? & elf::GRP_COMDAT.0 != 0).then_some((section.info, words))
        })
    }
}
