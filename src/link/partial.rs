//! A partial link (`-r`) has no addresses, and is watched for one thing: GNU ld's `-r --gc-sections` drops mark
//! records, and says nothing.

use std::process::ExitStatus;

use anyhow::Result;

use super::report::Report;
use crate::elf::{Elf, Mapping};
use crate::linker::inputs::{InputFiles, predict};
use crate::linker::{AddedFlags, Invocation, Scratch, process};
use crate::place::Linkage;
use crate::scan::records;

pub(super) fn link(
    invocation: &Invocation,
    files: &InputFiles,
    scratch: &Scratch,
    report: &mut Report,
) -> Result<ExitStatus> {
    let arguments = &invocation.arguments;
    let mut command = invocation.command(&arguments.words, &AddedFlags::default(), scratch)?;
    let (status, had_records) = process::run_beside(&mut command, || {
        let inputs = predict(arguments, files);
        inputs.objects.iter().any(|input| input.linkage == Linkage::Always && has_records(input.data))
    })?;
    if status.success() && had_records && Mapping::open(&arguments.output()).is_ok_and(|object| !has_records(&object)) {
        report.warn("this linker dropped the marks from a partial link; leave --gc-sections to the final link");
    }
    Ok(status)
}

fn has_records(object: &[u8]) -> bool {
    Elf::parse_headers(object).is_ok_and(|file| file.sections_named(records::SECTION).next().is_some())
}
