//! Stands in for the linker.

fn main() -> std::process::ExitCode {
    ldmark::cli::launch()
}
