//! The model of one region, and the order in which it is worked out.

use std::ops::{Deref, Range};

use rayon::prelude::*;

use super::jumps::{self, IndirectJump, JumpTable, Jumps, TableShape};
use crate::arch::{Code, Flow, Instruction};
use crate::code::decode::{Disassembly, Findings, disassemble};
use crate::code::sorted::{addresses_within, range_over};
use crate::code::sources::{FunctionBounds, Region, Source, TableExtent};
use crate::format::Address;

/// Most regions are one small function, too little for a task.
const REGIONS_PER_TASK: usize = 32;

type FunctionFilter = fn(&Disassembly, &FunctionBounds) -> bool;

pub struct Model<'a> {
    disassembly: Disassembly<'a>,
    pub(super) jumps: Jumps,
    /// Where jumps from one function to another lead in this region, sorted.
    pub(super) entered: Vec<Address>,
}

impl<'a> Deref for Model<'a> {
    type Target = Disassembly<'a>;

    fn deref(&self) -> &Disassembly<'a> {
        &self.disassembly
    }
}

/// Where direct jumps lead from one function to another, sorted. A cold part may enter its function behind a range check.
#[derive(Default)]
pub struct SideEntries(Vec<Address>);

impl SideEntries {
    /// Decodes the `regions`, and keeps nothing else of them.
    pub fn of<'a>(source: &'a dyn Source, regions: impl ParallelIterator<Item = Region<'a>>) -> SideEntries {
        let exits = regions.flat_map_iter(|region| disassemble(source, region, &Findings::default()).direct_exits());
        let mut exits: Vec<Address> = exits.collect();
        exits.par_sort_unstable();
        exits.dedup();
        SideEntries(exits)
    }
}

impl Disassembly<'_> {
    /// Where direct jumps lead out of their functions.
    fn direct_exits(&self) -> Vec<Address> {
        let mut exits = Vec::new();
        for function in &self.functions {
            for instruction in self.instructions.notable_in(&function.range) {
                if let (Flow::Jump, Some(target)) = (instruction.flow, instruction.target())
                    && !function.range.contains(&target)
                {
                    exits.push(target);
                    // The jump may go through a thunk.
                    exits.extend(self.destination(instruction).and_then(|destination| destination.address));
                }
            }
        }
        exits
    }
}

