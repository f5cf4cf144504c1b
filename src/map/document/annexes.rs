//! What belongs to a function, or leads into it, from outside its own extent. With these a running program moves a
//! function without going through the whole module. Only an embedded table has them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::format::Address;

/// Sorted by `function`, and then by `address`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Annex {
    /// The function's entry.
    pub function: Address,
    pub address: Address,
    pub size: u32,
    pub kind: u32,
}

impl Annex {
    /// Another part of the function, such as `main.cold`.
    pub const PART: u32 = 1;
    /// The reverse: `function` is such a part, and `address` is its entry.
    pub const ENTRY: u32 = 2;
    /// A constant table with 64-bit addresses of its labels. A copy of the function gets a copy of it.
    pub const ADDRESS_TABLE: u32 = 3;
    /// The same, with 32-bit distances from the table's start.
    pub const DISTANCE_TABLE: u32 = 4;
    /// Any other fixups that lead to the function's labels.
    pub const REFERENCES: u32 = 5;
    /// An operand of its own that takes a label's address, for more than a jump.
    pub const EXPOSED: u32 = 6;

    pub fn range(&self) -> Range<Address> {
        self.address..self.address + self.size.into()
    }

    pub fn is_table(&self) -> bool {
        matches!(self.kind, Annex::ADDRESS_TABLE | Annex::DISTANCE_TABLE)
    }
}
