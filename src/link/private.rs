//! The last resort: linking again in private, where any flag is safe, and believing it only if the code is the same.

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use foldhash::HashSet;

use super::run::Session;
use crate::format::{FileId, Image, Mapping, Section};
use crate::inputs::{InputFiles, Inputs, ObjectName, Provenance, add_unforeseen};
use crate::linker::arguments::Item;
use crate::linker::dialect::{MapSource, PrivatePlan, Tell};
use crate::linker::lto::{Capture, Catch};
use crate::linker::substitutes::{Substitutes, number_duplicates};
use crate::linker::{Arguments, Invocation, MemoryFile, process};
use crate::place::LinkerMap;

/// Variables that make a linker write somewhere that is the user's.
const SIDE_OUTPUT_VARIABLES: [&str; 6] =
    ["LLD_REPRODUCE", "MOLD_REPRO", "MOLD_DEBUG", "WILD_SAVE_DIR", "WILD_SAVE_BASE", "WILD_WRITE_TRACE"];

/// The user's link, which a private one repeats.
pub(super) struct FirstLink<'l, 's> {
    pub arguments: &'l Arguments,
    pub inputs: Inputs<'s>,
    pub catch: Catch,
    pub image: &'l Image<'l>,
    /// Keeping the symbols is of no use: it would not give them all, or it gives other code, as when lld shuffles.
    symbols_are_of_no_use: Cell<bool>,
}

impl<'l, 's> FirstLink<'l, 's> {
    pub fn new(
        invocation: &Invocation,
        arguments: &'l Arguments,
        inputs: Inputs<'s>,
        catch: Catch,
        image: &'l Image<'l>,
    ) -> FirstLink<'l, 's> {
        let strips_anyway =
            || invocation.dialect.facts(invocation, &invocation.parse(arguments.without(Item::strips)), &inputs).strips;
        let is_of_no_use = arguments.strips() && (image.has_headers_before_code() || strips_anyway());
        FirstLink { arguments, inputs, catch, image, symbols_are_of_no_use: Cell::new(is_of_no_use) }
    }

    /// Whether the same link without its options to strip could give the same code.
    pub fn can_keep_symbols(&self) -> bool {
        self.arguments.strips() && !self.symbols_are_of_no_use.get()
    }
}

pub(super) struct PrivateLink<'s> {
    pub arguments: Arguments,
    /// The same code as the user's output, with all its symbols if that is possible.
    pub output: Mapping,
    pub has_same_data: bool,
    /// As this link knew them.
    pub inputs: Inputs<'s>,
    /// It made the objects of link-time optimisation anew, or read copies of archives.
    pub has_other_inputs: bool,
    pub catch: Catch,
    map: Option<MapText>,
    fold_log: Option<Vec<u8>>,
}

enum MapText {
    File(Mapping),
    Printed(Vec<u8>),
}