impl<'a> Model<'a> {
    /// Enough for a listing and for references. Blocks need [`Model::together`].
    pub fn alone(source: &'a dyn Source, region: Region<'a>, side_entries: &SideEntries) -> Model<'a> {
        let mut model = Model::new(source, region, |_, _| true);
        model.allow_for_side_entries(&side_entries.0);
        model
    }

    /// Enough for calls, which spares tracing most switches.
    pub fn for_calls(source: &'a dyn Source, region: Region<'a>) -> Model<'a> {
        Model::new(source, region, jumps::matter_to_calls)
    }

    fn new(source: &'a dyn Source, region: Region<'a>, is_traced: FunctionFilter) -> Model<'a> {
        let mut findings = Findings::default();
        let mut model = Model::with_jumps(disassemble(source, region, &findings), is_traced);
        // A table may turn out to lie in what was taken for code, or to lead to code that was taken for data, and that
        // code may have another table. This ends because each round adds an address of the region to the findings.
        while model.add_findings(&mut findings) {
            model = Model::with_jumps(disassemble(source, model.disassembly.region, &findings), is_traced);
        }
        model
    }

    /// The models of regions that may jump into each other, and whose jump tables may be neighbours.
    pub fn together(source: &'a dyn Source, regions: Vec<Region<'a>>) -> Vec<Model<'a>> {
        let regions = regions.into_par_iter().with_min_len(REGIONS_PER_TASK);
        let (mut models, exits): (Vec<Model>, Vec<Vec<Address>>) = regions
            .map(|region| {
                let model = Model::new(source, region, |_, _| true);
                // Now its instructions are still in the cache.
                let exits = model.direct_exits();
                (model, exits)
            })
            .unzip();

        let mut entered = exits.concat();
        entered.sort_unstable();
        entered.dedup();
        models.par_iter_mut().with_min_len(REGIONS_PER_TASK).for_each(|model| model.allow_for_side_entries(&entered));

        let mut shapes: Vec<TableShape> = models.iter().flat_map(Model::jump_tables).map(|table| table.shape).collect();
        shapes.sort_by_key(|shape| shape.address);
        for table in models.iter_mut().flat_map(|model| model.jumps.tables_mut()) {
            table.end_before(&shapes);
        }

        for model in &models {
            let whole = model.region.code.range();
            entered.extend(model.jumps.all_targets().filter(|target| !whole.contains(target)));
        }
        entered.sort_unstable();
        entered.dedup();
        for model in &mut models {
            model.entered = addresses_within(&entered, &model.region.code.range()).to_vec();
        }
        models
    }

    /// For a CPU that we cannot decode. `decode` appends the instructions that another program found.
    pub fn borrowed(
        source: &'a dyn Source,
        region: Region<'a>,
        decode: impl Fn(Code, &mut Vec<Instruction>),
    ) -> Model<'a> {
        Model::with_jumps(Disassembly::borrowed(source, region, decode), |_, _| true)
    }

    fn with_jumps(disassembly: Disassembly<'a>, is_traced: FunctionFilter) -> Model<'a> {
        let mut jumps = Jumps::default();
        for function in disassembly.functions.iter().filter(|function| is_traced(&disassembly, function)) {
            jumps::find(&disassembly, function, &[], &mut jumps);
        }
        Model { disassembly, jumps, entered: Vec::new() }
    }

    /// A cold part may jump back in behind a range check, with an index that the check never saw. So the jumps are traced
    /// again if a function that has a table or a label is entered from the side.
    fn allow_for_side_entries(&mut self, entered: &[Address]) {
        let mut side_entries = Vec::new();
        for function in self.functions.iter().filter(|function| !function.range.is_empty()) {
            let own = addresses_within(entered, &(function.range.start + 1..function.range.end));
            if !own.is_empty() && self.jumps.targets_from(&function.range).next().is_some() {
                side_entries.extend(own);
            }
        }
        if side_entries.is_empty() {
            return;
        }
        self.jumps = Jumps::default();
        for function in &self.disassembly.functions {
            jumps::find(&self.disassembly, function, &side_entries, &mut self.jumps);
        }
    }

    /// Notes the tables that were taken for code, and the targets that were not. Returns whether any is new.
    fn add_findings(&self, findings: &mut Findings) -> bool {
        if self.region.mapping.is_some() {
            return false;
        }
        let whole = self.region.code.range();
        let known = findings.tables.len() + findings.targets.len();
        for table in self.jump_tables().map(JumpTable::range) {
            if whole.contains(&table.start)
                && range_over(&self.data, table.start).is_none_or(|data| data.end < table.end)
            {
                findings.tables.push(table);
            }
        }
        for target in self.jumps.all_targets() {
            if whole.contains(&target) && self.instructions.size_at(target).is_none() {
                findings.targets.push(target);
            }
        }
        findings.tables.sort_by_key(|table| table.start);
        findings.tables.dedup_by_key(|table| table.start);
        findings.targets.sort_unstable();
        findings.targets.dedup();
        findings.tables.len() + findings.targets.len() > known
    }

    pub fn jump_tables(&self) -> impl Iterator<Item = &JumpTable> {
        self.jumps.tables()
    }

    /// Sorted by address.
    pub fn all_jump_tables(models: &[Model]) -> Vec<TableExtent> {
        let mut extents = Vec::new();
        for table in models.iter().flat_map(Model::jump_tables) {
            extents.push(TableExtent { range: table.range(), base: Address(table.shape.base) });
        }
        extents.sort_by_key(|extent| (extent.range.start, extent.range.end));
        extents
    }

    /// Where the indirect jumps in `range` may go, in no order.
    pub fn indirect_targets_from(&self, range: &Range<Address>) -> impl Iterator<Item = Address> {
        self.jumps.targets_from(range)
    }

    pub fn indirect_jump(&self, address: Address) -> Option<IndirectJump<'_>> {
        self.jumps.at(address)
    }
}
