//! Where the indirect jumps of a function go.

mod find;
mod jump;
mod table;
mod traced;
mod tracer;
mod value;

pub use self::find::{find, matter_to_calls};
pub use self::jump::{IndirectJump, JumpKind};
pub use self::table::{JumpTable, TableShape};
