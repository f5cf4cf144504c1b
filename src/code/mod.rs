//! The one model of the code: functions, instructions, data, blocks, edges and references.
//!
//! A [`Source`] says what a file knows. There are three: an object, an object as a link placed it, and a linked file
//! alone. Each hands out its executable bytes as [`Region`]s, and from there on nothing depends on which it was:
//!
//! ```text
//! Region --disassembly--> functions, instructions, data      (with `evidence` where symbols do not settle it)
//!        --jumps--------> where each indirect jump goes      (with `tracer`)
//!        = Model, of which the tables and the listing ask for calls, blocks and references
//! ```
//!
//! What the evidence does not settle stays visible: such bytes are *uncovered*, and such a jump is *open*.

mod address_set;
mod blocks;
mod calls;
mod disassembly;
mod evidence;
mod executed_data;
mod frame;
mod history;
mod indirect_jump;
mod instructions;
mod jump_table;
mod jumps;
pub mod marked;
mod model;
mod portions;
mod references;
mod source;
pub mod sources;
mod traced;
mod tracer;
mod value;
mod walker;

pub use self::blocks::Graph;
pub use self::calls::{CallKind, CallSite};
pub use self::jump_table::JumpTable;
pub use self::model::Model;
pub use self::source::{
    FunctionBounds, LinkerTable, Name, Position, Reference, ReferenceOrigin, Region, Source, Symbolic, UnnamedReference,
};
