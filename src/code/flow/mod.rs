//! Where control goes: the targets of indirect jumps, calls, the ways out of a function, and basic blocks.

mod block_contents;
mod blocks;
mod calls;
mod exits;
mod frame;
mod graph;
pub mod history;
mod jumps;
mod model;
mod never_returning;
mod walker;

pub use self::calls::{CallKind, CallSite};
pub use self::graph::Graph;
pub use self::model::{Model, SideEntries};
pub use self::never_returning::end_blocks_at_calls_that_never_return;
