//! Noticing that a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

/// Tells a file from the one that had its name before.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct FileStamp {
    inode: u64,
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(path: &Path) -> Option<FileStamp> {
        let metadata = path.metadata().ok()?;
        Some(FileStamp { inode: metadata.ino(), changed: (metadata.ctime(), metadata.ctime_nsec()) })
    }

    pub fn is_before(&self, time: SystemTime) -> bool {
        let (seconds, _) = self.changed;
        time.duration_since(UNIX_EPOCH).is_ok_and(|since| seconds < since.as_secs() as i64)
    }
}
