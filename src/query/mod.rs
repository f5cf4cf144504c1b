//! Questions about a finished map, and what every answer to a person needs: readable names and source lines.

pub mod bias;
mod dead_code;
pub mod debug_file;
pub mod diff;
mod dwarf;
mod lines;
pub mod loading;
pub mod lookup;
pub mod mobility;
pub mod module;
mod name_index;
pub mod names;
pub mod obstacle;
pub mod ordered;
mod pattern;
mod places;
pub mod profile;
mod spelling;
mod symbol_filter;
pub mod symbols;
pub mod vtables;

pub use lines::{LineRow, ObjectDwarf, SourceFrame, SourceLines, frames_in};
pub use name_index::NameIndex;
pub use pattern::{Pattern, Patterns};
pub use places::Places;
pub use symbol_filter::SymbolFilter;

use std::ops::Range;

use rayon::prelude::*;

use crate::map::{Address, Document, Fixup, Function};

pub const EVERYWHERE: Range<Address> = Address(0)..Address(u64::MAX);

/// Reads an address as people and tools write it: hexadecimal after `0x`.
pub fn parse_address(text: &str) -> Option<Address> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    u64::from_str_radix(digits, 16).ok().map(Address)
}

/// The functions of which any name matches any of the patterns, by address.
pub fn functions_matching<'a>(map: &'a Document, patterns: &[Pattern]) -> Vec<&'a Function> {
    let patterns = Patterns::new(patterns);
    map.functions.par_iter().filter(|function| has_matching_name(map, function, &patterns)).collect()
}

fn has_matching_name(map: &Document, function: &Function, patterns: &Patterns) -> bool {
    map.names_of(function).any(|name| patterns.matches_symbol(name))
}

/// The extents of the matching functions, in order. With no patterns, all addresses.
pub fn ranges_of(map: &Document, patterns: &[Pattern]) -> Vec<Range<Address>> {
    if patterns.is_empty() {
        return vec![EVERYWHERE];
    }
    let functions = functions_matching(map, patterns).into_iter();
    let mut ranges: Vec<_> = functions.map(|function| function.address..function.address + function.size).collect();
    // Folded functions share their addresses.
    ranges.dedup();
    ranges
}

/// What the source meant by a fixup, as `name+0x10`; empty when it has no symbol.
pub fn meaning(names: &names::Names, fixup: &Fixup) -> String {
    let symbol = names.get(fixup.symbol);
    if symbol.is_empty() { String::new() } else { format!("{symbol}{}", names::Addend(fixup.addend.into())) }
}

/// The function that holds `address`, as `name+0x10`.
pub fn position(map: &Document, names: &names::Names, address: Address) -> Option<String> {
    let function = map.function_at(address)?;
    Some(format!("{}{}", names.get(function.name), names::Addend(address.since(function.address) as i64)))
}

/// `1 mark`, `2 marks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
