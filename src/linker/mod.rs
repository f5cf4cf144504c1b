//! The real linker: which it is, what its command line means, which files it reads, and running it.

pub mod arguments;
pub mod bitcode;
pub mod cache;
mod clang;
pub mod cleanup;
pub mod dialect;
mod driver;
mod identity;
mod invocation;
pub mod lto;
mod option_names;
mod pipes;
pub mod process;
pub mod programs;
mod real;
pub mod response;
pub mod shims;
mod stamp;
pub mod substitutes;
mod temporary;
mod wrapper_text;

pub use self::arguments::Arguments;
pub use self::identity::{Family, Identity};
pub use self::invocation::{AddedFlags, Invocation};
pub use self::option_names::OptionNames;
pub use self::real::Linker;
pub use self::temporary::{MemoryFile, RemoveOnDrop, Scratch};
