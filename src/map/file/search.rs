//! Where a program's sidecar may be, and where a sidecar's program may be.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::format::{FileId, Mapping};
use crate::map::Format;

/// The number of hexadecimal digits that Cargo adds to the name of a file that it links.
const CARGO_HASH_LENGTH: usize = 16;

/// The sidecars that may describe `program`, the likeliest first.
pub(super) fn sidecars_of(program: &Path) -> Vec<PathBuf> {
    let real_path = program.canonicalize().unwrap_or_else(|_| program.to_owned());
    let mut sidecars = Vec::new();
    for path in [program, &real_path] {
        for format in Format::ALL {
            let sidecar = format.beside(path);
            if sidecar.is_file() {
                sidecars.push(sidecar);
            }
        }
    }
    if sidecars.is_empty() { cargo_sidecars_of(&real_path) } else { sidecars }
}

/// The files that `sidecar` may describe, the likeliest first. `linked_as` is the path that the map records.
pub(super) fn programs_of(sidecar: &Path, linked_as: &Path) -> Vec<PathBuf> {
    if let Some(program) = program_beside(sidecar)
        && program.is_file()
    {
        return vec![program];
    }
    let name = linked_as.file_name().unwrap_or_default();
    vec![sidecar.with_file_name(name), linked_as.to_owned()]
}

fn program_beside(sidecar: &Path) -> Option<PathBuf> {
    let name = sidecar.as_os_str().as_bytes();
    let program = Format::ALL.iter().find_map(|format| name.strip_suffix(format.suffix().as_bytes()))?;
    Some(OsStr::from_bytes(program).into())
}

/// A file that Cargo had linked.
struct CargoOutput {
    program: PathBuf,
    sidecar: PathBuf,
}

/// Cargo links `deps/my_app-HASH` (or `examples/NAME-HASH`), and then hard-links or copies it to `my-app`.
fn cargo_sidecars_of(file: &Path) -> Vec<PathBuf> {
    let name = crate_name(file);
    let parent = file.parent().unwrap_or(file);
    let mut outputs = Vec::new();
    for folder in [&parent.join("deps"), parent] {
        let Ok(entries) = folder.read_dir() else { continue };
        for entry in entries.flatten() {
            let sidecar = entry.path();
            if let Some(program) = program_beside(&sidecar)
                && is_output_of_crate(&program, &name)
            {
                outputs.push(CargoOutput { program, sidecar });
            }
        }
    }
    // Two builds can have the same code and different marks, so only the very same file will do.
    let id = FileId::of(file);
    if outputs.len() > 1 {
        outputs.retain(|output| FileId::of(&output.program) == id || have_same_bytes(&output.program, file));
    }
    // A hard link goes before a copy.
    outputs.sort_by_key(|output| FileId::of(&output.program) != id);
    outputs.into_iter().map(|output| output.sidecar).collect()
}

fn crate_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().replace('-', "_")
}

fn is_output_of_crate(program: &Path, name: &str) -> bool {
    let program_name = crate_name(program);
    let Some(suffix) = program_name.strip_prefix(name) else { return false };
    match suffix.strip_prefix('_') {
        Some(hash) => hash.len() == CARGO_HASH_LENGTH && hash.bytes().all(|digit| digit.is_ascii_hexdigit()),
        None => suffix.is_empty(),
    }
}

fn have_same_bytes(one: &Path, other: &Path) -> bool {
    let Ok(one) = Mapping::open(one) else { return false };
    let Ok(other) = Mapping::open(other) else { return false };
    *one == *other
}
