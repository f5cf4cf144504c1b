//! One section of a linked file's code, with its functions.

use std::ops::Range;

use crate::arch::{Code, Contents};
use crate::code::sources::FunctionBounds;
use crate::format::{Address, SectionIndex, SymbolIndex};

/// What is declared about one section of code. Each list is sorted.
pub struct CodeSection<'a> {
    pub index: SectionIndex,
    pub code: Code<'a>,
    pub functions: Vec<FunctionBounds<'a>>,
    /// Every symbol, by address.
    pub symbols: Vec<(Address, SymbolIndex)>,
    pub mapping: Option<Vec<(Address, Contents)>>,
    pub data_symbols: Vec<Range<Address>>,
    pub inner_labels: Vec<Address>,
    /// Neither a map nor symbols list all its functions.
    pub is_stripped: bool,
}

impl<'a> CodeSection<'a> {
    pub fn function_at(&self, address: Address) -> Option<&FunctionBounds<'a>> {
        let earlier = self.functions.partition_point(|function| function.range.start <= address);
        self.functions[..earlier].last().filter(|function| address < function.range.end)
    }
}

/// All of `trusted`, and of `others` those that start between them, cut to fit.
pub fn merged<'a>(mut trusted: Vec<FunctionBounds<'a>>, others: Vec<FunctionBounds<'a>>) -> Vec<FunctionBounds<'a>> {
    let count = trusted.len();
    for mut other in others {
        let (earlier, later) =
            trusted[..count].split_at(trusted[..count].partition_point(|one| one.range.start <= other.range.start));
        if earlier.last().is_none_or(|last| last.range.end <= other.range.start && last.range.start < other.range.start)
        {
            other.range.end = later.first().map_or(other.range.end, |next| next.range.start.min(other.range.end));
            trusted.push(other);
        }
    }
    trusted.sort_by_key(|function| function.range.start);
    trusted
}
