//! The functions of a linked file's code sections, from every place that holds some: its map, its symbols, its unwind
//! tables, its PLT and its calls, in that order of trust.

use rayon::slice::ParallelSliceMut;

use super::called_functions;
use super::section::{CodeSection, merged};
use crate::arch::{Code, Contents, InstructionSet};
use crate::code::sorted::within;
use crate::code::sources::image::{LoadedImage, LoadedSection};
use crate::code::sources::stubs::{self, StubTarget};
use crate::code::sources::{FunctionBounds, Name};
use crate::format::{Address, Binary, Binding, SectionIndex, SymbolIndex, SymbolKind};
use crate::inputs::{Outline, Standing};
use crate::map::{self, Document};

/// A symbol, with what it is sorted by: its place, and then how good a name it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankedSymbol {
    pub section: SectionIndex,
    pub address: Address,
    kind: SymbolKind,
    binding: Binding,
    pub index: SymbolIndex,
}

/// The symbols that name places in the sections that `is_wanted`.
pub fn ranked_symbols(
    loaded: &LoadedImage,
    symbols: &Binary,
    is_wanted: impl Fn(&LoadedSection) -> bool,
) -> Vec<RankedSymbol> {
    let mut ranked = Vec::new();
    for (index, symbol) in symbols.symbols() {
        let address = Address(loaded.arch.symbol_offset(&symbol));
        if let Some(section) = symbol.section.and_then(|section| loaded.section(section))
            && is_wanted(section)
            && section.range.contains(&address)
            && symbol.names_a_place()
            && symbol.kind != SymbolKind::ThreadLocal
        {
            ranked.push(RankedSymbol {
                section: section.index,
                address,
                kind: symbol.kind,
                binding: symbol.binding,
                index,
            });
        }
    }
    ranked
}

pub fn code_sections<'a>(
    loaded: &LoadedImage<'a>,
    symbols: &Binary<'a>,
    map: Option<&'a Document>,
) -> Vec<CodeSection<'a>> {
    let mut ranked = ranked_symbols(loaded, symbols, |section| section.is_code);
    ranked.par_sort_unstable();
    // Unwind tables matter only where stripping has removed the local symbols.
    let has_locals =
        ranked.iter().any(|symbol| symbol.kind == SymbolKind::Function && symbol.binding == Binding::Local);
    let mut sections = Vec::new();
    for section in loaded.sections.iter().filter(|section| section.is_code && !section.bytes.is_empty()) {
        let rest = &ranked[ranked.partition_point(|symbol| symbol.section < section.index)..];
        let own = &rest[..rest.partition_point(|symbol| symbol.section == section.index)];
        let mut code = CodeSection::of_symbols(loaded, section, symbols, own);
        // A map's tables go by address, so they cannot tell overlays apart.
        let is_overlay = loaded.section_at(section.range.start).is_none();
        match map {
            _ if section.is_plt => {}
            Some(map) if map.tables.has_analysis() && !is_overlay => code.add_map(map),
            _ if !has_locals && !is_overlay => {
                code.is_stripped = true;
                code.add_unwind_entries(loaded);
            }
            _ => {}
        }
        sections.push(code);
    }
    called_functions::add(loaded, &mut sections);
    sections
}

