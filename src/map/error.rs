//! Why a map could not be read.

use std::io;
use std::path::PathBuf;

/// Why [`MapFile::load`](super::MapFile::load) failed. The message is complete: it names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be opened, or is not a regular file.
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    /// The linked file has neither a sidecar nor an embedded table. `sidecar` is the usual place for one.
    #[error(
        "{program}: no map: found neither {sidecar} nor an embedded table; link it through ldmark, pass --map, or set \
         LDMARK_STORE to the store that holds it"
    )]
    NoMap { program: PathBuf, sidecar: PathBuf },
    #[error(transparent)]
    Stale(Stale),
    /// The file is malformed, or is not a linked one.
    #[error("{path}: {reason}")]
    BadProgram { path: PathBuf, reason: String },
    #[error("{path}: {cause}")]
    BadMap { path: PathBuf, cause: FormatError },
}

/// The error for a map that describes another build than the file.
#[derive(Debug, thiserror::Error)]
#[error("{map} is stale: {program} is not the build that it describes; link again through ldmark")]
pub struct Stale {
    pub map: PathBuf,
    pub program: PathBuf,
}

/// What is wrong with the bytes of a map.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The bytes are something else altogether.
    #[error("{0}")]
    NotAMap(String),
    #[error("the map has format version {found}, and this ldmark reads {supported}; upgrade it")]
    UnsupportedVersion { found: u32, supported: u32 },
    /// Only a binary map knows its own size. JSON that is cut short is `Corrupt`.
    #[error("the map is truncated: {size} of {needed} bytes")]
    Truncated { size: u64, needed: u64 },
    #[error("the map is corrupt: {0}")]
    Corrupt(String),
}

impl Error {
    /// For the functions that return `anyhow` errors, whose callers test for a `Stale` or an `io::Error` inside.
    pub(super) fn into_anyhow(self) -> anyhow::Error {
        match self {
            Error::Stale(stale) => stale.into(),
            Error::Io { path, cause } => anyhow::Error::new(cause).context(path.display().to_string()),
            other => other.into(),
        }
    }
}
