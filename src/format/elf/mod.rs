//! ELF, of either class and byte order.

mod dynamic;
pub(super) mod headers;
#[cfg(feature = "programs")]
pub mod unwind;

pub use dynamic::DynamicRelocations;

/// The symbol from which code counts the slots of the global offset table.
#[cfg(feature = "programs")]
pub const GOT_SYMBOL: &[u8] = b"_GLOBAL_OFFSET_TABLE_";
