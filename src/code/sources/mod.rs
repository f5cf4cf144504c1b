//! The three kinds of [`Source`].
//!
//! | Source | Bytes | Names and references |
//! |---|---|---|
//! | [`ObjectSource`] | The object's, with its sections at made-up addresses | Its symbols and relocations |
//! | [`PlacedSource`] | The output's, since linkers rewrite instructions | The input's, since outputs get stripped |
//! | [`LinkedSource`] | The file's | Its map, symbols, PLT and unwind tables, as far as it has them |

mod address_map;
mod image;
mod input;
mod linkage;
mod linked;
mod linker_made;
mod name;
mod object;
mod placed;
mod reference;
mod region;
mod source;
mod stubs;

pub use self::linkage::{Lead, Linkage, Route};
pub use self::linked::LinkedSource;
pub use self::name::{Name, Symbolic, are_parts_of_one_function, without_part_suffix};
pub use self::object::{FIRST_OBJECT_ADDRESS, ObjectSource};
pub use self::placed::{LinkContext, PlacedSource, UnplacedPointers};
pub use self::reference::{LinkerTable, Reference, ReferenceOrigin, TableExtent, UnnamedReference};
pub use self::region::{FunctionBounds, Position, Region};
pub use self::source::{CompilerBlock, Destination, Labels, Memory, Source};
