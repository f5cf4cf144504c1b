//! The objects of a link.
//!
//! Finding marks means reading every input, and the time for that is while the linker runs. So the inputs are first
//! predicted from the command line (`predict`). When the linker has ended, the prediction is held against its own list
//! of the files that it read (`confirm`). That list names archives, not members, so the result is still a superset:
//! only the output shows which members were taken.

mod confirm;
mod duplicate_members;
mod files;
mod list;
mod names;
mod predict;

pub use self::confirm::{add_unforeseen, confirm};
pub use self::duplicate_members::number_duplicate_members;
pub use self::files::InputFiles;
pub use self::list::{Bitcode, Inputs, ScriptEffects};
pub use self::names::tidy;
pub use self::predict::predict;
