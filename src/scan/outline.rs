//! Where the functions of a code section are, and which of its bytes are data, as far as its symbols say.

use std::ops::Range;

use super::Object;
use crate::arch::{self, Contents};
use crate::elf::{Binding, SectionIndex, SymbolIndex, SymbolKind};

/// One function. Aliases share one, under the best of their names.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub offset: u64,
    pub size: u64,
    pub symbol: SymbolIndex,
    /// Without a size of its own, a function runs to the next one, padding included.
    pub sized: bool,
}

pub struct Outline {
    /// Sorted, and never overlapping: an entry point inside a function starts another.
    pub functions: Vec<Stretch>,
    /// Each change of contents, by offset.
    changes: Vec<(u64, Contents)>,
}

const PLAIN_CODE: Contents = Contents::Code { thumb: false };

impl Outline {
    pub(super) const EMPTY: Outline = Outline { functions: Vec::new(), changes: Vec::new() };

    pub(super) fn of(object: &Object, section: SectionIndex) -> Outline {
        let section_size = object.bytes(section).len() as u64;
        let (mut outline, mut hints) = (Outline::EMPTY, Vec::new());
        for (offset, index, symbol) in object.symbols_in(section).filter(|(offset, ..)| *offset <= section_size) {
            let size = symbol.size.min(section_size - offset);
            if !object.is_real_name(&symbol) {
                outline
                    .changes
                    .extend(arch::mapping_symbol(object.elf.symbol_name(&symbol)).map(|contents| (offset, contents)));
            } else if symbol.kind == SymbolKind::Data {
                hints.push((offset, Contents::Data));
                hints.extend((size > 0).then_some((offset + size, PLAIN_CODE)));
                outline.end_unsized_function(offset);
            } else {
                let is_entry = symbol.is_function() || symbol.binding != Binding::Local;
                outline.add_function(
                    Stretch { offset, size, symbol: index, sized: size > 0 },
                    symbol.is_function(),
                    is_entry,
                    section_size,
                );
                let thumb = symbol.value & object.arch.mode_bit() != 0;
                if symbol.is_function() && (thumb || !hints.is_empty()) {
                    hints.push((offset, Contents::Code { thumb }));
                }
            }
        }
        // Mapping symbols are exact. Without them, the symbols' types and Thumb bits have to do.
        if outline.changes.is_empty() {
            hints.sort_by_key(|hint| hint.0);
            outline.changes = hints;
        }
        outline
    }

    fn end_unsized_function(&mut self, offset: u64) {
        if let Some(last) = self.functions.last_mut().filter(|last| !last.sized && last.offset < offset) {
            last.size = last.size.min(offset - last.offset);
        }
    }

    fn add_function(&mut self, mut new: Stretch, is_typed: bool, is_entry: bool, section_size: u64) {
        if !new.sized {
            new.size = section_size - new.offset;
        }
        if let Some(last) = self.functions.last_mut().filter(|last| new.offset < last.offset + last.size.max(1)) {
            let end = last.offset + last.size;
            if new.offset == last.offset || !(is_typed || is_entry && !last.sized) {
                return;
            }
            last.size = new.offset - last.offset;
            if last.sized && (!new.sized || new.offset + new.size < end) {
                (new.size, new.sized) = (end - new.offset, true);
            }
        }
        // Most sections have one function, and a first `push` would make room for four.
        self.functions.reserve_exact(usize::from(self.functions.is_empty()));
        self.functions.push(new);
    }

    /// The function that holds `offset`, or else the one that ends there.
    pub fn function_at(&self, offset: u64) -> Option<&Stretch> {
        let last = self.functions[..self.functions.partition_point(|function| function.offset <= offset)].last()?;
        (offset - last.offset <= last.size).then_some(last)
    }

    pub fn contents_at(&self, offset: u64) -> Contents {
        self.changes[..self.changes.partition_point(|change| change.0 <= offset)]
            .last()
            .map_or(PLAIN_CODE, |change| change.1)
    }

    /// `range`, cut wherever its contents change.
    pub fn runs(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Contents)> {
        let mut start = range.start;
        std::iter::from_fn(move || {
            let contents = self.contents_at(start);
            let later = &self.changes[self.changes.partition_point(|change| change.0 <= start)..];
            let next = later.iter().take_while(|change| change.0 < range.end).find(|change| change.1 != contents);
            let end = next.map_or(range.end, |change| change.0);
            (start < end).then(|| (std::mem::replace(&mut start, end)..end, contents))
        })
    }
}
