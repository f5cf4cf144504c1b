//! `ldmark-ld` and the shims.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use super::{fail, run, tell};
use crate::link::{Report, link};
use crate::linker::{lto, process};

pub fn run(called_as: &Path, words: Vec<OsString>) -> ExitCode {
    let mut report = Report::default();
    let outcome = link(called_as, words, &mut report);
    report.lines.iter().for_each(tell);
    run::record(report.tally, !outcome.as_ref().is_ok_and(|status| status.success()));
    outcome.map_or_else(|error| fail(&error, 1), |status| process::end_like(status))
}

pub fn stand_in_for_lto(words: &[OsString]) -> ExitCode {
    let outcome = lto::stand_in_for_wrapper(words, &mut std::io::stdout());
    outcome.map_or_else(|error| fail(&error, 1), |status| process::end_like(status))
}
