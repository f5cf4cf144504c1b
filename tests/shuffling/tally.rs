//! Counts the programs, and how much of their code moved.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::link::Link;

#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub programs: u64,
    /// They did not link or run even without ldmark, and are not among the programs.
    pub unusable: u64,
    pub refused: u64,
    /// These three are of the programs that were not refused.
    pub bytes: u64,
    pub pinned_bytes: u64,
    pub moved_bytes: u64,
}

impl Tally {
    pub fn refused_share(&self) -> f64 {
        self.refused as f64 / self.programs.max(1) as f64
    }

    pub fn pinned_share(&self) -> f64 {
        self.pinned_bytes as f64 / self.bytes.max(1) as f64
    }

    pub fn moved_share(&self) -> f64 {
        self.moved_bytes as f64 / self.bytes.max(1) as f64
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Toolchain(String),
    Kind(String),
    Total,
}

static TALLIES: Mutex<BTreeMap<Group, Tally>> = Mutex::new(BTreeMap::new());

pub fn record(link: &Link, tally: Tally) {
    let mut tallies = TALLIES.lock().unwrap();
    for group in [Group::Toolchain(link.tools.to_string()), Group::Kind(link.kind_name()), Group::Total] {
        let sum = tallies.entry(group).or_default();
        sum.programs += tally.programs;
        sum.unusable += tally.unusable;
        sum.refused += tally.refused;
        sum.bytes += tally.bytes;
        sum.pinned_bytes += tally.pinned_bytes;
        sum.moved_bytes += tally.moved_bytes;
    }
}

/// Prints a row for each toolchain and each kind of link, and returns the total.
pub fn print() -> Tally {
    let tallies = TALLIES.lock().unwrap();
    for (group, tally) in tallies.iter() {
        let title = match group {
            Group::Toolchain(name) | Group::Kind(name) => name,
            Group::Total => "total",
        };
        let Tally { programs, unusable, refused, .. } = tally;
        print!("{title:24}{programs:6} programs{unusable:4} unusable{refused:4} refused");
        println!("{:6.1}% pinned{:6.1}% moved", 100.0 * tally.pinned_share(), 100.0 * tally.moved_share());
    }
    tallies.get(&Group::Total).copied().unwrap_or_default()
}
