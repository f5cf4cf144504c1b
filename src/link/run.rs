//! One run of the user's link: the inputs are predicted and read while the linker works, and confirmed once it has
//! ended.

use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::Result;

use super::guard::guarded;
use super::options::Options;
use super::report::Report;
use super::survey::Survey;
use super::{embed, workers};
use crate::format::{Binary, Mapping};
use crate::inputs::{InputFiles, Inputs, confirm};
use crate::linker::lto::{self, Capture, Catch};
use crate::linker::{AddedFlags, Arguments, Invocation, MemoryFile, Scratch, process};

/// What it takes to run the linker, and to read what it read.
#[derive(Clone, Copy)]
pub(super) struct Session<'s> {
    pub invocation: &'s Invocation,
    pub options: &'s Options,
    pub files: &'s InputFiles<'s>,
    pub scratch: &'s Scratch,
}

/// Where the linker's messages go.
pub(super) enum Streams<'l> {
    Inherited,
    Logged(&'l MemoryFile),
}

/// What one successful run of the linker left.
pub(super) struct FinishedLink<'s> {
    /// As the user gave them, or with our reservation.
    pub arguments: Arguments,
    pub survey: Survey<'s>,
    /// The linker's own list of the files that it read.
    pub opened: Vec<PathBuf>,
    /// Whether it gave that list.
    pub has_input_list: bool,
    pub catch: Catch,
}

impl FinishedLink<'_> {
    /// False if there is nothing to place, no doubt about that, and no table to find room for.
    pub fn needs_symbols(&self, options: &Options) -> bool {
        let is_in_doubt = !self.has_input_list || self.catch == Catch::Partial;
        self.survey.has_work() || is_in_doubt || options.embed || self.survey.reserving_macro.is_some()
    }
}

/// Returns the linker's status, which comes before any failure of ours in the second result.
pub(super) fn run_linker<'s>(
    session: Session<'s>,
    arguments: Arguments,
    streams: Streams,
    report: &mut Report,
) -> Result<(ExitStatus, Result<FinishedLink<'s>>)> {
    let Session { invocation, options, files, scratch } = session;
    let dialect = invocation.dialect;
    // How to keep the objects of link-time optimisation depends on the bitcode, so that cannot wait.
    let mut predicted = None;
    if lto::may_read_bitcode(invocation) {
        workers::start();
        predicted = Some(guarded(|| Ok(dialect.predict_inputs(&arguments, files)))?);
    }
    let mut added = AddedFlags::default();
    let capture = Capture::plan(invocation, &arguments, predicted.as_ref(), &mut added, scratch)?;
    let input_list = dialect.request_input_list(invocation, &arguments, &mut added);
    let mut command = invocation.command(&capture.words, &added, scratch)?;
    if let Streams::Logged(log) = streams {
        command.stdout(log.writer()?).stderr(log.writer()?);
    }
    let mut held_stdout = embed::file_for_stdout(options, &arguments)?;
    if let Some(file) = &held_stdout {
        command.stdout(file.writer()?);
    }
    report.lap("before the link");

    let take_survey = |inputs: Inputs<'s>| {
        let facts = dialect.facts(invocation, &arguments, &inputs);
        Survey::new(inputs, options, &facts)
    };
    let (status, early) = process::run_beside(&mut command, |linker| {
        workers::start_beside(linker);
        guarded(|| {
            let inputs = predicted.unwrap_or_else(|| dialect.predict_inputs(&arguments, files));
            let survey = take_survey(inputs.clone());
            Ok((inputs, survey))
        })
    })?;
    report.lap("linking, and reading the inputs");
    if let Some(file) = &mut held_stdout {
        report.held_stdout = file.contents()?;
    }

    let run = guarded(|| {
        anyhow::ensure!(status.success(), "the link failed");
        let (mut inputs, survey) = early?;
        let has_generated = capture.add_generated(&mut inputs, files);
        let opened = input_list.and_then(|list| list.read(invocation, &inputs, files));
        let (has_changed, catch) = correct_inputs(session, &capture, opened.as_deref(), &mut inputs)?;
        let survey = if has_generated || has_changed { take_survey(inputs)? } else { Survey { inputs, ..survey? } };
        let has_input_list = opened.is_some();
        Ok(FinishedLink {
            arguments: arguments.clone(),
            survey,
            opened: opened.unwrap_or_default(),
            has_input_list,
            catch,
        })
    });
    Ok((status, run))
}

/// Holds the predicted `inputs` against what the linker did. Returns whether that changed the objects.
fn correct_inputs<'s>(
    session: Session<'s>,
    capture: &Capture,
    opened: Option<&[PathBuf]>,
    inputs: &mut Inputs<'s>,
) -> Result<(bool, Catch)> {
    let mut has_changed = false;
    if let Ok(output) = Mapping::open(&session.invocation.arguments.output())
        && let Ok(output) = Binary::parse_headers(&output)
    {
        has_changed = confirm(inputs, opened, &output, session.files);
    }
    let count = inputs.objects.len();
    let catch = capture.finish(session.invocation, inputs);
    Ok((has_changed || inputs.objects.len() != count, catch))
}
