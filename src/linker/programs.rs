//! Looking for a program along a search path, where ldmark itself may come first under that very name.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::format::FileId;

/// The scripts that the ldmarks above ran as their linker. If one of them calls ldmark, it is not the real linker.
pub(super) const SCRIPTS_VARIABLE: &str = "_LDMARK_SCRIPTS";
const OUR_PROGRAMS: [&str; 3] = ["ldmark", "ldmark-ld", "ldmark-cc"];

/// The entries of a variable such as `PATH`.
pub fn search_path(variable: &str) -> Vec<PathBuf> {
    match env::var_os(variable) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::new(),
    }
}

/// The folder that a variable such as `HOME` names. A relative one would differ from link to link.
pub(super) fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute())
}

pub(super) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Whether running this program would run ldmark, from this installation or another.
pub fn is_ldmark(program: &Path) -> bool {
    let Ok(real_path) = program.canonicalize() else { return false };
    OUR_PROGRAMS.iter().any(|name| real_path.ends_with(name))
        || FileId::of(&real_path).is_some_and(|id| Some(id) == FileId::of("/proc/self/exe".as_ref()))
}

/// The first program of this name, other than ldmark, in the folders that `variable` lists.
pub(super) fn find_in(variable: &str, name: &OsStr) -> Option<PathBuf> {
    let tried = search_path(SCRIPTS_VARIABLE);
    let mut paths = search_path(variable).into_iter().map(|folder| folder.join(name));
    paths.find(|path| is_program(path) && !is_ldmark(path) && !tried.contains(path))
}

/// Whether a target triple is this machine's own.
pub(super) fn is_native(triple: &str) -> bool {
    triple.starts_with(env::consts::ARCH) && triple.contains("linux")
}
