//! Temporary files and folders, which go away however ldmark ends.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::{DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, MemfdFlags};

use super::cleanup::{leftovers, remove};

/// A file or folder that is removed when this is dropped, or when a signal ends the process.
pub struct RemoveOnDrop(PathBuf);

impl RemoveOnDrop {
    /// The path need not exist yet.
    pub fn new(path: PathBuf) -> RemoveOnDrop {
        leftovers().temporary_paths.push(path.clone());
        RemoveOnDrop(path)
    }

    /// An empty file beside `neighbour`, which can later be renamed over it.
    pub fn file_beside(neighbour: &Path) -> io::Result<(RemoveOnDrop, File)> {
        RemoveOnDrop::file_in(neighbour.parent().unwrap_or(neighbour), ".ldmark-", 8)
    }

    /// An empty file in `folder` whose name is `prefix` and `random_bytes` more.
    pub fn file_in(folder: &Path, prefix: &str, random_bytes: usize) -> io::Result<(RemoveOnDrop, File)> {
        let mut leftovers = leftovers();
        let mut builder = tempfile::Builder::new();
        let made = builder.prefix(prefix).rand_bytes(random_bytes).make_in(folder, |path| File::create_new(path))?;
        let (file, absolute) = made.keep().map_err(|failure| failure.error)?;
        let path = folder.join(absolute.file_name().unwrap_or_default());
        leftovers.temporary_paths.push(path.clone());
        Ok((RemoveOnDrop(path), file))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        let mut leftovers = leftovers();
        leftovers.temporary_paths.retain(|path| *path != self.0);
        remove(&self.0);
    }
}

/// A file with no name on any disk, so that a full disk cannot cut it short.
pub struct MemoryFile(File);

impl MemoryFile {
    pub fn new() -> io::Result<MemoryFile> {
        Ok(MemoryFile(rustix::fs::memfd_create("ldmark", MemfdFlags::CLOEXEC)?.into()))
    }

    /// The path by which another process opens it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// A handle for a child's standard output or error.
    pub fn writer(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    pub fn contents(&mut self) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        io::Seek::rewind(&mut self.0)?;
        io::Read::read_to_end(&mut self.0, &mut contents)?;
        Ok(contents)
    }
}

/// A private folder, made on first use.
#[derive(Default)]
pub struct Scratch {
    root: OnceCell<RemoveOnDrop>,
    paths_given: Cell<u32>,
    promised: RefCell<Vec<RemoveOnDrop>>,
}

impl Scratch {
    pub fn is_unused(&self) -> bool {
        self.root.get().is_none() && self.promised.borrow().is_empty()
    }

    /// A path in the folder that nothing has yet.
    pub fn new_path(&self, suffix: &str) -> Result<PathBuf> {
        let root = match self.root.get() {
            Some(root) => root,
            None => {
                let root = RemoveOnDrop::new(secret_name()?);
                DirBuilder::new().mode(0o700).create(root.path()).context("cannot make a temporary folder")?;
                self.root.get_or_init(|| root)
            }
        };
        let number = self.paths_given.get();
        self.paths_given.set(number + 1);
        Ok(root.path().join(format!("{number}{suffix}")))
    }

    pub fn new_folder(&self) -> Result<PathBuf> {
        let folder = self.new_path("")?;
        std::fs::create_dir(&folder).with_context(|| folder.display().to_string())?;
        Ok(folder)
    }

    /// A name for a folder that a child may make. Making and removing one would slow every small link.
    pub fn promise_folder(&self) -> Result<PathBuf> {
        let folder = secret_name()?;
        self.promised.borrow_mut().push(RemoveOnDrop::new(folder.clone()));
        Ok(folder)
    }

    pub fn new_file(&self, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
        let file = self.new_path(suffix)?;
        std::fs::write(&file, contents).with_context(|| file.display().to_string())?;
        Ok(file)
    }
}

/// A name that nobody can guess, in TMPDIR. Like gcc, this turns to /tmp when TMPDIR is no good.
fn secret_name() -> Result<PathBuf> {
    const AMPLE_ROOM: u64 = 256 << 20;
    let mut best: Option<(PathBuf, u64)> = None;
    for folder in [std::env::temp_dir(), "/tmp".into()] {
        let Some(room) = room_in(&folder) else { continue };
        if best.as_ref().is_none_or(|(_, most)| room > *most) {
            best = Some((folder, room));
        }
        if room >= AMPLE_ROOM {
            break;
        }
    }
    let (folder, _) = best.context("cannot make a temporary folder; set TMPDIR")?;
    // The standard hasher's keys come from the kernel.
    let name = format!(".ldmark-{:016x}", RandomState::new().hash_one(0));
    Ok(std::path::absolute(folder)?.join(name))
}

/// How many bytes we may write there; `None` if we may create nothing.
fn room_in(folder: &Path) -> Option<u64> {
    if !folder.is_dir() || rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).is_err() {
        return None;
    }
    let disk = rustix::fs::statvfs(folder).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
