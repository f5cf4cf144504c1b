#![doc = include_str!("../README.md")]
#![no_std]
#![warn(missing_docs)]

mod access;
mod encoded;
mod fields;
mod marks;
mod packed;
mod records;
mod returns;
mod sections;
mod table;
#[doc(hidden)]
pub mod text;

#[doc(hidden)]
pub use access::PointerCast;
pub use records::{Block, Call, Dispatch, Fixup, Function, Mark};
pub use table::{Table, Tables};

/// The addresses of each copy of a mark in the caller's module, lowest first.
pub fn find(name: &str) -> impl ExactSizeIterator<Item = usize> {
    Table::own().find(name).map(|mark| mark.address)
}

/// Whether a call in the caller's module returns to `pc`. False for every `pc` without a calls table.
pub fn is_return_address(pc: usize) -> bool {
    Table::own().call_returning_to(pc).is_some()
}

/// Whether the function of the caller's module that holds `from` may return to `to`. False without return sets.
pub fn may_return(from: usize, to: usize) -> bool {
    Table::own().may_return(from, to)
}

/// Which tables the caller's module has. It tells "no" from "no table".
pub fn tables() -> Tables {
    Table::own().tables()
}
