//! ldmark runs the real linker, and reports the final address of every marked instruction.
//!
//! The supported API is [`map`], for reading what a link wrote. The other modules are public only for the programs,
//! the benchmarks and the fuzzers, and may change in any release.

#[doc(hidden)]
pub mod cli;

mod link;

#[doc(hidden)]
pub mod place;

mod analyze;

#[doc(hidden)]
pub mod linker;

mod export;
mod listing;
mod query;

#[doc(hidden)]
pub mod scan;

pub mod map;

#[doc(hidden)]
pub mod arch;
#[doc(hidden)]
pub mod elf;
