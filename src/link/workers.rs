//! The threads of the parallel steps, and how they keep within a limit on memory.
//!
//! `ulimit -v` counts the addresses that a process reserves, used or not. Each thread reserves its stack and, from the
//! allocator, 32 MiB or more. On 64 cores that is gigabytes, where the linker itself may need 40 MB.

use std::num::NonZero;

use rustix::process::{Resource, getrlimit};

use crate::linker::process::Running;

/// Under a limit, there is one thread for this much of it.
const MEMORY_PER_THREAD: u64 = 1 << 30;

/// The bytes that `ulimit -v` or `ulimit -d` allows. This allocates nothing, so an allocator may ask.
pub fn memory_limit() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// How many threads fit the limit, if there is one.
fn threads_within_limit() -> Option<usize> {
    let affordable = usize::try_from(memory_limit()? / MEMORY_PER_THREAD).unwrap_or(usize::MAX);
    let chosen = std::env::var("RAYON_NUM_THREADS").ok().and_then(|number| number.parse::<NonZero<usize>>().ok());
    let wanted = chosen.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    Some(affordable.clamp(1, wanted))
}

/// Call this before any thread starts.
pub fn keep_within_memory_limit() {
    // glibc would reserve 64 MiB for each thread, even for the one that only waits for a signal.
    #[cfg(target_env = "gnu")]
    if let Some(threads) = threads_within_limit() {
        // SAFETY: the call takes no pointers, and no other thread is allocating.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, threads.try_into().unwrap_or(i32::MAX)) };
    }
}

/// Call this before a query. Without a limit, its workers start when they are first needed.
pub fn start_for_a_query() {
    if let Some(threads) = threads_within_limit() {
        let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    }
}

/// Call this before any parallel step. Starting threads delays a small link, so where it can wait until the linker is
/// running, use [`start_beside`].
pub(super) fn start() {
    // With this thread as one of the workers, a small link does not wait for others to wake. Only the first call counts.
    let pool = rayon::ThreadPoolBuilder::new().use_current_thread();
    let _ = match threads_within_limit() {
        Some(threads) => pool.num_threads(threads).build_global(),
        None => pool.build_global(),
    };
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
