//! From arguments, `-l` and scripts to files, as a linker would probably find them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::script::{self, Directive};
use crate::format::{Binary, FileId, archive, is_bitcode};
use crate::inputs::{InputFiles, Inputs, Linkage, NamedFile, Provenance};
use crate::linker::arguments::{Arguments, INPUT};

/// Bounds the work on scripts that name each other. What lies beyond is found in the linker's list.
const MOST_SCRIPTS: usize = 1000;
const DEEPEST_SCRIPT: usize = 32;

/// The options that apply to the inputs after them.
#[derive(Clone, Copy, Default)]
struct Mode {
    whole_archive: bool,
    static_only: bool,
    /// `--start-lib`, or a guess of ours.
    optional: bool,
    raw_data: bool,
    script_depth: usize,
}

struct Predictor<'a, 'f> {
    arguments: &'a Arguments,
    files: &'f InputFiles<'f>,
    /// What a relative path starts from.
    working_folder: PathBuf,
    sysroot: PathBuf,
    library_folders: Vec<PathBuf>,
    /// Each file so far, as it was first named.
    seen: HashMap<FileId, Linkage>,
    scripts_read: usize,
    found: Vec<NamedFile<'f>>,
    inputs: Inputs<'f>,
}

pub(super) fn predict<'f>(arguments: &Arguments, files: &'f InputFiles) -> Inputs<'f> {
    let mut predictor = Predictor {
        arguments,
        files,
        working_folder: arguments.locate(Path::new("")),
        sysroot: arguments.last(&["sysroot"]).map(|item| item.path().to_owned()).unwrap_or_default(),
        library_folders: Vec::new(),
        seen: HashMap::default(),
        scripts_read: 0,
        found: Vec::new(),
        inputs: Inputs::default(),
    };
    // `-L` applies to the libraries before it too.
    for item in arguments.items.iter().filter(|item| item.key == "library-path") {
        predictor.library_folders.push(predictor.resolve(item.bytes()));
    }
    predictor.follow_arguments();
    predictor.inputs.add(&predictor.found, files);
    predictor.inputs
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl<'f> Predictor<'_, 'f> {
    fn follow_arguments(&mut self) {
        let mut mode = Mode::default();
        let mut saved_modes = Vec::new();
        for item in &self.arguments.items {
            match item.key.as_str() {
                INPUT => self.add_file(&self.resolve(item.bytes()), mode),
                "library" => self.add_library(item.bytes(), mode),
                "script" | "dT" | "default-script" => self.add_named(item.bytes(), None, mode),
                "whole-archive" => mode.whole_archive = true,
                "no-whole-archive" => mode.whole_archive = false,
                "start-lib" => mode.optional = true,
                "end-lib" => mode.optional = false,
                "Bstatic" | "static" | "dn" | "non_shared" | "N" | "n" | "omagic" | "nmagic" => mode.static_only = true,
                "Bdynamic" | "dy" | "call_shared" => mode.static_only = false,
                "format" => mode.raw_data = item.bytes() == b"binary",
                "push-state" => saved_modes.push(mode),
                "pop-state" => mode = saved_modes.pop().unwrap_or(mode),
                // The linker opens these, but links nothing of them.
                "just-symbols" | "R" | "in-implib" => self.inputs.examined.extend(FileId::of(item.path())),
                _ => {}
            }
        }
    }

    fn under_sysroot(&self, absolute: &[u8]) -> PathBuf {
        as_path(&[self.sysroot.as_os_str().as_bytes(), absolute].concat()).to_owned()
    }

    fn resolve(&self, name: &[u8]) -> PathBuf {
        match name.strip_prefix(b"=").or_else(|| name.strip_prefix(b"$SYSROOT")) {
            Some(rest) => self.under_sysroot(rest),
            None => self.working_folder.join(as_path(name)),
        }
    }

    fn add_file(&mut self, path: &Path, mode: Mode) {
        // A word that names no file is an unknown option's value, or something for the linker to complain of.
        let Ok(file) = self.files.open(path) else { return };
        self.inputs.examined.insert(file.id);
        if mode.raw_data {
            return;
        }
        let is_archive = archive::is_archive(file.data);
        if !is_archive && !Binary::is_object(file.data) && !is_bitcode(file.data) {
            if !Binary::is_known(file.data) {
                self.add_script(path, file.data, mode);
            }
            return;
        }
        let is_certain = if is_archive { mode.whole_archive } else { !mode.optional };
        match self.seen.get(&file.id) {
            // An object named twice is linked twice, but a needed member only once.
            Some(_) if !is_certain => {}
            // Its members may have been taken at either position, so they stay optional.
            Some(Linkage::IfNeeded) if is_archive => {}
            _ => {
                let linkage = if is_certain { Linkage::Always } else { Linkage::IfNeeded };
                self.seen.insert(file.id, linkage);
                self.found.push(NamedFile { path: path.to_owned(), file, linkage, provenance: Provenance::Predicted });
            }
        }
    }

    fn add_script(&mut self, path: &Path, text: &'f [u8], mut mode: Mode) {
        self.scripts_read += 1;
        mode.script_depth += 1;
        if mode.script_depth > DEEPEST_SCRIPT || self.scripts_read > MOST_SCRIPTS {
            return;
        }
        self.inputs.texts.push(text);
        for directive in script::directives(text) {
            match directive {
                Directive::Input([b'-', b'l', name @ ..]) => self.add_library(name, mode),
                Directive::Input(name) | Directive::Include(name) => self.add_named(name, Some(path), mode),
                Directive::Mentioned(name) if !self.is_an_argument(name) => {
                    self.add_named(name, Some(path), Mode { optional: true, ..mode })
                }
                Directive::SearchFolder(folder) => self.library_folders.push(self.resolve(folder)),
                _ => {}
            }
        }
    }

    fn is_an_argument(&self, name: &[u8]) -> bool {
        self.arguments.items.iter().any(|item| item.key == INPUT && item.path().ends_with(as_path(name)))
    }

    fn is_in_sysroot(&self, script: &Path) -> bool {
        match (script.canonicalize(), self.sysroot.canonicalize()) {
            (Ok(script), Ok(sysroot)) => script.starts_with(sysroot),
            _ => false,
        }
    }

    /// Adds a file that `-T` or a script names.
    fn add_named(&mut self, name: &[u8], script: Option<&Path>, mut mode: Mode) {
        let mut places = vec![self.resolve(name)];
        if let Some(script) = script {
            if !name.starts_with(b"/") {
                places.push(script.with_file_name(as_path(name)));
            } else if self.is_in_sysroot(script) {
                places = vec![self.under_sysroot(name)];
            }
        }
        places.retain(|place| place.exists());
        places.dedup_by_key(|place| FileId::of(place));
        if places.is_empty() {
            let mut in_folders = self.library_folders.iter().map(|folder| folder.join(as_path(name)));
            places.extend(in_folders.find(|place| place.is_file()));
        }
        // Linkers disagree on whether the working folder or the script's comes first.
        mode.optional |= places.len() > 1;
        for place in places {
            self.add_file(&place, mode);
        }
    }

    fn add_library(&mut self, name: &[u8], mode: Mode) {
        let file_names = match name.strip_prefix(b":") {
            Some(exact) => vec![exact.to_vec()],
            None if mode.static_only => vec![[b"lib", name, b".a"].concat()],
            None => vec![[b"lib", name, b".so"].concat(), [b"lib", name, b".a"].concat()],
        };
        for folder in &self.library_folders {
            for file_name in &file_names {
                let library = folder.join(as_path(file_name));
                if library.is_file() {
                    return self.add_file(&library, mode);
                }
            }
        }
    }
}
