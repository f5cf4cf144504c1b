//! `ldmark run`: a command, with the shims on its search paths.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};

use crate::cli::output::{fail, tell};
use crate::cli::run_log;
use crate::link::options::{KEYS, Key, Options};
use crate::linker::{Scratch, process, shims};

/// Wrap every link under a command, with no edits to the build
#[derive(Args)]
#[command(after_help = "Example:\n  ldmark run --emit calls --only app -- make -j8")]
pub struct Run {
    #[command(flatten)]
    options: LinkOptions,
    /// Leave out the summary, and print only warnings and errors
    #[arg(long, short)]
    quiet: bool,
    /// The build command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The link options that were given, each with its values.
struct LinkOptions(Vec<(&'static Key, Vec<OsString>)>);

impl FromArgMatches for LinkOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for key in &KEYS {
            if key.value.is_none() {
                if matches.get_flag(key.name) {
                    given.push((key, vec!["1".into()]));
                }
            } else if let Some(values) = matches.get_many(key.name) {
                given.push((key, values.cloned().collect()));
            }
        }
        Ok(LinkOptions(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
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
    let shims = shims::install()?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    for variable in ["PATH", "COMPILER_PATH"] {
        command.env(variable, shims::edited_path(variable, Some(&shims)));
    }
    Ok(command)
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let mut command = wrapped(&self.command)?;
        let mut given = Options::default();
        for key in &KEYS {
            let inherited: Vec<OsString> = key.in_environment().into_iter().map(|(_, value)| value).collect();
            let Some((_, own)) = self.options.0.iter().find(|(named, _)| named.name == key.name) else {
                // A bad value is for the link to report, if one runs.
                let _ = given.set(key.name, &inherited);
                continue;
            };
            let values = [inherited, own.clone()].concat();
            given.set(key.name, &values).with_context(|| format!("--{}", key.name))?;
            let value = as_variable(key, &values)?;
            command.env(key.variable(), &value);
            if key.is_list() {
                command.env(key.run_variable(), &value);
            }
        }
        let scratch = Scratch::default();
        let log = scratch.new_file(".log", b"")?;
        let status = match process::run(command.env(run_log::VARIABLE, &log)) {
            Ok(status) => status,
            Err(error) => return Ok(fail(&error, 127)),
        };
        let build = run_log::Build::from_log(&std::fs::read_to_string(log).unwrap_or_default());
        build.warnings(&given).iter().for_each(tell);
        if !self.quiet {
            build.summary().iter().for_each(tell);
        }
        drop(scratch);
        process::end_like(status)
    }
}

/// Paths become absolute, as the build may change folders.
fn as_variable(key: &Key, values: &[OsString]) -> Result<OsString> {
    let last = values.last().cloned().unwrap_or_default();
    Ok(match key.name {
        "map" if last != "none" => std::path::absolute(last)?.into(),
        "store" => std::path::absolute(last)?.into(),
        "linker" if last.as_bytes().contains(&b'/') => std::path::absolute(last)?.into(),
        _ if key.is_list() => values.join(",".as_ref()),
        _ => last,
    })
}
