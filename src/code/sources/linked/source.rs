//! A linked file with no inputs at hand. It may have a map, symbols, both or neither.

use std::borrow::Cow;
use std::sync::OnceLock;

use anyhow::Result;
use rayon::prelude::*;

use super::function_index::FunctionIndex;
use super::functions::{self, RankedSymbol};
use super::section::CodeSection;
use crate::arch::{Addressing, Arch, Helper};
use crate::code::instructions::Instructions;
use crate::code::sorted::within;
use crate::code::sources::image::{LoadedImage, LoadedSection};
use crate::code::sources::linkage::functions_named;
use crate::code::sources::name::is_function_name;
use crate::code::sources::{
    FunctionBounds, Labels, Lead, Linkage, Memory, Name, Reference, ReferenceOrigin, Region, Route, Source, Symbolic,
    UnnamedReference,
};
use crate::code::sources::{linker_made, stubs};
use crate::format::elf::unwind::{LandingPads, UnwindEntry};
use crate::format::{Address, Binary, FileKind, Image, SectionIndex, SymbolIndex, SymbolKind, is_got};
use crate::map::{Document, Fixup, Mark, Tables};

pub struct LinkedSource<'a> {
    loaded: LoadedImage<'a>,
    /// The file, with the fullest symbol table that it has.
    symbols: Binary<'a>,
    dynamic: Binary<'a>,
    map: Option<&'a Document<'a>>,
    code: Vec<CodeSection<'a>>,
    is_stripped: bool,
    /// One for each of `code`.
    function_indices: Vec<FunctionIndex>,
    helpers: Vec<(Address, Helper)>,
    /// Those that a person named, sorted.
    data_symbols: OnceLock<Vec<RankedSymbol>>,
    labels: OnceLock<Labels>,
}

