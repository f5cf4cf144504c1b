//! The threads of a link's parallel steps.

use crate::linker::process::Running;

/// Comes before the first such step. Starting threads holds a small link up, unless the linker is already running.
pub(super) fn start() {
    // With this thread as one of the workers, a small link does not wait for others to wake. Only the first call counts.
    let _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
}

/// Starts the workers, and has one of them sleep until the linker ends. Every linker has long stretches of work for one
/// thread, and the link is late by as long as that thread has to wait for a core.
pub(super) fn start_beside(linker: Running) {
    start();
    if rayon::current_num_threads() > 1 {
        // Idle workers take the oldest job first, so this one is gone before our own thread could run out of others.
        rayon::spawn(move || linker.wait());
    }
}
