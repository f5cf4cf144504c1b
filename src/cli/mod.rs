//! The command line: the only code that prints.

mod queries;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "ldmark", version)]
struct Arguments {
    #[command(subcommand)]
    command: queries::Query,
}

pub fn main() -> ExitCode {
    queries::run(Arguments::parse().command)
}
