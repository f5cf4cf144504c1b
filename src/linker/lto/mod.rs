//! Link-time optimisation makes its objects during the link, and deletes them. Each toolchain has a way to keep them
//! that leaves the output unchanged, which `gcc` and `llvm` describe. Where that way would disturb something of the
//! user's, or turns out to have missed objects, a private link makes them again.

mod capture;
mod gcc;
mod host;
mod llvm;

pub use self::capture::{Capture, Catch};
pub use self::gcc::{is_stand_in, stand_in_for_wrapper};
pub use self::llvm::{is_side_output, may_read_bitcode};
