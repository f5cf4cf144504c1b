//! Tests that take more than one source file and one link: a file a topic, a function a test.
//!
//! Every file in this folder is a module, and each test registers itself with `scenario!`. `cargo fmt` does not see
//! modules that a macro declares, so format them with `rustfmt --edition 2024 tests/scenarios/*.rs`.

// Nothing else calls a test, so one that lacks its `scenario!` line is dead code.
#![deny(dead_code)]

#[path = "../support/mod.rs"]
mod support;

automod::dir!("tests/scenarios");

use support::Scenario;

/// The files in this folder that hold no test.
const SHARED_CODE: [&str; 2] = ["main", "fixtures"];

fn main() {
    let scenarios = Scenario::all();
    assert_every_file_has_a_test(&scenarios);
    support::run_trials(scenarios.into_iter().flat_map(Scenario::trials).collect());
}

/// Cargo does not know that this program depends on the folder's list of files, and may run an older build.
fn assert_every_file_has_a_test(scenarios: &[&Scenario]) {
    for entry in support::repository().join("tests/scenarios").read_dir().unwrap() {
        let file = entry.unwrap().file_name();
        let Some(module) = file.to_str().and_then(|name| name.strip_suffix(".rs")) else { continue };
        assert!(
            SHARED_CODE.contains(&module) || scenarios.iter().any(|scenario| scenario.module() == module),
            "{module}.rs registers no test; if the file is new, run `touch tests/scenarios/main.rs` to have it built"
        );
    }
}
