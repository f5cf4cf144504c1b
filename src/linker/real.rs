//! Finding the real linker, and starting it as its caller would have.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::arguments::{split_flavor, with_path};
use super::dialect::Style;
use super::programs::{SCRIPTS_VARIABLE, find_in, is_ldmark, is_program, search_path};
use super::temporary::Scratch;
use super::{driver, shims};

/// Counts the ldmarks above this process. A link inside a link (gcc's LTO makes them) passes through.
const DEPTH_VARIABLE: &str = "_LDMARK_DEPTH";
const DEEPEST: u32 = 8;
/// Longer command lines go through a response file. Linux allows at least 128 KiB.
const LONGEST_COMMAND_LINE: usize = 100_000;

pub struct Linker {
    /// Not resolved: lld dispatches on the name that it is called by.
    pub path: PathBuf,
    /// What the linker calls itself in its messages.
    called_as: OsString,
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"#!"
}

/// The linker that the compiler driver or `configure` script above us would have run in place of the shim `name`.
fn callers_choice(called_as: &Path, name: &str) -> Option<PathBuf> {
    if name == shims::GCC_LINK_DRIVER {
        return find_in("COMPILER_PATH", name.as_ref());
    }
    // For Windows, clang knows no linker but Microsoft's unless it is told one.
    if let Some(path) = driver::clang_linker().filter(|path| !path.ends_with("link.exe") || is_program(path)) {
        return Some(path);
    }
    // A wrapper script that calls `ld.bfd` inherits gcc's variables, but gcc did not call it.
    let is_gccs_call = Linker::depth() == 0 || called_as.ends_with("real-ld");
    if is_gccs_call && let Some(path) = driver::gcc_linker() {
        return Some(path);
    }
    if let Some(target) = shims::target_of(called_as)
        && let Some(path) = find_in("PATH", format!("{target}-{name}").as_ref())
    {
        return Some(path);
    }
    if called_as.parent().is_some_and(shims::is_shim_folder) {
        return driver::configured_linker(name);
    }
    None
}

impl Linker {
    pub fn depth() -> u32 {
        std::env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0)
    }

    /// `called_as` is ldmark's own `argv[0]`, `chosen` is the `linker` option, and `style` is that of the arguments.
    pub fn find(called_as: &Path, chosen: Option<&OsStr>, style: Style) -> Result<Linker> {
        ensure!(
            Linker::depth() < DEEPEST,
            "the real linker keeps calling ldmark back; name another with --ldmark-linker"
        );
        if let Some(chosen) = chosen
            && Linker::depth() == 0
        {
            return Linker::named(chosen);
        }
        let mut name = called_as.file_name().and_then(OsStr::to_str).unwrap_or_default();
        if name.contains("ldmark") || name == "real-ld" {
            name = style.usual_linker();
        }
        if let Some(path) = callers_choice(called_as, name) {
            return Linker::named(path.as_os_str());
        }
        let mut linker = Linker::named(name.as_ref())?;
        // Whoever found a shim by its whole path would have found the real linker that way too.
        if called_as.is_absolute() {
            linker.called_as = linker.path.clone().into();
        }
        Ok(linker)
    }

    fn named(name: &OsStr) -> Result<Linker> {
        let found = if name.as_encoded_bytes().contains(&b'/') {
            Some(PathBuf::from(name)).filter(|path| is_program(path))
        } else {
            find_in("PATH", name)
        };
        let Some(path) = found else {
            bail!("{}: cannot find the real linker; install it, or name one with --ldmark-linker=PATH", name.display());
        };
        ensure!(
            !is_ldmark(&path),
            "{}: this is ldmark itself; name the real linker with --ldmark-linker=PATH",
            path.display()
        );
        Ok(Linker { path, called_as: name.to_owned() })
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The program's text, if it is a script.
    pub fn script_text(&self) -> Option<Vec<u8>> {
        if !is_script(&self.path) {
            return None;
        }
        Some(super::wrapper_text::of(&self.path))
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(&self.called_as).env(DEPTH_VARIABLE, (Linker::depth() + 1).to_string());
        if is_script(&self.path) {
            let scripts = search_path(SCRIPTS_VARIABLE).into_iter().chain([self.path.clone()]);
            command.env(SCRIPTS_VARIABLE, std::env::join_paths(scripts).unwrap_or_default());
        }
        // GNU ld looks for itself in PATH to find its scripts and its sysroot.
        if self.called_as != self.path {
            command.env("PATH", shims::edited_path("PATH", None));
        }
        command
    }

    /// A command with these arguments, however many they are.
    pub fn command_with(&self, words: &[OsString], style: Style, scratch: &Scratch) -> Result<Command> {
        let mut command = self.command();
        if words.iter().map(|word| word.len() + 9).sum::<usize>() <= LONGEST_COMMAND_LINE {
            command.args(words);
            return Ok(command);
        }
        let (flavor, rest) = split_flavor(words);
        let file = scratch.new_file(".rsp", &style.quoting().join(rest)).context("cannot write a response file")?;
        command.args(flavor).arg(with_path("@", &file));
        Ok(command)
    }
}
