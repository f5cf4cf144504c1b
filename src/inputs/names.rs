//! What the map calls an input. A name must not change between builds, so it holds no temporary or working folder.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use crate::format::Binary;

/// The path without `.` parts, and relative if it is under the working folder.
pub fn tidy(mut path: &Path) -> Vec<u8> {
    if path.is_absolute()
        && let Ok(working_folder) = std::env::current_dir()
        && working_folder.parent().is_some()
    {
        path = path.strip_prefix(working_folder).unwrap_or(path);
    }
    let tidied: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    tidied.into_os_string().into_vec()
}

pub(super) fn after_source(object: &[u8]) -> Vec<u8> {
    let source = Binary::parse(object).ok().and_then(|file| file.source_name());
    source.unwrap_or(b"<temporary>").to_vec()
}

fn file_name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// rustc stages some inputs in a folder named `rustcXXXXXX`.
fn is_staged_by_rustc(path: &Path) -> bool {
    let Some(random) = path.parent().and_then(|folder| file_name(folder).strip_prefix(b"rustc")) else { return false };
    random.len() == 6 && random.iter().all(u8::is_ascii_alphanumeric)
}

/// gcc writes `ccXXXXXX.o` and clang `main-1a2b3c.o`, in the folder for temporary files.
fn is_made_by_a_driver(path: &Path) -> bool {
    let Some(name) = file_name(path).strip_suffix(b".o") else { return false };
    let Some((stem, random)) = name.split_last_chunk::<6>() else { return false };
    let is_clangs = stem.ends_with(b"-") && random.iter().all(u8::is_ascii_hexdigit);
    if stem != b"cc" && !is_clangs {
        return false;
    }
    let named = ["TMPDIR", "TMP", "TEMP"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let mut temporary_folders = named.chain(["/tmp", "/var/tmp"].map(PathBuf::from));
    temporary_folders.any(|folder| path.parent() == Some(&folder))
}

pub(super) fn of_object(path: &Path, data: &[u8]) -> Vec<u8> {
    if file_name(path).ends_with(b".rcgu.o") || is_made_by_a_driver(path) {
        return after_source(data);
    }
    of_archive(path)
}

pub(super) fn of_archive(path: &Path) -> Vec<u8> {
    if is_staged_by_rustc(path) {
        return file_name(path).to_vec();
    }
    tidy(path)
}
