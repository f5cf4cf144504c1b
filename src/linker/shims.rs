//! A folder of links to ldmark, named like linkers, for `gcc -B`, `COMPILER_PATH` and `PATH`.
//!
//! libtool and CMake store the path, so it is the same on every call. It depends on where ldmark is installed, so two
//! installations do not fight over it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

use crate::elf::FileId;

const NAMES: [&str; 7] = ["ld", "real-ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "ld.ldmark"];
/// Every folder of shims has this one, which is how they are recognised.
const SIGNATURE: &str = "ld.ldmark";

pub fn search_path(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map(|list| env::split_paths(&list).collect()).unwrap_or_default()
}

pub fn is_shim_folder(folder: &Path) -> bool {
    folder.join(SIGNATURE).is_symlink() && is_ldmark(&folder.join("ld"))
}

/// Whether running this program would run ldmark, from this installation or another.
pub fn is_ldmark(program: &Path) -> bool {
    let is_named = |real: PathBuf| ["ldmark", "ldmark-ld", "ldmark-cc"].iter().any(|name| real.ends_with(name));
    program.canonicalize().is_ok_and(is_named)
        || FileId::of(program).is_some_and(|id| Some(id) == FileId::of("/proc/self/exe".as_ref()))
}

/// `variable` with the shims taken out, or put first.
pub fn edited_path(variable: &str, shims: Option<&Path>) -> OsString {
    let others = search_path(variable).into_iter().filter(|folder| !is_shim_folder(folder));
    env::join_paths(shims.map(Path::to_owned).into_iter().chain(others)).unwrap_or_default()
}

/// The target that a shim stands in for, if it is in one of the folders that only a cross gcc searches.
pub fn target_of(shim: &Path) -> Option<&str> {
    let triple = shim.parent()?.parent()?;
    triple.file_name()?.to_str().filter(|_| triple.parent().is_some_and(is_shim_folder))
}

/// Makes the folder if need be, and returns it.
pub fn install() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let sibling = program.with_file_name("ldmark-ld");
    let program = if sibling.is_file() { sibling } else { program };
    let name = format!("shims-{:08x}", xxhash_rust::xxh3::xxh3_64(program.as_os_str().as_bytes()) as u32);
    let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let data = absolute("XDG_DATA_HOME").or_else(|| Some(absolute("HOME")?.join(".local/share")));
    // SAFETY: `geteuid` cannot fail.
    let user = unsafe { libc::geteuid() };
    let fill = |parent: PathBuf| {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        ensure!(parent.symlink_metadata()?.uid() == user, "it belongs to another user");
        ensure!(!parent.as_os_str().as_bytes().contains(&b':'), "a search path cannot hold a colon");
        populate(&parent.join(&name), &program).map(|()| parent.join(&name)).map_err(anyhow::Error::from)
    };
    let fallback = env::temp_dir().join(format!("ldmark-{user}"));
    match data.map(|data| fill(data.join("ldmark"))) {
        Some(Ok(folder)) => Ok(folder),
        _ => fill(fallback.clone())
            .with_context(|| format!("{}: cannot make the shims; set XDG_DATA_HOME", fallback.display())),
    }
}

fn populate(folder: &Path, program: &Path) -> io::Result<()> {
    let link = |folder: &Path, name: &std::ffi::OsStr| match std::os::unix::fs::symlink(program, folder.join(name)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    };
    let names_in = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    fs::create_dir_all(folder)?;
    NAMES.iter().try_for_each(|name| link(folder, name.as_ref()))?;
    for programs in search_path("PATH").into_iter().filter(|programs| !is_shim_folder(programs)) {
        names_in(programs.clone())
            .filter(|name| is_linker_name(name.as_bytes()))
            .try_for_each(|name| link(folder, &name))?;
        // A cross `configure` runs what `gcc -print-prog-name=ld` prints, and gcc looks in TARGET/VERSION/ first.
        for compilers in ["../lib/gcc", "../lib/gcc-cross"].map(|relative| programs.join(relative)) {
            for triple in
                names_in(compilers.clone()).filter(|triple| !super::driver::is_native(&triple.to_string_lossy()))
            {
                for version in names_in(compilers.join(&triple)) {
                    let own = folder.join(&triple).join(version);
                    fs::create_dir_all(&own)?;
                    NAMES.iter().try_for_each(|name| link(&own, name.as_ref()))?;
                }
            }
        }
    }
    Ok(())
}

/// `ld`, `ld.lld-22`, `aarch64-linux-gnu-ld.bfd` and the like.
pub fn is_linker_name(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    let unprefixed = name.rfind("-ld").map_or(&*name, |dash| &name[dash + 1..]);
    unprefixed == "ld" || unprefixed.starts_with("ld.") && !unprefixed.starts_with("ld.so")
}
