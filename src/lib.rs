//! ldmark runs the real linker, and reports the final address of every marked instruction.
//!
//! The supported API is [`map`], for reading what a link wrote. With `default-features = false` that is all that is
//! built: no instruction decoder, and no command line. The other modules are public only for the programs, the
//! benchmarks and the fuzzer, and may change in any release.

pub mod map;

#[doc(hidden)]
pub mod format;

#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod arch;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "programs")]
mod code;
#[cfg(feature = "programs")]
mod export;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod inputs;
#[cfg(feature = "programs")]
mod link;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod linker;
#[cfg(feature = "programs")]
mod listing;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod place;
#[cfg(feature = "programs")]
mod plugin;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod query;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod report;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod scan;
#[cfg(feature = "programs")]
mod shuffle;
#[cfg(feature = "programs")]
#[doc(hidden)]
pub mod tables;

/// Compiles the examples of the library's page.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;
