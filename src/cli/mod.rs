//! The command line: the only code that prints. The name that the program is called by picks its role.

mod doctor;
mod driver;
mod header;
mod manual;
mod pass_flags;
mod queries;
mod run;
mod run_log;
mod wrapper;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::linker::{lto, shims};
use crate::query::names::printable;

/// Reports the final address of marked instructions, by standing in for the linker.
#[derive(Parser)]
#[command(name = "ldmark", version)]
#[command(after_help = "The link options are those of `ldmark run --help`.\n\n\
                        Example:\n  ldmark run -- make\n  ldmark show app")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    #[command(flatten)]
    Query(Box<queries::Query>),
    /// Print a folder of linker shims, for `gcc -B` and PATH
    #[command(after_help = "Example:\n  gcc -B\"$(ldmark shims)\" main.c -o app")]
    Shims,
    /// Print ldmark.h
    #[command(after_help = "Example:\n  ldmark header >ldmark.h")]
    Header,
    PassFlags(pass_flags::PassFlags),
    Doctor(doctor::Doctor),
    Man(manual::Man),
    Completions(manual::Completions),
}

pub fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let called_as = PathBuf::from(words.next().unwrap_or_default());
    let (name, words): (_, Vec<OsString>) = (called_as.file_name().unwrap_or_default().as_bytes(), words.collect());
    match name {
        _ if lto::is_stand_in(&called_as) => wrapper::stand_in_for_lto(&words),
        b"ldmark-cc" => driver::run(words),
        _ if shims::is_linker_name(name) => wrapper::run(&called_as, words),
        _ => subcommand(Arguments::parse().command),
    }
}

fn subcommand(command: Command) -> ExitCode {
    let printed = |text: Result<Vec<u8>>| text.and_then(|text| print(&text)).map(|()| ExitCode::SUCCESS);
    let outcome = match command {
        Command::Query(query) => Ok(queries::run(*query)),
        Command::Run(run) => run.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Shims => printed(shims::install().map(|folder| [folder.as_os_str().as_bytes(), b"\n"].concat())),
        Command::Header => printed(Ok(header::text().into())),
        Command::PassFlags(flags) => printed(flags.text()),
        Command::Man(man) => printed(man.text()),
        Command::Completions(completions) => printed(Ok(completions.text())),
    };
    outcome.unwrap_or_else(|error| fail(&error, 2))
}

/// Writes to stdout, whose reader may have seen enough.
fn print(text: &[u8]) -> Result<()> {
    match io::stdout().write_all(text).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes a line on stderr in one piece, so that parallel links do not mix theirs.
fn tell(message: impl Display) {
    let _ = io::stderr().write_all(format!("ldmark: {}\n", printable(&message.to_string())).as_bytes());
}

fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    tell(format_args!("error: {error:#}"));
    ExitCode::from(status)
}
