//! The threads of a link's parallel steps.

use crate::linker::process::Running;

/// Call this before any parallel step. Starting threads delays a small link, so where it can wait until the linker is
/// running, use [`start_beside`].
pub(super) fn start() {
    // With this thread as one of the workers, a small link does not wait for others to wake. Only the first call counts.
    let _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
}

/// Starts the workers, but leaves the linker a core: one of them sleeps until the linker ends. Every linker has long
/// stretches of work for one thread, and the link is late by as long as that thread has to wait.
pub(super) fn start_beside(linker: Running) {
    start();
    if rayon::current_num_threads() > 1 {
        // Our own thread does not get this job while it has work to do, since idle workers take the oldest job first.
        rayon::spawn(move || linker.wait());
    }
}
