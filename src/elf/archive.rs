//! The members of an `ar` archive.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use object::read::archive::{ArchiveFile, ArchiveMember};

pub struct Member {
    pub name: Vec<u8>,
    pub contents: Contents,
}

pub enum Contents {
    Inside(Range<usize>),
    /// A thin archive only names the file.
    Outside(PathBuf),
}

pub fn is_archive(data: &[u8]) -> bool {
    data.starts_with(b"!<arch>\n") || data.starts_with(b"!<thin>\n")
}

pub fn members(path: &Path, data: &[u8]) -> Result<Vec<Member>> {
    ArchiveFile::parse(data)?.members().map(|member| read(path, data, member?)).collect()
}

pub fn first_member(path: &Path, data: &[u8]) -> Option<Member> {
    read(path, data, ArchiveFile::parse(data).ok()?.members().next()?.ok()?).ok()
}

fn read(path: &Path, data: &[u8], member: ArchiveMember) -> Result<Member> {
    let contents = if member.is_thin() {
        Contents::Outside(path.parent().unwrap_or(path).join(OsStr::from_bytes(member.name())))
    } else {
        let (start, size) = member.file_range();
        let fits = start.checked_add(size).is_some_and(|end| end <= data.len() as u64);
        ensure!(fits, "member {} is truncated", member.name().escape_ascii());
        Contents::Inside(start as usize..(start + size) as usize)
    };
    Ok(Member { name: member.name().to_vec(), contents })
}
