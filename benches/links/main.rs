//! Replays real links bare and wrapped, in alternation, and prints what the wrapper costs.
//!
//! `cargo bench --bench links -- NAME` runs only the rows whose name holds NAME. The `llvm` rows link all of Debian's
//! LLVM 22 and need the packages in [`llvm::PACKAGES`]. Ratios are medians of paired runs, so use an idle machine.

mod growth;
mod llvm;
mod measure;
mod other_systems;
mod profile;
mod scaling;
mod shuffle;
mod small;
#[path = "../../tests/support/mod.rs"]
mod support;

use support::{Scratch, is_installed};

/// A named measurement, and the programs that it needs.
pub struct Row {
    pub name: &'static str,
    pub needs: &'static [&'static str],
    pub measure: fn(&Scratch) -> String,
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs this program too, but only `cargo bench` passes the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let filters: Vec<_> = arguments.iter().filter(|argument| !argument.starts_with("--")).collect();
    let is_wanted = |row: &&Row| filters.is_empty() || filters.iter().any(|filter| row.name.contains(*filter));

    println!("Heap and resident memory are the peaks of ldmark's own processes, sampled in a run that is not timed.");
    for row in [small::ROWS, scaling::ROWS, growth::ROWS, profile::ROWS, shuffle::ROWS, other_systems::ROWS, llvm::ROWS]
        .into_iter()
        .flatten()
        .filter(is_wanted)
    {
        let result = match row.needs.iter().find(|need| !is_installed(need)) {
            Some(need) if row.name.starts_with("llvm") => format!("needs {need}; install {}", llvm::PACKAGES),
            Some(need) => format!("needs {need}"),
            None => (row.measure)(&Scratch::new(row.name)),
        };
        println!("{:22}{}", row.name, result.replace('\n', &format!("\n{:22}", "")));
    }
}
