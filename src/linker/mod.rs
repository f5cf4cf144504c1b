//! The real linker: which it is, what its command line means, which files it reads, and running it.

pub mod arguments;
pub mod bitcode;
pub mod cache;
mod clang;
pub mod cleanup;
pub mod dependency_file;
mod driver;
mod identity;
pub mod inputs;
mod invocation;
pub mod lto;
mod pipes;
pub mod process;
pub mod programs;
mod real;
pub mod response;
pub mod script;
pub mod shims;
mod stamp;
mod temporary;
mod wrapper_text;

pub use self::arguments::Arguments;
pub use self::identity::{Family, Identity};
pub use self::invocation::{AddedFlags, Invocation};
pub use self::real::Linker;
pub use self::temporary::{MemoryFile, RemoveOnDrop, Scratch};