impl<'s> PrivateLink<'s> {
    /// `None` if it would tell no more than a private link that `has_run` already. Otherwise it calls `announce` first.
    pub fn run(
        session: Session<'s>,
        first: &FirstLink<'_, 's>,
        tell: Tell,
        has_run: bool,
        announce: impl FnOnce(),
    ) -> Result<Option<PrivateLink<'s>>> {
        let Session { invocation, scratch, .. } = session;
        let plan = || invocation.dialect.plan_private_link(invocation, &first.inputs, first.image, tell, scratch);
        let first_plan = plan()?;
        if has_run && matches!(first_plan.map, MapSource::None) {
            return Ok(None);
        }
        announce();
        let adds_symbols = first.can_keep_symbols();
        if let Some(link) = PrivateLink::attempt(session, first, first_plan, adds_symbols)? {
            return Ok(Some(link));
        }
        first.symbols_are_of_no_use.set(true);
        if adds_symbols
            && tell != Tell::Nothing
            && let Some(link) = PrivateLink::attempt(session, first, plan()?, false)?
        {
            return Ok(Some(link));
        }
        bail!("it gave other code")
    }

    /// `None` if the code comes out differently.
    fn attempt(
        session: Session<'s>,
        first: &FirstLink<'_, 's>,
        plan: PrivatePlan,
        adds_symbols: bool,
    ) -> Result<Option<PrivateLink<'s>>> {
        let Session { invocation, files, scratch, .. } = session;
        let PrivatePlan { mut added, output, map, lists_folds } = plan;
        let mut inputs = first.inputs.clone();
        inputs.forget_generated();
        let mut arguments = invocation.parse(invocation.dialect.without_side_outputs(first.arguments));
        if adds_symbols {
            arguments = invocation.parse(arguments.without(Item::strips));
        }
        let mut substitutes = Substitutes::default();
        if lists_folds || !matches!(map, MapSource::None) {
            substitutes = number_duplicates(&mut inputs, invocation.dialect.shortens_names(invocation), scratch)?;
            arguments = invocation.parse(substitutes.apply(invocation.dialect, &arguments));
        }
        let capture = Capture::plan_privately(invocation, &arguments, &inputs, first.catch, &mut added, scratch)?;

        let (stdout, stderr) = run_quietly(invocation.command(&capture.words, &added, scratch)?)?;
        let linked = Mapping::open(output.path())?;
        let image = Image::parse(&linked)?;
        if !has_same_layout(first.image, &image) || !has_same_bytes(first.image, &image, Section::is_code) {
            return Ok(None);
        }
        let is_data =
            |section: &Section| !section.is_code() && (section.has_program_bytes() || section.is_initializer_array());
        let has_same_data = has_same_bytes(first.image, &image, is_data);

        let has_generated = capture.add_generated(&mut inputs, files);
        let had_generated = first.inputs.objects.iter().any(|input| input.provenance == Provenance::Generated);
        let catch = capture.finish(invocation, &mut inputs);
        let fold_log = lists_folds.then(|| [&stdout[..], &stderr].concat());
        let map = match map {
            MapSource::None => None,
            MapSource::File(file) => Mapping::open(file.path()).ok().map(MapText::File),
            MapSource::Stdout => Some(MapText::Printed(stdout)),
        };
        let has_other_inputs = has_generated || had_generated || !substitutes.is_empty();
        Ok(Some(PrivateLink {
            arguments,
            output: linked,
            has_same_data,
            inputs,
            has_other_inputs,
            catch,
            map,
            fold_log,
        }))
    }

    pub fn has_map(&self) -> bool {
        self.map.is_some()
    }

    /// `image` is this link's own output.
    pub fn map(&self, invocation: &Invocation, image: &Image) -> Option<LinkerMap<'_>> {
        let text = self.map.as_ref().map(|map| match map {
            MapText::File(file) => &file[..],
            MapText::Printed(text) => &text[..],
        });
        let fold_log = self.fold_log.as_deref();
        text.or(fold_log)?;
        Some(invocation.dialect.read_map(invocation, text, fold_log, image))
    }
}

/// Returns what the link prints on stdout and on stderr.
pub(super) fn run_quietly(mut command: Command) -> Result<(Vec<u8>, Vec<u8>)> {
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

fn has_same_layout(first: &Image, second: &Image) -> bool {
    first.loaded.len() == second.loaded.len()
        && first.loaded.iter().zip(&second.loaded).all(|((index, section), (other_index, other))| {
            index == other_index
                && section.range() == other.range()
                && first.file.section_name(section) == second.file.section_name(other)
        })
}

fn has_same_bytes(first: &Image, second: &Image, matters: impl Fn(&Section) -> bool) -> bool {
    let mut sections = first.loaded.iter().filter(|(_, section)| matters(section));
    sections.all(|(index, _)| first.file.contents(*index).ok() == second.file.contents(*index).ok())
}

/// Adds the objects and archives that a map names, for a linker that gives no list of its inputs.
pub(super) fn add_files_in<'s>(map: &LinkerMap, inputs: &mut Inputs<'s>, files: &'s InputFiles) {
    let mut seen = HashSet::default();
    let mut paths = Vec::new();
    for origin in map.rows.iter().map(|row| row.name.origin).filter(|origin| seen.insert(*origin)) {
        let (ObjectName::Printed(text) | ObjectName::Member { archive: text, .. }) = origin else { continue };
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
