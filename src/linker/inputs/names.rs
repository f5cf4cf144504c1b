//! What the map calls an input. A name must not change between builds, so it holds no temporary or working folder.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use crate::elf::Elf;

/// The path without `.` parts, and relative if it is under the working folder.
pub fn tidy(path: &Path) -> Vec<u8> {
    static WORKING: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::current_dir().ok().filter(|folder| folder.parent().is_some()));
    let path = WORKING.as_ref().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
    path.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>().as_os_str().as_bytes().to_vec()
}

pub(super) fn after_source(object: &[u8]) -> Vec<u8> {
    Elf::parse(object).ok().and_then(|file| file.source_name()).unwrap_or(b"<temporary>").to_vec()
}

fn file_name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// rustc stages some inputs in a folder named `rustcXXXXXX`.
fn is_staged_by_rustc(path: &Path) -> bool {
    path.parent()
        .and_then(|folder| file_name(folder).strip_prefix(b"rustc"))
        .is_some_and(|random| random.len() == 6 && random.iter().all(u8::is_ascii_alphanumeric))
}

/// gcc writes `ccXXXXXX.o` and clang `main-1a2b3c.o`, in the folder for temporary files.
fn is_made_by_a_driver(path: &Path) -> bool {
    let Some((stem, random)) = file_name(path).strip_suffix(b".o").and_then(<[u8]>::split_last_chunk::<6>) else {
        return false;
    };
    let named = ["TMPDIR", "TMP", "TEMP"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let mut folders = named.chain(["/tmp", "/var/tmp"].map(PathBuf::from));
    (stem == b"cc" || stem.ends_with(b"-") && random.iter().all(u8::is_ascii_hexdigit))
        && folders.any(|folder| path.parent() == Some(&folder))
}

pub(super) fn of_object(path: &Path, data: &[u8]) -> Vec<u8> {
    if file_name(path).ends_with(b".rcgu.o") || is_made_by_a_driver(path) {
        after_source(data)
    } else {
        of_archive(path)
    }
}

pub(super) fn of_archive(path: &Path) -> Vec<u8> {
    if is_staged_by_rustc(path) { file_name(path).to_vec() } else { tidy(path) }
}
