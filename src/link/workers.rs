//! The threads of a link's parallel steps.

/// Comes before the first such step, and if possible after the linker has started, since it holds a small link up.
pub(super) fn start() {
    // With this thread as one of the workers, a small link does not wait for others to wake. Only the first call counts.
    let _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
}
