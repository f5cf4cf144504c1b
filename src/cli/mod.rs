//! The command line: the only code that prints. The name that the program is called by picks its role.

mod doctor;
mod driver;
mod header;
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

use self::streams::{fail, print};
use crate::linker::{lto, shims};
use crate::map::json;

const DRIVER_NAME: &str = "ldmark-cc";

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

/// `ldmark`, which can play every role.
pub fn main() -> ExitCode {
    let (called_as, words) = command_line();
    let name = called_as.file_name().unwrap_or_default();
    if name == DRIVER_NAME {
        driver::run(words)
    } else if lto::is_stand_in(&called_as) || shims::is_linker_name(name.as_bytes()) {
        linker_main()
    } else {
        subcommand(CommandLine::parse().command).unwrap_or_else(|error| fail(&error, 2))
    }
}

/// `ldmark-ld` and the shims. It starts for every link, so it leaves out the subcommands and all that they load.
pub fn linker_main() -> ExitCode {
    let (called_as, words) = command_line();
    if lto::is_stand_in(&called_as) {
        wrapper::stand_in_for_lto(&words)
    } else if called_as.ends_with(DRIVER_NAME) {
        driver::run(words)
    } else {
        wrapper::run(&called_as, words)
    }
}

/// `ldmark-cc`.
pub fn driver_main() -> ExitCode {
    let (_, words) = command_line();
    driver::run(words)
}

fn command_line() -> (PathBuf, Vec<OsString>) {
    let mut words = std::env::args_os();
    let called_as = PathBuf::from(words.next().unwrap_or_default());
    (called_as, words.collect())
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
