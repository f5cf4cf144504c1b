//! From a name to its addresses, and from an address to what is there.

use super::{Pattern, functions_matching};
use crate::map::{Address, Block, Call, Document, Function, Mark, Placed};

#[derive(Clone, Copy)]
pub enum Found<'a> {
    Mark(&'a Mark),
    Function(&'a Function),
    Block(&'a Block),
    Section(&'a Placed),
    Call(&'a Call),
    /// The call that returns to the address.
    Return(&'a Call),
}

pub struct Answer<'a> {
    /// The link-time address that the record answers with. Only a mark that is not live has none.
    pub address: Option<Address>,
    pub found: Found<'a>,
}

pub fn by_name<'a>(map: &'a Document, pattern: &Pattern) -> Vec<Answer<'a>> {
    let mut marks: Vec<&Mark> = Vec::new();
    let mut unindexed = &map.marks[..];
    if let Some(name) = pattern.literal() {
        marks.extend(map.marks_named(name.as_bytes()));
        unindexed = &unindexed[map.live_marks().len()..];
    }
    marks.extend(unindexed.iter().filter(|mark| pattern.matches(map.bytes(mark.name))));

    let mut answers = Vec::new();
    for mark in marks {
        answers.push(Answer { address: mark.is_live().then_some(mark.address), found: Found::Mark(mark) });
    }
    for function in functions_matching(map, std::slice::from_ref(pattern)) {
        answers.push(Answer { address: Some(function.address), found: Found::Function(function) });
    }
    answers
}

pub fn by_address<'a>(map: &'a Document, address: Address) -> Vec<Answer<'a>> {
    let here = address..address + 1;
    let mut found: Vec<Found> = map.marks_in(here.clone()).iter().map(Found::Mark).collect();
    found.extend(map.function_at(address).map(Found::Function));
    found.extend(map.block_at(address).map(Found::Block));
    found.extend(map.section_at(address).map(Found::Section));
    found.extend(map.calls_in(here).iter().map(Found::Call));
    found.extend(map.call_returning_to(address).map(Found::Return));
    found.into_iter().map(|found| Answer { address: Some(address), found }).collect()
}
