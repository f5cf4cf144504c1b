//! What a link has to tell the user.

use std::fmt::Display;
use std::path::Path;
use std::time::Instant;

/// What one link found, for `ldmark run` to add up.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub maps: usize,
    pub live: usize,
    pub discarded: usize,
    pub unresolved: usize,
    pub warnings: usize,
}

pub struct Report {
    pub lines: Vec<String>,
    /// Absent unless a linked file was written and looked at.
    pub tally: Option<Tally>,
    pub(super) is_verbose: bool,
    lap_started: Instant,
}

impl Default for Report {
    fn default() -> Report {
        Report { lines: Vec::new(), tally: None, is_verbose: false, lap_started: Instant::now() }
    }
}

impl Report {
    pub(super) fn warn(&mut self, output: &Path, message: impl Display) {
        self.lines.push(format!("warning: {}: {message}", output.display()));
        self.tally.iter_mut().for_each(|tally| tally.warnings += 1);
    }

    pub(super) fn say(&mut self, message: impl FnOnce() -> String) {
        self.lines.extend(self.is_verbose.then(message));
    }

    /// Notes the time since the last lap.
    pub(super) fn lap(&mut self, step: &str) {
        let took = std::mem::replace(&mut self.lap_started, Instant::now()).elapsed();
        self.say(|| format!("{:7.1} ms  {step}", took.as_secs_f64() * 1e3));
    }
}
