//! One section of a linked file's code, with its functions.

use std::ops::Range;

use crate::arch::{Code, Contents};
use crate::code::sorted::{addresses_within, within};
use crate::code::sources::{FunctionBounds, Position, Region};
use crate::format::{Address, SectionIndex, SymbolIndex};
use crate::inputs::Standing;

/// A section is cut into regions of about this size, each a fair share of work for one thread.
const REGION_SIZE: u64 = 32 << 10;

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
    pub fn regions(&self) -> Vec<Region<'a>> {
        let mut regions = Vec::new();
        let Range { mut start, end } = self.code.range();
        // Whatever has no function symbol stays with the function before it, whose code may tell what it is.
        for function in self.functions.iter().filter(|function| function.standing == Standing::Function) {
            if function.range.start.since(start) >= REGION_SIZE {
                regions.push(Region { next: Some(function.range.start), ..self.region(start..function.range.start) });
                start = function.range.start;
            }
        }
        regions.push(self.region(start..end));
        regions
    }

    fn region(&self, range: Range<Address>) -> Region<'a> {
        let mapping = self.mapping.as_ref().map(|mapping| {
            let first = mapping.partition_point(|(address, _)| *address <= range.start).saturating_sub(1);
            mapping[first..].iter().copied().take_while(|(address, _)| *address < range.end).collect()
        });
        Region {
            section: self.index,
            position: Position::At(range.start),
            code: self.code.slice(&range),
            functions: within(&self.functions, &range, |function| function.range.start).to_vec(),
            mapping,
            data_symbols: within(&self.data_symbols, &range, |data| data.start).to_vec(),
            inner_labels: addresses_within(&self.inner_labels, &range).to_vec(),
            relocs: Vec::new(),
            next: None,
        }
    }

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
