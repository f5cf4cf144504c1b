//! RISC-V. Its linkers delete bytes, and its assemblers leave even local branches to them.

mod decoder;
mod effects;
mod idioms;
mod instructions;
mod relaxation;
mod relocations;
mod text;

pub use self::relocations::for_file;
