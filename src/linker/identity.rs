//! What the real linker is, by its own word.
//!
//! A linker's name says nothing: `ld` may be lld, or a script that adds flags and runs mold. So it is asked, with
//! `--version` and `--help`. Asking takes as long as a small link, so the answers are remembered in the user's cache
//! folder, under the identity of the linker's file. A wrapper can run another linker tomorrow without changing, so
//! it is asked for its version every time.

use std::ffi::OsString;
use std::process::Stdio;

use super::arguments::{Arguments, split_flavor, with_path};
use super::cache::CacheEntry;
use super::dialect::Style;
use super::option_names::OptionNames;
use super::process::started_as_for_a_link;
use super::real::Linker;
use super::shims;
use super::stamp::FileStamp;
use crate::format::Mapping;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Family {
    GnuLd,
    Gold,
    Lld,
    Mold,
    Wild,
    Ld64,
    #[default]
    Unknown,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    pub family: Family,
    /// The line of `--version` that names it.
    pub version: String,
    pub options: OptionNames,
    /// It accepted the option when it was tried.
    pub takes_dependency_file: bool,
    /// It is a script or a small program that runs the linker, and so may add to the command line.
    pub is_wrapper: bool,
    /// The wrapper's text, if it is a script.
    #[serde(skip)]
    script: Vec<u8>,
}

/// The answer to `--version`.
#[derive(Hash)]
struct Version {
    text: String,
    takes_dependency_file: bool,
}

impl Identity {
    pub fn of(linker: &Linker, style: Style, arguments: &Arguments) -> Identity {
        let questioner = Questioner { linker, style, leading_words: leading_words(arguments) };
        let script = linker.script_text();
        // `mold -run` preloads a library that starts mold whenever `ld` is asked for.
        let is_intercepted = std::env::var_os("LD_PRELOAD").is_some_and(|libraries| !libraries.is_empty());
        let mut is_wrapper = script.is_some() || is_intercepted;
        if !is_wrapper && let Some(remembered) = questioner.cache_entry(None).and_then(|entry| entry.recall()) {
            return remembered;
        }
        is_wrapper = is_wrapper || questioner.may_add_options();

        let version = questioner.version();
        let mut entry = None;
        // A linker that did not answer may do so next time.
        if let Some(version) = &version {
            entry = questioner.cache_entry(is_wrapper.then_some(version));
        }
        let identity = entry.as_ref().and_then(CacheEntry::recall).unwrap_or_else(|| {
            let identity = questioner.identify(version, is_wrapper);
            if let Some(entry) = &entry {
                entry.remember(&identity);
            }
            identity
        });
        Identity { script: script.unwrap_or_default(), ..identity }
    }

    /// Whether the wrapper may itself pass an option with this in its name. The last of two such options wins, so one
    /// of ours would take away a file that the wrapper's author asked for.
    pub fn script_mentions(&self, word: &str) -> bool {
        memchr::memmem::find(&self.script, word.as_bytes()).is_some()
    }

    /// The first number of lld's version.
    pub fn lld_release(&self) -> Option<u32> {
        self.version.split_once("LLD ")?.1.split('.').next()?.parse().ok()
    }

    pub fn can_fold(&self) -> bool {
        // wild lists the option and ignores it, and so has no way to print what it folds.
        let ignores_it = self.family == Family::Wild && !self.options.contains("print-icf-sections");
        self.options.is_empty() || self.options.contains("icf") && !ignores_it
    }
}

/// The words that decide which linker a program acts as: lld is also a linker for Windows and for WebAssembly.
fn leading_words(arguments: &Arguments) -> Vec<OsString> {
    let (flavor, _) = split_flavor(&arguments.words);
    let mut words = flavor.to_vec();
    if let Some(emulation) = arguments.last(&["m"]) {
        words.push("-m".into());
        words.push(emulation.path().into());
    }
    // gcc's `collect2` chooses the linker by this one.
    words.extend(arguments.last(&["fuse-ld"]).map(|choice| with_path("-fuse-ld=", choice.path())));
    words
}

struct Questioner<'l> {
    linker: &'l Linker,
    style: Style,
    leading_words: Vec<OsString>,
}

