//! From arguments, `-l` and scripts to files, as a linker would find them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use object::elf;

use super::kept::keep;
use crate::elf::archive::{self, Contents};
use crate::elf::{Elf, FileId, Mapping, is_bitcode};
use crate::linker::script::{self, Directive};
use crate::linker::{Arguments, Linker};
use crate::scan::Linkage;

/// Bounds the work on scripts that name each other.
const MOST_SCRIPTS: usize = 1000;
const DEEPEST_SCRIPT: usize = 32;

/// An object, a bitcode file or an archive.
pub(super) struct Found {
    pub path: PathBuf,
    pub data: &'static [u8],
    pub id: FileId,
    pub linkage: Linkage,
}

/// The options that apply to the inputs after them.
#[derive(Clone, Copy, Default)]
struct State {
    whole_archive: bool,
    static_only: bool,
    /// `--start-lib`, or a guess of ours.
    optional: bool,
    raw_data: bool,
    script_depth: usize,
}

pub(super) struct Search<'s> {
    arguments: &'s Arguments,
    linker: &'s Linker,
    sysroot: PathBuf,
    folders: Vec<PathBuf>,

    machine: Option<elf::Machine>,
    /// Each file so far, as it was first named.
    seen: HashMap<FileId, Linkage>,
    scripts_read: usize,
    /// Libraries that a later script's `SEARCH_DIR`, or the linker's built-in folders, may yet provide.
    missing: Vec<(Vec<u8>, State)>,
    pub found: Vec<Found>,
    pub problems: Vec<String>,
    pub has_layout_script: bool,
    pub assigned: Vec<Vec<u8>>,
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl<'s> Search<'s> {
    pub fn new(arguments: &'s Arguments, linker: &'s Linker) -> Search<'s> {
        let sysroot = arguments.last(&["sysroot"]).map(|item| item.path().to_owned()).unwrap_or_default();
        let (folders, seen, found, problems) = Default::default();
        let mut search = Search {
            arguments,
            linker,
            sysroot,
            folders,
            missing: Vec::new(),
            machine: None,
            seen,
            scripts_read: 0,
            found,
            problems,
            has_layout_script: false,
            assigned: Vec::new(),
        };
        search.folders = arguments
            .items
            .iter()
            .filter(|item| item.key == "library-path")
            .map(|item| search.rooted(item.bytes()))
            .collect();
        let (mut state, mut saved) = (State::default(), Vec::new());
        for item in &arguments.items {
            match item.key.as_str() {
                "" => search.add_file(&search.rooted(item.bytes()), state),
                "library" => search.add_library(item.bytes(), state),
                "script" | "dT" | "default-script" => search.add_named(item.bytes(), None, state),
                "whole-archive" | "no-whole-archive" => state.whole_archive = item.key == "whole-archive",
                "start-lib" | "end-lib" => state.optional = item.key == "start-lib",
                "Bstatic" | "static" | "dn" | "non_shared" | "N" | "n" | "omagic" | "nmagic" => {
                    state.static_only = true
                }
                "Bdynamic" | "dy" | "call_shared" => state.static_only = false,
                "format" => state.raw_data = item.bytes() == b"binary",
                "defsym" => search
                    .assigned
                    .extend(item.bytes().split(|byte| *byte == b'=').next().map(|name| name.trim_ascii().to_vec())),
                "push-state" => saved.push(state),
                "pop-state" => state = saved.pop().unwrap_or(state),
                "remap-inputs" | "remap-inputs-file" | "chroot" => {
                    search.problems.push(format!("--{} is not followed", item.key))
                }
                _ => {}
            }
        }
        search.add_missing();
        search
    }

    fn under_sysroot(&self, absolute: &[u8]) -> PathBuf {
        path(&[self.sysroot.as_os_str().as_bytes(), absolute].concat()).to_owned()
    }

    fn rooted(&self, name: &[u8]) -> PathBuf {
        name.strip_prefix(b"=")
            .or_else(|| name.strip_prefix(b"$SYSROOT"))
            .map_or_else(|| path(name).to_owned(), |rest| self.under_sysroot(rest))
    }

    fn add_file(&mut self, path: &Path, state: State) {
        // A word that names no file is an unknown option's value, or something for the linker to complain of.
        let Some(id) = FileId::of(path).filter(|_| !state.raw_data && path != Path::new("/dev/null") && !path.is_dir())
        else {
            return;
        };
        let data = match keep(path) {
            Ok((data, _)) => data,
            Err(error) => return self.problems.push(format!("{error:#}")),
        };
        let is_archive = archive::is_archive(data);
        let is_certain = if is_archive { state.whole_archive } else { !state.optional };
        let linkage = if is_certain { Linkage::Always } else { Linkage::IfNeeded };
        match (Elf::identify(data), self.seen.get(&id)) {
            (Some((kind, _)), _) if kind != elf::ET_REL => {}
            (None, _) if !is_archive && !is_bitcode(data) => self.add_script(path, data, state),
            // An object named twice is linked twice, but a needed member only once.
            (_, Some(_)) if !is_certain => {}
            // Its members may have been taken at either position, so they stay optional.
            (_, Some(Linkage::IfNeeded)) if is_archive => {}
            (identity, _) => {
                self.machine = self.machine.or(identity.map(|identity| identity.1));
                self.seen.insert(id, linkage);
                self.found.push(Found { path: path.to_owned(), data, id, linkage });
            }
        }
    }

    fn add_script(&mut self, file: &Path, text: &[u8], state: State) {
        self.scripts_read += 1;
        if state.script_depth >= DEEPEST_SCRIPT || self.scripts_read > MOST_SCRIPTS {
            return self.problems.push(format!(
                "{}: scripts nest more than {DEEPEST_SCRIPT} deep, or number over {MOST_SCRIPTS}",
                file.display()
            ));
        }
        let state = State { script_depth: state.script_depth + 1, ..state };
        for directive in script::directives(text) {
            match directive {
                Directive::Input([b'-', b'l', name @ ..]) => self.add_library(name, state),
                Directive::Input(name) | Directive::Include(name) => self.add_named(name, Some(file), state),
                Directive::Mentioned(name) if self.is_an_argument(name) => {}
                Directive::Mentioned(name) => self.add_named(name, Some(file), State { optional: true, ..state }),
                Directive::SearchFolder(folder) => self.folders.push(self.rooted(folder)),
                Directive::Assigned(name) => self.assigned.extend((name != b".").then(|| name.to_vec())),
                Directive::Layout => self.has_layout_script = true,
            }
        }
    }

    fn is_an_argument(&self, name: &[u8]) -> bool {
        self.arguments.items.iter().any(|item| item.key.is_empty() && item.path().ends_with(path(name)))
    }

    /// Adds a file that `-T` or a script names.
    fn add_named(&mut self, name: &[u8], script: Option<&Path>, state: State) {
        let real = |path: &Path| path.canonicalize().ok();
        let is_in_sysroot =
            || script.and_then(real).zip(real(&self.sysroot)).is_some_and(|(script, root)| script.starts_with(root));
        let mut places =
            vec![if name.starts_with(b"/") && is_in_sysroot() { self.under_sysroot(name) } else { self.rooted(name) }];
        places.extend(
            script.and_then(Path::parent).filter(|_| places[0].is_relative()).map(|folder| folder.join(path(name))),
        );
        places.retain(|place| place.is_file());
        places.dedup_by_key(|place| FileId::of(place));
        if places.is_empty() {
            places.extend(self.folders.iter().map(|folder| folder.join(path(name))).find(|place| place.is_file()));
        }
        // Linkers disagree on whether the working folder or the script's comes first.
        let state = State { optional: state.optional || places.len() > 1, ..state };
        places.iter().for_each(|place| self.add_file(place, state));
    }

    fn find_library(&self, name: &[u8], state: State) -> Option<PathBuf> {
        let suffixes = if state.static_only { &[".a"][..] } else { &[".so", ".a"] };
        let files: Vec<Vec<u8>> = match name.strip_prefix(b":") {
            Some(exact) => vec![exact.to_vec()],
            None => suffixes.iter().map(|suffix| [b"lib", name, suffix.as_bytes()].concat()).collect(),
        };
        let mut places = self.folders.iter().flat_map(|folder| files.iter().map(|file| folder.join(path(file))));
        places.find(|place| place.is_file() && self.is_compatible(place))
    }

    /// GNU ld, gold and mold pass over a library for another machine.
    fn is_compatible(&self, library: &Path) -> bool {
        let machine = || {
            let data = Mapping::open(library).ok()?;
            let first = match archive::first_member(library, &data).map(|member| member.contents) {
                Some(Contents::Inside(range)) => &data[range],
                _ => &data,
            };
            Some(Elf::identify(first)?.1)
        };
        self.machine.is_none() || machine().is_none_or(|machine| Some(machine) == self.machine)
    }

    fn add_library(&mut self, name: &[u8], state: State) {
        match self.find_library(name, state) {
            Some(library) => self.add_file(&library, state),
            None => self.missing.push((name.to_vec(), state)),
        }
    }

    fn add_missing(&mut self) {
        if self.missing.is_empty() {
            return;
        }
        let script = self.linker.default_script(self.arguments);
        let listed = script::directives(&script).into_iter().filter_map(|directive| match directive {
            Directive::SearchFolder(folder) => Some(self.rooted(folder)),
            _ => None,
        });
        let folders: Vec<_> =
            listed.chain([b"/lib", &b"/usr/lib"[..]].map(|folder| self.under_sysroot(folder))).collect();
        self.folders.extend(folders);
        // Their place in the order is lost. Put first and optional, they keep any rival from being called the winner.
        while let Some((name, state)) = self.missing.pop() {
            match self.find_library(&name, state) {
                Some(library) => {
                    let before = self.found.len();
                    self.add_file(&library, State { whole_archive: false, optional: true, ..state });
                    let late = self.found.len() - before;
                    self.found.rotate_right(late);
                }
                None => self.problems.push(format!("-l{}: ldmark cannot find this library", name.escape_ascii())),
            }
        }
    }

    /// Adds a library that an object asks for. It matters only if the object is linked, so it may be missing.
    pub fn add_dependency(&mut self, name: &[u8]) {
        let static_only =
            self.arguments.last(&["Bstatic", "static", "Bdynamic"]).is_some_and(|item| item.key != "Bdynamic");
        let state = State { optional: true, static_only, ..State::default() };
        match self.find_library(name, state) {
            Some(library) => self.add_file(&library, state),
            None => self.add_named(name, None, state),
        }
    }
}
