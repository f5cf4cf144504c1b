//! Machines that we cannot decode. Their sections are placed by symbols, maps and the bytes away from relocations.

mod decoder;
mod operands;
mod relocations;

pub use self::decoder::NoDecoder;
pub use self::operands::{ForeignCpu, Printed, relocation_suffix};
pub use self::relocations::for_machine;
