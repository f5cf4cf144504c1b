//! The map: its records, its JSON and binary forms, and the table embedded in a program.
//!
//! [`MapFile::load`] finds a program's map and checks it against the code. [`MapFile::view`] reads it, with an
//! `Option` for whatever may be absent. [`MapFile::document`] gives the records as they are stored.
//!
//! ```no_run
//! use ldmark::map::MapFile;
//!
//! let map = MapFile::load("app".as_ref(), None)?;
//! for mark in map.view().marks_named("checkpoint") {
//!     if let Some(address) = mark.address {
//!         println!("{address} in {}", mark.function.unwrap_or_default());
//!     }
//! }
//! # Ok::<(), ldmark::map::Error>(())
//! ```

pub mod binary;
pub mod code_hash;
#[doc(hidden)]
pub mod compact;
mod document;
pub mod embedded;
mod encoding;
mod error;
mod find;
mod from_rows;
pub(crate) mod hex;
pub mod json;
pub(crate) mod json_text;
mod map_view;
mod origin;
mod pieces;
mod record_views;
mod records;
mod reservation;
pub mod rows;
mod search;
mod sidecar;
pub mod store;
mod strings;
mod vectored;

pub use document::{Coverage, Document, Output, Tables};
pub use encoding::{Encoding, Part};
pub use error::{Error, FormatError, Stale};
pub use find::MapFile;
pub use map_view::{BlockTable, CallTable, FixupTable, FunctionTable, MapView};
pub use origin::Origin;
pub use pieces::Pieces;
pub use record_views::{
    BlockView, CallView, Dispatch, FixupView, FunctionView, MarkView, OutputView, PlacedView, UncoveredView,
};
pub use records::{Block, Call, Fixup, Function, Mark, Placed, Span, Status};
pub use sidecar::Format;
pub use strings::{Strings, Text, readable};

pub use crate::format::{Address, FileOffset};
