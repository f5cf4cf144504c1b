//! The map: its records, its JSON and binary forms, and the table embedded in a program.
//!
//! [`MapFile::load`] finds a program's map and checks that it is that program's. [`MapFile::view`] reads it, with an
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
#[doc(hidden)]
pub mod compact;
mod document;
pub mod embedded;
mod error;
mod file;
#[doc(hidden)]
pub mod identity;
pub mod json;
mod vectored;
mod view;

pub use document::annexes::Annex;
pub use document::chunks::Chunks;
pub use document::encoding::{Encoding, Part};
pub use document::origin::Origin;
pub use document::pieces::{Join, Piece, Pin, Shuffling};
pub use document::records::{Alias, Block, Call, Extent, Fixup, Function, Identity, Mark, Placed, Span, Status};
pub use document::returns::{ReturnSet, ReturnSets, ReturnSite};
pub use document::strings::{Strings, Text, readable};
pub use document::{Coverage, Document, Output, Tables};
pub use error::{Error, FormatError, Stale};
pub use file::sidecar::Format;
pub use file::{MapFile, store};
pub use json::rows;
#[cfg(feature = "programs")]
pub(crate) use json::{hex, text as json_text};
pub use view::records::{
    BlockView, CallView, Dispatch, FixupView, FunctionView, MarkView, OutputView, PieceView, PlacedView, UncoveredView,
};
pub use view::{BlockTable, CallTable, FixupTable, FunctionTable, MapView};

pub use crate::format::{Address, FileOffset};
