//! From arguments, `-l` and the options inside objects to files, as lld finds them.
//!
//! lld cannot list the files that it read for a Windows target, so its search is followed here step by step. If that
//! leaves a library unaccounted for, there is no list, and the output has to show that no input was missed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use rayon::prelude::*;

use super::options::items_in;
use crate::format::{self, Binary, FileId, archive, is_bitcode};
use crate::inputs::{Input, InputFile, InputFiles, Inputs, Linkage, NamedFile, Provenance};
use crate::linker::arguments::{Arguments, INPUT, Item};
use crate::linker::dialect::InputList;
use crate::linker::invocation::Invocation;

pub(super) fn predict<'f>(arguments: &Arguments, files: &'f InputFiles) -> Inputs<'f> {
    let named: Vec<&Path> = arguments.items.iter().filter(|item| item.key == INPUT).map(Item::path).collect();
    files.prepare(&named);
    let mut predictor = Predictor::new(arguments, files);
    predictor.follow_arguments();
    let mut inputs = Inputs::default();
    // Each round reads files that no earlier one has, so this ends.
    while !predictor.found.is_empty() {
        let known = inputs.objects.len();
        inputs.add(&std::mem::take(&mut predictor.found), files);
        predictor.follow_directives(&inputs.objects[known..]);
    }
    inputs.examined.extend(predictor.seen);
    inputs.lacks_a_library = predictor.lacks_a_library;
    inputs
}

/// Stands in for the linker's own list.
pub(super) struct Prediction;

impl InputList for Prediction {
    fn read(self: Box<Self>, invocation: &Invocation, known: &Inputs, files: &InputFiles) -> Option<Vec<PathBuf>> {
        // The options inside bitcode show only in the objects that were made from it.
        let mut predictor = Predictor::new(&invocation.arguments, files);
        let is_generated = |input: &&Input| input.provenance == Provenance::Generated;
        let mut unread: Vec<Input> = known.objects.iter().filter(is_generated).cloned().collect();
        predictor.seen.clone_from(&known.examined);
        while !unread.is_empty() {
            predictor.follow_directives(&unread);
            let mut more = Inputs::default();
            more.add(&std::mem::take(&mut predictor.found), files);
            unread = more.objects;
        }
        let is_whole = !known.lacks_a_library && !predictor.lacks_a_library;
        // `files` also has what earlier links of ours made and read.
        let is_of_this_link = |path: &&Path| files.id_of(path).is_some_and(|id| predictor.seen.contains(&id));
        is_whole.then(|| files.names().filter(is_of_this_link).map(Path::to_owned).collect())
    }
}

struct Opened<'f> {
    path: PathBuf,
    file: InputFile<'f>,
}

struct Predictor<'a, 'f> {
    arguments: &'a Arguments,
    files: &'f InputFiles<'f>,
    /// The first is the working folder.
    folders: Vec<PathBuf>,
    /// The default libraries that are not to be read, or have been. Like all such names, they are in lower case.
    passed_over: HashSet<Vec<u8>>,
    ignores_default_libraries: bool,
    seen: HashSet<FileId>,
    found: Vec<NamedFile<'f>>,
    lacks_a_library: bool,
}

impl<'a, 'f> Predictor<'a, 'f> {
    fn new(arguments: &'a Arguments, files: &'f InputFiles) -> Predictor<'a, 'f> {
        let items = |key: &'static str| arguments.items.iter().filter(move |item| item.key == key);
        let mut folders = vec![PathBuf::new()];
        folders.extend(items("library-path").map(|item| item.path().to_owned()));
        folders.extend(sdk_folders(arguments));
        if !arguments.has(&["lldignoreenv", "winsysroot", "m"]) {
            let list = std::env::var_os("LIB").unwrap_or_default();
            folders.extend(list.as_bytes().split(|byte| *byte == b';').map(|folder| OsStr::from_bytes(folder).into()));
        }
        Predictor {
            arguments,
            files,
            folders,
            passed_over: items("nodefaultlib").map(|item| library_name(item).as_bytes().to_ascii_lowercase()).collect(),
            ignores_default_libraries: items("nodefaultlib").any(|item| item.value.is_none()),
            seen: HashSet::default(),
            found: Vec::new(),
            lacks_a_library: arguments.has(&["vfsoverlay"]),
        }
    }

    fn follow_arguments(&mut self) {
        let arguments = self.arguments;
        let whole: Vec<&Item> = arguments.items.iter().filter(|item| item.key == "wholearchive").collect();
        let whole_files: HashSet<_> = whole.iter().filter_map(|item| Some(self.find(item.path())?.file.id)).collect();
        let mut is_whole_archive = whole.iter().any(|item| item.value.is_none());
        let mut is_optional = false;
        let mut is_static = false;
        for item in &arguments.items {
            let opened = match item.key.as_str() {
                INPUT | "wholearchive" if item.value.is_some() => self.find(item.path()),
                "library" => self.find_gnu_library(item.bytes(), is_static),
                other => {
                    match other {
                        "whole-archive" | "no-whole-archive" => is_whole_archive = other == "whole-archive",
                        "start-lib" | "end-lib" => is_optional = other == "start-lib",
                        "Bstatic" | "static" | "dn" | "non_shared" => is_static = true,
                        "Bdynamic" | "dy" | "call_shared" => is_static = false,
                        _ => {}
                    }
                    continue;
                }
            };
            let Some(opened) = opened else {
                self.lacks_a_library = true;
                continue;
            };
            let is_whole = is_whole_archive || whole_files.contains(&opened.file.id);
            self.add_file(opened, |is_archive| if is_archive { is_whole } else { !is_optional });
        }
        for item in arguments.items.iter().filter(|item| item.key == "defaultlib") {
            self.add_default_library(item, Linkage::Always);
        }
    }

