//! The linker's own list of the files that it read, which `-dependency_info` asks for.
//!
//! Each entry is a byte that gives its kind, and a text that ends in a zero. The version comes first, and the outputs last.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::format::archive;
use crate::inputs::{InputFiles, Inputs};
use crate::linker::arguments::Arguments;
use crate::linker::dialect::InputList;
use crate::linker::identity::Family;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::stamp::FileStamp;
use crate::linker::temporary::RemoveOnDrop;

const INPUT: u8 = 0x10;
const OUTPUT: u8 = 0x40;

pub(super) struct DependencyInfo {
    path: PathBuf,
    before_the_link: Option<FileStamp>,
    /// Absent if the user asked for the list too.
    _ours: Option<RemoveOnDrop>,
}

impl DependencyInfo {
    /// Arranges for a link with these `arguments` to write the list, where that does no harm.
    pub fn request(invocation: &Invocation, arguments: &Arguments, added: &mut AddedFlags) -> Option<DependencyInfo> {
        if let Some(item) = arguments.last(&["dependency-file"]) {
            let path = item.path().to_owned();
            return Some(DependencyInfo { before_the_link: FileStamp::of(&path), path, _ours: None });
        }
        let identity = &invocation.identity;
        if identity.family == Family::Unknown
            || identity.script_mentions("-dependency_info")
            || invocation.records_command_line()
        {
            return None;
        }
        // ld64 removes the file and makes another, so it cannot be one in memory.
        let (file, _) = RemoveOnDrop::file_beside(&arguments.output()).ok()?;
        added.last.extend(["-dependency_info".into(), file.path().into()]);
        Some(DependencyInfo { path: file.path().to_owned(), before_the_link: None, _ours: Some(file) })
    }
}

impl InputList for DependencyInfo {
    fn read(self: Box<Self>, invocation: &Invocation, known: &Inputs, files: &InputFiles) -> Option<Vec<PathBuf>> {
        if !self.path.is_file() || FileStamp::of(&self.path) == self.before_the_link {
            return None;
        }
        let text = std::fs::read(&self.path).ok()?;
        let mut paths = inputs_in(&text)?;
        if invocation.identity.family == Family::Lld {
            drop_members(&mut paths, known, files);
        }
        Some(paths.into_iter().map(Path::to_owned).collect())
    }
}

/// `None` if the text was cut short.
fn inputs_in(text: &[u8]) -> Option<Vec<&Path>> {
    // The version's kind is a zero.
    let entries = text.strip_prefix(&[0])?.strip_suffix(&[0])?.split(|byte| *byte == 0).skip(1);
    let is_whole = entries.clone().any(|entry| entry.first() == Some(&OUTPUT));
    is_whole.then(|| {
        entries.filter_map(|entry| entry.strip_prefix(&[INPUT])).map(|path| OsStr::from_bytes(path).as_ref()).collect()
    })
}

/// lld lists each member that it took by its bare name. A file of that name in the working folder was not read for that.
fn drop_members(paths: &mut Vec<&Path>, known: &Inputs, files: &InputFiles) {
    let is_known = |path: &Path| files.id_of(path).is_some_and(|id| known.examined.contains(&id));
    let known_members = known.objects.iter().filter_map(|input| Some(input.member.as_ref()?.name));
    let mut members: HashSet<&[u8]> = known_members.collect();
    members.extend(known.bitcode.iter().filter_map(|file| file.member_name));
    for path in paths.iter().filter(|path| !is_known(path)) {
        if let Ok(file) = files.open(path)
            && archive::is_archive(file.data)
        {
            members.extend(archive::members(path, file.data).into_iter().flatten().map(|member| member.name));
        }
    }
    paths.retain(|path| !members.contains(path.as_os_str().as_bytes()) || is_known(path));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_was_cut_anywhere_does_not_count() {
        let text = b"\0LLD 22\0\x10a b.o\0\x10libx.a\0\x11missing.dylib\0\x40app\0";
        assert_eq!(inputs_in(text).unwrap(), [Path::new("a b.o"), Path::new("libx.a")]);
        for length in 0..text.len() {
            assert_eq!(inputs_in(&text[..length]), None, "{length}");
        }
    }
}
