//! From a name to its addresses, and from an address to what is there.

use super::names::demangled_path;
use super::{NameIndex, Pattern, Places};
use crate::map::{Address, Block, Call, Document, Function, Mark, Placed, readable};
use crate::report::{Symbol, hexadecimal};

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

pub fn by_name<'a>(map: &'a Document, index: &NameIndex, pattern: &Pattern) -> Vec<Answer<'a>> {
    let mut answers = Vec::new();
    for mark in index.marks(map, pattern) {
        answers.push(Answer { address: mark.is_live().then_some(mark.address), found: Found::Mark(mark) });
    }
    for function in index.functions(map, pattern) {
        answers.push(Answer { address: Some(function.address), found: Found::Function(function) });
    }
    answers
}

/// The addresses that `name+offset` may mean.
pub fn by_offset(map: &Document, index: &NameIndex, wanted: Symbol) -> Vec<Address> {
    let Some(offset) = wanted.offset else { return Vec::new() };
    let mut functions = index.functions(map, &Pattern::exactly(wanted.name));
    // A call that never returns may be the last instruction, and then its return address is the function's end.
    functions.retain(|function| offset <= function.size);
    if let Some(size) = wanted.size {
        let best = functions.iter().map(|function| function.size).filter(|own| *own <= size).max();
        functions.retain(|function| Some(function.size) == best);
    }
    let mut starts: Vec<Address> = functions.iter().map(|function| function.address).collect();
    starts.extend(map.marks_named(wanted.name.as_bytes()).map(|mark| mark.address));
    if !Places::of(map).are_linked() {
        let sections = index.sections(map, wanted.name).into_iter();
        starts.extend(sections.filter(|section| offset < section.size).map(|section| section.address));
    }
    starts.sort_unstable();
    starts.dedup();
    starts.into_iter().map(|start| start + offset).collect()
}

/// The names that could be taken for an address, such as `add`.
pub fn hexadecimal_names(map: &Document) -> Vec<String> {
    let mut names = Vec::new();
    for mark in map.marks.iter() {
        names.push(map.string(mark.name));
    }
    for symbol in map.functions.iter().flat_map(|function| map.names_of(function)) {
        // Only a function outside any namespace can have such a name, and those are few enough to demangle.
        let is_plain_cxx = matches!(symbol, [b'_', b'Z', b'0'..=b'9' | b'L', ..]);
        names.push(if is_plain_cxx { demangled_path(symbol) } else { readable(symbol) });
    }
    names.into_iter().filter(|name| hexadecimal(name).is_some()).map(String::from).collect()
}

/// The marks that have an end, as a binary tree in which each node knows how far the ranges below it reach.
pub struct Ranges {
    /// Their places among the map's marks.
    marks: Vec<usize>,
    /// Node `n` has the children `2n` and `2n + 1`. The second half holds the leaves.
    ends: Vec<Address>,
}

impl Ranges {
    pub fn of(map: &Document) -> Ranges {
        let marks: Vec<usize> =
            (0..map.live_marks().len()).filter(|index| map.marks[*index].has(Mark::HAS_END)).collect();
        let leaves = marks.len().next_power_of_two();
        let mut ends = vec![Address(0); 2 * leaves];
        for (end, index) in ends[leaves..].iter_mut().zip(&marks) {
            *end = map.marks[*index].end;
        }
        for node in (1..leaves).rev() {
            ends[node] = ends[2 * node].max(ends[2 * node + 1]);
        }
        Ranges { marks, ends }
    }

    /// Those that start before `address` and end after it, in order.
    pub fn around<'a>(&self, map: &'a Document, address: Address) -> Vec<&'a Mark> {
        let earlier = self.marks.partition_point(|index| map.marks[*index].address < address);
        let mut found = Vec::new();
        let mut pending = vec![(1, 0..self.ends.len() / 2)];
        while let Some((node, leaves)) = pending.pop() {
            if leaves.start >= earlier || self.ends[node] <= address {
                continue;
            }
            if leaves.len() == 1 {
                found.push(&map.marks[self.marks[leaves.start]]);
            } else {
                let middle = leaves.start.midpoint(leaves.end);
                pending.extend([(2 * node + 1, middle..leaves.end), (2 * node, leaves.start..middle)]);
            }
        }
        found
    }
}

/// The marks at `address`, the ranges that hold it, and the nearest mark before it in the function that starts at
/// `function`.
pub fn marks_around<'a>(
    map: &'a Document,
    ranges: &Ranges,
    address: Address,
    function: Option<Address>,
) -> Vec<Found<'a>> {
    let here = map.marks_in(address..address + 1);
    let mut found: Vec<Found> = here.iter().map(Found::Mark).collect();
    found.extend(ranges.around(map, address).into_iter().map(Found::Range));
    if here.is_empty()
        && let Some(start) = function
        && let Some(nearest) = map.marks_in(start..address).last()
        && !(nearest.has(Mark::HAS_END) && address < nearest.end)
    {
        found.push(Found::After(nearest));
    }
    found
}

/// What the tables say about `address`, but for its function. `instruction` is the same, or the call that returns there.
pub fn in_tables<'a>(map: &'a Document, address: Address, instruction: Address) -> Vec<Found<'a>> {
    let mut found = Vec::new();
    found.extend(map.block_at(instruction).map(Found::Block));
    // A compact table has no names for its sections.
    let section = map.section_at(instruction).filter(|section| !map.bytes(section.object).is_empty());
    found.extend(section.map(Found::Section));
    if instruction == address {
        found.extend(map.calls_in(address..address + 1).iter().map(Found::Call));
    }
    found.extend(map.call_returning_to(address).map(Found::Return));
    found
}
