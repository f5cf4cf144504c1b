//! The objects of a link, and the index of their sections and symbols.

mod ids;
mod index;
mod indexed_object;
mod input;
mod object;
mod outline;
mod symbols;

pub use self::ids::{NameId, ObjectIndex, SectionId};
pub use self::index::{Definition, Index, is_evidence};
pub use self::indexed_object::{IndexedObject, SECTION_PREFIX};
pub use self::input::{Input, Linkage, Membership, Provenance};
pub use self::object::{Meaning, Object};
pub use self::outline::{FunctionSymbol, Outline, Standing};
pub use self::symbols::{Place, is_real_name};
