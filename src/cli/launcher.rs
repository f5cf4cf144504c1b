//! `ldmark-ld` and `ldmark-cc` are `ldmark` under other names. Cargo cannot install a symbolic link, and three whole
//! copies would take three times the room, so those two are small programs that become `ldmark`.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::output::fail;
use crate::linker::programs::search_path;

pub fn launch() -> ExitCode {
    let Err(error) = become_ldmark();
    fail(&error, 1)
}

fn become_ldmark() -> Result<Infallible> {
    let program = find_ldmark()?;
    let mut words = std::env::args_os();
    let called_as = words.next().unwrap_or_default();
    Err(Command::new(&program).arg0(called_as).args(words).exec())
        .with_context(|| format!("cannot run {}", program.display()))
}

fn find_ldmark() -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    let folders = own.parent().map(PathBuf::from).into_iter().chain(search_path("PATH"));
    let mut programs = folders.map(|folder| folder.join("ldmark"));
    // A link named `ldmark` that leads back here would start itself for ever.
    let found = programs.find(|path| path.is_file() && path.canonicalize().is_ok_and(|real| real != own));
    found.with_context(|| format!("{}: cannot find ldmark; install it in the same folder", own.display()))
}
