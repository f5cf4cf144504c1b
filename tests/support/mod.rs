//! What the test programs share. Nothing here uses the `ldmark` library: the tests see only what a user sees.
//!
//! ```ignore
//! mod support;
//! use support::{GCC, Scratch, trial};
//!
//! fn main() {
//!     support::run_trials(vec![trial("marks::one", ["gdb"], one), GCC.trial("marks::two", ["make"], two)]);
//! }
//! ```
//!
//! `LDMARK_BIN_DIR` names a folder of programs to test in place of the ones that Cargo built.

// Each test program uses its own part of this module.
#![allow(dead_code, unused_imports, unused_macros)]

pub mod beacon;
pub mod map;
pub mod objdump;
pub mod same_names;
mod scenario;
pub mod schema;
mod scratch;
pub mod target;
mod toolchain;
pub mod trace;
mod trial;

use std::path::{Path, PathBuf};

pub use libtest_mimic::Trial;
pub use map::Map;
pub(crate) use scenario::scenario;
pub use scenario::{SCENARIOS, Scenario};
pub use scratch::{Outcome, Scratch};
pub use toolchain::{CLANG, Compiler, Cpu, EVERY_CPU, EVERY_LINKER, GCC, Linker, NEWER_LINKERS, SUPPORTED, Toolchain};
pub use trial::{NOTHING, is_installed, run_trials, trial};

/// The folder that holds `ldmark`, `ldmark-ld` and `ldmark-cc`.
pub fn program_folder() -> PathBuf {
    match std::env::var_os("LDMARK_BIN_DIR") {
        Some(folder) => std::path::absolute(folder).expect("LDMARK_BIN_DIR is a path"),
        None => Path::new(env!("CARGO_BIN_EXE_ldmark")).with_file_name(""),
    }
}

/// `PATH`, and then the folder in which `.ci/install-linkers` puts the linkers that Debian lacks.
pub fn search_path() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let tools = match std::env::var_os("LDMARK_TOOLS") {
        Some(tools) => PathBuf::from(tools),
        None => std::env::home_dir().unwrap_or_default().join(".cache/ldmark-tools"),
    };
    folders.push(tools.join("bin"));
    folders
}

pub fn program(name: &str) -> PathBuf {
    program_folder().join(name)
}

/// The root of this repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The plugin through which GNU ld, gold and mold read clang's bitcode.
pub const LLVM_GOLD: &str = "/usr/lib/llvm-22/lib/LLVMgold.so";
