//! Tests that name the tools they need, so that a missing tool never passes for success.

use std::collections::BTreeMap;
use std::path::Path;

use libtest_mimic::{Arguments, Completion, Trial};

use super::{Scratch, search_path};

/// The needs of a test that runs only ldmark and the shell.
pub const NOTHING: [&str; 0] = [];

/// A test that runs `body` in a new scratch folder. Each need is a program on `PATH`, or an absolute path.
///
/// With a need missing the test is ignored, with the reason. When `CI` is set it fails instead.
pub fn trial(
    name: impl Into<String>,
    needs: impl IntoIterator<Item = impl AsRef<str>>,
    body: impl FnOnce(&Scratch) + Send + 'static,
) -> Trial {
    let name = name.into();
    let missing = needs.into_iter().map(|need| need.as_ref().to_owned()).find(|need| !is_installed(need));
    Trial::ignorable_test(name.clone(), move || match missing {
        Some(need) if std::env::var_os("CI").is_some() => Err(format!("needs {need}, and CI may skip nothing").into()),
        Some(need) => Ok(Completion::ignored_with(format!("needs {need}"))),
        None => {
            body(&Scratch::new(&name));
            Ok(Completion::Completed)
        }
    })
}

/// The whole of a test program's `main`.
pub fn run_trials(trials: Vec<Trial>) -> ! {
    libtest_mimic::run(&Arguments::from_args(), ignore_all_but_a_sample(trials)).exit()
}

/// The whole matrix of tests and toolchains takes too long for every day, so it waits for `--include-ignored`. Without
/// that, a test runs with its first toolchain and one other. The other changes from test to test, so that each
/// toolchain gets its share.
fn ignore_all_but_a_sample(trials: Vec<Trial>) -> Vec<Trial> {
    let mut variants: BTreeMap<String, Vec<Trial>> = BTreeMap::new();
    for trial in trials {
        variants.entry(without_toolchain(trial.name()).to_owned()).or_default().push(trial);
    }
    let mut sampled = Vec::new();
    for (test_number, variants) in variants.into_values().enumerate() {
        let other = 1 + test_number % (variants.len() - 1).max(1);
        for (position, trial) in variants.into_iter().enumerate() {
            sampled.push(trial.with_ignored_flag(position != 0 && position != other));
        }
    }
    sampled
}

/// A toolchain is the last part of a name, and reads `CPU-COMPILER-LINKER`.
fn without_toolchain(name: &str) -> &str {
    match name.rsplit_once("::") {
        Some((test, last)) if last.contains("-gcc-") || last.contains("-clang-") => test,
        _ => name,
    }
}

pub fn is_installed(need: &str) -> bool {
    if Path::new(need).is_absolute() {
        return Path::new(need).exists();
    }
    search_path().iter().any(|folder| folder.join(need).is_file())
}
