//! A linked file with no inputs at hand.

mod called_functions;
mod function_index;
mod functions;
mod section;
mod source;

pub use self::source::LinkedSource;
