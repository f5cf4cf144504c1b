//! Symbols as marks, chosen by glob.

use super::globs::Globs;
use super::site::Site;
use crate::format::{Binary, Symbol};
use crate::inputs::{Object, Place};

/// Unless the user gives patterns, the symbols that start with this are marks.
pub(super) const DEFAULT_PREFIX: &[u8] = b"__ldmark_";

pub(super) fn matching<'a>(file: &'a Binary, globs: &'a Globs) -> impl Iterator<Item = Symbol> + 'a {
    file.symbols().map(|(_, symbol)| symbol).filter(|symbol| is_match(file, symbol, globs))
}

fn is_match(file: &Binary, symbol: &Symbol, globs: &Globs) -> bool {
    // Their common start rules out most symbols without the cost of finding where their names end.
    symbol.names_a_place()
        && file.symbol_name_starts_with(symbol, globs.common_start())
        && globs.matches(file.symbol_name(symbol))
}

pub(super) fn sites<'a>(object: &Object<'a>, globs: &Globs) -> Vec<Site<'a>> {
    let mut sites = Vec::new();
    for symbol in matching(&object.file, globs) {
        sites.push(Site {
            place: symbol.section.map(|section| Place { section, offset: object.arch.symbol_offset(&symbol) }),
            name: object.file.symbol_name(&symbol).into(),
            origin: "label",
            ..Site::default()
        });
    }
    sites
}
