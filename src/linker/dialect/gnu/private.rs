//! The options of a private link.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::script::Effects;
use crate::format::Image;
use crate::inputs::Inputs;
use crate::linker::arguments::{Arguments, Item, with_path};
use crate::linker::dialect::{MapSource, PrivatePlan, Tell};
use crate::linker::identity::Family;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::lto;
use crate::linker::temporary::{RemoveOnDrop, Scratch};

/// Options that write somewhere that is the user's, or that only report.
#[rustfmt::skip]
const SIDE_OUTPUTS: &[&str] = &[
    "output", "Map", "M", "print-map", "cref", "dependency-file", "reproduce", "repro", "why-extract", "why-live",
    "print-archive-stats", "out-implib", "time-trace", "time-trace-file", "print-symbol-order", "print-symbol-counts",
    "print-gc-sections", "print-icf-sections", "opt-remarks-filename", "separate-debug-file", "stats", "write-layout",
    "write-trace", "write-gc-stats",
];

pub(super) fn is_side_output(item: &Item) -> bool {
    item.is(SIDE_OUTPUTS) || lto::is_side_output(item)
}

pub(super) fn plan(
    invocation: &Invocation,
    inputs: &Inputs,
    first: &Image,
    tell: Tell,
    scratch: &Scratch,
) -> Result<PrivatePlan> {
    let Invocation { identity, arguments, .. } = invocation;
    ensure!(!shuffles_at_random(arguments), "the linker shuffles sections with a new seed each time; give it one");
    let (output, named_output) = private_output(arguments, first, scratch)?;
    let mut added = AddedFlags::default();
    added.last.extend([OsString::from("-o"), named_output.into()]);

    let lists_folds = tell != Tell::Nothing && identity.options.contains("print-icf-sections");
    if lists_folds {
        added.last.push("--print-icf-sections".into());
    }
    let takes_map = identity.options.contains("Map") || identity.options.is_empty();
    // mold 1 aborts while writing a map if a symbol was set to another.
    let aborts = identity.version.contains("mold 1.") && !Effects::of(arguments, inputs).assigned.is_empty();
    let map = match tell {
        Tell::MapInAFile if takes_map && !aborts => {
            let path = scratch.new_path(".map")?;
            added.last.push(with_path("-Map=", &path));
            MapSource::File(RemoveOnDrop::new(path))
        }
        Tell::MapInAFile if identity.family == Family::Wild => {
            added.last.push("--write-layout".into());
            let mut layout = output.path().as_os_str().to_owned();
            layout.push(".layout");
            MapSource::File(RemoveOnDrop::new(layout.into()))
        }
        Tell::MapOnStdout if takes_map && !aborts => {
            added.last.push("-M".into());
            MapSource::Stdout
        }
        _ => MapSource::None,
    };
    Ok(PrivatePlan { added, output, map, lists_folds })
}

/// lld takes a seed of 0 for a random one, and mold draws one unless it is given one. Twins may then change places
/// between two links, with no byte to show it.
fn shuffles_at_random(arguments: &Arguments) -> bool {
    let mut shuffles = arguments.items.iter().filter(|item| item.key == "shuffle-sections");
    shuffles.any(|item| item.value.is_none() || item.bytes().ends_with(b"=0"))
}

/// The file, and its name for the linker. A shared library without a soname may hold its own path, whose length then
/// moves the code.
fn private_output(given: &Arguments, image: &Image, scratch: &Scratch) -> Result<(RemoveOnDrop, PathBuf)> {
    let named = given.named_output();
    let name = named.file_name().unwrap_or_default();
    if !image.names_itself(named) {
        let path = scratch.new_folder()?.join(name);
        return Ok((RemoveOnDrop::new(path.clone()), path));
    }
    let (file, _) = RemoveOnDrop::file_in(&given.output().with_file_name(""), "", name.len())?;
    let folder = &named.as_os_str().as_bytes()[..named.as_os_str().len() - name.len()];
    let same_length = [folder, file.path().file_name().unwrap_or_default().as_bytes()].concat();
    Ok((file, OsStr::from_bytes(&same_length).into()))
}
