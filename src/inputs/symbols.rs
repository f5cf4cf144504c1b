//! An object's symbols, by the place that they name.

use crate::arch::{self, Arch};
use crate::format::{Binary, Binding, SECOND_NAME_PREFIX, SectionIndex, Symbol, SymbolIndex, SymbolKind};

/// How many labels may lie between a place and the name that covers it. A section of literals has thousands.
const MOST_LABELS_TO_SKIP: usize = 64;

/// A position in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub section: SectionIndex,
    pub offset: u64,
}

/// The symbols that name places.
pub(super) struct DefinedSymbols {
    /// Each symbol with its offset: by section, by offset, and then from the best name to the worst.
    sorted: Vec<(u64, SymbolIndex)>,
    /// For each section, where its symbols start in `sorted`. One more entry ends the last section's.
    section_starts: Vec<u32>,
    /// For each section, whether a person named anything in it.
    has_real_name: Vec<bool>,
}

impl DefinedSymbols {
    pub fn new(file: &Binary, arch: &'static dyn Arch) -> DefinedSymbols {
        let section_count = file.section_count() as usize;
        let mut section_starts = vec![0; section_count + 1];
        let mut has_real_name = vec![false; section_count];
        let mut ranked = Vec::new();
        for (index, symbol) in file.symbols() {
            let Some(section) = symbol.section else { continue };
            if !symbol.names_a_place() {
                continue;
            }
            ranked.push((section, arch.symbol_offset(&symbol), symbol.kind, symbol.binding, index));
            section_starts[section.index() + 1] += 1;
            if !has_real_name[section.index()] {
                has_real_name[section.index()] = is_real_name(file, &symbol);
            }
        }
        // So far each entry counts the symbols of the section before it.
        for section in 0..section_count {
            section_starts[section + 1] += section_starts[section];
        }
        ranked.sort_unstable();
        let sorted = ranked.into_iter().map(|(_, offset, _, _, index)| (offset, index)).collect();
        DefinedSymbols { sorted, section_starts, has_real_name }
    }

    /// Each symbol with its offset: by offset, and then from the best name to the worst.
    pub fn in_section(&self, section: SectionIndex) -> &[(u64, SymbolIndex)] {
        match self.section_starts.get(section.index()..) {
            Some([start, end, ..]) => &self.sorted[*start as usize..*end as usize],
            _ => &[],
        }
    }

    pub fn has_real_name(&self, section: SectionIndex) -> bool {
        self.has_real_name.get(section.index()) == Some(&true)
    }

    /// The nearest real name at or before `place`, if its size reaches that far, and the distance from it.
    pub fn real_symbol_covering(&self, file: &Binary, place: Place) -> Option<(SymbolIndex, i64)> {
        let symbols = self.in_section(place.section);
        let end = symbols.partition_point(|(offset, _)| *offset <= place.offset);
        // Going backwards, the last name seen at an offset is the best one.
        let mut nearest: Option<(u64, SymbolIndex, Symbol)> = None;
        for &(offset, index) in symbols[..end].iter().rev().take(MOST_LABELS_TO_SKIP) {
            if nearest.is_some_and(|(start, ..)| offset != start) {
                break;
            }
            let symbol = file.symbol(index)?;
            if is_real_name(file, &symbol) {
                nearest = Some((offset, index, symbol));
            }
        }
        let (start, index, symbol) = nearest?;
        let distance = place.offset - start;
        if distance < symbol.size.max(1) { Some((index, distance as i64)) } else { None }
    }
}

/// Whether a person wrote this name, rather than an assembler or a mark.
pub fn is_real_name(file: &Binary, symbol: &Symbol) -> bool {
    if !symbol.names_a_place() {
        return false;
    }
    // This settles most symbols without touching the table of names.
    if symbol.binding != Binding::Local && symbol.kind != SymbolKind::Label {
        return true;
    }
    let is_generated = file.symbol_name_starts_with(symbol, b".L")
        || file.symbol_name_starts_with(symbol, SECOND_NAME_PREFIX)
        || file.symbol_name_starts_with(symbol, b"\0")
        || file.symbol_name_starts_with(symbol, b"__ldmark_")
        || (file.symbol_name_starts_with(symbol, b"$") && arch::mapping_symbol(file.symbol_name(symbol)).is_some());
    !is_generated
}
