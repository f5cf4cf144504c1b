//! The name that the program is called by picks its role; see `ldmark::cli`.

fn main() -> std::process::ExitCode {
    ldmark::cli::main()
}
