//! `ldmark-cc`: the real compiler driver, with the shims in front of whichever linker it picks.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use super::output::fail;
use crate::link::options;
use crate::linker::arguments::with_path;
use crate::linker::{programs, response, shims};

/// The driver that `LDMARK_CC` names, with any arguments that it gives.
pub fn real_driver() -> Vec<OsString> {
    let named = std::env::var_os("LDMARK_CC").unwrap_or_default();
    let words = if Path::new(&named).is_file() { vec![named] } else { response::split(named.as_bytes()) };
    if words.is_empty() { vec!["cc".into()] } else { words }
}

pub fn run(words: Vec<OsString>) -> ExitCode {
    let Err(error) = become_driver(words);
    fail(&error, 1)
}

fn become_driver(words: Vec<OsString>) -> Result<Infallible> {
    let driver = real_driver();
    let name = &driver[0];
    let on_path = programs::search_path("PATH").into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    if on_path.is_some_and(|path| programs::is_ldmark(&path)) {
        bail!("{} is ldmark itself; set LDMARK_CC to the real compiler", name.display());
    }
    let mut command = Command::new(name);
    // Ours is the first `-B`, so that it is searched before rustc's.
    command.args(&driver[1..]).arg(with_path("-B", &shims::install()?));
    let mut follows_xlinker = false;
    for word in &words {
        if word.as_bytes().starts_with(options::PREFIX.as_bytes()) && !follows_xlinker {
            command.arg("-Xlinker");
        }
        command.arg(word);
        follows_xlinker = word == "-Xlinker";
    }
    Err(command.exec())
        .with_context(|| format!("{}: cannot run the real compiler; name it in LDMARK_CC", name.display()))
}
