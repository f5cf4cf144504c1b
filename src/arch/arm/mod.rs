//! 32-bit ARM, with its two instruction sets: A32 and Thumb.

mod decoder;
mod effects;
mod idioms;
mod instructions;
mod relocations;
mod text;
mod thumb;
mod thumb_effects;
mod unwind;

pub use self::relocations::{Arm, current_name};
