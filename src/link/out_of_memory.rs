//! The way out when a limit such as `ulimit -v` leaves room for the linker, but not for us.
//!
//! An allocation that fails would abort the process, and so fail a link that works without ldmark. Instead we clean up
//! and become the bare linker, which starts again with all the memory that we held. The program then has no map.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use super::options::Options;
use super::workers::memory_limit;
use crate::linker::{Invocation, cleanup};

/// What to do in place of the link that is under way.
pub struct Retreat {
    pub output: PathBuf,
    /// Absent if the link is no use without our part of it, or cannot be repeated.
    pub bare_link: Option<Command>,
}

/// With some spare memory, which is freed to pay for the retreat itself.
static PREPARED: Mutex<Option<(Retreat, Vec<u8>)>> = Mutex::new(None);
const SPARE_BYTES: usize = 1 << 20;

pub(super) fn prepare(invocation: &Invocation, options: &Options) {
    if memory_limit().is_none() {
        return;
    }
    let arguments = &invocation.arguments;
    let has_drained_a_pipe =
        arguments.items.iter().any(|item| invocation.pipes.contents(&arguments.locate(item.path())).is_some());
    let mut bare_link = None;
    if !options.insists() && !options.analyses_code() && !has_drained_a_pipe {
        let mut command = invocation.linker.command();
        command.args(&arguments.words);
        bare_link = Some(command);
    }
    let prepared = (Retreat { output: arguments.output(), bare_link }, Vec::with_capacity(SPARE_BYTES));
    if let Ok(mut slot) = PREPARED.lock() {
        *slot = Some(prepared);
    }
}

/// Ends the linker, and removes all that this link has written. Only the first call gives anything.
pub fn retreat() -> Option<Retreat> {
    let (retreat, spare) = PREPARED.lock().ok()?.take()?;
    drop(spare);
    cleanup::abandon_link();
    Some(retreat)
}

/// Mapping a file counts against the limit too.
pub fn is_cause_of(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|it| it.kind() == io::ErrorKind::OutOfMemory)
}
