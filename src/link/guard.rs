//! Turns a panic into an error.

use anyhow::{Result, bail};

/// A bug of ours must still end in a removed output and a waited-for linker.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(_) => bail!("internal error; please report it"),
    }
}
