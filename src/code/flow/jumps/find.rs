//! Finding the targets of a function's indirect jumps, with a worklist.
//!
//! `tracer` follows a jump's target back along the edges that are known. The targets that it finds are new edges, along
//! which other values may arrive: in an interpreter, the first jump reveals the handlers, and only through them does a
//! handler's own jump reach the instruction that loaded the table's address. So whenever an edge is added, the jumps
//! whose traces passed its target go back on the list.
//!
//! This ends because edges are only ever added. A jump is listed again only when some jump has gained a target, and
//! there are only so many jumps and addresses.

use std::ops::Range;

use foldhash::HashMap;

use super::conclude::{self, Outcome};
use super::jump::Jumps;
use super::labels::address_taken_labels;
use super::reading::{Clues, Reading, is_switch};
use super::table::{JumpTable, TableShape};
use super::trace::KnownTraces;
use super::tracer;
use crate::arch::{Flow, Instruction};
use crate::code::decode::Disassembly;
use crate::code::flow::walker::{FanId, Walker};
use crate::code::sorted::addresses_within;
use crate::code::sources::FunctionBounds;
use crate::format::Address;

/// Whether the targets of the function's indirect jumps can make a difference to its calls. They do if one may be a
/// tail call, or if a table may lie among the code.
pub fn matter_to_calls(code: &Disassembly, function: &FunctionBounds) -> bool {
    let notable = code.instructions.notable_in(&function.range);
    let mut jumps = notable.iter().filter(|instruction| instruction.flow == Flow::IndirectJump).peekable();
    if jumps.peek().is_none() {
        return false;
    }
    let walker = Walker::new(code, function);
    let whole = code.region.code.range();
    !code.is_all_code()
        || !jumps.all(|jump| is_switch(&walker, jump))
        || notable.iter().any(|one| one.flow == Flow::Next && one.operand.is_some_and(|it| whole.contains(&it.target)))
}

/// Appends the function's indirect jumps, in order. Other functions jump to the `side_entries`, which are sorted.
pub fn find(code: &Disassembly, function: &FunctionBounds, side_entries: &[Address], found: &mut Jumps) {
    let notable = code.instructions.notable_in(&function.range).iter();
    let jumps: Vec<Jump> = notable.filter(|one| one.flow == Flow::IndirectJump).map(Jump::new).collect();
    if jumps.is_empty() {
        return;
    }
    let mut worklist: Vec<usize> = (0..jumps.len()).collect();
    let mut search = Search {
        walker: Walker::with_side_entries(code, function, side_entries),
        jumps,
        readings: vec![Reading::default()],
        by_clues: HashMap::default(),
        labels_in_code: code.labels_taken_by_code(function),
        labels: Vec::new(),
    };
    while !worklist.is_empty() {
        search.trace(&worklist);
        search.fit_tables_together();
        let arrivals = search.add_edges();
        worklist = search.traced_through(&arrivals);
    }
    let outcomes = search.jumps.iter().map(|jump| jump.outcome).collect();
    conclude::add_jumps(&search.walker, outcomes, &search.readings, &search.labels, found);
}

struct Jump {
    outcome: Outcome,
    /// The code that its last trace looked at. An edge that leads anywhere else cannot change its values.
    extent: Range<Address>,
    /// Every target that it was ever found to have. Absent while there is none.
    fan: Option<FanId>,
}

impl Jump {
    /// It starts with the first reading, which is empty.
    fn new(instruction: &Instruction) -> Jump {
        let outcome = Outcome { instruction: *instruction, reading: 0, has_lost_its_tables: false };
        Jump { outcome, extent: instruction.address..instruction.end(), fan: None }
    }
}

struct Search<'s> {
    walker: Walker<'s>,
    jumps: Vec<Jump>,
    readings: Vec<Reading>,
    by_clues: HashMap<Clues, usize>,
    labels_in_code: Vec<Address>,
    /// Where a jump through a pointer may lead, sorted.
    labels: Vec<Address>,
}

