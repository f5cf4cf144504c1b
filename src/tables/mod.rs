//! From the model of the code to the rows of a map.
//!
//! The same rows are made at the end of a link ([`of_link`]), and later from a linked file alone ([`of_linked_file`])
//! or from objects ([`of_objects`]). Each of those cuts its code into units of work, which go through the same steps:
//!
//! ```text
//! Model --batch--> rows whose names are only numbers     in parallel
//!       --assemble--> whole tables, and a string table of the names in use
//!       --blocks--> the blocks, once the calls that never return are known
//!       --whole--> the fixups that the linker made, and the functions whose address is taken
//!       --pieces--> at the end of a link only: the code that a shuffle may move
//!       --returns, annexes--> from the finished map: what a running program needs to check returns and move functions
//! ```

mod analysis;
pub mod annexes;
mod assemble;
mod batch;
mod blocks;
mod file;
mod link;
mod linked;
pub mod marks;
mod names;
mod objects;
pub mod pieces;
pub mod returns;
mod runs;
mod select;
mod whole;

pub use self::analysis::Analysis;
pub use self::file::{describe_output, functions_of_linked_file, of_linked_file};
pub use self::link::{Request, of_link};
pub use self::linked::Linked;
pub use self::objects::of_objects;
pub use self::select::Selector;
