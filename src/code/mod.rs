//! The one model of the code: functions, instructions, data, blocks, edges and references.
//!
//! A [`Source`] says what a file knows. There are three: an object, an object as a link placed it, and a linked file
//! alone. Each hands out its executable bytes as [`Region`]s, and from there on nothing depends on which it was:
//!
//! ```text
//! Region --disassembly--> functions, instructions, data      (with `evidence` where symbols do not settle it)
//!        --jumps--------> where each indirect jump goes      (with `values`)
//!        = Model, of which the tables and the listing ask for calls, blocks and references
//! ```
//!
//! What the evidence does not settle stays visible: such bytes are *uncovered*, and such a jump is *open*.

mod blocks;
mod calls;
mod disassembly;
mod evidence;
mod frame;
mod history;
mod instructions;
mod jump_table;
mod jumps;
pub mod marked;
mod model;
mod pieces;
mod references;
mod source;
pub mod sources;
mod values;
mod walker;

pub use self::blocks::Graph;
pub use self::calls::{Call, Dispatch};
pub use self::jump_table::JumpTable;
pub use self::model::Model;
pub use self::source::{Function, Name, Origin, Position, Reference, Region, Source, Symbolic};
