//! One link that is ready to run, for any file format.

use crate::support::Cpu;

pub struct Attempt {
    pub cpu: Cpu,
    /// These two name the rows of the tally.
    pub linker: String,
    pub kind: &'static str,
    /// Through ldmark.
    pub command: String,
    /// The same link, without ldmark or a wrapper.
    pub plain_command: String,
    /// Whether two plain links now and then differ.
    pub varies_by_itself: bool,
    pub output: &'static str,
    /// Units whose machine code the linker is sure to read, so that each of their marks must be listed.
    pub certain_units: Vec<usize>,
}
