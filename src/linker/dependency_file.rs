//! The linker's own list of the files that it read, which `--dependency-file` asks for.
//!
//! ```text
//! app: main.o my lib/libx.a
//!
//! main.o:
//!
//! my lib/libx.a:
//! ```
//!
//! Only lld escapes the paths, so the first rule cannot be split. The empty rules after it have one path each.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::arguments::{Arguments, with_path};
use super::identity::Family;
use super::invocation::{AddedFlags, Invocation};
use super::stamp::FileStamp;
use super::temporary::{MemoryFile, RemoveOnDrop};

pub enum DependencyFile {
    /// The user asked for the list too.
    Users {
        path: PathBuf,
        before_the_link: Option<FileStamp>,
    },
    InMemory(MemoryFile),
    BesideOutput(RemoveOnDrop),
    Unavailable,
}

impl DependencyFile {
    /// Arranges for a link with these `arguments` to write the list, where that does no harm.
    pub fn request(invocation: &Invocation, arguments: &Arguments, added: &mut AddedFlags) -> DependencyFile {
        if let Some(item) = arguments.last(&["dependency-file"]) {
            let path = arguments.locate(item.path());
            return DependencyFile::Users { before_the_link: FileStamp::of(&path), path };
        }
        let identity = &invocation.identity;
        if !identity.takes_dependency_file
            || identity.script_mentions("-dependency-file")
            || invocation.records_command_line()
        {
            return DependencyFile::Unavailable;
        }
        // A wrapper may start the linker in a container, which sees the output's folder but not our memory.
        if !identity.is_wrapper
            && let Ok(file) = MemoryFile::new()
            && file.path().exists()
        {
            added.first.push(with_path("--dependency-file=", &file.path()));
            return DependencyFile::InMemory(file);
        }
        let Ok((file, _)) = RemoveOnDrop::file_beside(&arguments.output()) else { return DependencyFile::Unavailable };
        let name = file.path().file_name().unwrap_or_default();
        added.last.push(with_path("--dependency-file=", &arguments.named_output().with_file_name(name)));
        DependencyFile::BesideOutput(file)
    }

    /// After the link: the paths, or `None` if there is no whole list.
    pub fn read(self, invocation: &Invocation) -> Option<Vec<PathBuf>> {
        let text = match self {
            DependencyFile::Users { path, before_the_link } => {
                if !path.is_file() || FileStamp::of(&path) == before_the_link {
                    return None;
                }
                std::fs::read(path).ok()?
            }
            DependencyFile::InMemory(mut file) => file.contents().ok()?,
            DependencyFile::BesideOutput(file) => std::fs::read(file.path()).ok()?,
            DependencyFile::Unavailable => return None,
        };
        let folder = invocation.arguments.locate(Path::new(""));
        let mut paths = Vec::new();
        // GNU ld names a library each time that it opens it, and each path here costs system calls later.
        let mut seen = HashSet::default();
        for name in names_in(&text)?.into_iter().filter(|name| seen.insert(*name)) {
            if invocation.identity.family == Family::Lld {
                paths.push(folder.join(unescape(name)));
            } else {
                paths.push(folder.join(OsStr::from_bytes(name)));
            }
        }
        Some(paths)
    }
}

/// The target of each empty rule; `None` if the text was cut short.
pub fn names_in(text: &[u8]) -> Option<Vec<&[u8]>> {
    let first_rule_end = memchr::memmem::find(text, b"\n\n")?;
    let mut rest = &text[first_rule_end + 1..];
    let mut names = Vec::new();
    while !rest.is_empty() {
        let end = memchr::memmem::find(rest, b":\n")?;
        names.push(rest[..end].strip_prefix(b"\n")?);
        rest = &rest[end + 2..];
    }
    // The first rule has the same paths, with no more than five bytes between two, and the output's.
    let first_rule = &text[..first_rule_end];
    let output_end = memchr::memmem::find(first_rule, b": ")?;
    let most_listed: usize = names.iter().map(|name| name.len() + 5).sum();
    let is_whole = first_rule.ends_with(names.last()?) && first_rule.len() <= output_end + 1 + most_listed;
    is_whole.then_some(names)
}

/// Undoes lld's `\ `, `\#` and `$$`.
fn unescape(name: &[u8]) -> OsString {
    let mut path = Vec::with_capacity(name.len());
    let mut rest = name;
    loop {
        match rest {
            [] => return OsString::from_vec(path),
            [b'\\', byte @ (b' ' | b'#'), tail @ ..] | [b'$', byte @ b'$', tail @ ..] | [byte, tail @ ..] => {
                path.push(*byte);
                rest = tail;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GNU: &[u8] = b"app: \\\n  a b.o \\\n  libx.a \\\n  libx.a\n\na b.o:\n\nlibx.a:\n\nlibx.a:\n";

    #[test]
    fn paths_are_read_from_the_empty_rules() {
        assert_eq!(names_in(GNU).unwrap(), [&b"a b.o"[..], b"libx.a", b"libx.a"]);
        assert_eq!(names_in(b"app: a b.o c.o\n\na b.o:\n\nc.o:\n").unwrap(), [&b"a b.o"[..], b"c.o"]);
        assert_eq!(unescape(br"b\ c$$\#.o"), "b c$#.o");
    }

    #[test]
    fn a_list_that_was_cut_anywhere_does_not_count() {
        for length in 0..GNU.len() {
            assert_eq!(names_in(&GNU[..length]), None, "{length}");
        }
    }
}
