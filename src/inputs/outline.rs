//! What the symbols of a code section say about it: where its functions are, and which of its bytes are data.

use std::ops::Range;

use super::symbols::is_real_name;
use crate::arch::{self, Arch, Contents, InstructionSet};
use crate::format::{Binary, Binding, Symbol, SymbolIndex, SymbolKind};

/// How strongly a symbol says that code starts at its place. Hand-written assembly often gives no type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Function,
    GlobalLabel,
    LocalLabel,
}

/// One function. Aliases share one, under the best of their names.
#[derive(Clone, Copy)]
pub struct FunctionSymbol {
    pub offset: u64,
    pub size: u64,
    pub symbol: SymbolIndex,
    /// Without a size of its own, a function runs to the next one, padding included.
    pub is_sized: bool,
    pub standing: Standing,
    pub set: InstructionSet,
}

impl FunctionSymbol {
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }
}

/// Each list is sorted.
pub struct Outline {
    /// These never overlap: an entry point inside a function starts another.
    pub functions: Vec<FunctionSymbol>,
    /// What the mapping symbols say, which is exact.
    pub mapping: Vec<(u64, Contents)>,
    pub data_symbols: Vec<Range<u64>>,
    /// Global labels inside functions, which other objects may jump to.
    pub inner_labels: Vec<u64>,
}

impl Outline {
    pub(super) const EMPTY: Outline =
        Outline { functions: Vec::new(), mapping: Vec::new(), data_symbols: Vec::new(), inner_labels: Vec::new() };

    /// `symbols` come by offset, and then from the best name to the worst.
    pub fn new(
        file: &Binary,
        arch: &'static dyn Arch,
        symbols: impl Iterator<Item = (u64, SymbolIndex, Symbol)>,
        section_size: u64,
    ) -> Outline {
        let mut outline = Outline::EMPTY;
        for (offset, index, symbol) in symbols {
            let Some(room) = section_size.checked_sub(offset) else { continue };
            let size = symbol.size.min(room);
            if !is_real_name(file, &symbol) {
                if let Some(contents) = arch::mapping_symbol(file.symbol_name(&symbol)) {
                    outline.mapping.push((offset, contents));
                }
            } else if symbol.kind == SymbolKind::Data && file.symbol_name_starts_with(&symbol, b"__typeid_") {
                // clang names an entry of its table of checked jumps as if that were data.
                continue;
            } else if symbol.kind == SymbolKind::Data {
                outline.add_data(offset..offset + size);
            } else {
                let is_sized = size > 0;
                outline.add_function(FunctionSymbol {
                    offset,
                    size: if is_sized { size } else { room },
                    symbol: index,
                    is_sized,
                    standing: standing(file, &symbol),
                    set: if symbol.is_function() { arch.instruction_set(&symbol) } else { InstructionSet::Main },
                });
            }
        }
        outline
    }

    fn add_data(&mut self, range: Range<u64>) {
        if let Some(last) = self.functions.last_mut()
            && !last.is_sized
            && last.offset < range.start
        {
            last.size = last.size.min(range.start - last.offset);
        }
        self.data_symbols.push(range);
    }

    fn add_function(&mut self, mut new: FunctionSymbol) {
        let Some(last) = self.functions.last_mut() else {
            // Most sections have one function, and a first `push` would make room for four.
            self.functions = vec![new];
            return;
        };
        if new.offset == last.offset {
            // An alias may be declared with too small a size, as clang's for a table of checked jumps is.
            if new.is_sized && last.is_sized {
                last.size = last.size.max(new.size);
            }
            return;
        }
        let end = last.end();
        if new.offset < end {
            match new.standing {
                Standing::LocalLabel => return,
                Standing::GlobalLabel if last.is_sized => return self.inner_labels.push(new.offset),
                _ => last.size = new.offset - last.offset,
            }
            if last.is_sized && (!new.is_sized || new.end() < end) {
                new.size = end - new.offset;
                new.is_sized = true;
            }
        }
        self.functions.push(new);
    }

    /// The function that holds `offset`, or else the one that ends there.
    pub fn function_at(&self, offset: u64) -> Option<&FunctionSymbol> {
        let earlier = self.functions.partition_point(|function| function.offset <= offset);
        self.functions[..earlier].last().filter(|function| offset <= function.end())
    }

    /// What the symbols alone take the byte at `offset` for.
    pub fn contents_at(&self, offset: u64) -> Contents {
        if let Some((_, contents)) = self.mapping[..self.mapping.partition_point(|change| change.0 <= offset)].last() {
            return *contents;
        }
        let function = self.function_at(offset);
        let data = self.data_symbols[..self.data_symbols.partition_point(|data| data.start <= offset)].last();
        match data {
            Some(data) if data.contains(&offset) || data.is_empty() && function.is_none() => Contents::Data,
            _ => Contents::Code(function.map_or(InstructionSet::Main, |function| function.set)),
        }
    }
}

fn standing(file: &Binary, symbol: &Symbol) -> Standing {
    // clang gives a size but no type to a basic block that has a section of its own.
    let is_block = || symbol.size > 0 && memchr::memmem::find(file.symbol_name(symbol), b".__part.").is_some();
    if symbol.is_function() || is_block() {
        Standing::Function
    } else if symbol.binding == Binding::Local {
        Standing::LocalLabel
    } else {
        Standing::GlobalLabel
    }
}
