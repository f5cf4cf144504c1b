//! The objects that the linker may have used.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::object::Object;
use crate::format::{Binary, FileId};
use crate::map::readable;

#[derive(Clone)]
pub struct Input<'a> {
    /// As the map shows it: `dir/x.o` or `dir/libx.a(x.o)`.
    pub name: Vec<u8>,
    /// By which the linker knows it, or its archive.
    pub path: Arc<Path>,
    pub data: &'a [u8],
    /// The file that holds its bytes.
    pub file: FileId,
    pub member: Option<Membership<'a>>,
    pub linkage: Linkage,
    pub provenance: Provenance,
}

/// The archive's name without its extension, if there is an archive, and the object's name. Neither has a folder.
pub type ShortName<'n> = (Option<&'n [u8]>, &'n [u8]);

impl<'a> Input<'a> {
    /// All that Microsoft's style of map says of it.
    pub fn short_name(&self) -> ShortName<'_> {
        let Some(member) = &self.member else { return (None, self.path.file_name().unwrap_or_default().as_bytes()) };
        let name = member.in_numbered_copy.as_ref().map_or(member.name, |(_, name)| name);
        (Some(self.path.file_stem().unwrap_or_default().as_bytes()), base_name(name))
    }

    pub fn load(&self) -> Result<Object<'a>> {
        Binary::parse(self.data).and_then(Object::new).with_context(|| readable(&self.name).into_owned())
    }
}

/// Where an object is in an archive.
#[derive(Clone)]
pub struct Membership<'a> {
    pub archive: FileId,
    /// The archive that the linker was given. A thin one can hold others.
    pub outermost_archive: FileId,
    pub name: &'a [u8],
    /// Of its bytes in the archive. A thin archive does not hold them.
    pub offset: Option<usize>,
    /// The archive and the name by which a private link knew it, if that link read a copy.
    pub in_numbered_copy: Option<(FileId, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Always,
    IfNeeded,
}

/// How we came to know of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// From the command line, which also gives its order among the others.
    Predicted,
    /// Only from the linker's list of the files that it read.
    Unforeseen,
    /// Link-time optimisation made it, and the linker knew it by another name.
    Generated,
}

/// The last part of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}
