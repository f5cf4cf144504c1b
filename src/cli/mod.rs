//! The command line: the only code that prints. The name that the program is called by picks its role.

mod answers;
mod commands;
mod driver;
mod launcher;
mod output;
mod records;
mod run_log;
mod subject;
mod wrapper;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

pub use self::launcher::launch;
pub use self::wrapper::on_lack_of_memory;
use crate::link::workers;
pub use crate::link::workers::memory_limit;
use crate::linker::{lto, shims};

pub fn main() -> ExitCode {
    workers::keep_within_memory_limit();
    let mut words = std::env::args_os();
    let called_as = PathBuf::from(words.next().unwrap_or_default());
    let words: Vec<OsString> = words.collect();
    let name = called_as.file_name().unwrap_or_default();
    if lto::is_stand_in(&called_as) {
        wrapper::stand_in_for_lto(&words)
    } else if name == "ldmark-cc" {
        driver::run(words)
    } else if shims::is_linker_name(name.as_bytes()) || name == shims::GCC_LINK_DRIVER {
        wrapper::run(&called_as, words)
    } else {
        commands::run()
    }
}
