//! `ldmark-ld` and the shims.

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;

use super::output::{fail, tell};
use super::run_log;
use crate::link::{Outcome, Report, link};
use crate::linker::{lto, process};

pub fn run(called_as: &Path, words: Vec<OsString>) -> ExitCode {
    let mut report = Report::default();
    let status = link(called_as, words, run_log::is_kept(), &mut report);
    for line in &report.lines {
        tell(line);
    }
    // Build tools try out flags on a link to /dev/null, and its failure is no news.
    let is_probe = report.output.as_deref() == Some(Path::new("/dev/null"));
    if !is_probe && !status.as_ref().is_ok_and(ExitStatus::success) {
        report.outcome = Outcome::Failed;
    }
    run_log::record(&report);
    end(status)
}

pub fn stand_in_for_lto(words: &[OsString]) -> ExitCode {
    end(lto::stand_in_for_wrapper(words, &mut std::io::stdout()))
}

fn end(status: Result<ExitStatus>) -> ExitCode {
    match status {
        Ok(status) => process::end_like(status),
        Err(error) => fail(&error, 1),
    }
}
