//! From a name to its addresses, and from an address to what is there.

use super::loading::sections_named;
use super::names::demangled_path;
use super::readings::{NameAndOffset, hexadecimal};
use super::{Pattern, Places, functions_matching};
use crate::map::{Address, Block, Call, Document, Function, Mark, Placed};

#[derive(Clone, Copy)]
pub enum Found<'a> {
    Mark(&'a Mark),
    /// A range that starts earlier, and holds the address.
    Range(&'a Mark),
    /// The nearest mark before the address, in its function.
    After(&'a Mark),
    Function(&'a Function),
    Block(&'a Block),
    Section(&'a Placed),
    Call(&'a Call),
    /// The call that returns to the address.
    Return(&'a Call),
}

#[derive(Clone, Copy)]
pub struct Answer<'a> {
    /// The link-time address that the record answers with. Only a mark that is not live has none.
    pub address: Option<Address>,
    pub found: Found<'a>,
}

/// The live ones first.
pub fn marks_matching<'a>(map: &'a Document, pattern: &Pattern) -> Vec<&'a Mark> {
    let mut marks: Vec<&Mark> = Vec::new();
    let mut unindexed = &map.marks[..];
    if let Some(name) = pattern.literal() {
        marks.extend(map.marks_named(name.as_bytes()));
        unindexed = &unindexed[map.live_marks().len()..];
    }
    marks.extend(unindexed.iter().filter(|mark| pattern.matches(map.bytes(mark.name))));
    marks
}

pub fn by_name<'a>(map: &'a Document, pattern: &Pattern) -> Vec<Answer<'a>> {
    let mut answers = Vec::new();
    for mark in marks_matching(map, pattern) {
        answers.push(Answer { address: mark.is_live().then_some(mark.address), found: Found::Mark(mark) });
    }
    for function in functions_matching(map, std::slice::from_ref(pattern)) {
        answers.push(Answer { address: Some(function.address), found: Found::Function(function) });
    }
    answers
}

/// The addresses that `name+offset` may mean.
pub fn by_offset(map: &Document, wanted: NameAndOffset) -> Vec<Address> {
    let mut functions = functions_matching(map, &[Pattern::exactly(wanted.name)]);
    // A call that never returns may be the last instruction, and then its return address is the function's end.
    functions.retain(|function| wanted.offset <= function.size);
    if let Some(size) = wanted.size {
        let best = functions.iter().map(|function| function.size).filter(|own| *own <= size).max();
        functions.retain(|function| Some(function.size) == best);
    }
    let mut starts: Vec<Address> = functions.iter().map(|function| function.address).collect();
    starts.extend(map.marks_named(wanted.name.as_bytes()).map(|mark| mark.address));
    if !Places::of(map).are_linked() {
        let sections = sections_named(map, wanted.name);
        starts.extend(sections.filter(|section| wanted.offset < section.size).map(|section| section.address));
    }
    starts.sort_unstable();
    starts.dedup();
    starts.into_iter().map(|start| start + wanted.offset).collect()
}

/// The names that could be taken for an address, such as `add`.
pub fn hexadecimal_names(map: &Document) -> Vec<String> {
    let mut names = Vec::new();
    for mark in map.marks.iter() {
        names.push(map.string(mark.name));
    }
    for function in map.functions.iter() {
        let symbol = map.bytes(function.name);
        // Only a function outside any namespace can have such a name, and those are few enough to demangle.
        let is_plain_cxx = matches!(symbol, [b'_', b'Z', b'0'..=b'9' | b'L', ..]);
        names.push(if is_plain_cxx { demangled_path(symbol) } else { map.string(function.name) });
    }
    names.into_iter().filter(|name| hexadecimal(name).is_some()).map(String::from).collect()
}

/// The marks at `address`, the ranges that hold it, and the nearest mark before it in the function that starts at
/// `function`. `ranges` are the indices of the marks that have an end.
pub fn marks_around<'a>(
    map: &'a Document,
    ranges: &[usize],
    address: Address,
    function: Option<Address>,
) -> Vec<Found<'a>> {
    let here = map.marks_in(address..address + 1);
    let mut found: Vec<Found> = here.iter().map(Found::Mark).collect();
    let earlier_ranges = ranges.iter().map(|index| &map.marks[*index]).take_while(|range| range.address < address);
    found.extend(earlier_ranges.filter(|range| address < range.end).map(Found::Range));
    if here.is_empty()
        && let Some(start) = function
        && let Some(nearest) = map.marks_in(start..address).last()
        && !(nearest.has(Mark::HAS_END) && address < nearest.end)
    {
        found.push(Found::After(nearest));
    }
    found
}

/// What the tables say about `address`, but for its function.
pub fn in_tables<'a>(map: &'a Document, address: Address) -> Vec<Found<'a>> {
    let mut found = Vec::new();
    found.extend(map.block_at(address).map(Found::Block));
    // A compact table has no names for its sections.
    found.extend(map.section_at(address).filter(|section| !map.bytes(section.object).is_empty()).map(Found::Section));
    found.extend(map.calls_in(address..address + 1).iter().map(Found::Call));
    found.extend(map.call_returning_to(address).map(Found::Return));
    found
}
