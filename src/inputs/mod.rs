//! The objects of a link, and the index of their sections and symbols.
//!
//! Finding marks means reading every input, and the time for that is while the linker runs. So the inputs are first
//! predicted from the command line, by its dialect. When the linker has ended, the prediction is held against its own
//! list of the files that it read (`confirm`). That list names archives, not members, so the result is still a superset:
//! only the output shows which members were taken.

mod confirm;
mod files;
mod ids;
mod index;
mod indexed_object;
mod input;
mod list;
mod names;
mod object;
mod outline;
mod printed_names;
mod symbols;

pub use self::confirm::{add_unforeseen, confirm};
pub use self::files::{InputFile, InputFiles};
pub use self::ids::{NameId, ObjectIndex, SectionId};
pub use self::index::{Definition, Index, is_evidence};
pub use self::indexed_object::{IndexedObject, SECTION_PREFIX};
pub use self::input::{Input, Linkage, Membership, Provenance, ShortName, base_name};
pub use self::list::{Archive, Bitcode, Inputs, NamedFile};
pub use self::names::tidy;
pub use self::object::{Meaning, Object};
pub use self::outline::{FunctionSymbol, Outline, Standing};
pub use self::printed_names::{Meanings, ObjectName, PrintedNames, SectionKey, SectionName};
pub use self::symbols::{Place, is_real_name};
