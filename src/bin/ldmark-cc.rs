//! Stands in for the compiler driver, as Cargo's `linker` setting needs.

fn main() -> std::process::ExitCode {
    ldmark::cli::launch()
}
