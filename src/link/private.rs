//! The last resort: linking again in private, where any flag is safe, and believing it only if the code is the same.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Job, silence};
use crate::elf::{Image, Mapping};
use crate::linker::Arguments;
use crate::linker::arguments::{Item, is_stripping, with_path};
use crate::linker::inputs::Inputs;
use crate::linker::lto::{self, Capture};
use crate::linker::process::{self, Doomed};

/// Options that write somewhere that is the user's.
const SIDE_OUTPUTS: &str = "output Map M print-map cref dependency-file reproduce why-extract print-archive-stats \
    out-implib time-trace time-trace-file print-symbol-order print-symbol-counts print-gc-sections print-icf-sections \
    opt-remarks-filename separate-debug-file";

pub(super) struct PrivateLink {
    /// The same code as the real output, with all its symbols.
    pub output: Mapping,
    pub map: Option<Vec<u8>>,
    pub fold_log: Option<Vec<u8>>,
    /// As this link knew them.
    pub inputs: Inputs,
}

/// `arguments` made `image`.
pub(super) fn link(job: &Job, arguments: &Arguments, image: &Image) -> Result<PrivateLink> {
    let is_unwanted = |item: &Item| {
        is_stripping(item) || lto::is_side_output(item) || SIDE_OUTPUTS.split_whitespace().any(|key| key == item.key)
    };
    let (mut arguments, folds) = (arguments.without(is_unwanted), arguments.facts().folds);
    let mut inputs = Inputs::gather(&job.arguments, &job.linker);
    let capture = Capture::plan(&mut arguments, &job.linker, &job.scratch, Some(&inputs))?;
    let (output, map, log) = (
        output_like(job, image)?,
        job.linker.can_write_map(&inputs).then(|| job.scratch.new_path(".map")).transpose()?,
        job.scratch.new_path(".log")?,
    );
    let added =
        [OsString::from("-o"), output.path().into()].into_iter().chain(map.iter().map(|map| with_path("-Map=", map)));
    let arguments = inputs
        .number_namesakes(arguments, &job.scratch)?
        .with(added.chain(folds.then(|| "--print-icf-sections".into())));
    let mut command = job.linker.command_with(&arguments.words, &job.scratch)?;
    silence(command.env("LC_ALL", "C").env_remove("LLD_REPRODUCE").env_remove("MOLD_REPRO"), &log)?;
    let (status, ()) = process::run_beside(&mut command, drop)?;
    let log = std::fs::read(&log)?;
    ensure!(status.success(), "it failed: {}", String::from_utf8_lossy(&log).lines().last().unwrap_or_default());
    let linked = Mapping::open(output.path())?;
    ensure!(has_same_code(image, &Image::parse(&linked)?), "it gave other code");
    Ok(PrivateLink {
        output: linked,
        map: map.map(std::fs::read).transpose().context("it wrote no map")?,
        fold_log: folds.then_some(log),
        inputs: capture.collect(&inputs).unwrap_or(inputs),
    })
}

/// A shared library without a soname may hold its own path, whose length then moves the code.
fn output_like(job: &Job, image: &Image) -> Result<Doomed> {
    let (path, name) = (job.output.as_os_str().as_bytes(), job.output.file_name().unwrap_or_default());
    let mut strings = image
        .elf
        .sections_named(b".dynstr")
        .flat_map(|(index, _)| image.elf.contents(index).unwrap_or_default().split(|byte| *byte == 0));
    if image.elf.sections_named(b".gnu.version_d").next().is_none() || !strings.any(|string| string == path) {
        return Ok(Doomed::new(&job.scratch.new_folder()?.join(name)));
    }
    let folder = Path::new(std::ffi::OsStr::from_bytes(&path[..path.len() - name.len()]));
    Ok(Doomed::named_in(folder, "", name.len())?.0)
}

fn has_same_code(first: &Image, second: &Image) -> bool {
    let layout = |image: &Image<'_>| -> Vec<_> {
        image
            .loaded
            .iter()
            .map(|(index, section)| (*index, image.elf.section_name(section).to_vec(), section.address, section.size))
            .collect()
    };
    layout(first) == layout(second)
        && first.code_sections().all(|(index, _)| first.elf.contents(*index).ok() == second.elf.contents(*index).ok())
}
