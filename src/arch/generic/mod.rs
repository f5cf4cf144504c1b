//! Machines that we cannot decode. Their sections are placed by symbols, maps and the bytes away from relocations.

mod decoder;
mod relocations;

pub use self::decoder::NoDecoder;
pub use self::relocations::for_machine;
