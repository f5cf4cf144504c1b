//! What `profile` counts by.

use std::ops::Range;

use anyhow::Result;

use crate::map::{Address, Document, Mark};
use crate::query::lookup::Ranges;
use crate::query::module::Module;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    Function,
    Block,
    /// Each copy of a marked range. A sample counts for every range that holds it
    Range,
    /// Each mark's instruction, with the mark's value and note
    Mark,
}

/// What one row is about.
pub struct Group<'a> {
    /// For a block, its function's.
    pub name: &'a [u8],
    /// From the start of what the name stands for.
    pub offset: u64,
    pub extent: Range<Address>,
    pub mark: Option<&'a Mark>,
}

/// The groups of one module.
pub struct Groups {
    by: Grouping,
    ranges: Ranges,
    /// A mark with no instruction has the size 0, but so has every mark on a CPU that ldmark cannot decode.
    marks_have_sizes: bool,
}

impl Groups {
    pub fn new(by: Grouping, module: &Module) -> Groups {
        let marks_have_sizes = module.map.live_marks().iter().any(|mark| mark.size > 0);
        Groups { by, ranges: Ranges::of(&module.map), marks_have_sizes }
    }

    /// Those that hold `address`.
    pub fn at<'a>(&self, module: &'a Module, address: Address) -> Result<Vec<Group<'a>>> {
        /// No instruction is longer.
        const LONGEST: u64 = 16;
        let map = &module.map;
        let mut groups = Vec::new();
        match self.by {
            Grouping::Function => {
                let functions = module.functions()?;
                if let Some(function) = functions.function_at(address) {
                    let extent = function.address..function.address + function.size;
                    groups.push(Group { name: functions.bytes(function.name), offset: 0, extent, mark: None });
                }
            }
            Grouping::Block => {
                if let Some(block) = map.block_at(address) {
                    let functions = module.functions()?;
                    let function = functions.function_at(block.address);
                    groups.push(Group {
                        name: function.map_or(b"", |function| functions.bytes(function.name)),
                        offset: function.map_or(0, |function| block.address.since(function.address)),
                        extent: block.address..block.address + block.size.into(),
                        mark: None,
                    });
                }
            }
            Grouping::Range => {
                let starting_here = map.marks_in(address..address + 1).iter().filter(|mark| mark.has(Mark::HAS_END));
                let marks = self.ranges.around(map, address).into_iter().chain(starting_here);
                groups.extend(marks.map(|mark| self.of_mark(map, mark)));
            }
            Grouping::Mark => {
                let near = map.marks_in(Address(address.0.saturating_sub(LONGEST))..address + 1);
                groups.extend(near.iter().map(|mark| self.of_mark(map, mark)));
            }
        }
        groups.retain(|group| group.extent.contains(&address));
        Ok(groups)
    }

    /// In the order of their addresses: all the marks, or else at least the groups that hold one of `addresses`.
    pub fn all<'a>(&self, module: &'a Module, mut addresses: Vec<Address>) -> Result<Vec<Group<'a>>> {
        let map = &module.map;
        if matches!(self.by, Grouping::Range | Grouping::Mark) {
            let marks = map.live_marks().iter().filter(|mark| self.by == Grouping::Mark || mark.has(Mark::HAS_END));
            return Ok(marks.map(|mark| self.of_mark(map, mark)).collect());
        }
        addresses.sort_unstable();
        let mut groups: Vec<Group> = Vec::new();
        for address in addresses {
            if !groups.last().is_some_and(|last| last.extent.contains(&address)) {
                groups.extend(self.at(module, address)?);
            }
        }
        Ok(groups)
    }

    fn of_mark<'a>(&self, map: &'a Document, mark: &'a Mark) -> Group<'a> {
        let end = match self.by {
            Grouping::Range => mark.end,
            _ if self.marks_have_sizes => mark.address + mark.size.into(),
            _ => mark.address + 1,
        };
        Group { name: map.bytes(mark.name), offset: 0, extent: mark.address..end, mark: Some(mark) }
    }
}
