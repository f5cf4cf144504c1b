//! The files that a wrapper script has the linker write, such as a map or a list of dependencies.
//!
//! A private link leaves out the user's own options for those, but it cannot leave out a script's. The files then
//! describe the private link. Nobody knows their names, so the only way to put them right is to run the user's link again.

use std::fs;
use std::process::Stdio;

use anyhow::{Result, ensure};

use super::report::Report;
use super::run::Session;
use crate::linker::{AddedFlags, Arguments, RemoveOnDrop, process};

/// Parts of the options with which a script asks for a side file.
#[rustfmt::skip]
const REQUESTS: [&str; 14] = [
    "-Map", " -M ", "-print-map", "-cref", "-dependency-file", "-repro", "-why-", "-print-archive-stats", "-out-implib",
    "-time-trace", "-print-symbol-", "-opt-remarks", "-separate-debug-file", "-save-temps",
];

/// Call this after the last private link. `arguments` are those of the user's link.
pub(super) fn restore(session: Session, arguments: &Arguments, report: &mut Report) -> Result<()> {
    if !REQUESTS.iter().any(|option| session.invocation.identity.script_mentions(option)) {
        return Ok(());
    }
    report.say("repeating the user's link, since the linker's script asks for a side file");
    // Two links can differ, as in a random build ID, and the map will be of the first. So that output is the one to keep.
    let output = arguments.output().canonicalize()?;
    let (first, _) = RemoveOnDrop::file_beside(&output)?;
    fs::rename(&output, first.path())?;
    let repeated = repeat(session, arguments);
    fs::rename(first.path(), &output)?;
    if let Err(error) = repeated {
        report.warn(format_args!("a side file of the linker's script may describe a private link of ours: {error:#}"));
    }
    Ok(())
}

fn repeat(session: Session, arguments: &Arguments) -> Result<()> {
    let mut command = session.invocation.command(&arguments.words, &AddedFlags::default(), session.scratch)?;
    // The user has seen this link's messages once.
    let status = process::run(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
    ensure!(status.success(), "the link failed when it was repeated");
    Ok(())
}
