//! Finding the real linker, and starting it as its caller would have.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use super::arguments::with_path;
use super::inputs::Inputs;
use super::process::Scratch;
use super::{Arguments, driver, response, shims};

/// Counts the ldmarks above this process. A link inside a link (gcc's LTO makes them) passes through.
const DEPTH_VARIABLE: &str = "_LDMARK_DEPTH";
const DEEPEST: u32 = 8;
/// The scripts that the ldmarks above ran as their linker. If one of them calls ldmark, it is not the real linker.
const SCRIPTS_VARIABLE: &str = "_LDMARK_SCRIPTS";
/// Longer command lines go through a response file. Linux allows at least 128 KiB.
const LONGEST_COMMAND_LINE: usize = 100_000;

pub struct Linker {
    /// Not resolved: lld dispatches on the name that it is called by.
    pub path: PathBuf,
    /// What the linker calls itself in its messages.
    called_as: OsString,
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// The first program of this name, other than ldmark, in the folders that `variable` lists.
pub(super) fn find_in(variable: &str, name: &OsStr) -> Option<PathBuf> {
    let tried = shims::search_path(SCRIPTS_VARIABLE);
    let mut paths = shims::search_path(variable).into_iter().map(|folder| folder.join(name));
    paths.find(|path| is_program(path) && !shims::is_ldmark(path) && !tried.contains(path))
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"#!"
}

impl Linker {
    pub fn depth() -> u32 {
        std::env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0)
    }

    /// `called_as` is ldmark's own `argv[0]`, and `chosen` is the `linker` option.
    pub fn find(called_as: &Path, chosen: Option<&OsStr>) -> Result<Linker> {
        ensure!(
            Linker::depth() < DEEPEST,
            "the real linker keeps calling ldmark back; name another with --ldmark-linker"
        );
        let name = called_as.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let name = if name.contains("ldmark") || name == "real-ld" { "ld" } else { name };
        if let Some(chosen) = chosen.filter(|_| Linker::depth() == 0) {
            return Linker::named(chosen);
        }
        // A linker script that calls `ld.bfd` inherits gcc's variables, but gcc did not call it.
        let is_gccs_call = Linker::depth() == 0 || called_as.ends_with("real-ld");
        let cross = || find_in("PATH", format!("{}-{name}", shims::target_of(called_as)?).as_ref());
        let configured =
            || driver::configured_linker(name).filter(|_| called_as.parent().is_some_and(shims::is_shim_folder));
        let from_gcc =
            || driver::gcc_linker().filter(|_| is_gccs_call).map(|found| found.unwrap_or_else(PathBuf::from));
        match driver::clang_linker().or_else(from_gcc).or_else(cross).or_else(configured) {
            Some(path) => Linker::named(path.as_os_str()),
            // Whoever found a shim by its whole path would have found the real linker that way too.
            None if called_as.is_absolute() => {
                Linker::named(name.as_ref()).map(|found| Linker { called_as: found.path.clone().into(), ..found })
            }
            None => Linker::named(name.as_ref()),
        }
    }

    fn named(name: &OsStr) -> Result<Linker> {
        let is_path = Path::new(name).parent().is_some_and(|folder| folder != Path::new(""));
        let path =
            if is_path { Some(PathBuf::from(name)).filter(|path| is_program(path)) } else { find_in("PATH", name) };
        let path = path.ok_or_else(|| {
            anyhow!(
                "{}: cannot find the real linker; install it, or name one with --ldmark-linker=PATH",
                name.display()
            )
        })?;
        ensure!(
            !shims::is_ldmark(&path),
            "{}: this is ldmark itself; name the real linker with --ldmark-linker=PATH",
            path.display()
        );
        Ok(Linker { path, called_as: name.to_owned() })
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    pub fn is_named_lld(&self) -> bool {
        let says_lld = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains("lld"));
        says_lld(&self.path) || self.path.canonicalize().is_ok_and(|real| says_lld(&real))
    }

    pub fn is_named_other_than_lld(&self) -> bool {
        let real = self.path.canonicalize().unwrap_or_default();
        let names = [self.name(), real.file_name().unwrap_or_default()].map(OsStr::to_string_lossy);
        ["bfd", "gold", "mold"].iter().any(|other| names.iter().any(|name| name.contains(other)))
    }

    /// mold 1 aborts while writing a map if a symbol was set to another.
    pub fn can_write_map(&self, inputs: &Inputs) -> bool {
        inputs.assigned.is_empty() || memchr::memmem::find(&self.ask(&["--version".into()]), b"mold 1.").is_none()
    }

    /// Asks the linker, unless its name tells.
    pub fn is_lld(&self) -> bool {
        self.is_named_lld()
            || !self.is_named_other_than_lld()
                && memchr::memmem::find(&self.ask(&["--version".into()]), b"LLD").is_some()
    }

    /// GNU ld's built-in script, which lists its built-in search folders.
    pub fn default_script(&self, arguments: &Arguments) -> Vec<u8> {
        let emulation = arguments.last(&["m"]).map(|item| with_path("-m", item.path()));
        self.ask(&emulation.into_iter().chain(["--verbose".into()]).collect::<Vec<_>>())
    }

    fn ask(&self, words: &[OsString]) -> Vec<u8> {
        self.command().args(words).stdin(Stdio::null()).output().map(|answer| answer.stdout).unwrap_or_default()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(&self.called_as).env(DEPTH_VARIABLE, (Linker::depth() + 1).to_string());
        if is_script(&self.path) {
            let scripts = shims::search_path(SCRIPTS_VARIABLE).into_iter().chain([self.path.clone()]);
            command.env(SCRIPTS_VARIABLE, std::env::join_paths(scripts).unwrap_or_default());
        }
        // GNU ld looks for itself in PATH to find its scripts and its sysroot.
        if self.called_as != self.path {
            command.env("PATH", shims::edited_path("PATH", None));
        }
        command
    }

    /// A command with these arguments, however many they are.
    pub fn command_with(&self, words: &[OsString], scratch: &Scratch) -> Result<Command> {
        let mut command = self.command();
        if words.iter().map(|word| word.len() + 9).sum::<usize>() <= LONGEST_COMMAND_LINE {
            command.args(words);
            return Ok(command);
        }
        let (first, rest) = words.split_at(if words[0] == "-flavor" { 2 } else { 0 });
        let file = scratch.new_file(".rsp", &response::join(rest)).context("cannot write a response file")?;
        command.args(first).arg(with_path("@", &file));
        Ok(command)
    }
}
