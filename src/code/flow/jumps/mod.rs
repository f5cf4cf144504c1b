//! Where the indirect jumps of a function go.
//!
//! ```text
//! tracer   the values that a jump's target can have, with `evaluate` and `range_check`
//! reading  from those values to tables and labels
//! find     repeats the two until no new edge turns up
//! conclude a local jump, a tail call, or open
//! ```

mod conclude;
mod evaluate;
mod find;
mod jump;
mod labels;
mod memory;
mod range_check;
mod reading;
mod table;
mod trace;
mod tracer;
mod value;

pub use self::find::{find, matter_to_calls};
pub use self::jump::{IndirectJump, JumpKind, Jumps};
pub use self::table::{JumpTable, TableShape};
