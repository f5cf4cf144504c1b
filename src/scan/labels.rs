//! Symbols as marks, chosen by glob.

use super::globs::Globs;
use super::site::Site;
use crate::format::{Binary, Symbol};
use crate::inputs::{Object, Place};

/// Unless the user gives patterns, the symbols that start with this are marks.
pub(super) const DEFAULT_PREFIX: &[u8] = b"__ldmark_";

/// Each symbol that is a mark, with its name.
pub(super) fn matching<'a>(file: &Binary<'a>, globs: &Globs) -> impl Iterator<Item = (Symbol, &'a [u8])> {
    let is_decorated = file.source_spelling(b"_") != b"_";
    file.symbols().filter_map(move |(_, symbol)| {
        // Their common start rules out most symbols without the cost of finding where their names end.
        if !symbol.names_a_place() || !is_decorated && !file.symbol_name_starts_with(&symbol, globs.common_start()) {
            return None;
        }
        // A label in assembly has no underscore added to it.
        let name = file.symbol_name(&symbol);
        let spellings = [file.source_spelling(name), name];
        Some((symbol, spellings.into_iter().find(|spelling| globs.matches(spelling))?))
    })
}

pub(super) fn sites<'a>(object: &Object<'a>, globs: &Globs) -> Vec<Site<'a>> {
    let mut sites = Vec::new();
    for (symbol, name) in matching(&object.file, globs) {
        sites.push(Site {
            place: symbol.section.map(|section| Place { section, offset: object.arch.symbol_offset(&symbol) }),
            name: name.into(),
            origin: "label",
            ..Site::default()
        });
    }
    sites
}
