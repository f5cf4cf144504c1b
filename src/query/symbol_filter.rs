//! Choosing records by the symbol that they name, where that may be another name of the function that was asked for.

use foldhash::HashMap;

use super::{Pattern, Patterns, has_matching_name};
use crate::map::{Address, Document, Text};

pub struct SymbolFilter {
    patterns: Patterns,
    /// Each name of the matching functions that have several, with where those start.
    other_names: HashMap<Box<[u8]>, Vec<Address>>,
}

impl SymbolFilter {
    pub fn new(map: &Document, patterns: &[Pattern]) -> SymbolFilter {
        let patterns = Patterns::new(patterns);
        let mut other_names: HashMap<Box<[u8]>, Vec<Address>> = HashMap::default();
        for function in map.functions.iter().filter(|function| !map.aliases_of(function).is_empty()) {
            if has_matching_name(map, function, &patterns) {
                for name in map.names_of(function) {
                    other_names.entry(name.into()).or_default().push(function.address);
                }
            }
        }
        SymbolFilter { patterns, other_names }
    }

    /// `place` is where the symbol leads, or is used, if that is known. It tells apart static functions of one name.
    pub fn matches(&self, map: &Document, symbol: Text, place: Option<Address>) -> bool {
        let name = map.bytes(symbol);
        if self.patterns.matches_symbol(name) {
            return true;
        }
        let Some(starts) = self.other_names.get(name) else { return false };
        place.and_then(|place| map.function_at(place)).is_none_or(|function| {
            starts.binary_search(&function.address).is_ok() || map.names_of(function).all(|own| own != name)
        })
    }
}
