//! How an operand is stored. The map's format defines it.

pub use crate::map::Encoding;
