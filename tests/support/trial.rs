//! Tests that name the tools they need, so that a missing tool never passes for success.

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
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

pub fn is_installed(need: &str) -> bool {
    if Path::new(need).is_absolute() {
        return Path::new(need).exists();
    }
    search_path().iter().any(|folder| folder.join(need).is_file())
}
