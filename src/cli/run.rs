//! `ldmark run`: a command, with the shims on its search paths.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};

use super::{fail, tell};
use crate::link::Tally;
use crate::link::options::{KEYS, Key, Options};
use crate::linker::process::{self, Scratch};
use crate::linker::shims;
use crate::query::counted;

/// Names the file to which each link under `ldmark run` adds a line.
const LOG_VARIABLE: &str = "_LDMARK_RUN_LOG";

/// Wrap every link under a command, with no edits to the build
#[derive(Args)]
#[command(after_help = "Example:\n  ldmark run --emit calls --only app -- make -j8")]
pub struct Run {
    #[command(flatten)]
    options: LinkOptions,
    /// The build command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The link options that were given, each with its values.
struct LinkOptions(Vec<(&'static Key, Vec<OsString>)>);

impl FromArgMatches for LinkOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |key: &'static Key| match key.value {
            Some(_) => Some((key, matches.get_many(key.name)?.cloned().collect())),
            None => matches.get_flag(key.name).then(|| (key, vec!["1".into()])),
        };
        Ok(LinkOptions(KEYS.iter().filter_map(values).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

impl Args for LinkOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(KEYS.iter().map(|key| {
            let argument = Arg::new(key.name).long(key.name).help(key.help);
            match key.value {
                Some(shape) => {
                    argument.value_name(shape).action(ArgAction::Append).value_parser(value_parser!(OsString))
                }
                None => argument.action(ArgAction::SetTrue),
            }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

/// A command whose links go through the shims.
pub fn wrapped(words: &[OsString]) -> Result<Command> {
    let (shims, mut command) = (shims::install()?, Command::new(&words[0]));
    command
        .args(&words[1..])
        .envs(["PATH", "COMPILER_PATH"].map(|variable| (variable, shims::edited_path(variable, Some(&shims)))));
    Ok(command)
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let (mut command, scratch) = (wrapped(&self.command)?, Scratch::default());
        for (key, values) in &self.options.0 {
            Options::default().set(key.name, values).with_context(|| format!("--{}", key.name))?;
            command.env(key.variable(), as_variable(key, values)?);
        }
        let log = scratch.new_file(".log", b"")?;
        let status = match process::run_beside(command.env(LOG_VARIABLE, &log), drop) {
            Ok((status, ())) => status,
            Err(error) => return Ok(fail(&error, 127)),
        };
        tell(summary(&std::fs::read_to_string(log).unwrap_or_default()));
        drop(scratch);
        process::end_like(status)
    }
}

/// Paths become absolute, as the build may change folders.
fn as_variable(key: &Key, values: &[OsString]) -> Result<OsString> {
    let last = values.last().cloned().unwrap_or_default();
    Ok(match key.name {
        "map" if last != "none" => std::path::absolute(last)?.into(),
        "linker" if last.as_bytes().contains(&b'/') => std::path::absolute(last)?.into(),
        "map" | "linker" | "format" => last,
        _ => values.join(",".as_ref()),
    })
}

/// Adds a link to the log of the `ldmark run` above, if there is one.
pub fn record(tally: Option<Tally>, failed: bool) {
    let log = std::env::var_os(LOG_VARIABLE).filter(|_| tally.is_some() || failed);
    if let Some(mut log) = log.and_then(|log| File::options().append(true).open(Path::new(&log)).ok()) {
        let line = serde_json::to_string(&tally.filter(|_| !failed)).unwrap_or_default() + "\n";
        let _ = log.write_all(line.as_bytes());
    }
}

fn summary(log: &str) -> String {
    let links: Vec<Option<Tally>> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    if links.is_empty() {
        return "no links seen; the build may be up to date, or name its linker by a full path".into();
    }
    let sum = |field: fn(&Tally) -> usize| links.iter().flatten().map(field).sum::<usize>();
    let unusual = [
        (sum(|tally| tally.discarded), "discarded"),
        (sum(|tally| tally.unresolved), "unresolved"),
        (links.iter().filter(|link| link.is_none()).count(), "failed"),
    ];
    let mut parts = vec![
        counted(links.len(), "link"),
        counted(sum(|tally| tally.maps), "map"),
        counted(sum(|tally| tally.live), "live mark"),
    ];
    parts.extend(unusual.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")));
    // Cargo hides what a linker prints, so this may be the only sign of them.
    parts.extend(Some(sum(|tally| tally.warnings)).filter(|count| *count > 0).map(|count| counted(count, "warning")));
    parts.join(", ")
}
