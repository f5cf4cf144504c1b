//! The three kinds of [`Source`](super::Source).
//!
//! | Source | Bytes | Names and references |
//! |---|---|---|
//! | [`ObjectSource`] | The object's, with its sections at made-up addresses | Its symbols and relocations |
//! | [`PlacedSource`] | The output's, since linkers rewrite instructions | The input's, since outputs get stripped |
//! | [`LinkedSource`] | The file's | Its map, symbols, PLT and unwind tables, as far as it has them |

mod address_map;
mod called_functions;
mod function_index;
mod image;
mod input;
mod linked;
mod linked_functions;
mod linker_made;
mod object;
mod placed;
mod placed_references;
mod stubs;
mod unplaced;

pub use self::linked::LinkedSource;
pub use self::object::{FIRST_OBJECT_ADDRESS, ObjectSource};
pub use self::placed::{LinkContext, PlacedSource};
pub use self::unplaced::UnplacedPointers;