impl<'a> LinkedSource<'a> {
    pub fn new(image: &'a Image<'a>, map: Option<&'a Document<'a>>) -> Result<LinkedSource<'a>> {
        let data = image.file.data;
        let loaded = LoadedImage::new(image);
        let symbols = if image.file.symbol_count() > 0 { Binary::parse(data)? } else { Binary::parse_dynamic(data)? };
        let (code, _) = rayon::join(
            || functions::code_sections(&loaded, &symbols, map),
            || (image.dynamic_relocations(), loaded.unwind_entries()),
        );
        let mut source = LinkedSource {
            loaded,
            symbols,
            dynamic: Binary::parse_dynamic(data)?,
            map,
            is_stripped: code.iter().any(|section| section.is_stripped),
            code,
            function_indices: Vec::new(),
            helpers: Vec::new(),
            data_symbols: OnceLock::new(),
            labels: OnceLock::new(),
        };
        source.name_stubs();
        for section in &source.code {
            source.function_indices.push(FunctionIndex::new(&section.functions, &section.code.range()));
        }
        source.helpers = source.find_helpers();
        Ok(source)
    }

    fn name_stubs(&mut self) {
        let arch = self.loaded.arch;
        let mut resolvers = Vec::new();
        for (_, symbol) in self.symbols.symbols().filter(|(_, symbol)| symbol.kind == SymbolKind::Resolver) {
            resolvers.push((Address(arch.symbol_offset(&symbol)), symbol.binding, self.symbols.symbol_name(&symbol)));
        }
        resolvers.sort_unstable();
        for plt in &mut self.code {
            if !self.loaded.section(plt.index).is_some_and(|section| section.is_plt) {
                continue;
            }
            plt.add_stubs(&self.loaded, |slot| {
                // A slot with no symbol is filled by a function that picks an implementation, and that has the name.
                stubs::slot_symbol(&self.loaded, &self.dynamic, slot).or_else(|| {
                    let resolver = stubs::slot_resolver(&self.loaded, slot)?;
                    let (address, _, name) =
                        resolvers.get(resolvers.partition_point(|(address, ..)| *address < resolver))?;
                    (*address == resolver).then_some(*name)
                })
            });
        }
    }

    fn find_helpers(&self) -> Vec<(Address, Helper)> {
        let decoder = self.decoder();
        let found = self.code.par_iter().flat_map(|section| &section.functions).filter_map(|function| {
            let name = match function.name {
                Name::Symbol(index) => self.symbols.symbol(index).map(|symbol| self.symbols.symbol_name(&symbol)),
                Name::Text(name) | Name::Stub(name) => Some(name),
                Name::Unnamed(_) => None,
            };
            Some((function.range.start, decoder.helper(name?)?))
        });
        let mut helpers: Vec<(Address, Helper)> = found.collect();
        helpers.sort_by_key(|(address, _)| *address);
        helpers
    }

    /// The references that the linker made, sorted. Thunks cannot be told from other code here.
    pub fn linker_references(&self) -> Vec<UnnamedReference> {
        let plts = self.loaded.sections.iter().filter(|section| section.is_plt);
        linker_made::references(&self.loaded, &plts.map(|plt| plt.range.clone()).collect::<Vec<_>>())
    }

    /// Every function that is declared, and the entries of the PLT.
    pub fn declared_functions(&self) -> impl Iterator<Item = &FunctionBounds<'a>> {
        self.code.iter().flat_map(|section| &section.functions)
    }

    pub fn symbol_count(&self) -> usize {
        self.symbols.symbol_count() as usize
    }

    pub fn section_name(&self, index: SectionIndex) -> &'a [u8] {
        self.loaded.section(index).map_or(b"", |section| section.name)
    }

    pub fn is_plt(&self, index: SectionIndex) -> bool {
        self.loaded.section(index).is_some_and(|section| section.is_plt)
    }

    /// The map, if it describes this region.
    pub fn map_of(&self, region: &Region) -> Option<&'a Document<'a>> {
        let section = self.loaded.section_at(region.code.address)?;
        if section.is_plt { None } else { self.map }
    }

    /// The section that holds a live mark. Its file offset tells which overlay it is in.
    pub fn section_of(&self, mark: &Mark) -> Option<SectionIndex> {
        let holds = |section: &&LoadedSection| {
            let distance = mark.address.since(section.range.start);
            section.is_code
                && distance <= section.bytes.len() as u64
                && self.loaded.image.offset_of(section.bytes).0 + distance == mark.file_offset.0
        };
        let section = self
            .loaded
            .section_at(mark.address)
            .or_else(|| self.loaded.sections.iter().filter(|section| !section.bytes.is_empty()).find(holds))?;
        Some(section.index)
    }

    /// All the code, by section and then by address.
    pub fn regions(&self) -> Vec<Region<'a>> {
        self.code.iter().flat_map(CodeSection::regions).collect()
    }

    /// The symbols that could name a function at `start`. There are none where overlays share the address.
    fn symbols_at(&self, start: Address) -> impl Iterator<Item = Name<'a>> {
        let only = self.code_at(start).map(|place| &self.code[place]);
        let here =
            only.map_or(&[][..], |section| within(&section.symbols, &(start..start + 1), |(address, _)| *address));
        let is_name = |index: &SymbolIndex| {
            self.symbols.symbol(*index).is_some_and(|symbol| is_function_name(&self.symbols, &symbol))
        };
        here.iter().map(|(_, index)| *index).filter(is_name).map(Name::Symbol)
    }

    fn code_section(&self, index: SectionIndex) -> Option<&CodeSection<'a>> {
        Some(&self.code[self.place_of(index)?])
    }

    fn place_of(&self, index: SectionIndex) -> Option<usize> {
        self.code.binary_search_by_key(&index, |section| section.index).ok()
    }

    /// The place in `code` of the only section that has code at `address`.
    fn code_at(&self, address: Address) -> Option<usize> {
        if !self.loaded.has_overlays() {
            return self.place_of(self.loaded.section_at(address)?.index);
        }
        let mut holders = (0..self.code.len()).filter(|place| self.code[*place].code.range().contains(&address));
        let only = holders.next()?;
        holders.next().is_none().then_some(only)
    }

    fn data_symbol_at(&self, section: SectionIndex, address: Address) -> Option<Symbolic<'a>> {
        let sorted = self.data_symbols.get_or_init(|| {
            let mut ranked = functions::ranked_symbols(&self.loaded, &self.symbols, |_| true);
            ranked.retain(|ranked| {
                self.symbols
                    .symbol(ranked.index)
                    .is_some_and(|symbol| crate::inputs::is_real_name(&self.symbols, &symbol))
            });
            // Not in parallel: a thread that waited here for its helpers could be given a task that waits for this list.
            ranked.sort_unstable();
            ranked.dedup_by_key(|ranked| (ranked.section, ranked.address));
            ranked
        });
        let nearest =
            sorted[..sorted.partition_point(|ranked| (ranked.section, ranked.address) <= (section, address))].last()?;
        let distance = address.since(nearest.address);
        let covers = nearest.section == section && distance < self.symbols.symbol(nearest.index)?.size.max(1);
        covers.then_some(Symbolic { name: Name::Symbol(nearest.index), addend: distance as i64 })
    }

    fn recorded_fixups(&self, region: &Region) -> Option<&'a Document<'a>> {
        self.map_of(region).filter(|map| map.tables.has(Tables::FIXUPS))
    }
}

