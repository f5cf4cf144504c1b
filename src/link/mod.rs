//! The wrapper's pipeline: what happens between a call of `ld` and its exit.
//!
//! [`link`] sorts out the calls that make no program, and the rest is [`link_and_publish`] and then [`publish`].

mod call;
mod describe;
mod effects;
mod embed;
mod guard;
pub mod options;
pub mod out_of_memory;
mod parallel_write;
mod partial;
mod private;
mod proof;
mod report;
mod run;
mod side_files;
pub mod sidecar;
mod survey;
pub mod workers;

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result, bail};

use self::call::Call;
use self::describe::Description;
pub use self::effects::Setting;
use self::guard::guarded;
use self::options::Options;
pub use self::report::{Outcome, Report, Tally};
use self::run::{FinishedLink, Session, Streams};
use self::sidecar::Sidecar;
use crate::format::{Image, Mapping};
use crate::inputs::InputFiles;
use crate::linker::cleanup::UnfinishedOutput;
use crate::linker::dialect::Style;
use crate::linker::{Arguments, Invocation, Linker, Scratch, process};

/// A link can change how much room its own table needs, but not for long.
const MOST_RELINKS: u32 = 3;

/// Links as `ld` would with these words, and returns the linker's status. A link that needs nothing of us replaces this
/// process, unless the caller `must_return` to record it.
pub fn link(called_as: &Path, words: Vec<OsString>, must_return: bool, report: &mut Report) -> Result<ExitStatus> {
    let Call { linker, dialect, arguments, verbatim, options } = Call::read(called_as, words)?;
    let scratch = Scratch::default();

    if Linker::depth() > 0 || arguments.is_probe() {
        return pass_through(&linker, &verbatim.unwrap_or(arguments.words), dialect.style(), false, &scratch);
    }
    report.output = Some(arguments.output());
    report.settings.clone_from(&options.settings);
    report.note_effects(|setting| setting.names_output(&arguments.output()));
    if let Some(outcome) = reason_to_pass_through(&linker, dialect.style(), &arguments, &options) {
        report.outcome = outcome;
        return pass_through(&linker, &verbatim.unwrap_or(arguments.words), dialect.style(), must_return, &scratch);
    }
    let invocation = Invocation::new(linker, dialect, arguments, verbatim)?;
    report.output = Some(invocation.arguments.output());
    out_of_memory::prepare(&invocation, &options);
    report.is_verbose = options.verbose;
    report.say(format_args!("the real linker is {}", invocation.linker.path.display()));
    report.say(format_args!("it calls itself {:?}", invocation.identity.version));

    let files = InputFiles::new(invocation.pipes.all());
    let session = Session { invocation: &invocation, options: &options, files: &files, scratch: &scratch };
    if invocation.arguments.is_partial() {
        report.outcome = Outcome::Partial;
        return partial::link(session, report);
    }
    link_and_publish(session, report)
}

fn reason_to_pass_through(linker: &Linker, style: Style, arguments: &Arguments, options: &Options) -> Option<Outcome> {
    let output = arguments.output();
    if arguments.is_partial() && !partial::may_drop_marks(linker, style, arguments) && !options.checks_partial_links() {
        Some(Outcome::Partial)
    } else if output.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        Some(Outcome::NoProgram)
    } else if !options.applies_to(&output) {
        Some(Outcome::Excluded)
    } else {
        None
    }
}

fn pass_through(
    linker: &Linker,
    words: &[OsString],
    style: Style,
    must_return: bool,
    scratch: &Scratch,
) -> Result<ExitStatus> {
    let mut command = linker.command_with(words, style, scratch)?;
    // A response file of ours has to be removed afterwards.
    if must_return || !scratch.is_unused() {
        return process::run(&mut command);
    }
    Err(command.exec()).with_context(|| format!("cannot run {}", linker.path.display()))
}

fn link_and_publish(session: Session, report: &mut Report) -> Result<ExitStatus> {
    let arguments = &session.invocation.arguments;
    let output = arguments.output();
    let sidecar = Sidecar::plan(session.options, arguments)?;
    let unfinished = UnfinishedOutput::watch(&output, sidecar.old_maps().to_vec());

    let (status, run) = run::run_linker(session, arguments.clone(), Streams::Inherited, report)?;
    let old_maps = if unfinished.has_changed() { sidecar.remove_old_maps()? } else { Vec::new() };
    if !status.success() {
        unfinished.keep();
        return Ok(status);
    }
    if !unfinished.has_changed() {
        if session.options.insists() || run.is_ok_and(|run| run.survey.has_work()) {
            report.warn("the linker did not write this file, so there is no map; name the output with -o");
        }
    } else if !is_linked_file(&output)? {
        if session.options.insists() {
            report.warn("this is raw code or of an unknown format, so it has no map; link to the usual format, and convert that with objcopy");
        }
    } else {
        let published = run.and_then(|run| guarded(|| publish(session, run, &sidecar, old_maps, report)));
        if let Err(error) = published {
            // An input that changed under us explains any other error.
            let cause = session.files.check_unchanged(&output).err().unwrap_or(error);
            return Err(cause.context(output.display().to_string()));
        }
    }
    unfinished.keep();
    Ok(status)
}

fn is_linked_file(path: &Path) -> Result<bool> {
    match Mapping::open(path) {
        Ok(file) => Ok(Image::is_linked(&file)),
        Err(error) if out_of_memory::is_cause_of(&error) => Err(error),
        Err(_) => Ok(false),
    }
}

/// Describes the output, and publishes that as a table inside it and as a sidecar.
fn publish<'s>(
    session: Session<'s>,
    mut run: FinishedLink<'s>,
    sidecar: &Sidecar,
    old_maps: Vec<File>,
    report: &mut Report,
) -> Result<()> {
    let Session { invocation, options, files, .. } = session;
    let output = invocation.arguments.output();
    for relinks in 0..=MOST_RELINKS {
        let file = Mapping::open(&output)?;
        let image = if run.needs_symbols(options) { Image::parse(&file) } else { Image::parse_without_symbols(&file) }?;
        if options.analyses_code() {
            image.file.require_code_model("calls, blocks, fixups and selections")?;
        }
        let opened = std::mem::take(&mut run.opened);
        let inputs = run.survey.inputs.clone();
        let proof = proof::prove(session, run, &image, report)?;
        let mut description = Description::new(invocation, options, proof, &image, report)?;
        if let Some(missing) = embed::missing_room(&description, options, relinks)? {
            run = embed::relink_with_room(session, &inputs, &image, missing, report)?;
            continue;
        }
        description.judge(options, report)?;
        files.check_unchanged(&output)?;
        let build_id = embed::patch(&description, &output, &image)?;
        if description.has_content(options) {
            description.set_build_id(&build_id);
            sidecar.warn_if_nameless(report);
            // Freeing the pages of a large old map takes long, so it is held open until there is other work to do
            // meanwhile. That takes 16% off the benchmark `llvm/everything`.
            let mut write = || sidecar.write(&mut description, &opened);
            if options.analyses_code() {
                rayon::join(|| drop(old_maps), write).1?;
            } else {
                write()?;
            }
            report.lap("writing the map");
        }
        return Ok(());
    }
    bail!("the linker does not keep the table's section; add KEEP(*(ldmark_table)) to the script")
}
