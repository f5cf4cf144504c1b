//! The name that the program is called by picks its role; see `ldmark::cli`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;

#[cfg(not(feature = "fast-allocator"))]
use System as Fast;
#[cfg(feature = "fast-allocator")]
use mimalloc::MiMalloc as Fast;

fn main() -> std::process::ExitCode {
    #[cfg(feature = "fast-allocator")]
    keep_freed_pages();
    ldmark::cli::main()
}

/// mimalloc gives a free page back to the system after 10 ms, and the next step of a link then faults it in again. Keeping
/// the pages takes up to 5% off the benchmark `llvm/everything`.
#[cfg(feature = "fast-allocator")]
fn keep_freed_pages() {
    use std::ffi::{c_int, c_long};
    /// `mi_option_purge_delay` in `mimalloc.h`, for which the crate has no name.
    const PURGE_DELAY: c_int = 15;
    const NEVER: c_long = -1;
    unsafe extern "C" {
        fn mi_option_set(option: c_int, value: c_long);
    }
    // SAFETY: this only stores a number, and no other thread runs yet.
    unsafe { mi_option_set(PURGE_DELAY, NEVER) }
}

/// The analyses make many small allocations on every core, at which mimalloc is faster than the system. But it reserves
/// addresses 32 MiB at a time, which a limit on memory may not allow.
struct FastUnlessLimited;

#[global_allocator]
static ALLOCATOR: FastUnlessLimited = FastUnlessLimited;
static IS_LIMITED: LazyLock<bool> = LazyLock::new(|| ldmark::cli::memory_limit().is_some());

fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        ldmark::cli::on_lack_of_memory();
    }
    block
}

// SAFETY: `IS_LIMITED` never changes, so every call goes to one and the same allocator.
unsafe impl GlobalAlloc for FastUnlessLimited {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if *IS_LIMITED { checked(System.alloc(layout)) } else { Fast.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if *IS_LIMITED { checked(System.alloc_zeroed(layout)) } else { Fast.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if *IS_LIMITED { System.dealloc(block, layout) } else { Fast.dealloc(block, layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            if *IS_LIMITED { checked(System.realloc(block, layout, size)) } else { Fast.realloc(block, layout, size) }
        }
    }
}
