//! A label can move or change its name while the code and the data stay the same, as when two variables that start as
//! zeros swap places. GNU ld then gives the same build ID too. Only the program's symbols show it, so they are compared
//! wherever it still has them.

use std::collections::{HashMap, HashSet};

use crate::format::{Address, Image};
use crate::map::{Document, Status};

const DEFAULT_PREFIX: &[u8] = b"__ldmark_";

/// Whether the map has labels, and the program has symbols that bear them out. That is not so after every link: an
/// option can set a label's name to another address, or leave `__ldmark_*` out of the labels.
pub(super) fn can_be_compared(map: &Document, image: &Image) -> bool {
    image.file.symbol_count() > 0
        && map.marks.iter().any(|mark| map.bytes(mark.origin) == b"label")
        && agree_with_symbols(map, image)
}

/// Whether each symbol that is named like a label is where the map has one. A missing symbol may have been stripped, and
/// so shows nothing.
pub(super) fn agree_with_symbols(map: &Document, image: &Image) -> bool {
    let file = &image.file;
    let mut live: HashSet<(&[u8], Address)> = HashSet::new();
    let mut has_unresolved: HashMap<&[u8], bool> = HashMap::new();
    for mark in map.marks.iter().filter(|mark| map.bytes(mark.origin) == b"label") {
        let name = map.bytes(mark.name);
        *has_unresolved.entry(name).or_default() |= mark.status == Status::Unresolved as u8;
        if mark.is_live() {
            live.insert((name, mark.address));
        }
    }
    file.symbols().filter(|(_, symbol)| symbol.names_a_place()).all(|(_, symbol)| {
        let name = file.symbol_name(&symbol);
        let is_at = |address: u64| live.contains(&(name, Address(address)));
        match has_unresolved.get(name) {
            Some(true) => true,
            // The lowest bit of a function's symbol may name its instruction set.
            Some(false) => is_at(symbol.value) || symbol.is_function() && is_at(symbol.value & !1),
            // mold names a symbol's slots and stubs after it, as in `__ldmark_x$got`.
            None => !name.starts_with(DEFAULT_PREFIX) || name.contains(&b'$'),
        }
    })
}
