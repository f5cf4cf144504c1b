//! The last resort: linking again in private, where any flag is safe, and believing it only if the code is the same.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use foldhash::HashSet;

use super::run::Session;
use crate::format::{FileId, Image, Mapping};
use crate::linker::arguments::{Item, with_path};
use crate::linker::inputs::{InputFiles, Inputs, add_unforeseen, number_duplicate_members};
use crate::linker::lto::{self, Capture, Catch};
use crate::linker::{AddedFlags, Arguments, Family, Identity, MemoryFile, RemoveOnDrop, Scratch, process};
use crate::place::linker_map::{LinkerMap, ObjectName};

/// Options that write somewhere that is the user's, or that only report.
#[rustfmt::skip]
const SIDE_OUTPUTS: &[&str] = &[
    "output", "Map", "M", "print-map", "cref", "dependency-file", "reproduce", "repro", "why-extract", "why-live",
    "print-archive-stats", "out-implib", "time-trace", "time-trace-file", "print-symbol-order", "print-symbol-counts",
    "print-gc-sections", "print-icf-sections", "opt-remarks-filename", "separate-debug-file", "stats", "write-layout",
    "write-trace", "write-gc-stats",
];
/// Variables that do the same.
const SIDE_OUTPUT_VARIABLES: [&str; 6] =
    ["LLD_REPRODUCE", "MOLD_REPRO", "MOLD_DEBUG", "WILD_SAVE_DIR", "WILD_SAVE_BASE", "WILD_WRITE_TRACE"];

/// The user's link, which a private one repeats.
pub(super) struct FirstLink<'l, 's> {
    pub arguments: &'l Arguments,
    pub inputs: Inputs<'s>,
    pub catch: Catch,
    pub image: &'l Image<'l>,
}

pub(super) struct PrivateLink<'s> {
    pub arguments: Arguments,
    /// The same code as the real output, with all its symbols if that is possible.
    pub output: Mapping,
    /// As this link knew them.
    pub inputs: Inputs<'s>,
    pub catch: Catch,
    layout: Option<(LayoutFormat, Mapping)>,
    stdout: Vec<u8>,
    is_map_on_stdout: bool,
    fold_log: Option<Vec<u8>>,
}

/// How a linker tells where each section went.
#[derive(Clone, Copy)]
enum LayoutFormat {
    Map,
    Wild,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Symbols {
    Added,
    AsGiven,
}

/// Where to ask for the map. A file comes first, since nothing else that the linker or a wrapper prints gets into it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MapChannel {
    File,
    Stdout,
    /// Asking for one has made the link fail. Its symbols and its list of folded sections still tell much.
    Nowhere,
}

impl<'s> PrivateLink<'s> {
    pub fn run(session: Session<'s>, first: &FirstLink<'_, 's>, channel: MapChannel) -> Result<PrivateLink<'s>> {
        // Symbols can move the code: wild writes the section headers before it, and lld shuffles by them.
        let strips = first.arguments.strips();
        if !(strips && has_headers_before_code(first.image))
            && let Some(link) = PrivateLink::attempt(session, first, channel, Symbols::Added)?
        {
            return Ok(link);
        }
        if strips && let Some(link) = PrivateLink::attempt(session, first, channel, Symbols::AsGiven)? {
            return Ok(link);
        }
        bail!("it gave other code")
    }

    /// `None` if the code comes out differently.
    fn attempt(
        session: Session<'s>,
        first: &FirstLink<'_, 's>,
        channel: MapChannel,
        symbols: Symbols,
    ) -> Result<Option<PrivateLink<'s>>> {
        let FirstLink { arguments: given, image, .. } = *first;
        let Session { invocation, files, scratch, .. } = session;
        let identity = &invocation.identity;
        let mut inputs = first.inputs.clone();
        inputs.forget_generated();
        let is_unwanted = |item: &Item| is_side_output(item) || symbols == Symbols::Added && item.strips();
        let arguments = invocation.parse(given.without(is_unwanted));
        let arguments = invocation.parse(number_duplicate_members(&mut inputs, &arguments, scratch)?);

        let mut added = AddedFlags::default();
        let capture = Capture::plan_privately(invocation, &arguments, &inputs, first.catch, &mut added, scratch)?;
        let (output, named_output) = private_output(given, image, scratch)?;
        added.last.extend([OsString::from("-o"), named_output.into()]);
        let mut layout = None;
        match channel {
            MapChannel::File => layout = request_layout(identity, &inputs, output.path(), &mut added, scratch)?,
            MapChannel::Stdout => added.last.push("-M".into()),
            MapChannel::Nowhere => {}
        }
        let reports_folds = identity.options.contains("print-icf-sections");
        if reports_folds {
            added.last.push("--print-icf-sections".into());
        }

        let (stdout, stderr) = run_quietly(invocation.command(&capture.words, &added, scratch)?)?;
        let linked = Mapping::open(output.path())?;
        if !has_same_code(image, &Image::parse(&linked)?) {
            return Ok(None);
        }

        capture.add_generated(&mut inputs, files);
        let catch = capture.finish(invocation, &mut inputs);
        Ok(Some(PrivateLink {
            arguments,
            output: linked,
            inputs,
            catch,
            layout: layout.and_then(|(format, file)| Some((format, Mapping::open(file.path()).ok()?))),
            fold_log: reports_folds.then(|| [&stdout[..], &stderr].concat()),
            stdout,
            is_map_on_stdout: channel == MapChannel::Stdout,
        }))
    }

