#[derive(clap::Subcommand)]
pub enum Query {}

pub fn run(query: Query) -> std::process::ExitCode {
    match query {}
}