impl<'a> CodeSection<'a> {
    fn of_symbols(
        loaded: &LoadedImage,
        section: &LoadedSection<'a>,
        symbols: &Binary,
        own: &[RankedSymbol],
    ) -> CodeSection<'a> {
        let start = section.range.start;
        let listed = own
            .iter()
            .filter_map(|ranked| Some((ranked.address.since(start), ranked.index, symbols.symbol(ranked.index)?)));
        let outline = Outline::new(symbols, loaded.arch, listed, section.bytes.len() as u64);
        let functions = outline.functions.iter().map(|function| FunctionBounds {
            range: start + function.offset..start + function.end(),
            name: Name::Symbol(function.symbol),
            standing: function.standing,
            is_sized: function.is_sized,
            set: function.set,
        });
        let mapping = outline.mapping.iter().map(|(offset, contents)| (start + *offset, *contents));
        CodeSection {
            index: section.index,
            code: Code::new(section.bytes, start),
            functions: functions.collect(),
            symbols: own.iter().map(|ranked| (ranked.address, ranked.index)).collect(),
            mapping: if outline.mapping.is_empty() { None } else { Some(mapping.collect()) },
            data_symbols: outline.data_symbols.iter().map(|data| start + data.start..start + data.end).collect(),
            inner_labels: outline.inner_labels.iter().map(|offset| start + *offset).collect(),
            is_stripped: false,
        }
    }

    fn add_map(&mut self, map: &'a Document) {
        let whole = self.code.range();
        let mut mapped: Vec<FunctionBounds> = Vec::new();
        for function in within(&map.functions, &whole, |function| function.address) {
            // Of folded functions, the survivor comes last.
            mapped.pop_if(|last| last.range.start == function.address);
            if let Some(last) = mapped.last_mut() {
                last.range.end = last.range.end.min(function.address);
            }
            // A compact table has no names.
            let name = match (map.bytes(function.name), self.function_at(function.address)) {
                (b"", Some(symbol)) if symbol.range.start == function.address => symbol.name,
                (b"", _) => Name::Unnamed(function.address),
                (name, _) => Name::Text(name),
            };
            mapped.push(FunctionBounds {
                range: function.address..function.address + function.size.min(whole.end.since(function.address)),
                name,
                standing: Standing::Function,
                is_sized: true,
                set: if function.has(map::Function::THUMB) { InstructionSet::Alternate } else { InstructionSet::Main },
            });
        }
        // A corrupt map may be out of order.
        if !mapped.is_sorted_by(|one, next| one.range.start <= one.range.end && one.range.end <= next.range.start)
            || !mapped.iter().all(|function| whole.contains(&function.range.start))
        {
            return;
        }
        self.functions = merged(mapped, std::mem::take(&mut self.functions));

        if self.mapping.is_none() && map.uncovered.is_empty() {
            let mut mapping: Vec<_> =
                self.functions.iter().map(|function| (function.range.start, Contents::Code(function.set))).collect();
            for data in within(&map.data, &whole, |data| data.address) {
                let set = self.function_at(data.address).map(|function| function.set).unwrap_or_default();
                mapping.push((data.address, Contents::Data));
                if self
                    .function_at(data.address + data.size)
                    .is_none_or(|next| next.range.start < data.address + data.size)
                {
                    mapping.push((data.address + data.size, Contents::Code(set)));
                }
            }
            mapping.sort_by_key(|(address, contents)| (*address, *contents == Contents::Data));
            self.mapping = Some(mapping);
        }
    }

    fn add_unwind_entries(&mut self, loaded: &LoadedImage) {
        let whole = self.code.range();
        let Some(decoder) = loaded.arch.decoder() else { return };
        let mut unwound: Vec<FunctionBounds> = Vec::new();
        for entry in within(loaded.unwind_entries(), &whole, |entry| entry.range.start) {
            let range = entry.range.start..entry.range.end.min(whole.end);
            if range.is_empty() || unwound.last().is_some_and(|last| range.start < last.range.end) {
                continue;
            }
            let set = decoder.guess_instruction_set(self.code.slice(&range));
            unwound.push(FunctionBounds {
                name: Name::Unnamed(range.start),
                range,
                standing: Standing::Function,
                is_sized: true,
                set,
            });
        }
        // A symbol with no size was taken to last until the next, over any number of stripped functions.
        for function in self.functions.iter_mut().filter(|function| !function.is_sized) {
            let inside = function.range.start + 1..function.range.end;
            if let Some(next) = within(&unwound, &inside, |entry| entry.range.start).first() {
                function.range.end = next.range.start;
            }
        }
        self.functions = merged(std::mem::take(&mut self.functions), unwound);
    }

    /// Names the entries of a PLT. `callee` gives the function whose address a GOT slot gets.
    pub fn add_stubs(&mut self, loaded: &LoadedImage, callee: impl Fn(Address) -> Option<&'a [u8]>) {
        let mut entries = stubs::all_in(loaded, self.code);
        entries.retain(|entry| matches!(entry.goal, StubTarget::Slot(_)));
        if self.mapping.is_none() {
            let mut mapping =
                vec![(self.code.address, Contents::Code(entries.first().map(|first| first.set).unwrap_or_default()))];
            mapping.extend(entries.iter().map(|entry| (entry.range.start, Contents::Code(entry.set))));
            self.mapping = Some(mapping);
        }
        let mut stubs = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let StubTarget::Slot(slot) = entry.goal else { continue };
            let Some(name) = callee(slot) else { continue };
            let end = entries.get(index + 1).map_or(self.code.range().end, |next| next.range.start);
            stubs.push(FunctionBounds {
                range: entry.range.start..end,
                name: Name::Stub(name),
                standing: Standing::Function,
                is_sized: false,
                set: entry.set,
            });
        }
        self.functions = merged(stubs, std::mem::take(&mut self.functions));
    }
}