    pub fn has_map_in_a_file(&self) -> bool {
        matches!(self.layout, Some((LayoutFormat::Map, _)))
    }

    /// `image` is this link's own output.
    pub fn map(&self, image: &Image) -> Option<LinkerMap<'_>> {
        if self.is_map_on_stdout {
            return Some(LinkerMap::read(&self.stdout, self.fold_log.as_deref(), image));
        }
        Some(match &self.layout {
            Some((LayoutFormat::Map, text)) => LinkerMap::read(text, self.fold_log.as_deref(), image),
            Some((LayoutFormat::Wild, layout)) => LinkerMap::read_wild_layout(layout, image),
            None => LinkerMap::read(b"", Some(self.fold_log.as_deref()?), image),
        })
    }
}

/// Returns what the link prints on stdout and on stderr.
fn run_quietly(mut command: Command) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut stdout = MemoryFile::new()?;
    let mut stderr = MemoryFile::new()?;
    command.env("LC_ALL", "C").stdout(stdout.writer()?).stderr(stderr.writer()?);
    for variable in SIDE_OUTPUT_VARIABLES {
        command.env_remove(variable);
    }
    let status = process::run(&mut command)?;
    let stderr = stderr.contents()?;
    ensure!(status.success(), "it failed: {}", String::from_utf8_lossy(&stderr).lines().last().unwrap_or_default());
    Ok((stdout.contents()?, stderr))
}

fn is_side_output(item: &Item) -> bool {
    item.is(SIDE_OUTPUTS) || lto::is_side_output(item)
}

fn has_headers_before_code(image: &Image) -> bool {
    image.code_sections().any(|(_, section)| image.file.section_headers_offset() < section.offset)
}

/// The file, and its name for the linker. A shared library without a soname may hold its own path, whose length then
/// moves the code.
fn private_output(given: &Arguments, image: &Image, scratch: &Scratch) -> Result<(RemoveOnDrop, PathBuf)> {
    let named = given.named_output();
    let name = named.file_name().unwrap_or_default();
    if !holds_own_path(image, named) {
        let path = scratch.new_folder()?.join(name);
        return Ok((RemoveOnDrop::new(path.clone()), path));
    }
    let (file, _) = RemoveOnDrop::file_in(&given.output().with_file_name(""), "", name.len())?;
    let folder = &named.as_os_str().as_bytes()[..named.as_os_str().len() - name.len()];
    let same_length = [folder, file.path().file_name().unwrap_or_default().as_bytes()].concat();
    Ok((file, OsStr::from_bytes(&same_length).into()))
}

fn holds_own_path(image: &Image, path: &Path) -> bool {
    let file = &image.file;
    let Some((strings, _)) = file.sections_named(b".dynstr").next() else { return false };
    let mut strings = file.contents(strings).unwrap_or_default().split(|byte| *byte == 0);
    file.sections_named(b".gnu.version_d").next().is_some() && strings.any(|text| text == path.as_os_str().as_bytes())
}

fn request_layout(
    identity: &Identity,
    inputs: &Inputs,
    output: &Path,
    added: &mut AddedFlags,
    scratch: &Scratch,
) -> Result<Option<(LayoutFormat, RemoveOnDrop)>> {
    // mold 1 aborts while writing a map if a symbol was set to another.
    let aborts = identity.version.contains("mold 1.") && !inputs.scripts.assigned.is_empty();
    if (identity.options.contains("Map") || identity.options.is_empty()) && !aborts {
        let map = scratch.new_path(".map")?;
        added.last.push(with_path("-Map=", &map));
        return Ok(Some((LayoutFormat::Map, RemoveOnDrop::new(map))));
    }
    if identity.family == Family::Wild {
        added.last.push("--write-layout".into());
        let mut layout = output.as_os_str().to_owned();
        layout.push(".layout");
        return Ok(Some((LayoutFormat::Wild, RemoveOnDrop::new(layout.into()))));
    }
    Ok(None)
}

fn has_same_code(first: &Image, second: &Image) -> bool {
    let have_same_layout = first.loaded.len() == second.loaded.len()
        && first.loaded.iter().zip(&second.loaded).all(|((index, section), (other_index, other))| {
            index == other_index
                && section.range() == other.range()
                && first.file.section_name(section) == second.file.section_name(other)
        });
    have_same_layout
        && first.code_sections().all(|(index, _)| first.file.contents(*index).ok() == second.file.contents(*index).ok())
}

/// Adds the objects and archives that a map names, for a linker that gives no list of its inputs.
pub(super) fn add_files_in<'s>(map: &LinkerMap, inputs: &mut Inputs<'s>, files: &'s InputFiles) {
    let mut seen = HashSet::default();
    let mut paths = Vec::new();
    for origin in map.rows.iter().map(|row| row.name.origin).filter(|origin| seen.insert(*origin)) {
        let (ObjectName::Printed(text) | ObjectName::Member { archive: text, .. }) = origin;
        // Any `(` may start a member's name.
        let ends = memchr::memchr_iter(b'(', text).chain([text.len()]);
        paths.extend(ends.map(|end| PathBuf::from(OsStr::from_bytes(&text[..end]))).find(|path| path.is_file()));
    }
    // The copies of archives that this link read are known already, under their originals' names.
    let copies: HashSet<_> = inputs
        .objects
        .iter()
        .filter_map(|input| input.member.as_ref()?.in_numbered_copy.as_ref())
        .map(|(copy, _)| *copy)
        .collect();
    paths.retain(|path| FileId::of(path).is_some_and(|id| !copies.contains(&id)));
    add_unforeseen(inputs, &paths, files);
}
