//! Read-only views of whole files.

use std::fs::{File, Metadata};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, MmapOptions};

/// What makes two paths the same file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(path: &Path) -> Option<FileId> {
        path.metadata().ok().map(|metadata| FileId::from(&metadata))
    }
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> FileId {
        FileId { device: metadata.dev(), inode: metadata.ino() }
    }
}

pub struct Mapping(Mmap);

impl Mapping {
    pub fn open(path: &Path) -> Result<Mapping> {
        Mapping::open_known(path, &path.metadata().with_context(|| path.display().to_string())?)
    }

    /// For a caller that has just asked for the file's `metadata`.
    pub fn open_known(path: &Path, metadata: &Metadata) -> Result<Mapping> {
        Mapping::map(path, metadata).with_context(|| path.display().to_string())
    }

    fn map(path: &Path, metadata: &Metadata) -> Result<Mapping> {
        // Opening a pipe would block, or take bytes that are meant for the linker.
        ensure!(metadata.is_file(), "not a regular file");
        let file = File::open(path)?;
        // SAFETY: like the linker, we rely on nobody truncating a file while it is being read.
        Ok(Mapping(unsafe { MmapOptions::new().len(metadata.len().try_into()?).map(&file) }?))
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
