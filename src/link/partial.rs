//! A partial link (`-r`) has no addresses, and so no map. It is watched for two things. GNU ld's `-r --gc-sections` drops
//! mark records, and says nothing. And an output such as a kernel module is final, so `require` and `strict` can apply.

use std::process::ExitStatus;

use anyhow::{Context, Result};

use super::describe::Description;
use super::options::Options;
use super::report::Report;
use super::workers;
use crate::format::{Binary, Mapping};
use crate::inputs::Linkage;
use crate::linker::inputs::{InputFiles, predict};
use crate::linker::{AddedFlags, Invocation, Scratch, process};
use crate::scan::records;

pub(super) fn link(
    invocation: &Invocation,
    options: &Options,
    files: &InputFiles,
    scratch: &Scratch,
    report: &mut Report,
) -> Result<ExitStatus> {
    let arguments = &invocation.arguments;
    let output = arguments.output();
    let mut command = invocation.command(&arguments.words, &AddedFlags::default(), scratch)?;
    let (status, had_records) = process::run_beside(&mut command, |linker| {
        workers::start_beside(linker);
        let inputs = predict(arguments, files);
        inputs.objects.iter().any(|input| input.linkage == Linkage::Always && has_records(input.data))
    })?;
    if status.success() && had_records && Mapping::open(&output).is_ok_and(|object| !has_records(&object)) {
        report.warn("this linker dropped the marks from a partial link; leave --gc-sections to the final link");
    }
    if status.success() && options.checks_partial_links() {
        let judged = Description::of_object(&output, options).and_then(|marks| marks.judge(options, report));
        if judged.is_err() {
            // Otherwise `make` would take it as done.
            let _ = std::fs::remove_file(&output);
        }
        judged.with_context(|| output.display().to_string())?;
    }
    Ok(status)
}

fn has_records(object: &[u8]) -> bool {
    Binary::parse_headers(object).is_ok_and(|file| file.sections_named(records::SECTION).next().is_some())
}
