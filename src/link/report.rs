//! What a link has to tell the user.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Instant;

use super::effects::Setting;

/// What one link found.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub has_map: bool,
    pub live: usize,
    pub discarded: usize,
    pub unresolved: usize,
}

/// How far a link got, for `ldmark run` to add up.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    /// It wrote no linked file.
    #[default]
    NoProgram,
    /// `-r`
    Partial,
    /// The `only` option left it alone.
    Excluded,
    Examined(Tally),
    Failed,
}

pub struct Report {
    pub lines: Vec<String>,
    /// Absent if the linker was only asked a question.
    pub output: Option<PathBuf>,
    pub outcome: Outcome,
    pub warnings: usize,
    /// The settings that this link was given, and those of them that did something.
    pub settings: Vec<Setting>,
    pub effective_settings: Vec<Setting>,
    /// What the linker wrote to stdout, where that was held back until the last link.
    pub held_stdout: Vec<u8>,
    pub(super) is_verbose: bool,
    lap_started: Instant,
}

impl Default for Report {
    fn default() -> Report {
        Report {
            lines: Vec::new(),
            output: None,
            outcome: Outcome::default(),
            warnings: 0,
            settings: Vec::new(),
            effective_settings: Vec::new(),
            held_stdout: Vec::new(),
            is_verbose: false,
            lap_started: Instant::now(),
        }
    }
}

impl Report {
    /// A warning about the output.
    pub(super) fn warn(&mut self, message: impl Display) {
        self.lines.push(format!("warning: {}: {message}", self.output.clone().unwrap_or_default().display()));
        self.warnings += 1;
    }

    pub(super) fn note_effects(&mut self, has_effect: impl Fn(&Setting) -> bool) {
        self.effective_settings.extend(self.settings.iter().filter(|setting| has_effect(setting)).cloned());
    }

    /// A line for `verbose`.
    pub(super) fn say(&mut self, message: impl Display) {
        if self.is_verbose {
            self.lines.push(message.to_string());
        }
    }

    /// Notes the time since the last lap.
    pub(super) fn lap(&mut self, step: &str) {
        let took = std::mem::replace(&mut self.lap_started, Instant::now()).elapsed();
        self.say(format_args!("{:7.1} ms  {step}", took.as_secs_f64() * 1e3));
    }
}
