//! Which linker clang would run for a command line.
//!
//! Only clang knows, and asking it takes as long as a small link. So its answer is remembered, together with the state
//! of every folder in which it looks for a linker or a configuration file. It holds until one of those changes.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::Duration;

use super::arguments::with_path;
use super::cache::CacheEntry;
use super::programs::search_path;
use super::stamp::FileStamp;
use super::temporary::Scratch;
use super::{response, shims};

/// The variables that bear on clang's choice.
const VARIABLES: [&str; 5] = ["PATH", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS", "CLANG_NO_DEFAULT_CONFIG", "HOME"];
/// Where Red Hat and Gentoo select a gcc, whose folders clang then searches.
const GCC_SELECTORS: [&str; 2] = ["/opt/rh", "/etc/env.d/gcc"];
/// A folder that changed more recently could change again without getting another time stamp.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub(super) struct ClangCommand {
    pub program: PathBuf,
    /// clang takes its target and its mode from its name.
    pub called_as: OsString,
    pub arguments: Vec<OsString>,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Choice {
    linker: PathBuf,
    /// What the choice rests on. A path may be one that does not exist.
    grounds: Vec<(PathBuf, Option<FileStamp>)>,
}

impl ClangCommand {
    pub fn linker(&self) -> Option<PathBuf> {
        let Some(entry) = self.cache_entry() else { return self.ask_for_linker() };
        if let Some(choice) = entry.recall::<Choice>()
            && choice.grounds.iter().all(|(path, stamp)| FileStamp::of(path) == *stamp)
        {
            return Some(choice.linker);
        }
        let asked_at = std::time::SystemTime::now();
        let linker = self.ask_for_linker()?;
        let is_settled =
            |path: &PathBuf| FileStamp::of(path).is_none_or(|stamp| stamp.is_before(asked_at - SETTLING_TIME));
        if search_path("PATH").iter().all(is_settled)
            && entry.prepare()
            && let Some(paths) = self.ask_for_grounds(&linker)
        {
            let grounds: Vec<_> = paths.iter().map(|path| (path.clone(), FileStamp::of(path))).collect();
            if paths.iter().all(is_settled) {
                entry.remember(&Choice { linker: linker.clone(), grounds });
            }
        }
        Some(linker)
    }

    fn cache_entry(&self) -> Option<CacheEntry> {
        let flags = flags_that_may_matter(&self.arguments);
        // The same name can be another file in another folder.
        if flags.iter().any(|flag| flag.as_bytes().starts_with(b"--config")) {
            return None;
        }
        let program = (&self.program, FileStamp::of(&self.program)?, &self.called_as);
        CacheEntry::new("clang", (program, flags, VARIABLES.map(env::var_os)))
    }

    fn ask(&self, question: &[&str]) -> Option<Output> {
        let scratch = Scratch::default();
        let file = scratch.new_file(".rsp", &response::join(&self.arguments)).ok()?;
        let mut command = shims::command_without(&self.program);
        command.arg0(&self.called_as).args(question).arg(with_path("@", &file)).output().ok()
    }

    fn ask_for_linker(&self) -> Option<PathBuf> {
        // Each command of the plan is a line of quoted words. Few come after the link, and none has a linker's name.
        let plan = self.ask(&["-###"])?.stderr;
        let commands = plan.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b" \""));
        let programs: Vec<PathBuf> =
            commands.filter_map(|line| response::split(line).into_iter().next()).map(PathBuf::from).collect();
        let named_like_a_linker =
            programs.iter().rfind(|program| shims::is_linker_name(program.file_name().unwrap_or_default().as_bytes()));
        named_like_a_linker.or(programs.last()).cloned()
    }

    /// The paths that would have to change for clang to choose another linker; `None` if they cannot all be known.
    fn ask_for_grounds(&self, linker: &Path) -> Option<Vec<PathBuf>> {
        let answer = self.ask(&["-v", "-print-search-dirs"])?;
        let listed = after(&answer.stdout, "programs: =").next()?;
        let mut folders: Vec<PathBuf> = env::split_paths(listed).collect();
        folders.extend(search_path("PATH"));

        let mut paths = vec![linker.to_owned()];
        for folder in folders {
            // Making a file executable leaves its folder as it was.
            paths.push(folder.join(linker.file_name()?));
            // `-B` may give the start of a file's name.
            if !folder.is_dir() {
                paths.extend(folder.parent().map(Path::to_owned));
            }
            paths.push(if folder.as_os_str().is_empty() { ".".into() } else { folder });
        }
        paths.extend(GCC_SELECTORS.map(PathBuf::from));
        paths.extend(after(&answer.stderr, "GCC installation: ").filter_map(Path::parent).map(Path::to_owned));
        paths.extend(after(&answer.stderr, "configuration file directory: ").map(Path::to_owned));
        for file in after(&answer.stderr, "Configuration file: ") {
            let includes_another = std::fs::read(file).ok()?.contains(&b'@');
            if includes_another {
                return None;
            }
            paths.push(file.to_owned());
        }
        paths.sort();
        paths.dedup();
        Some(paths)
    }
}

/// What follows `heading` on each line that has it.
fn after<'t>(text: &'t [u8], heading: &str) -> impl Iterator<Item = &'t Path> {
    text.split(|byte| *byte == b'\n').filter_map(move |line| {
        let start = memchr::memmem::find(line, heading.as_bytes())? + heading.len();
        Some(Path::new(OsStr::from_bytes(&line[start..])))
    })
}

/// Leaves out what differs from link to link and cannot change the linker. Whatever is not known for that stays.
fn flags_that_may_matter(arguments: &[OsString]) -> Vec<&OsString> {
    const TAKE_THE_NEXT_WORD: [&str; 6] = ["-o", "-L", "-l", "-I", "-D", "-Xlinker"];
    const PREFIXES: [&str; 5] = ["-L", "-l", "-I", "-D", "-Wl,"];
    const INPUT_EXTENSIONS: [&str; 9] = ["o", "a", "so", "rlib", "c", "cc", "cpp", "s", "S"];
    let mut kept = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if TAKE_THE_NEXT_WORD.iter().any(|flag| word == flag) {
            words.next();
            continue;
        }
        let path = Path::new(word);
        let is_input = !word.as_bytes().starts_with(b"-")
            && INPUT_EXTENSIONS.iter().any(|known| path.extension() == Some(known.as_ref()))
            && !kept.last().is_some_and(|flag: &&OsString| names_a_path_next(flag));
        if !is_input && !PREFIXES.iter().any(|prefix| word.as_bytes().starts_with(prefix.as_bytes())) {
            kept.push(word);
        }
    }
    kept
}

fn names_a_path_next(flag: &OsStr) -> bool {
    ["-B", "--prefix", "--sysroot", "-gcc-toolchain", "-ccc-install-dir"].iter().any(|known| flag == *known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_and_outputs_do_not_bear_on_the_choice() {
        let line = "-target arm-none-eabi a.o -o app -L lib -lm -B tools.a -Wl,-s main.c k.cu -fuse-ld=lld -Xlinker -B";
        let arguments: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        assert_eq!(
            flags_that_may_matter(&arguments),
            ["-target", "arm-none-eabi", "-B", "tools.a", "k.cu", "-fuse-ld=lld"]
        );
    }
}
