//! A folder of links to ldmark, named like linkers, for `gcc -B`, `COMPILER_PATH` and `PATH`.
//!
//! libtool and CMake store the path, so it is the same on every call. It depends on where ldmark is installed, so two
//! installations do not fight over it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::programs::{absolute_path_in, is_ldmark, is_native, search_path};

const NAMES: [&str; 9] =
    ["ld", "real-ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "ld.ldmark", "lld-link", "ld64.lld"];
/// gcc runs this program, which runs the linker. Debian's gcc for MinGW has the linker's whole path built into it, so
/// there ldmark has to come before it.
pub const GCC_LINK_DRIVER: &str = "collect2";
/// Every folder of shims has this one, which is how they are recognised.
const SIGNATURE: &str = "ld.ldmark";

pub fn is_shim_folder(folder: &Path) -> bool {
    folder.join(SIGNATURE).is_symlink() && is_ldmark(&folder.join("ld"))
}

/// `variable` with the shims taken out, or put first.
pub fn edited_path(variable: &str, shims: Option<&Path>) -> OsString {
    let mut folders = search_path(variable);
    folders.retain(|folder| !is_shim_folder(folder));
    if let Some(shims) = shims {
        folders.insert(0, shims.to_owned());
    }
    env::join_paths(folders).unwrap_or_default()
}

/// A command for asking a compiler what it would do without the shims.
pub(super) fn command_without(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", edited_path("PATH", None)).stdin(Stdio::null());
    let folders = edited_path("COMPILER_PATH", None);
    if folders.is_empty() {
        command.env_remove("COMPILER_PATH");
    } else {
        command.env("COMPILER_PATH", folders);
    }
    command
}

/// The target that a shim stands in for, if it is in one of the folders that only a cross gcc searches.
pub fn target_of(shim: &Path) -> Option<&str> {
    let target_folder = shim.parent()?.parent()?;
    if !is_shim_folder(target_folder.parent()?) {
        return None;
    }
    target_folder.file_name()?.to_str()
}

/// Makes the folder if need be, and returns it.
pub fn install() -> Result<PathBuf> {
    let program = env::current_exe()?;
    if let Some(data) = data_home()
        && let Ok(folder) = install_under(&data.join("ldmark"), &program)
    {
        return Ok(folder);
    }
    let fallback = env::temp_dir().join(format!("ldmark-{}", rustix::process::geteuid().as_raw()));
    install_under(&fallback, &program)
        .with_context(|| format!("{}: cannot make the shims; set XDG_DATA_HOME", fallback.display()))
}

fn data_home() -> Option<PathBuf> {
    absolute_path_in("XDG_DATA_HOME").or_else(|| Some(absolute_path_in("HOME")?.join(".local/share")))
}

fn install_under(parent: &Path, program: &Path) -> Result<PathBuf> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
    ensure!(parent.symlink_metadata()?.uid() == rustix::process::geteuid().as_raw(), "it belongs to another user");
    ensure!(!parent.as_os_str().as_bytes().contains(&b':'), "a search path cannot hold a colon");

    // Build folders store this name, so it must stay what it is for each installation.
    let sibling = program.with_file_name("ldmark-ld");
    let installation = if sibling.is_file() { &sibling } else { program };
    let folder = parent.join(format!("shims-{:08x}", xxh3_64(installation.as_os_str().as_bytes()) as u32));
    add_usual_shims(&folder, program)?;
    for programs in search_path("PATH") {
        if is_shim_folder(&programs) {
            continue;
        }
        for name in names_in(&programs) {
            if is_linker_name(name.as_bytes()) {
                add_shim(&folder, &name, program)?;
            }
        }
        // A cross `configure` runs what `gcc -print-prog-name=ld` prints, and gcc looks in TARGET/VERSION/ first.
        for target_and_version in cross_compilers_beside(&programs) {
            let for_target = folder.join(&target_and_version);
            add_usual_shims(&for_target, program)?;
            if target_and_version.to_string_lossy().contains("mingw") {
                add_shim(&for_target, GCC_LINK_DRIVER.as_ref(), program)?;
            }
        }
    }
    Ok(folder)
}

/// `TARGET/VERSION` for each cross gcc that is installed with the programs in this folder.
fn cross_compilers_beside(programs: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for compilers in [programs.join("../lib/gcc"), programs.join("../lib/gcc-cross")] {
        for target in names_in(&compilers) {
            if is_native(&target.to_string_lossy()) {
                continue;
            }
            for version in names_in(&compilers.join(&target)) {
                found.push(Path::new(&target).join(version));
            }
        }
    }
    found
}

/// Empty for a folder that cannot be read, as search paths often name one.
fn names_in(folder: &Path) -> Vec<OsString> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    entries.flatten().map(|entry| entry.file_name()).collect()
}

fn add_usual_shims(folder: &Path, program: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for name in NAMES {
        add_shim(folder, name.as_ref(), program)?;
    }
    Ok(())
}

fn add_shim(folder: &Path, name: &OsStr, program: &Path) -> io::Result<()> {
    match std::os::unix::fs::symlink(program, folder.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

/// `ld`, `ld.lld-22`, `aarch64-linux-gnu-ld.bfd`, `lld-link`, `ld64.lld` and the like.
pub fn is_linker_name(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    let unprefixed = match name.rfind("-ld") {
        Some(dash) => &name[dash + 1..],
        None => &name,
    };
    let is_gnu_style = unprefixed == "ld" || (unprefixed.starts_with("ld.") && !unprefixed.starts_with("ld.so"));
    is_gnu_style || name.starts_with("lld-link") || unprefixed == "ld64" || unprefixed.starts_with("ld64.")
}
