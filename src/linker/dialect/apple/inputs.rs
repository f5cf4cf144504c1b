//! From arguments, `-l` and lists of files to files, as ld64 would probably find them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::format::{Binary, archive, is_bitcode};
use crate::inputs::{InputFiles, Inputs, Linkage, NamedFile, Provenance};
use crate::linker::arguments::{Arguments, INPUT, Item};

pub(super) fn predict<'f>(arguments: &Arguments, files: &'f InputFiles) -> Inputs<'f> {
    if let Some(cpu) = arguments.last(&["arch"]) {
        files.choose_slice(cpu.bytes());
    }
    let loads_all = arguments.has(&["all_load"]);
    let mut is_optional = false;
    let mut inputs = Inputs::default();
    let mut found = Vec::new();
    for item in &arguments.items {
        let paths = match item.key.as_str() {
            INPUT | "force_load" | "load_hidden" => vec![item.path().to_owned()],
            "filelist" => files_listed(item),
            "library" => Vec::from_iter(find_library(arguments, item.bytes())),
            "start-lib" | "end-lib" => {
                is_optional = item.key == "start-lib";
                continue;
            }
            _ => continue,
        };
        for path in paths {
            let Ok(file) = files.open(&path) else { continue };
            let is_archive = archive::is_archive(file.data);
            if inputs.examined.insert(file.id) && (is_archive || Binary::is_object(file.data) || is_bitcode(file.data))
            {
                let is_certain = if is_archive { loads_all || item.key == "force_load" } else { !is_optional };
                let linkage = if is_certain { Linkage::Always } else { Linkage::IfNeeded };
                found.push(NamedFile { path, file, linkage, provenance: Provenance::Predicted });
            }
        }
    }
    inputs.add(&found, files);
    inputs
}

/// `-filelist FILE[,FOLDER]` names a file that has one path on each line.
fn files_listed(item: &Item) -> Vec<PathBuf> {
    let mut parts = item.bytes().rsplitn(2, |byte| *byte == b',').map(|part| Path::new(OsStr::from_bytes(part)));
    let (list, folder) = match (parts.next(), parts.next()) {
        (Some(folder), Some(list)) if !item.path().exists() => (list, folder),
        _ => (item.path(), Path::new("")),
    };
    // Reading a pipe would leave nothing for the linker.
    let text = if list.is_file() { std::fs::read(list).unwrap_or_default() } else { Vec::new() };
    text.split(|byte| *byte == b'\n').map(|line| folder.join(OsStr::from_bytes(line.trim_ascii_end()))).collect()
}

fn find_library(arguments: &Arguments, name: &[u8]) -> Option<PathBuf> {
    let values = |key: &'static str| arguments.items.iter().filter(move |item| item.key == key).map(Item::path);
    let system = values("syslibroot").flat_map(|root| [root.join("usr/lib"), root.join("usr/local/lib")]);
    let mut folders = values("library-path").map(Path::to_owned).chain(system);
    let file_names = [".tbd", ".dylib", ".so", ".a"].map(|suffix| [b"lib", name, suffix.as_bytes()].concat());
    folders.find_map(|folder| {
        file_names.iter().map(|name| folder.join(OsStr::from_bytes(name))).find(|path| path.is_file())
    })
}
