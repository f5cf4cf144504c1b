//! Which marks differ between two builds.
//!
//! A mark is known by its name, value and note. It may have many copies, and no copy has a name of its own. Take a mark
//! that was inlined into `f` and `g`, and is now in `g` and `h`. Pairing the copies in order would report two moves.
//! So copies are paired in rounds, each of which asks for less than the one before: first `g` finds `g`, and only then
//! is what is left of the old build paired with what is left of the new.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::map::{Address, MarkView};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Removed,
    /// Its address or its end
    Moved,
    /// It went from live to discarded, say
    Status,
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Change::Added => "added",
            Change::Removed => "removed",
            Change::Moved => "moved",
            Change::Status => "status",
        }
    }
}

/// One copy of a mark, as it is in each build that has it.
pub struct Difference<'a> {
    pub change: Change,
    /// The new copy, or the old one if it was removed.
    pub mark: &'a MarkView<'a>,
    pub old: Option<&'a MarkView<'a>>,
    pub new: Option<&'a MarkView<'a>>,
}

/// What two copies must have in common, besides being of one mark.
#[derive(Clone, Copy)]
enum Likeness {
    FunctionAndAddress,
    FunctionAndSource,
    Function,
    Source,
    Nothing,
}

const ROUNDS: [Likeness; 5] = [
    Likeness::FunctionAndAddress,
    Likeness::FunctionAndSource,
    Likeness::Function,
    Likeness::Source,
    Likeness::Nothing,
];

#[derive(PartialEq, Eq, Hash)]
struct PairingKey<'a> {
    name: &'a str,
    value: Option<u64>,
    note: Option<&'a str>,
    function: Option<&'a str>,
    source: Option<&'a str>,
    address: Option<Address>,
}

impl Likeness {
    fn key<'a>(self, mark: &'a MarkView) -> PairingKey<'a> {
        let any_copy = PairingKey {
            name: &mark.name,
            value: mark.value,
            note: mark.note.as_deref(),
            function: None,
            source: None,
            address: None,
        };
        let function = mark.function.as_deref();
        let source = mark.source.as_deref();
        match self {
            Likeness::FunctionAndAddress => PairingKey { function, address: mark.address, ..any_copy },
            Likeness::FunctionAndSource => PairingKey { function, source, ..any_copy },
            Likeness::Function => PairingKey { function, ..any_copy },
            Likeness::Source => PairingKey { source, ..any_copy },
            Likeness::Nothing => any_copy,
        }
    }
}

/// The differences, by name and then by address.
pub fn compare<'a>(old: &'a [MarkView<'a>], new: &'a [MarkView<'a>]) -> Vec<Difference<'a>> {
    let mut old: Vec<&MarkView> = old.iter().collect();
    let mut new: Vec<&MarkView> = new.iter().collect();
    let mut differences = Vec::new();
    for likeness in ROUNDS {
        for (before, after) in take_pairs(&mut old, &mut new, likeness) {
            if let Some(change) = change_between(before, after) {
                differences.push(Difference { change, mark: after, old: Some(before), new: Some(after) });
            }
        }
    }
    for mark in old {
        differences.push(Difference { change: Change::Removed, mark, old: Some(mark), new: None });
    }
    for mark in new {
        differences.push(Difference { change: Change::Added, mark, old: None, new: Some(mark) });
    }
    differences.sort_by_key(|difference| (&difference.mark.name, difference.mark.address));
    differences
}

/// Takes the copies that are alike out of both lists. Where several are, they pair in the lists' order.
fn take_pairs<'a>(
    old: &mut Vec<&'a MarkView<'a>>,
    new: &mut Vec<&'a MarkView<'a>>,
    likeness: Likeness,
) -> Vec<(&'a MarkView<'a>, &'a MarkView<'a>)> {
    let mut waiting: HashMap<PairingKey, VecDeque<usize>> = HashMap::default();
    for (position, mark) in old.iter().enumerate() {
        waiting.entry(likeness.key(mark)).or_default().push_back(position);
    }
    let mut unpaired_old: Vec<Option<&MarkView>> = old.iter().copied().map(Some).collect();
    let mut unpaired_new = Vec::new();
    let mut pairs = Vec::new();
    for &mark in new.iter() {
        match waiting.get_mut(&likeness.key(mark)).and_then(VecDeque::pop_front) {
            Some(position) => {
                pairs.push((old[position], mark));
                unpaired_old[position] = None;
            }
            None => unpaired_new.push(mark),
        }
    }
    *old = unpaired_old.into_iter().flatten().collect();
    *new = unpaired_new;
    pairs
}

fn change_between(old: &MarkView, new: &MarkView) -> Option<Change> {
    if old.status != new.status {
        Some(Change::Status)
    } else if old.address != new.address || old.end != new.end {
        Some(Change::Moved)
    } else {
        None
    }
}
