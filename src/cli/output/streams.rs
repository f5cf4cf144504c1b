//! Writing to stdout and stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::query::names::printable;

/// Writes to stdout, whose reader may have seen enough.
pub fn print(text: &[u8]) -> Result<()> {
    match io::stdout().write_all(text).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes a line on stderr in one piece, so that parallel links do not mix theirs.
pub fn tell(message: impl Display) {
    let _ = io::stderr().write_all(format!("ldmark: {}\n", printable(&message.to_string())).as_bytes());
}

pub fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    tell(format_args!("error: {error:#}"));
    ExitCode::from(status)
}
