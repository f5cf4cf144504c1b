//! Counts the links and the verdicts on their marks.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::attempt::Attempt;

#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub links: usize,
    pub second_links: usize,
    pub live: usize,
    pub discarded: usize,
    pub unresolved: usize,
    pub wrong: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Toolchain(String),
    Kind(String),
    Total,
}

static TALLIES: Mutex<BTreeMap<Group, Tally>> = Mutex::new(BTreeMap::new());

pub fn record(attempt: &Attempt, has_few_marks: bool, tally: Tally) {
    let Attempt { linker, kind, .. } = attempt;
    let marks = if has_few_marks { "few marks" } else { "many marks" };
    let mut tallies = TALLIES.lock().unwrap();
    for group in [Group::Toolchain(linker.clone()), Group::Kind(format!("{marks}, {kind}")), Group::Total] {
        let sum = tallies.entry(group).or_default();
        sum.links += tally.links;
        sum.second_links += tally.second_links;
        sum.live += tally.live;
        sum.discarded += tally.discarded;
        sum.unresolved += tally.unresolved;
        sum.wrong += tally.wrong;
    }
}

/// Prints a row for each toolchain and each kind of link, and returns the sum.
pub fn print() -> Tally {
    let tallies = TALLIES.lock().unwrap();
    for (group, Tally { links, second_links, live, discarded, unresolved, wrong }) in tallies.iter() {
        let title = match group {
            Group::Toolchain(name) | Group::Kind(name) => name,
            Group::Total => "total",
        };
        print!("{title:29}{links:6} links{second_links:6} twice");
        println!("{live:8} live{discarded:8} discarded{unresolved:5} unresolved{wrong:5} wrong");
    }
    tallies.get(&Group::Total).copied().unwrap_or_default()
}
