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
use std::path::{Component, Path, PathBuf};

use foldhash::{HashMap, HashSet};

use crate::format::{FileId, Mapping, archive};
use crate::inputs::{InputFiles, Inputs};
use crate::linker::arguments::{Arguments, with_path};
use crate::linker::dialect::InputList;
use crate::linker::identity::Family;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::stamp::FileStamp;
use crate::linker::temporary::{MemoryFile, RemoveOnDrop};

pub(super) enum DependencyFile {
    /// The user asked for the list too.
    Users {
        path: PathBuf,
        before_the_link: Option<FileStamp>,
    },
    InMemory(MemoryFile),
    BesideOutput(RemoveOnDrop),
}

impl DependencyFile {
    /// Arranges for a link with these `arguments` to write the list, where that does no harm.
    pub fn request(invocation: &Invocation, arguments: &Arguments, added: &mut AddedFlags) -> Option<DependencyFile> {
        if let Some(item) = arguments.last(&["dependency-file"]) {
            let path = arguments.locate(item.path());
            return Some(DependencyFile::Users { before_the_link: FileStamp::of(&path), path });
        }
        let identity = &invocation.identity;
        if !identity.takes_dependency_file
            || identity.script_mentions("-dependency-file")
            || invocation.records_command_line()
        {
            return None;
        }
        // A wrapper may start the linker in a container, which sees the output's folder but not our memory.
        if !identity.is_wrapper
            && let Ok(file) = MemoryFile::new()
            && file.path().exists()
        {
            added.first.push(with_path("--dependency-file=", &file.path()));
            return Some(DependencyFile::InMemory(file));
        }
        let (file, _) = RemoveOnDrop::file_beside(&arguments.output()).ok()?;
        let name = file.path().file_name().unwrap_or_default();
        added.last.push(with_path("--dependency-file=", &arguments.named_output().with_file_name(name)));
        Some(DependencyFile::BesideOutput(file))
    }
}

impl InputList for DependencyFile {
    fn read(self: Box<Self>, invocation: &Invocation, _known: &Inputs, files: &InputFiles) -> Option<Vec<PathBuf>> {
        let text = match *self {
            DependencyFile::Users { path, before_the_link } => {
                if !path.is_file() || FileStamp::of(&path) == before_the_link {
                    return None;
                }
                std::fs::read(path).ok()?
            }
            DependencyFile::InMemory(mut file) => file.contents().ok()?,
            DependencyFile::BesideOutput(file) => std::fs::read(file.path()).ok()?,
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
        if matches!(invocation.identity.family, Family::GnuLd | Family::Gold) {
            return Some(paths);
        }
        Some(as_they_were_named(paths, &invocation.arguments, files))
    }
}

/// lld and mold list `link/../f.o` as `f.o`, which is another file if `link` is a symbolic link, and lld turns `\` into
/// `/`. This leads each listed path back to the file or the library folder that was named to the linker.
fn as_they_were_named(listed: Vec<PathBuf>, arguments: &Arguments, files: &InputFiles) -> Vec<PathBuf> {
    let folders = arguments.items.iter().filter(|item| item.key == "library-path");
    let folders: Vec<PathBuf> = folders.map(|item| arguments.locate(item.path())).collect();
    let mut misspelled: HashMap<PathBuf, Vec<&Path>> = HashMap::default();
    for named in files.names().chain(folders.iter().map(PathBuf::as_path)) {
        let may_change = named.as_os_str().as_bytes().contains(&b'\\') || named.iter().any(|part| part == "..");
        if may_change && FileId::of(&simplified(named)) != FileId::of(named) {
            misspelled.entry(simplified(named)).or_default().push(named);
        }
    }
    if misspelled.is_empty() {
        return listed;
    }
    let named_files: HashSet<FileId> = files.names().filter_map(FileId::of).collect();
    let mut paths = Vec::new();
    for path in listed {
        let spelling = simplified(&path);
        let before = paths.len();
        for (start, rest) in spelling.ancestors().filter_map(|start| Some((start, spelling.strip_prefix(start).ok()?)))
        {
            let meant = misspelled.get(start).into_iter().flatten().map(|named| named.iter().chain(rest).collect());
            paths.extend(meant.filter(|meant: &PathBuf| meant.is_file()));
        }
        // mold simplifies the path of a library before it opens it, so an archive may be the one that was read after all.
        let may_be_read = FileId::of(&path).is_some_and(|id| named_files.contains(&id))
            || Mapping::open(&path).is_ok_and(|file| archive::is_archive(&file));
        if paths.len() == before || may_be_read {
            paths.push(path);
        }
    }
    paths
}

/// The path as lld and mold print it.
fn simplified(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes().iter().map(|byte| if *byte == b'\\' { b'/' } else { *byte });
    let mut simple = PathBuf::new();
    for part in Path::new(&OsString::from_vec(bytes.collect())).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if simple.file_name().is_some() => _ = simple.pop(),
            other => simple.push(other),
        }
    }
    simple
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
