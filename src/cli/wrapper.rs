//! `ldmark-ld` and the shims.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::sync::Mutex;

use anyhow::Result;

use super::output::{fail, print, tell};
use super::run_log;
use crate::link::out_of_memory::{self, Retreat};
use crate::link::{Outcome, Report, link};
use crate::linker::{lto, process};

pub fn run(called_as: &Path, words: Vec<OsString>) -> ExitCode {
    let mut report = Report::default();
    let status = link(called_as, words, run_log::is_kept(), &mut report);
    if status.as_ref().is_err_and(out_of_memory::is_cause_of) {
        on_lack_of_memory();
    }
    let status = print(&report.held_stdout).and(status);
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

/// Returns only if no link is under way, or if this too runs out of memory.
pub fn on_lack_of_memory() {
    // Other threads wait here, since they would abort the process if they went on.
    static FIRST: Mutex<()> = Mutex::new(());
    thread_local!(static IS_HERE: Cell<bool> = const { Cell::new(false) });
    if IS_HERE.replace(true) {
        return;
    }
    let _first = FIRST.lock();
    let Some(Retreat { output, bare_link }) = out_of_memory::retreat() else { return };
    let lack = format!("{}: ldmark ran out of memory; raise the limit that `ulimit` sets", output.display());
    let mut report = Report::default();
    report.output = Some(output);
    if let Some(mut command) = bare_link {
        tell(format_args!("warning: {lack}. The program is linked without ldmark, and has no map or table"));
        report.warnings = 1;
        run_log::record(&report);
        let error = command.exec();
        tell(format_args!("error: cannot run {}: {error}", command.get_program().display()));
    } else {
        tell(format_args!("error: {lack}"));
        report.outcome = Outcome::Failed;
        run_log::record(&report);
    }
    std::process::exit(1)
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
