//! Stands in for the linker.

/// The analyses make many small allocations on every core.
#[cfg(feature = "fast-allocator")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ldmark::cli::linker_main()
}
