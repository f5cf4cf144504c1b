//! The map: its records, its JSON and binary forms, and the table embedded in a program.
//!
//! ```no_run
//! use ldmark::map::MapFile;
//!
//! let map = MapFile::find("app".as_ref(), None)?;
//! let document = map.document();
//! for mark in document.marks_named(b"checkpoint") {
//!     println!("{} in {}", mark.address, document.string(mark.function));
//! }
//! # Ok::<(), anyhow::Error>(())
//! ```

pub mod binary;
pub mod code_hash;
mod document;
pub mod embedded;
mod find;
pub mod json;
mod records;
pub mod rows;
mod sidecar;

pub use document::{Coverage, Document, Output, Pieces, Strings, Tables, readable};
pub use find::{MapFile, Stale};
pub use records::{Block, Call, Fixup, Function, Mark, Placed, Span, Status, Text};
pub use sidecar::Format;

pub use crate::elf::{Address, FileOffset};
