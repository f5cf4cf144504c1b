//! Input files, each mapped once and for the rest of the process.

use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use foldhash::HashMap;

use crate::elf::{FileId, Mapping};

fn kept() -> MutexGuard<'static, HashMap<FileId, &'static Mapping>> {
    static KEPT: LazyLock<Mutex<HashMap<FileId, &'static Mapping>>> = LazyLock::new(Mutex::default);
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn keep(path: &Path) -> Result<(&'static [u8], FileId)> {
    let id = FileId::from(&path.metadata().with_context(|| path.display().to_string())?);
    match kept().entry(id) {
        Entry::Occupied(kept) => Ok((*kept.get(), id)),
        Entry::Vacant(new) => Ok((*new.insert(Box::leak(Box::new(Mapping::open(path)?))), id)),
    }
}

/// Does now what would otherwise hold up the process's exit. The files stay readable.
pub fn release_pages() {
    const WORTH_IT: usize = 256 << 10;
    let large: Vec<&Mapping> = kept().values().copied().filter(|file| file.len() >= WORTH_IT).collect();
    large.into_iter().for_each(Mapping::release_pages);
}
