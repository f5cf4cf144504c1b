//! Where control goes: the targets of indirect jumps, calls, the ways out of a function, and basic blocks.

mod blocks;
mod calls;
mod exits;
mod frame;
pub mod history;
mod jumps;
mod model;
mod walker;

pub use self::blocks::Graph;
pub use self::calls::{CallKind, CallSite};
pub use self::model::Model;
