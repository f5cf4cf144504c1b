//! x86-64 and i386.

mod apx;
mod common;
mod decoder;
mod effects;
mod idioms;
mod instructions;
mod moves;
mod native;
mod relocations;
mod rewriter;
mod text;

pub use self::relocations::{I386, X86_64};
