//! The command line: the only code that prints. The name that the program is called by picks its role.

mod doctor;
mod driver;
mod header;
mod launcher;
mod manual;
mod pass_flags;
mod queries;
mod run;
mod run_log;
mod streams;
mod wrapper;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

pub use self::launcher::launch;
use self::streams::{fail, print};
use crate::linker::{lto, shims};
use crate::map::json;

/// Reports the final address of marked instructions, by standing in for the linker.
#[derive(Parser)]
#[command(name = "ldmark", version)]
#[command(after_help = "The link options are those of `ldmark run --help`.\n\n\
                        Example:\n  ldmark run -- make\n  ldmark show app")]
struct CommandLine {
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
    /// Print the JSON Schema of the map
    #[command(after_help = "Example:\n  ldmark schema >ldmark.schema.json")]
    Schema,
    PassFlags(pass_flags::PassFlags),
    Doctor(doctor::Doctor),
    Man(manual::Man),
    Completions(manual::Completions),
}

pub fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let called_as = PathBuf::from(words.next().unwrap_or_default());
    let words: Vec<OsString> = words.collect();
    let name = called_as.file_name().unwrap_or_default();
    if lto::is_stand_in(&called_as) {
        wrapper::stand_in_for_lto(&words)
    } else if name == "ldmark-cc" {
        driver::run(words)
    } else if shims::is_linker_name(name.as_bytes()) {
        wrapper::run(&called_as, words)
    } else {
        subcommand(CommandLine::parse().command).unwrap_or_else(|error| fail(&error, 2))
    }
}

fn subcommand(command: Command) -> Result<ExitCode> {
    let text = match command {
        Command::Query(query) => return Ok(queries::run(*query)),
        Command::Run(run) => return run.run(),
        Command::Doctor(doctor) => return doctor.run(),
        Command::Shims => [shims::install()?.as_os_str().as_bytes(), b"\n"].concat(),
        Command::Header => header::text().into(),
        Command::Schema => json::SCHEMA.into(),
        Command::PassFlags(flags) => flags.text()?,
        Command::Man(man) => man.text(CommandLine::command())?,
        Command::Completions(completions) => completions.text(CommandLine::command()),
    };
    print(&text)?;
    Ok(ExitCode::SUCCESS)
}
