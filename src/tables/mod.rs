//! From the model of the code to the rows of a map.
//!
//! The same rows are made at the end of a link ([`of_link`]), and later from a linked file alone ([`of_linked_file`])
//! or from objects ([`of_objects`]). Each of those cuts its code into units of work, which go through the same steps:
//!
//! ```text
//! Model --batch--> rows whose names are only numbers     in parallel
//!       --assemble--> whole tables, and a string table of the names in use
//!       --whole--> the fixups that the linker made, and the functions whose address is taken
//! ```

mod assemble;
mod batch;
mod file;
mod link;
pub mod marks;
mod names;
mod objects;
mod runs;
mod select;
mod whole;

pub use self::file::{describe_output, functions_of_linked_file, of_linked_file};
pub use self::link::{Linked, Request, of_link};
pub use self::objects::of_objects;
pub use self::select::Selector;
use crate::code::Reference;
use crate::elf::Address;
use crate::map::{Document, Mark, Pieces};

#[derive(Default)]
pub struct Analysis {
    /// Without marks, and without its strings.
    pub document: Document<'static>,
    /// Its calls, blocks and fixups.
    pub pieces: Pieces,
    /// The marks that selectors made.
    pub selected: Vec<Mark>,
    pub warnings: Vec<String>,
    /// These two are gathered from the batches, for the steps that need them all.
    taken: Vec<Address>,
    table_entries: Vec<Reference<'static>>,
}
