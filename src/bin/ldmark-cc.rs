//! The name that the program is called by picks its role; see `ldmark::cli`.

/// The analyses make many small allocations on every core.
#[cfg(feature = "fast-allocator")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ldmark::cli::main()
}
