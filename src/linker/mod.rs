//! The real linker: which it is, what its command line means, which files it reads, and running it.

pub mod arguments;
pub mod bitcode;
mod driver;
pub mod inputs;
pub mod lto;
pub mod process;
mod real;
pub mod response;
pub mod script;
pub mod shims;

pub use self::arguments::Arguments;
pub use self::real::Linker;
