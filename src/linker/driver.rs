//! Which linker the compiler driver would have run, had ldmark not been in the way.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::real::find_in;
use super::{response, shims};

pub(super) fn is_native(triple: &str) -> bool {
    triple.starts_with(env::consts::ARCH) && triple.contains("linux")
}

/// Follows gcc's `collect2`: the folders that gcc exports, and then `PATH`, where a cross linker has a prefix.
/// `Err` holds the name that was not found.
pub(super) fn gcc_linker() -> Option<Result<PathBuf, String>> {
    let options = response::split(env::var_os("COLLECT_GCC_OPTIONS")?.as_bytes());
    let name = match options.iter().rev().find_map(|option| option.to_str()?.strip_prefix("-fuse-ld=")) {
        Some(flavour) => format!("ld.{flavour}"),
        None => "ld".into(),
    };
    let wrapper = PathBuf::from(env::var_os("COLLECT_LTO_WRAPPER").unwrap_or_default());
    let triple =
        wrapper.ancestors().nth(2).and_then(|folder| folder.file_name()?.to_str()).filter(|triple| !is_native(triple));
    let prefixed = triple.map(|triple| format!("{triple}-{name}"));
    let exported =
        ["real-ld", "collect-ld", &name].into_iter().find_map(|name| find_in("COMPILER_PATH", name.as_ref()));
    let found = exported.or_else(|| prefixed.iter().chain([&name]).find_map(|name| find_in("PATH", name.as_ref())));
    Some(found.ok_or(name))
}

fn without_shims(mut command: Command) -> Command {
    command.env("PATH", shims::edited_path("PATH", None)).stdin(Stdio::null());
    match shims::edited_path("COMPILER_PATH", None) {
        folders if folders.is_empty() => command.env_remove("COMPILER_PATH"),
        folders => command.env("COMPILER_PATH", folders),
    };
    command
}

/// clang exports nothing, so if it is our parent, it is asked what it would run without the flags that chose ldmark.
pub(super) fn clang_linker() -> Option<PathBuf> {
    let parent = PathBuf::from(format!("/proc/{}", parent_id()));
    let program = parent.join("exe").read_link().ok()?;
    let name = program.file_name()?.to_string_lossy();
    if !(name.contains("clang") || name.starts_with("flang")) {
        return None;
    }
    let line = std::fs::read(parent.join("cmdline")).ok()?;
    let words: Vec<OsString> =
        line.strip_suffix(b"\0")?.split(|byte| *byte == 0).map(|word| OsString::from_vec(word.to_vec())).collect();
    let (called_as, words) = words.split_first()?;
    let words = without_our_flags(response::expand(words).ok()?.words);
    let scratch = super::temporary::Scratch::default();
    let file = scratch.new_file(".rsp", &response::join(&words)).ok()?;
    let mut command = without_shims(Command::new(program));
    let plan = command.arg0(called_as).arg("-###").arg(super::arguments::with_path("@", &file)).output().ok()?.stderr;
    let link = plan.split(|byte| *byte == b'\n').rfind(|line| line.starts_with(b" \""))?;
    response::split(link).into_iter().next().map(PathBuf::from)
}

fn without_our_flags(words: Vec<OsString>) -> Vec<OsString> {
    let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
    let names_us = |value: &[u8]| {
        path(value).file_name().is_some_and(|name| name.to_string_lossy().contains("ldmark"))
            || shims::is_ldmark(&path(value))
    };
    let mut kept: Vec<OsString> = Vec::new();
    for word in words {
        let after = |flag: &str| word.as_bytes().strip_prefix(flag.as_bytes());
        if kept.last().is_some_and(|flag| flag == "-B") && shims::is_shim_folder(word.as_ref()) {
            kept.pop();
        } else if let Some(linker) =
            after("-fuse-ld=").or_else(|| after("--ld-path=")).filter(|linker| names_us(linker))
        {
            // A shim's name says which linker it stands for.
            let flavour =
                path(linker).file_name().and_then(|name| Some(name.to_str()?.strip_prefix("ld.")?.to_owned()));
            kept.extend(
                flavour.filter(|flavour| flavour != "ldmark").map(|flavour| format!("-fuse-ld={flavour}").into()),
            );
        } else if !after("-B")
            .or_else(|| after("--prefix="))
            .is_some_and(|folder| !folder.is_empty() && shims::is_shim_folder(&path(folder)))
        {
            kept.push(word);
        }
    }
    kept
}

/// For a shim that a `configure` script runs by itself: the linker of the clang in `CC`, which may be a cross one.
pub(super) fn configured_linker(name: &str) -> Option<PathBuf> {
    let words = without_our_flags(response::split(env::var_os("CC")?.as_bytes()));
    let (program, flags) =
        words.split_first().filter(|_| words.iter().any(|word| word.to_string_lossy().contains("clang")))?;
    let answer =
        without_shims(Command::new(program)).args(flags).arg(format!("-print-prog-name={name}")).output().ok()?;
    Some(Path::new(OsStr::from_bytes(answer.stdout.trim_ascii())).to_owned()).filter(|linker| linker.is_absolute())
}
