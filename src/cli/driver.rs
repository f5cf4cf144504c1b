//! `ldmark-cc`: the real compiler driver, with the shims in front of whichever linker it picks.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::link::options;
use crate::linker::arguments::with_path;
use crate::linker::{response, shims};

/// The driver that `LDMARK_CC` names, with any arguments that it gives.
pub fn real_driver() -> Vec<OsString> {
    let named = std::env::var_os("LDMARK_CC").unwrap_or_default();
    let words = if Path::new(&named).is_file() { vec![named] } else { response::split(named.as_bytes()) };
    if words.is_empty() { vec!["cc".into()] } else { words }
}

pub fn run(words: Vec<OsString>) -> ExitCode {
    let Err(error) = become_driver(words);
    super::fail(&error, 1)
}

fn become_driver(words: Vec<OsString>) -> Result<std::convert::Infallible> {
    let (driver, shims) = (real_driver(), shims::install()?);
    let found =
        shims::search_path("PATH").into_iter().map(|folder| folder.join(&driver[0])).find(|path| path.is_file());
    ensure!(
        !found.is_some_and(|path| shims::is_ldmark(&path)),
        "{} is ldmark itself; set LDMARK_CC to the real compiler",
        driver[0].display()
    );
    let mut command = Command::new(&driver[0]);
    // Ours is the first `-B`, so that it is searched before rustc's.
    command.args(&driver[1..]).arg(with_path("-B", &shims));
    for (index, word) in words.iter().enumerate() {
        let is_bare =
            word.as_bytes().starts_with(options::PREFIX.as_bytes()) && (index == 0 || words[index - 1] != "-Xlinker");
        command.args(is_bare.then_some("-Xlinker")).arg(word);
    }
    Err(command.exec())
        .with_context(|| format!("{}: cannot run the real compiler; name it in LDMARK_CC", driver[0].display()))
}
