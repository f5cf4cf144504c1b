//! The subcommands of `ldmark`. Each has a file, with its arguments and a `run`.

pub mod blocks;
pub mod calls;
mod diff;
mod disasm;
mod doctor;
mod export;
mod fixups;
mod functions;
mod header;
mod lookup;
mod manual;
mod movable;
mod pass_flags;
mod plugin;
mod profile;
mod returns;
mod run;
mod show;
mod shuffle;
mod symbolize;
mod verify;

use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use super::output::{Out, QueryStatus, fail, print, tell};
use crate::link::workers;
use crate::linker::shims;
use crate::map::{Stale, json};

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
    Query(Box<Query>),
    /// Print a folder of linker shims, for `gcc -B` and PATH
    #[command(after_help = "Example:\n  gcc -B\"$(ldmark shims)\" main.c -o app")]
    Shims,
    /// Print ldmark.h
    #[command(after_help = "Example:\n  ldmark header >ldmark.h")]
    Header,
    /// Print the JSON Schema of the map
    #[command(after_help = "Example:\n  ldmark schema >ldmark.schema.json")]
    Schema,
    Plugin(plugin::Plugin),
    PassFlags(pass_flags::PassFlags),
    Doctor(doctor::Doctor),
    Man(manual::Man),
    Completions(manual::Completions),
}

// The subcommands that read a map or list code.
#[derive(Subcommand)]
enum Query {
    Show(show::Show),
    Lookup(lookup::Lookup),
    Symbolize(symbolize::Symbolize),
    Profile(profile::Profile),
    Verify(verify::Verify),
    Diff(diff::Diff),
    Functions(functions::Functions),
    Calls(calls::Calls),
    Blocks(blocks::Blocks),
    Fixups(fixups::Fixups),
    Returns(returns::ReturnsQuery),
    Shuffle(shuffle::Shuffle),
    Movable(movable::Movable),
    Disasm(disasm::Disasm),
    Export(export::Export),
}

pub fn run() -> ExitCode {
    subcommand(CommandLine::parse().command).unwrap_or_else(|error| fail(&error, 2))
}

fn subcommand(command: Command) -> Result<ExitCode> {
    let text = match command {
        Command::Query(query) => return Ok(run_query(*query)),
        Command::Run(run) => return run.run(),
        Command::Doctor(doctor) => return doctor.run(),
        Command::Shims => [shims::install()?.as_os_str().as_bytes(), b"\n"].concat(),
        Command::Header => header::text().into(),
        Command::Schema => json::SCHEMA.into(),
        Command::Plugin(plugin) => plugin.text()?,
        Command::PassFlags(flags) => flags.text()?,
        Command::Man(man) => man.text(CommandLine::command())?,
        Command::Completions(completions) => completions.text(CommandLine::command()),
    };
    print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// Exits as grep does: 0 for found, 1 for not found or stale, 2 for trouble.
fn run_query(query: Query) -> ExitCode {
    workers::start_for_a_query();
    match answer(query, &mut BufWriter::with_capacity(64 << 10, io::stdout().lock())) {
        Ok(QueryStatus::Found) => ExitCode::SUCCESS,
        Ok(QueryStatus::NotFound(message)) => {
            tell(message);
            ExitCode::from(1)
        }
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => fail(&error, if error.is::<Stale>() { 1 } else { 2 }),
    }
}

fn answer(query: Query, out: &mut Out) -> Result<QueryStatus> {
    let outcome = match query {
        Query::Show(query) => query.run(out),
        Query::Lookup(query) => query.run(out),
        Query::Symbolize(query) => query.run(out),
        Query::Profile(query) => query.run(out),
        Query::Verify(query) => query.run(out),
        Query::Diff(query) => query.run(out),
        Query::Functions(query) => query.records.print(out, &query),
        Query::Calls(query) => query.records.print(out, &query),
        Query::Blocks(query) => query.records.print(out, &query),
        Query::Fixups(query) => query.records.print(out, &query),
        Query::Returns(query) => query.run(out),
        Query::Shuffle(query) => query.run(out),
        Query::Movable(query) => query.run(out),
        Query::Disasm(query) => query.run(out),
        Query::Export(query) => query.run(out),
    }?;
    out.flush()?;
    Ok(outcome)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