impl Linkage for LinkedSource<'_> {
    fn follow(&self, route: Route) -> Option<Lead<'_>> {
        stubs::follow(&self.loaded, route)
    }

    fn functions_named(&self, names: &[&[u8]]) -> Vec<Address> {
        functions_named(&self.symbols, names).map(|symbol| Address(self.loaded.arch.symbol_offset(&symbol))).collect()
    }
}

impl Source for LinkedSource<'_> {
    fn file(&self) -> &Binary<'_> {
        &self.symbols
    }

    fn arch(&self) -> &'static dyn Arch {
        self.loaded.arch
    }

    fn text<'s>(&'s self, name: Name<'s>) -> Cow<'s, [u8]> {
        match name {
            Name::Symbol(index) => {
                self.symbols.symbol(index).map_or(&b""[..], |symbol| self.symbols.symbol_name(&symbol)).into()
            }
            Name::Text(text) | Name::Stub(text) => text.into(),
            Name::Unnamed(address) => format!("sub_{:x}", address.0).into_bytes().into(),
        }
    }

    fn shared_number(&self, symbol: SymbolIndex) -> Option<usize> {
        Some(symbol.index())
    }

    fn memory(&self, address: Address) -> Option<Memory<'_>> {
        self.loaded.memory(address)
    }

    fn number_at(&self, address: Address, size: u8) -> Option<u64> {
        self.loaded.number_at(address, size)
    }

    fn function_at(&self, address: Address) -> Option<FunctionBounds<'_>> {
        let place = self.code_at(address)?;
        self.function_indices[place].find(&self.code[place].functions, address).cloned()
    }

    fn aliases(&self, start: Address, name: Name) -> Vec<Name<'_>> {
        let symbols = self.symbols_at(start).filter(|other| *other != name);
        let mapped = self
            .map
            .into_iter()
            .flat_map(|map| map.functions_in(start..start + 1).iter().flat_map(|function| map.names_of(function)));
        let mut names: Vec<Name> = symbols.chain(mapped.filter(|text| !text.is_empty()).map(Name::Text)).collect();
        if !names.is_empty() {
            let own = self.text(name);
            names.retain(|other| self.text(*other) != own);
            names.sort_by_key(|other| self.text(*other));
            names.dedup_by_key(|other| self.text(*other));
        }
        names
    }

    fn behind_thunks(&self, address: Address) -> Address {
        if !self.loaded.arch.has_thunks() {
            return address;
        }
        let may_be_thunk = self.function_at(address).is_none_or(|function| match function.name {
            Name::Unnamed(_) => !function.is_sized,
            name => stubs::is_thunk_name(&self.text(name)),
        });
        if may_be_thunk { stubs::behind_thunks(&self.loaded, address) } else { address }
    }

    fn name_at(&self, from: SectionIndex, address: Address) -> Option<Symbolic<'_>> {
        let own = self.code_section(from).filter(|section| section.code.range().contains(&address));
        // Only `from` can say which of several overlays is meant.
        if let Some(function) = self.function_at(address).or_else(|| own?.function_at(address).cloned()) {
            // A stub may have a second way in, for callers in the other instruction set.
            let addend = if matches!(function.name, Name::Stub(_)) { 0 } else { address.since(function.range.start) };
            return Some(Symbolic { name: function.name, addend: addend as i64 });
        }
        let section = match own {
            Some(own) => self.loaded.section(own.index)?,
            None => self.loaded.section_at(address)?,
        };
        self.data_symbol_at(section.index, address).or_else(|| {
            let addend = address.since(section.range.start) as i64;
            (!section.name.is_empty()).then_some(Symbolic { name: Name::Text(section.name), addend })
        })
    }

    fn is_stripped(&self) -> bool {
        self.is_stripped
    }

    fn is_stub(&self, address: Address) -> bool {
        self.loaded.is_stub(address)
    }

    fn got_slot(&self, address: Address) -> Option<Name<'_>> {
        let table = self.loaded.section_at(address).filter(|section| is_got(section.name))?;
        if let Some(name) = stubs::slot_symbol(&self.loaded, &self.dynamic, address) {
            return Some(Name::Text(name));
        }
        // The address of the table itself is no reference to its first slot.
        if table.name != b".got" || Some(address) == self.loaded.got() {
            return None;
        }
        let pointee = Address(self.number_at(address, self.symbols.pointer_size())?);
        let symbolic = self.name_at(table.index, pointee).filter(|symbolic| symbolic.addend == 0)?;
        Some(symbolic.name)
    }

    fn unwind_entries(&self) -> &[UnwindEntry] {
        self.loaded.unwind_entries()
    }

    fn landing_pads(&self) -> &LandingPads {
        self.loaded.landing_pads()
    }

    fn helpers(&self) -> &[(Address, Helper)] {
        &self.helpers
    }

    /// The pointers that the loader adjusts. A file that is not position-independent has none.
    fn labels(&self) -> &Labels {
        self.labels.get_or_init(|| {
            let arch = self.loaded.arch;
            let mut labels = Labels::default();
            let dynamic = self.loaded.image.dynamic_relocations();
            let word_at = |place| self.number_at(place, self.symbols.pointer_size());
            let relative = dynamic.all().iter().filter(|reloc| arch.is_relative(reloc.kind));
            let pointers = relative
                .filter_map(|reloc| reloc.addend.map(|addend| addend as u64).or_else(|| word_at(Address(reloc.offset))))
                .chain(dynamic.relr_places().filter_map(word_at));
            for target in pointers.map(|pointer| arch.code_address(Address(pointer))) {
                if self.code_at(target).is_some() {
                    labels.in_data.push(target);
                }
            }
            labels.in_data.sort_unstable();
            labels
        })
    }

    fn recorded_references(&self, region: &Region, _instructions: &Instructions) -> Vec<Reference<'_>> {
        let Some(map) = self.recorded_fixups(region) else { return Vec::new() };
        map.fixups_in(region.code.range()).iter().map(|fixup| recorded(map, fixup)).collect()
    }

    fn addressing(&self, region: &Region) -> Option<Addressing> {
        if self.recorded_fixups(region).is_some() {
            return None;
        }
        Some(Addressing { got: self.loaded.got(), is_fixed: self.symbols.kind() == FileKind::FixedImage })
    }
}

fn recorded<'a>(map: &'a Document, fixup: &Fixup) -> Reference<'a> {
    let symbol = map.bytes(fixup.symbol);
    Reference {
        field: fixup.address,
        size: fixup.size,
        encoding: fixup.encoding(),
        part: fixup.part(),
        origin: if fixup.has(Fixup::BY_ASSEMBLER) { ReferenceOrigin::Assembler } else { ReferenceOrigin::Recorded },
        is_branch: false,
        target: fixup.target(),
        symbolic: (!symbol.is_empty()).then_some(Symbolic { name: Name::Text(symbol), addend: fixup.addend.into() }),
        pc_relative: fixup.has(Fixup::PC_RELATIVE),
        via_got: fixup.has(Fixup::VIA_GOT),
        relaxed: fixup.has(Fixup::RELAXED),
    }
}