impl Questioner<'_> {
    /// What the linker prints, if it succeeds.
    fn ask(&self, words: &[OsString]) -> Option<String> {
        let mut command = self.linker.command();
        command.args(&self.leading_words).args(words).env("LC_ALL", "C").stdin(Stdio::null());
        let answer = started_as_for_a_link(&mut command).output().ok().filter(|answer| answer.status.success())?;
        // ld64 answers on stderr.
        let text = if answer.stdout.is_empty() && self.style == Style::Apple { answer.stderr } else { answer.stdout };
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    /// Tries `--dependency-file` on the way, since a wrapper may refuse an option that its linker lists.
    fn version(&self) -> Option<Version> {
        let trial = with_path("--dependency-file=", "/dev/null/never-written".as_ref());
        if let Some(text) = self.ask(&[trial, "--version".into()]) {
            return Some(Version { text, takes_dependency_file: true });
        }
        let mut text = self.ask(&["--version".into()]);
        if text.is_none() && self.style == Style::Apple {
            text = self.ask(&["-v".into()]);
        }
        Some(Version { text: text?, takes_dependency_file: false })
    }

    fn identify(&self, version: Option<Version>, is_wrapper: bool) -> Identity {
        let Some(version) = version else { return Identity { is_wrapper, ..Identity::default() } };
        let (family, line) = family_named_in(&version.text);
        let help = self.ask(&["--help".into()]).unwrap_or_default();
        let options = OptionNames::from_help(&help, family == Family::GnuLd);
        Identity {
            family,
            version: line.to_owned(),
            takes_dependency_file: version.takes_dependency_file && options.contains("dependency-file"),
            options,
            is_wrapper,
            script: Vec::new(),
        }
    }

    /// Every linker's program holds the names of its options, and one that only starts a linker has no need of them.
    fn may_add_options(&self) -> bool {
        let Ok(program) = Mapping::open(&self.linker.path) else { return true };
        let holds = |text: &str| memchr::memmem::find(&program, text.as_bytes()).is_some();
        // The `ld.lld` that comes with Rust only tells `rust-lld` which linker to be.
        let is_rusts_launcher = self.linker.path.ends_with("gcc-ld/ld.lld") && holds("lld-wrapper");
        let is_gccs_launcher = self.linker.name() == shims::GCC_LINK_DRIVER;
        let options = match self.style {
            Style::Gnu | Style::MinGw => ["whole-archive", "gc-sections", "Bsymbolic"],
            Style::Microsoft => ["wholearchive", "nodefaultlib", "alternatename"],
            Style::Apple => ["force_load", "dead_strip", "exported_symbols_list"],
        };
        !is_rusts_launcher && !is_gccs_launcher && !options.into_iter().all(holds)
    }

    fn cache_entry(&self, wrappers_version: Option<&Version>) -> Option<CacheEntry> {
        let path = &self.linker.path;
        // One program can be several linkers, by the name that it is called by.
        CacheEntry::new("linkers", (path, FileStamp::of(path)?, &self.leading_words, wrappers_version))
    }
}

/// The family, and the line that names it. Others call themselves "compatible with GNU ld", so that comes last.
fn family_named_in(version: &str) -> (Family, &str) {
    let names = [
        ("LLD ", Family::Lld),
        ("mold ", Family::Mold),
        ("Wild ", Family::Wild),
        ("PROJECT:ld64-", Family::Ld64),
        ("GNU gold (", Family::Gold),
        ("GNU ld (", Family::GnuLd),
        ("GNU ld version", Family::GnuLd),
    ];
    for (name, family) in names {
        // A wrapper may print its own lines first.
        if let Some(line) = version.lines().find(|line| line.contains(name)) {
            return (family, line);
        }
    }
    (Family::Unknown, version.lines().next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linker_is_known_by_its_own_name_and_not_by_what_it_is_compatible_with() {
        for (version, family) in [
            ("GNU ld (GNU Binutils for Debian) 2.40\nCopyright", Family::GnuLd),
            ("GNU gold (GNU Binutils for Debian 2.40) 1.16", Family::Gold),
            ("wrapping ld\nDebian LLD 22.1.8 (compatible with GNU linkers)", Family::Lld),
            ("mold 1.10.1 (compatible with GNU ld)", Family::Mold),
            ("Wild 0.10.0 non-git-build (compatible with GNU linkers)", Family::Wild),
            ("@(#)PROGRAM:ld  PROJECT:ld64-956.6\nBUILD", Family::Ld64),
            ("eld 1.0 (compatible with GNU ld)", Family::Unknown),
        ] {
            assert_eq!(family_named_in(version).0, family, "{version}");
        }
    }
}
