//! How the functions of a whole file find each other, and those of other modules.

use crate::format::{Address, Binary, Symbol};

/// How a call or a jump names where it goes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Route {
    Direct(Address),
    /// It loads the address from memory.
    ThroughSlot(Address),
}

/// Where a route ends.
#[derive(Clone, Copy)]
pub enum Lead<'a> {
    Code(Address),
    /// A function that another module defines.
    Import(&'a [u8]),
}

pub trait Linkage: Sync {
    /// Looks through a thunk, a PLT entry or a GOT slot. `None` if the route is none of these, or if the loader may
    /// choose among several functions.
    fn follow(&self, route: Route) -> Option<Lead<'_>>;

    /// Where the file's own functions of these names start.
    fn functions_named(&self, names: &[&[u8]]) -> Vec<Address>;
}

/// The symbols that define functions of these names.
pub fn functions_named(file: &Binary, names: &[&[u8]]) -> impl Iterator<Item = Symbol> {
    let functions =
        file.symbols().map(|(_, symbol)| symbol).filter(|symbol| symbol.is_function() && symbol.section.is_some());
    functions.filter(|symbol| names.iter().any(|name| file.is_named(symbol, name)))
}
