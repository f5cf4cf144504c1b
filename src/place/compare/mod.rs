//! Holding an input section against the output: its bytes, and the addresses in its relocated fields.

mod agreement;
mod fields;
mod landing;
mod linker_code;
mod masked;
mod masks;
mod shrink;
mod twins;

pub(super) use self::agreement::{fields_agree, has_linkers_fields};
pub use self::fields::{Field, read_fields};
pub(super) use self::landing::{Route, landing};
pub(super) use self::linker_code::{is_all_padding, padding_length, thunk_length};
pub(super) use self::masked::{Fit, MaskedSection};
pub(super) use self::twins::find_twins;
