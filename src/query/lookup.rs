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

/// A record, and the link-time address that it answers with. Only a mark that is not live has none.
pub type Answer<'a> = (Option<Address>, Found<'a>);

pub fn by_name<'a>(map: &'a Document, pattern: &Pattern) -> Vec<Answer<'a>> {
    let (live, others) = map.marks.split_at(map.live_marks().len());
    let matches = |mark: &&Mark| pattern.matches(map.bytes(mark.name));
    let live: Vec<_> = match pattern.literal() {
        Some(name) => map.marks_named(name.as_bytes()).collect(),
        None => live.iter().filter(matches).collect(),
    };
    let functions = functions_matching(map, std::slice::from_ref(pattern));
    (live.into_iter().map(|mark| (Some(mark.address), Found::Mark(mark))))
        .chain(others.iter().filter(matches).map(|mark| (None, Found::Mark(mark))))
        .chain(functions.into_iter().map(|function| (Some(function.address), Found::Function(function))))
        .collect()
}

pub fn by_address<'a>(map: &'a Document, address: Address) -> Vec<Answer<'a>> {
    let here = address..address + 1;
    (map.marks_in(here.clone()).iter().map(Found::Mark))
        .chain(map.function_at(address).map(Found::Function))
        .chain(map.block_at(address).map(Found::Block))
        .chain(map.section_at(address).map(Found::Section))
        .chain(map.calls_in(here).iter().map(Found::Call))
        .chain(map.call_returning_to(address).map(Found::Return))
        .map(|found| (Some(address), found))
        .collect()
}
