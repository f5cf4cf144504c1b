//! Finds a map's functions, marks and sections by name, for a command that may be asked one name or a million.
//!
//! One search of all the functions is quick, since most symbols need not be demangled for it. An index has to demangle
//! them all, and so is built only once the searches have cost about as much.

use std::cell::{Cell, OnceCell};
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use rayon::prelude::*;

use super::names::{demangled, demangled_path};
use super::{Pattern, functions_matching};
use crate::map::{Document, Function, Mark, Placed, Text};

const SEARCHES_BEFORE_AN_INDEX: usize = 64;

/// Every method must be given the same map.
#[derive(Default)]
pub struct NameIndex {
    searches: Cell<usize>,
    functions: OnceCell<(Vec<(usize, Text)>, Hashes)>,
    /// The map indexes the live ones itself.
    other_marks: OnceCell<Hashes>,
    sections: OnceCell<Hashes>,
}

impl NameIndex {
    /// By address.
    pub fn functions<'a>(&self, map: &'a Document, pattern: &Pattern) -> Vec<&'a Function> {
        self.searches.set(self.searches.get() + 1);
        let name = match pattern.literal() {
            Some(name) if self.searches.get() > SEARCHES_BEFORE_AN_INDEX => name,
            _ => return functions_matching(map, std::slice::from_ref(pattern)),
        };
        let (names, hashes) = self.functions.get_or_init(|| {
            let names = function_names(map);
            let hashes = Hashes::of(&names, |(_, name)| spellings(map.bytes(*name)).into_iter().flatten().collect());
            (names, hashes)
        });
        let named = hashes.find(names, name).filter(|(_, name)| pattern.matches_symbol(map.bytes(*name)));
        let mut indices: Vec<usize> = named.map(|(index, _)| *index).collect();
        indices.dedup();
        indices.into_iter().map(|index| &map.functions[index]).collect()
    }

    /// The live ones first.
    pub fn marks<'a>(&self, map: &'a Document, pattern: &Pattern) -> Vec<&'a Mark> {
        let is_match = |mark: &&Mark| pattern.matches(map.bytes(mark.name));
        let Some(name) = pattern.literal() else { return map.marks.iter().filter(is_match).collect() };
        let others = &map.marks[map.live_marks().len()..];
        let hashes = self.other_marks.get_or_init(|| Hashes::of(others, |mark| vec![hash(map.bytes(mark.name))]));
        map.marks_named(name.as_bytes()).chain(hashes.find(others, name).filter(is_match)).collect()
    }

    pub fn sections<'a>(&self, map: &'a Document, name: &str) -> Vec<&'a Placed> {
        let hashes =
            self.sections.get_or_init(|| Hashes::of(&map.sections, |section| vec![hash(map.bytes(section.section))]));
        hashes.find(&map.sections, name).filter(|section| map.bytes(section.section) == name.as_bytes()).collect()
    }
}

/// Every name, with the place of its function.
fn function_names(map: &Document) -> Vec<(usize, Text)> {
    let mut names = Vec::with_capacity(map.functions.len() + map.aliases.len());
    for (index, function) in map.functions.iter().enumerate() {
        names.push((index, function.name));
        names.extend(map.aliases_of(function).iter().map(|alias| (index, alias.name)));
    }
    names
}

/// The hash of each name with the place of its record, sorted.
struct Hashes(Vec<(u64, usize)>);

impl Hashes {
    fn of<T: Sync>(records: &[T], hashes_of: impl Fn(&T) -> Vec<u64> + Sync) -> Hashes {
        let numbered = records.par_iter().enumerate();
        let mut all: Vec<_> = numbered
            .flat_map_iter(|(index, record)| hashes_of(record).into_iter().map(move |hash| (hash, index)))
            .collect();
        all.par_sort_unstable();
        all.dedup();
        Hashes(all)
    }

    /// The records that may have the name, in order.
    fn find<'a, T>(&self, records: &'a [T], name: &str) -> impl Iterator<Item = &'a T> {
        let wanted = hash(name.as_bytes());
        let later = self.0[self.0.partition_point(|(hash, _)| *hash < wanted)..].iter();
        later.take_while(move |(hash, _)| *hash == wanted).map(|(_, index)| &records[*index])
    }
}

fn hash(name: &[u8]) -> u64 {
    FixedState::default().hash_one(name)
}

/// The hashes of the ways in which a person may write a symbol.
fn spellings(symbol: &[u8]) -> [Option<u64>; 3] {
    let may_be_mangled = symbol.starts_with(b"_");
    let [full, path] = [demangled, demangled_path].map(|spell| may_be_mangled.then(|| hash(spell(symbol).as_bytes())));
    [Some(hash(symbol)), full, path]
}
