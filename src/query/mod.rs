//! Questions about a finished map, and what every answer to a person needs: readable names and source lines.

pub mod bias;
mod lines;
pub mod lookup;
pub mod names;
mod pattern;

pub use lines::SourceLines;
pub use pattern::Pattern;

use crate::map::{Address, Document};

/// Reads an address as people and tools write it: hexadecimal after `0x`.
pub fn parse_address(text: &str) -> Option<Address> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    u64::from_str_radix(digits, 16).ok().map(Address)
}

/// The function that holds `address`, as `name+0x10`.
pub fn position(map: &Document, names: &names::Names, address: Address) -> Option<String> {
    let function = map.function_at(address)?;
    Some(format!("{}{}", names.get(function.name), names::Addend(address.since(function.address) as i64)))
}
