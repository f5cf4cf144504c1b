//! Programs for Windows and macOS. llvm-objdump judges the addresses, and the running program its table.

mod inputs;
mod marks;
mod queries;
mod routes;
#[path = "../support/mod.rs"]
mod support;
mod table;

use support::target::{MACOS, Target, WINDOWS};
use support::{Scratch, Trial};

const MARKED_MAIN: &str = "#include \"beacon.h\"\nint main(void) { MARKED(\"main\", 1); return 0; }";

fn every_target() -> Vec<Target> {
    [WINDOWS, MACOS].concat()
}

fn trials(name: &str, targets: &[Target], body: fn(&Scratch, Target)) -> Vec<Trial> {
    targets.iter().map(|target| target.trial(name, Vec::new(), body)).collect()
}

/// A function that holds nothing but a marked beacon, under the function's name.
fn marked_function(name: &str, beacon: u32) -> String {
    format!("#include \"beacon.h\"\nNOINLINE int {name}(void) {{ MARKED(\"{name}\", {beacon}); return 0; }}\n")
}

fn main() {
    let topics = [marks::all(), inputs::all(), routes::all(), table::all(), queries::all()];
    support::run_trials(topics.into_iter().flatten().flatten().collect());
}
