//! The names of functions and of the places that code refers to.

use crate::format::{Address, Binary, Symbol, SymbolIndex, SymbolKind};
use crate::inputs::is_real_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name<'a> {
    /// A symbol of the source's object. Most names are only passed on, so its text is not read until it is needed.
    Symbol(SymbolIndex),
    Text(&'a [u8]),
    /// The PLT entry that leads to a function.
    Stub(&'a [u8]),
    /// Code that only its address tells apart.
    Unnamed(Address),
}

/// A place as a person would write it: `name+addend`.
#[derive(Clone, Copy)]
pub struct Symbolic<'a> {
    pub name: Name<'a>,
    pub addend: i64,
}

/// Whether two names are those of different parts of one function, such as `main` and `main.cold`.
pub fn are_parts_of_one_function(one: &[u8], other: &[u8]) -> bool {
    one != other && without_part_suffix(one) == without_part_suffix(other)
}

pub fn without_part_suffix(name: &[u8]) -> &[u8] {
    for dot in memchr::memchr_iter(b'.', name) {
        if [&b".cold"[..], b".__part.", b".eh"].iter().any(|suffix| name[dot..].starts_with(suffix)) {
            return &name[..dot];
        }
    }
    name
}

/// Whether a symbol at the start of a function is a name of that function.
pub fn is_function_name(file: &Binary, symbol: &Symbol) -> bool {
    // The linker's names for the ends of a section belong to whichever function happens to be there.
    let is_border = !symbol.is_function()
        && [&b"__start_"[..], b"__stop_"].iter().any(|prefix| file.symbol_name_starts_with(symbol, prefix));
    symbol.kind != SymbolKind::Data && is_real_name(file, symbol) && !is_border
}
