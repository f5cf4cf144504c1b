pub mod arch;
pub mod elf;
pub mod cli {
    pub fn main() -> std::process::ExitCode {
        0.into()
    }
}
pub mod map;
