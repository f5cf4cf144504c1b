//! Answers that are slow to get and quick to check, remembered in the user's cache folder. Losing them costs only time.

use std::hash::{Hash, Hasher};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::programs::absolute_path_in;
use super::temporary::RemoveOnDrop;
use crate::format::Mapping;

/// Part of every key. Change it when the shape or the meaning of an answer changes.
const VERSION: u32 = 4;
/// Keys share this many files for each topic, so the folder stays small.
const FILES: u64 = 256;

pub fn folder() -> Option<PathBuf> {
    let cache = match absolute_path_in("XDG_CACHE_HOME") {
        Some(folder) => folder,
        None => absolute_path_in("HOME")?.join(".cache"),
    };
    Some(cache.join("ldmark"))
}

/// A file with these contents, whose name depends on nothing else. `None` if the cache cannot hold it.
pub fn keep_file(suffix: &str, contents: &[u8]) -> Option<PathBuf> {
    let path = folder()?.join(format!("inputs/{:016x}{suffix}", xxh3_64(contents)));
    if !path.exists() {
        // This fails if a parallel link got there first.
        let _ = create_sparse(&path, contents);
    }
    (*Mapping::open(&path).ok()? == *contents).then_some(path)
}

/// The room for a table is all zeros, which need no space on the disk.
fn create_sparse(path: &Path, contents: &[u8]) -> std::io::Result<()> {
    const PAGE: usize = 4096;
    std::fs::create_dir_all(path.with_file_name(""))?;
    let (draft, file) = RemoveOnDrop::file_beside(path)?;
    file.set_len(contents.len() as u64)?;
    for (number, page) in contents.chunks(PAGE).enumerate() {
        if page != &[0; PAGE][..page.len()] {
            file.write_all_at(page, (number * PAGE) as u64)?;
        }
    }
    // Another link may be reading the file, and would take a new one for an input that changed.
    Ok(rustix::fs::renameat_with(CWD, draft.path(), CWD, path, RenameFlags::NOREPLACE)?)
}

/// Where the answer to one question is kept.
pub(super) struct CacheEntry {
    file: PathBuf,
    key: u64,
}

impl CacheEntry {
    /// `None` if the user has no cache folder.
    pub fn new(topic: &str, question: impl Hash) -> Option<CacheEntry> {
        let mut hasher = Xxh3::new();
        (VERSION, question).hash(&mut hasher);
        let key = hasher.finish();
        Some(CacheEntry { file: folder()?.join(format!("{topic}/{:02x}.json", key % FILES)), key })
    }

    pub fn recall<T: DeserializeOwned>(&self) -> Option<T> {
        let (key, answer): (u64, T) = serde_json::from_slice(&std::fs::read(&self.file).ok()?).ok()?;
        (key == self.key).then_some(answer)
    }

    /// Makes the folder, and returns whether an answer could be kept there.
    pub fn prepare(&self) -> bool {
        let folder = self.file.with_file_name("");
        std::fs::create_dir_all(&folder).is_ok() && rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).is_ok()
    }

    pub fn remember(&self, answer: &impl Serialize) {
        if self.prepare() {
            let _ = self.write(answer);
        }
    }

    /// The file appears by a rename, since parallel links read it.
    fn write(&self, answer: &impl Serialize) -> std::io::Result<()> {
        let (draft, _) = RemoveOnDrop::file_beside(&self.file)?;
        std::fs::write(draft.path(), serde_json::to_vec(&(self.key, answer))?)?;
        std::fs::rename(draft.path(), &self.file)
    }
}
