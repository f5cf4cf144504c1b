//! AArch64. Instructions are little-endian words, also in big-endian files.

mod decoder;
mod effects;
mod idioms;
mod instructions;
mod native;
mod relocations;
mod rewriter;
mod text;

pub use self::relocations::{AArch64, pauth_name};
