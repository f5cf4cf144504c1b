//! The members of an `ar` archive.
//!
//! A thin archive holds only its members' headers, and their paths in a table of long names:
//!
//! ```text
//! !<thin>
//! //      ...  16  `      the table: "a.o/\nsub/inner.a/\n"
//! /0      ... 1096 `      a.o
//! /5:94   ... 1096 `      the member at offset 94 of sub/inner.a
//! ```
//!
//! The `object` crate stops at a nested member like the last, so thin archives are read here.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::archive::{Header, MAGIC, THIN_MAGIC};
use object::read::archive::{ArchiveFile, ArchiveMember};

pub struct Member<'a> {
    pub name: &'a [u8],
    pub contents: MemberContents,
}

pub enum MemberContents {
    Inside(Range<usize>),
    /// A thin archive only names the file. For a nested member, that is the archive which holds it.
    Outside(PathBuf),
}

pub fn is_archive(data: &[u8]) -> bool {
    data.starts_with(&MAGIC) || data.starts_with(&THIN_MAGIC)
}

/// Each member, or why it cannot be read. A damaged header ends the list, since it says where the next one is.
pub fn members<'a>(path: &Path, data: &'a [u8]) -> Vec<Result<Member<'a>>> {
    if let Some(headers) = data.strip_prefix(&THIN_MAGIC) {
        let mut members = Vec::new();
        if let Err(error) = read_thin(path, headers, &mut members) {
            members.push(Err(error));
        }
        return members;
    }
    match ArchiveFile::parse(data) {
        Ok(archive) => archive.members().map(|member| read_inside(member?, data)).collect(),
        Err(error) => vec![Err(error.into())],
    }
}

fn read_inside<'a>(member: ArchiveMember<'a>, archive: &[u8]) -> Result<Member<'a>> {
    let (start, size) = member.file_range();
    let fits = start.checked_add(size).is_some_and(|end| end <= archive.len() as u64);
    ensure!(fits, "member {} is truncated", member.name().escape_ascii());
    Ok(Member { name: member.name(), contents: MemberContents::Inside(start as usize..(start + size) as usize) })
}

fn read_thin<'a>(path: &Path, mut rest: &'a [u8], members: &mut Vec<Result<Member<'a>>>) -> Result<()> {
    let mut long_names: &[u8] = &[];
    while !rest.is_empty() {
        let (header, after) = object::pod::from_bytes::<Header>(rest).ok().context("a member's header is truncated")?;
        rest = after;
        let field = header.name.trim_ascii_end();
        if matches!(field, b"/" | b"//" | b"/SYM64/") {
            let size = leading_number(&header.size).context("a table has no size")?;
            let table = rest.get(..size).context("a table is truncated")?;
            if field == b"//" {
                long_names = table;
            }
            rest = rest.get(size.next_multiple_of(2)..).unwrap_or_default();
            continue;
        }
        let name = match field.strip_prefix(b"/") {
            Some(position) => long_name(long_names, position).context("a member's name is not in the table"),
            None => Ok(field.strip_suffix(b"/").unwrap_or(field)),
        };
        members.push(name.map(|name| {
            let file = path.with_file_name("").join(OsStr::from_bytes(name));
            Member { name, contents: MemberContents::Outside(file) }
        }));
    }
    Ok(())
}

fn long_name<'a>(table: &'a [u8], position: &[u8]) -> Option<&'a [u8]> {
    let rest = table.get(leading_number(position)?..)?;
    Some(&rest[..memchr::memmem::find(rest, b"/\n")?])
}

fn leading_number(field: &[u8]) -> Option<usize> {
    let digits = field.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&field[..digits]).ok()?.parse().ok()
}
