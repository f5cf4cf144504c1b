//! Which linker the compiler driver would have run, had ldmark not been in the way.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

use super::clang::ClangCommand;
use super::programs::{find_in, is_ldmark, is_native};
use super::{response, shims};

/// Follows gcc's `collect2`: the folders that gcc exports, and then `PATH`, where a cross linker has a prefix. Gives
/// the bare name of a linker that is in neither, and nothing if gcc is not above us.
pub(super) fn gcc_linker() -> Option<PathBuf> {
    let options = response::split(env::var_os("COLLECT_GCC_OPTIONS")?.as_bytes());
    let name = match options.iter().rev().find_map(|option| option.to_str()?.strip_prefix("-fuse-ld=")) {
        Some(flavour) => format!("ld.{flavour}"),
        None => "ld".into(),
    };
    for exported in ["real-ld", "collect-ld", &name] {
        if let Some(path) = find_in("COMPILER_PATH", exported.as_ref()) {
            return Some(path);
        }
    }
    if let Some(target) = gcc_target()
        && !is_native(&target)
        && let Some(path) = find_in("PATH", format!("{target}-{name}").as_ref())
    {
        return Some(path);
    }
    Some(find_in("PATH", name.as_ref()).unwrap_or(name.into()))
}

/// gcc names its target only in the path `.../TARGET/VERSION/lto-wrapper`.
fn gcc_target() -> Option<String> {
    let wrapper = PathBuf::from(env::var_os("COLLECT_LTO_WRAPPER")?);
    Some(wrapper.parent()?.parent()?.file_name()?.to_str()?.to_owned())
}

/// clang exports nothing, so if it is our parent, it is asked what it would run without the flags that chose ldmark.
pub(super) fn clang_linker() -> Option<PathBuf> {
    let parent = PathBuf::from(format!("/proc/{}", parent_id()));
    let program = parent.join("exe").read_link().ok()?;
    let name = program.file_name()?.to_string_lossy();
    if !name.contains("clang") && !name.starts_with("flang") {
        return None;
    }
    let line = std::fs::read(parent.join("cmdline")).ok()?;
    let mut words = line.strip_suffix(b"\0")?.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
    let called_as = words.next()?;
    let arguments = without_our_flags(response::expand(&Vec::from_iter(words)).ok()?.words);
    ClangCommand { program, called_as, arguments }.linker()
}

/// For a shim that a `configure` script runs by itself: the linker of the clang in `CC`, which may be a cross one.
pub(super) fn configured_linker(name: &str) -> Option<PathBuf> {
    let words = without_our_flags(response::split(env::var_os("CC")?.as_bytes()));
    if !words.iter().any(|word| word.to_string_lossy().contains("clang")) {
        return None;
    }
    let (program, flags) = words.split_first()?;
    let answer =
        shims::command_without(program.as_ref()).args(flags).arg(format!("-print-prog-name={name}")).output().ok()?;
    let linker = Path::new(OsStr::from_bytes(answer.stdout.trim_ascii()));
    linker.is_absolute().then(|| linker.to_owned())
}

fn without_our_flags(words: Vec<OsString>) -> Vec<OsString> {
    let mut kept: Vec<OsString> = Vec::new();
    for word in words {
        if kept.last().is_some_and(|flag| flag == "-B") && shims::is_shim_folder(word.as_ref()) {
            kept.pop();
        } else if let Some(linker) = path_after(&word, ["-fuse-ld=", "--ld-path="])
            && is_ours(linker)
        {
            if let Some(flavour) = flavour_of(linker) {
                kept.push(format!("-fuse-ld={flavour}").into());
            }
        } else if !path_after(&word, ["-B", "--prefix="]).is_some_and(shims::is_shim_folder) {
            kept.push(word);
        }
    }
    kept
}

/// The path that is joined to one of these flags.
fn path_after<'a>(word: &'a OsStr, flags: [&str; 2]) -> Option<&'a Path> {
    let value = flags.iter().find_map(|flag| word.as_bytes().strip_prefix(flag.as_bytes()))?;
    if value.is_empty() { None } else { Some(Path::new(OsStr::from_bytes(value))) }
}

fn is_ours(linker: &Path) -> bool {
    linker.file_name().is_some_and(|name| name.to_string_lossy().contains("ldmark")) || is_ldmark(linker)
}

/// A shim's name says which linker it stands for: `ld.lld` for `lld`.
fn flavour_of(shim: &Path) -> Option<&str> {
    let name = shim.file_name()?.to_str()?;
    name.strip_prefix("ld.").or(name.strip_prefix("ld64.")).filter(|flavour| *flavour != "ldmark")
}