    /// An archive's member may never be linked, and then neither is a library that it asks for. That does no harm here,
    /// since a library's members are optional too.
    fn follow_directives(&mut self, objects: &[Input]) {
        let asked: Vec<Vec<Item>> = objects.par_iter().map(|input| items_in(format::directives(input.data))).collect();
        for (input, items) in objects.iter().zip(asked) {
            for item in items.iter().filter(|item| item.key == "defaultlib") {
                self.add_default_library(item, input.linkage);
            }
        }
    }

    fn add_default_library(&mut self, item: &Item, asker: Linkage) {
        let name = library_name(item);
        let key = name.as_bytes().to_ascii_lowercase();
        if self.ignores_default_libraries || self.passed_over.contains(&key) {
            return;
        }
        let mut gnu_name = OsString::from("lib");
        gnu_name.push(Path::new(&name).with_extension("a"));
        match self.find(name.as_ref()).or_else(|| self.find(gnu_name.as_ref())) {
            Some(opened) => self.add_file(opened, |is_archive| !is_archive),
            None if asker == Linkage::Always => self.lacks_a_library = true,
            None => return,
        }
        self.passed_over.insert(key);
    }

    /// `is_certain` is told whether the file is an archive.
    fn add_file(&mut self, Opened { path, file }: Opened<'f>, is_certain: impl Fn(bool) -> bool) {
        let is_archive = archive::is_archive(file.data);
        if self.seen.insert(file.id) && (is_archive || Binary::is_object(file.data) || is_bitcode(file.data)) {
            let linkage = if is_certain(is_archive) { Linkage::Always } else { Linkage::IfNeeded };
            self.found.push(NamedFile { path, file, linkage, provenance: Provenance::Predicted });
        }
    }

    fn open(&self, path: PathBuf) -> Option<Opened<'f>> {
        Some(Opened { file: self.files.open(&path).ok()?, path })
    }

    fn find(&self, name: &Path) -> Option<Opened<'f>> {
        self.folders.iter().find_map(|folder| {
            let as_object = || name.extension().is_none().then(|| folder.join(name).with_extension("obj"));
            self.open(folder.join(name)).or_else(|| self.open(as_object()?))
        })
    }

    fn find_gnu_library(&self, name: &[u8], is_static: bool) -> Option<Opened<'f>> {
        let spell = |prefix: &str, suffix: &str| [prefix.as_bytes(), name, suffix.as_bytes()].concat();
        let file_names = match name.strip_prefix(b":") {
            Some(exact) => vec![exact.to_vec()],
            None if is_static => vec![spell("lib", ".a"), spell("", ".lib")],
            None => {
                let ends =
                    [("lib", ".dll.a"), ("", ".dll.a"), ("lib", ".a"), ("", ".lib"), ("lib", ".dll"), ("", ".dll")];
                ends.map(|(prefix, suffix)| spell(prefix, suffix)).into()
            }
        };
        self.folders[1..]
            .iter()
            .find_map(|folder| file_names.iter().find_map(|name| self.open(folder.join(OsStr::from_bytes(name)))))
    }
}

fn library_name(item: &Item) -> OsString {
    let mut name = item.path().as_os_str().to_owned();
    if item.path().extension().is_none() {
        name.push(".lib");
    }
    name
}

/// The folders of libraries in a copy of Visual Studio and the Windows SDK.
fn sdk_folders(arguments: &Arguments) -> Vec<PathBuf> {
    let value = |key| arguments.last(&[key]).map(Item::path);
    let is_arm = value("machine").is_some_and(|machine| machine.as_os_str().eq_ignore_ascii_case("arm64"));
    let cpu = if is_arm { "arm64" } else { "x64" };
    let versioned =
        |parent: PathBuf, key| value(key).map(|version| parent.join(version)).or_else(|| newest_in(&parent));
    let root = value("winsysroot");
    let tools = match root {
        Some(root) => versioned(root.join("VC/Tools/MSVC"), "vctoolsversion"),
        None => value("vctoolsdir").map(Path::to_owned),
    };
    let kit = root.map(|root| root.join("Windows Kits/10")).or(value("winsdkdir").map(Path::to_owned));
    let mut folders = Vec::new();
    folders.extend(tools.iter().flat_map(|tools| ["lib", "atlmfc/lib"].map(|part| tools.join(part).join(cpu))));
    if let Some(libraries) = kit.and_then(|kit| versioned(kit.join("Lib"), "winsdkversion")) {
        folders.extend(["ucrt", "um"].map(|part| libraries.join(part).join(cpu)));
    }
    folders
}

/// The entry whose name is the highest version number.
fn newest_in(folder: &Path) -> Option<PathBuf> {
    let versions = folder.read_dir().ok()?.flatten().filter_map(|entry| {
        let numbers: Vec<u32> =
            entry.file_name().to_str()?.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        Some((numbers, entry.path()))
    });
    versions.max().map(|(_, path)| path)
}