impl Search<'_> {
    fn trace(&mut self, worklist: &[usize]) {
        let mut known = KnownTraces::default();
        for index in worklist {
            let Jump { outcome, extent, .. } = &mut self.jumps[*index];
            let trace = tracer::of_target(&self.walker, &outcome.instruction, &mut known);
            *extent = trace.extent.clone();
            let clues = Clues::new(&self.walker, &outcome.instruction, trace);
            let reading = *self.by_clues.entry(clues).or_insert_with_key(|clues| {
                self.readings.push(Reading::new(&self.walker, clues));
                self.readings.len() - 1
            });
            // A table that was read past its end gives edges that do not exist, and values that hide the table.
            let has_tables = |reading: usize| !self.readings[reading].targets.tables.is_empty();
            outcome.has_lost_its_tables = has_tables(outcome.reading) && !has_tables(reading);
            if !outcome.has_lost_its_tables {
                outcome.reading = reading;
            }
        }
    }

    /// A table with no range check shows its bounds only by where the others lie. What is in no `switch`'s table is a
    /// label that the program may keep in a pointer.
    fn fit_tables_together(&mut self) {
        let Walker { code, function, .. } = self.walker;
        let mut is_used = vec![false; self.readings.len()];
        for jump in &self.jumps {
            is_used[jump.outcome.reading] = true;
        }
        let used = self.readings.iter_mut().zip(is_used).filter(|(_, is_used)| *is_used);
        let mut all: Vec<_> = used.map(|(reading, _)| &mut reading.targets).collect();

        let mut shapes: Vec<TableShape> = Vec::new();
        let mut counted: Vec<Range<Address>> = Vec::new();
        for table in all.iter().flat_map(|targets| &targets.tables) {
            shapes.push(table.shape);
            counted.extend(table.is_counted().then(|| table.range()));
        }
        shapes.sort_by_key(|shape| shape.address);
        counted.sort_by_key(|range| (range.start, range.end));
        for targets in &mut all {
            for table in &mut targets.tables {
                table.end_before(&shapes);
                for target in table.earlier_targets(code, function, &counted) {
                    if !targets.labels.contains(&target) {
                        targets.labels.push(target);
                    }
                }
            }
        }
        let tables: Vec<&JumpTable> = all.iter().flat_map(|targets| &targets.tables).collect();
        self.labels = address_taken_labels(code, function, &self.labels_in_code, tables);
    }

    /// Returns the places that have gained an edge, sorted.
    fn add_edges(&mut self) -> Vec<Address> {
        let mut arrivals = Vec::new();
        let mut grown: HashMap<(Option<FanId>, usize), Option<FanId>> = HashMap::default();
        for jump in &mut self.jumps {
            let fan = *grown.entry((jump.fan, jump.outcome.reading)).or_insert_with(|| {
                let reading = &self.readings[jump.outcome.reading];
                let known = jump.fan.map_or(&[][..], |fan| self.walker.targets_of(fan));
                let labels = if reading.uses_pointer { &self.labels[..] } else { &[] };
                let mut targets = reading.targets.distinct();
                targets.extend(labels);
                targets.retain(|target| known.binary_search(target).is_err());
                if targets.is_empty() {
                    return None;
                }
                arrivals.extend(&targets);
                targets.extend(known);
                targets.sort();
                targets.dedup();
                Some(self.walker.fan_of(targets))
            });
            if let Some(fan) = fan {
                self.walker.join(fan, jump.outcome.instruction);
                jump.fan = Some(fan);
            }
        }
        arrivals.sort();
        arrivals
    }

    fn traced_through(&self, places: &[Address]) -> Vec<usize> {
        (0..self.jumps.len()).filter(|index| !addresses_within(places, &self.jumps[*index].extent).is_empty()).collect()
    }
}
