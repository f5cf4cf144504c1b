//! The wrapper's pipeline.

mod describe;
mod mapped;
pub mod options;
mod private;
mod publish;
mod report;
mod study;

use std::cell::LazyCell;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};

use self::options::Options;
pub use self::report::{Report, Tally};
use self::study::Study;
use crate::elf::{Image, Mapping};
use crate::linker::arguments::with_path;
use crate::linker::inputs::Inputs;
use crate::linker::lto::Capture;
use crate::linker::process::{self, Doomed, Scratch};
use crate::linker::{Arguments, Linker, response};
use crate::map::embedded;

/// A link can change how much room its own table needs, but not for long.
const MOST_RELINKS: u32 = 3;

/// One call of the wrapper.
struct Job {
    options: Options,
    linker: Linker,
    arguments: Arguments,
    /// The caller's own words, when the linker can be given exactly those.
    verbatim: Option<Vec<OsString>>,
    output: PathBuf,
    scratch: Scratch,
}

/// What one successful run of the linker left.
struct Run {
    study: Study,
    /// As the user gave them, or with our reservation.
    arguments: Arguments,
    /// The linker's map file, if we asked for one.
    map: Option<PathBuf>,
    /// Some of LTO's objects escaped.
    is_partial: bool,
}

/// Links as `ld` would with these words, and returns the linker's status.
pub fn link(called_as: &Path, words: Vec<OsString>, report: &mut Report) -> Result<ExitStatus> {
    let job = Job::new(called_as, words)?;
    if job.passes_through() {
        return job.pass_through();
    }
    report.is_verbose = job.options.verbose;
    report.say(|| format!("the real linker is {}", job.linker.path.display()));
    if job.arguments.is_partial() {
        return job.link_partially(report);
    }
    publish::prepare(&job)?;
    let before = stamp(&job.output);
    let (status, run) = job.run_linker(job.arguments.clone(), None, report)?;
    if !status.success() {
        return Ok(status);
    } else if stamp(&job.output) == before {
        if job.options.insists() || run.is_ok_and(|run| run.study.survey.has_work()) {
            report.warn(&job.output, "the linker did not write this file, so there is no map; name the output with -o");
        }
        return Ok(status);
    } else if !is_linked_elf(&job.output) {
        if job.options.insists() {
            report.warn(
                &job.output,
                "this is not a linked ELF file, so it has no map; link to ELF, and convert that with objcopy",
            );
        }
        return Ok(status);
    }
    // From here on, an output without its map must not pass for a finished one.
    let output = Doomed::new(&job.output);
    job.finish(run?, report).with_context(|| job.output.display().to_string())?;
    output.spare();
    Ok(status)
}

