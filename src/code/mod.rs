//! The one model of the code: functions, instructions, data, blocks, edges and references.
//!
//! A [`Source`] says what a file knows. There are three: an object, an object as a link placed it, and a linked file
//! alone. Each hands out its executable bytes as [`Region`]s, and from there on nothing depends on which it was:
//!
//! ```text
//! Region --decode--> functions, instructions, data
//!        --flow----> where each indirect jump goes
//!        = Model, of which the tables and the listing ask for calls, blocks and references
//! ```
//!
//! What cannot be worked out stays visible: such bytes are *uncovered*, and such a jump is *open*.

mod address_set;
mod decode;
mod flow;
mod instructions;
pub mod marked;
mod references;
mod sorted;
pub mod sources;
#[cfg(test)]
mod tests;

pub use self::flow::{CallKind, CallSite, Graph, Model, SideEntries, end_blocks_at_calls_that_never_return};
pub use self::sources::{
    FunctionBounds, LinkerTable, Name, Position, Reference, ReferenceOrigin, Region, Source, Symbolic, TableExtent,
    UnnamedReference,
};
