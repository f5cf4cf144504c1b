//! Machines that we cannot decode. Their sections are placed by symbols, maps and the bytes away from relocations.

mod relocations;

pub use self::relocations::for_machine;