/// Tells a new file from the one that was there before.
fn stamp(path: &Path) -> Option<(u64, i64, i64)> {
    path.metadata().ok().map(|metadata| (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}

fn is_linked_elf(path: &Path) -> bool {
    Mapping::open(path).is_ok_and(|file| Image::is_linked(&file))
}

impl Job {
    fn new(called_as: &Path, words: Vec<OsString>) -> Result<Job> {
        let expansion = response::expand(&words)?;
        let (count, mut expanded) = (expansion.words.len(), expansion.words);
        let options = Options::take_from(&mut expanded)?;
        let arguments = Arguments::parse(expanded);
        Ok(Job {
            linker: Linker::find(called_as, options.linker.as_deref())?,
            verbatim: (arguments.words.len() == count && !expansion.consumed_a_pipe).then_some(words),
            output: arguments.output(),
            arguments,
            options,
            scratch: Scratch::default(),
        })
    }

    fn passes_through(&self) -> bool {
        let is_device = self.output.metadata().is_ok_and(|metadata| !metadata.is_file());
        let needs_watching = !self.arguments.is_partial() || self.arguments.facts().collects;
        Linker::depth() > 0
            || self.arguments.is_probe()
            || is_device
            || !needs_watching
            || !self.options.applies_to(&self.output)
    }

    fn command(&self, arguments: &Arguments) -> Result<Command> {
        let added = arguments.words.strip_prefix(&self.arguments.words[..]);
        let Some((verbatim, added)) = self.verbatim.as_ref().zip(added) else {
            return self.linker.command_with(&arguments.words, &self.scratch);
        };
        let mut command = self.linker.command();
        command.args(verbatim).args(added);
        Ok(command)
    }

    /// Becomes the linker, unless a response file of ours has to be removed afterwards.
    fn pass_through(&self) -> Result<ExitStatus> {
        let mut command = self.command(&self.arguments)?;
        if self.scratch.is_unused() {
            return Err(command.exec()).with_context(|| format!("cannot run {}", self.linker.path.display()));
        }
        Ok(process::run_beside(&mut command, drop)?.0)
    }

    /// GNU ld's `-r --gc-sections` drops mark records, and says nothing.
    fn link_partially(&self, report: &mut Report) -> Result<ExitStatus> {
        let had_records =
            |_| Inputs::gather(&self.arguments, &self.linker).objects.iter().any(study::is_linked_with_records);
        let (status, had_records) = process::run_beside(&mut self.command(&self.arguments)?, had_records)?;
        if status.success()
            && had_records
            && Mapping::open(&self.output).is_ok_and(|object| !study::has_records(&object))
        {
            report.warn(
                &self.output,
                "this linker dropped the marks from a partial link; leave --gc-sections to the final link",
            );
        }
        Ok(status)
    }

    /// Runs the linker and studies its inputs meanwhile. The linker's failure comes before any of ours.
    fn run_linker(
        &self,
        given: Arguments,
        log: Option<&Path>,
        report: &mut Report,
    ) -> Result<(ExitStatus, Result<Run>)> {
        let mut arguments = given.clone();
        let capture = Capture::plan(&mut arguments, &self.linker, &self.scratch, None)?;
        let inputs = LazyCell::new(|| Inputs::gather(&self.arguments, &self.linker));
        // A map costs lld and mold more than the link, so it is only for links whose symbols will not do.
        let early =
            (arguments.strips() && !arguments.has_own_map()).then(|| Study::survey(inputs.clone(), &self.options));
        let needs_map = early.as_ref().is_some_and(|survey| {
            survey.as_ref().is_ok_and(|survey| survey.has_work()) || capture.may_generate(&inputs)
        });
        let map =
            (needs_map && self.linker.can_write_map(&inputs)).then(|| self.scratch.new_path(".map")).transpose()?;
        let arguments = arguments.with(map.iter().map(|map| with_path("-Map=", map)));
        report.lap("before the link");
        let mut command = self.command(&arguments)?;
        if let Some(log) = log {
            silence(&mut command, log)?;
        }
        let study_inputs = || early.unwrap_or_else(|| Study::survey(inputs.clone(), &self.options))?.index();
        let (status, study) =
            process::run_beside(&mut command, |linker| guarded(|| Ok(study_inputs()?.prepare(linker))))?;
        report.lap("linking, and reading the inputs");
        let study = match capture.collect(&inputs).filter(|_| status.success()) {
            Some(with_generated) => guarded(|| Study::survey(with_generated, &self.options)?.index()),
            None => study,
        };
        Ok((status, study.map(|study| Run { study, arguments: given, map, is_partial: capture.is_partial(&inputs) })))
    }

    /// Describes the output, and publishes that as a table inside it and as a sidecar.
    fn finish(&self, mut run: Run, report: &mut Report) -> Result<()> {
        for relinks in 0.. {
            let file = Mapping::open(&self.output)?;
            let image = Image::parse(&file)?;
            let description = guarded(|| describe::describe(self, run, &image, report))?;
            let Some(mut description) = description else { return self.options.check_required(&Default::default()) };
            if let Some(missing) = publish::missing_room(self, &description, &image)? {
                anyhow::ensure!(
                    relinks < MOST_RELINKS,
                    "the linker does not keep the table's section; add KEEP(*(ldmark_table)) to the script"
                );
                run = self.relink_with_room(&embedded::reservation(&image, missing)?, report)?;
                continue;
            }
            description.report(self, report)?;
            publish::publish(self, &mut description, &image)?;
            report.lap("writing the map");
            // The process is about to end, and that frees a large map faster than dropping it.
            std::mem::forget((description, image));
            break;
        }
        Ok(())
    }

    /// The user has seen this link's messages once, and its dependencies must not name our temporary object.
    fn relink_with_room(&self, reservation: &[u8], report: &mut Report) -> Result<Run> {
        let arguments = self.arguments.without(|item| item.is(&["dependency-file", "reproduce"]));
        // After `-b binary` the object would be data, and after `--start-lib` it would not be needed.
        let arguments =
            arguments.with_before(&["format", "start-lib"], self.scratch.new_file(".o", reservation)?.into());
        let log = self.scratch.new_path(".log")?;
        report.say(|| "linking again, with room for the table".into());
        let (status, run) = self.run_linker(arguments, Some(&log), report)?;
        if !status.success() {
            bail!(
                "the link failed once the table was added: {}",
                String::from_utf8_lossy(&std::fs::read(&log)?).trim()
            );
        }
        run
    }
}

/// Sends all that the command prints to `log`.
fn silence(command: &mut Command, log: &Path) -> Result<()> {
    let open =
        || std::fs::File::options().create(true).append(true).open(log).with_context(|| log.display().to_string());
    command.stdin(Stdio::null()).stdout(open()?).stderr(open()?);
    Ok(())
}

/// A bug of ours must still end in a removed output and a waited-for linker.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| bail!("internal error; please report it"))
}
