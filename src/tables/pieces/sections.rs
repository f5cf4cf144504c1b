//! From the input sections of one object to units: the smallest ranges that could move on their own.
//!
//! A section that a compiler alone wrote is cut between its functions. What lies before a function is its own:
//!
//! ```text
//! | f ...... ret | padding |  hash, or no-ops to patch | g ...... ret | padding | h ...
//! '--- a unit ---'         '---------------- a unit ------------------'         '--- a unit
//! ```

use std::cell::LazyCell;
use std::ops::Range;

use super::authors::{Author, may_rely_on_distances};
use super::ties::Ties;
use crate::arch;
use crate::code::{FunctionBounds, Model, Name, TableExtent};
use crate::format::{Address, SymbolKind};
use crate::inputs::{Object, ObjectIndex, SectionId};
use crate::map::Join;
use crate::tables::linked::Linked;
use crate::tables::runs::{PlacedSection, SectionRun};

#[derive(Clone)]
pub(super) struct Unit {
    pub range: Range<Address>,
    /// The whole of its input section.
    pub section: Range<Address>,
    /// Where its function starts.
    pub entry: Address,
    /// A reference to anything before this could also be meant for the unit before.
    pub certain_from: Address,
    pub align: u64,
}

impl Unit {
    pub fn whole(range: Range<Address>, align: u64) -> Unit {
        Unit { section: range.clone(), entry: range.start, certain_from: range.start, range, align }
    }

    pub fn is_whole(&self) -> bool {
        self.range == self.section
    }
}

/// What one object adds to the decision.
#[derive(Default)]
pub struct ObjectUnits {
    pub(super) units: Vec<Unit>,
    pub(super) ties: Ties,
    pub(super) jump_tables: Vec<TableExtent>,
}

impl ObjectUnits {
    /// `models` has one for each member of the `runs` that is decoded.
    pub fn of(
        linked: Linked,
        number: ObjectIndex,
        runs: &[SectionRun],
        models: &[Model],
        jump_tables: &[TableExtent],
    ) -> ObjectUnits {
        let mut found = ObjectUnits { jump_tables: jump_tables.to_vec(), ..ObjectUnits::default() };
        let Some(object) = linked.index.object(number).map(|indexed| &indexed.object) else { return found };
        let author = Author::of(linked.index.input(number), object);
        let may_cut = LazyCell::new(|| author != Author::Unknown && !may_rely_on_distances(object));
        let patch_sites = LazyCell::new(|| patch_sites(linked, number, object));

        for (member, model) in runs.iter().flat_map(SectionRun::decoded).zip(models) {
            let align = object.file.section(member.id.section).map_or(1, |header| header.align.max(1));
            let section = Cutter { object, member, model, author, align };
            if model.functions.len() > 1 && *may_cut && section.looks_compiled() {
                section.cut(&patch_sites, &mut found);
            } else {
                found.units.push(Unit::whole(member.location.range(), align));
                if model.functions.len() > 1 {
                    found.ties.join(member.location.range(), Join::Assembly);
                }
            }
            section.tie_its_end(&mut found.ties);
            tie_end_labels(object, member, &mut found.ties);
        }
        for member in runs.iter().filter(|run| !run.needs_decoding).flat_map(|run| run.members) {
            found.add_undecoded(linked, object, member);
        }
        found
    }

    /// For data, or for code that was folded into another section's.
    fn add_undecoded(&mut self, linked: Linked, object: &Object, member: &PlacedSection) {
        let range = member.location.range();
        if !linked.image.file.section(member.location.output).is_some_and(|output| output.is_code()) {
            return;
        }
        if !object.is_code(member.id.section) {
            self.ties.pin_data(&range);
            if !member.is_repeat {
                self.units.push(Unit::whole(range, 1));
            }
            return;
        }
        // The survivor's author says nothing of this section's.
        if object.outline(member.id.section).functions.len() > 1 {
            self.ties.join(range, Join::Assembly);
        }
        tie_end_labels(object, member, &mut self.ties);
    }
}

/// A label at the very end of a section has the address of whatever follows.
fn tie_end_labels(object: &Object, member: &PlacedSection, ties: &mut Ties) {
    let size = object.bytes(member.id.section).len() as u64;
    let mut at_the_end = object.symbols_in(member.id.section).filter(|(offset, ..)| *offset >= size);
    if let Some((offset, ..)) =
        at_the_end.find(|(.., symbol)| arch::mapping_symbol(object.file.symbol_name(symbol)).is_none())
    {
        ties.join(member.location.range().end.offset(-1)..member.location.address_of(offset) + 1, Join::Label);
    }
}

/// Where the no-ops of `-fpatchable-function-entry` start, sorted. They may lie before the function, and look like padding.
fn patch_sites(linked: Linked, number: ObjectIndex, object: &Object) -> Vec<Address> {
    let mut sites = Vec::new();
    for (section, _) in object.file.sections_named(b"__patchable_function_entries") {
        for place in object.relocations(section).unwrap_or_default().iter().filter_map(|reloc| object.target(reloc)) {
            let id = SectionId { object: number, section: place.section };
            sites.extend(linked.placement.location(id).map(|location| location.address_of(place.offset)));
        }
    }
    sites.sort_unstable();
    sites
}

struct Cutter<'c> {
    object: &'c Object<'c>,
    member: &'c PlacedSection<'c>,
    model: &'c Model<'c>,
    author: Author,
    align: u64,
}

impl Cutter<'_> {
    /// With no compiler's name to go by, each function must have a symbol, and an unwind entry of exactly its size.
    fn looks_compiled(&self) -> bool {
        if self.object.section_name(self.member.id.section).ends_with(b".jumptable") {
            return false;
        }
        let entries = self.model.source.unwind_entries();
        let has_own_entry = |function: &FunctionBounds| {
            let later = &entries[entries.partition_point(|entry| entry.range.start < function.range.start)..];
            later.iter().take(2).any(|entry| entry.range == function.range)
        };
        self.author == Author::Compiler
            || self
                .model
                .functions
                .iter()
                .all(|function| matches!(function.name, Name::Symbol(_)) && has_own_entry(function))
    }

    fn cut(&self, patch_sites: &[Address], found: &mut ObjectUnits) {
        let whole = self.member.location.range();
        let mut unit = Unit::whole(whole.clone(), self.align);
        let mut previous: Option<&FunctionBounds> = None;
        for function in self.model.functions.iter().filter(|function| !function.range.is_empty()) {
            let entry = function.range.start;
            let Some(before) = previous.replace(function) else {
                unit.entry = entry;
                continue;
            };
            let end = before.range.end;
            let first_site = patch_sites.get(patch_sites.partition_point(|site| *site < end));
            let certain_from = first_site.map_or(entry, |site| entry.min(*site));
            let start = self.end_of_padding(end..certain_from);
            found.units.push(Unit { range: unit.range.start..end, ..unit.clone() });
            unit = Unit { range: start..whole.end, entry, certain_from, ..unit };

            let both = end.offset(-1)..entry + 1;
            if self.runs_on(before) || self.is_prefix(before) {
                found.ties.join(both, Join::FallThrough);
            } else if self.model.source.labels().in_side_tables.binary_search(&end).is_ok() {
                found.ties.join(both, Join::Label);
            }
        }
        found.units.push(unit);
        self.tie_extents(patch_sites, &mut found.ties);
    }

    /// The most aligned address in the `gap` up to which it has only padding. A unit that starts there fits in more places.
    fn end_of_padding(&self, gap: Range<Address>) -> Address {
        for bits in (1..=self.align.ilog2()).rev() {
            let aligned = Address(gap.start.0.next_multiple_of(1 << bits));
            let bytes = self.model.region.code.slice(&(gap.start..aligned.min(gap.end))).bytes;
            if aligned <= gap.end && self.model.decoder.padding_run(bytes) == bytes.len() {
                return aligned;
            }
        }
        gap.start
    }

    /// For `-fsanitize=kcfi` on x86, clang declares a function's hash as a function of its own.
    fn is_prefix(&self, function: &FunctionBounds) -> bool {
        self.model.source.text(function.name).starts_with(b"__cfi_")
    }

    fn runs_on(&self, function: &FunctionBounds) -> bool {
        let Some(last) = self.model.instructions.last_before_padding(self.model.decoder, &function.range) else {
            return !self.is_data(function.range.end.offset(-1));
        };
        // A compiler ends a function with a call only if that does not return.
        last.falls_through() && !(last.is_call() && function.is_sized && self.author != Author::Unknown)
    }

    fn is_data(&self, address: Address) -> bool {
        let data = &self.model.data;
        data.get(data.partition_point(|range| range.end <= address)).is_some_and(|range| range.contains(&address))
    }

    /// Every symbol and all data of a section that was cut must lie in one piece.
    fn tie_extents(&self, patch_sites: &[Address], ties: &mut Ties) {
        for (offset, _, symbol) in self.object.symbols_in(self.member.id.section) {
            let start = self.member.location.address_of(offset);
            if symbol.size > 0 {
                ties.join(start..start + symbol.size, Join::Extent);
            } else if offset == 0
                || patch_sites.binary_search(&start).is_ok()
                || arch::mapping_symbol(self.object.file.symbol_name(&symbol)).is_some()
            {
                continue;
            } else if symbol.kind == SymbolKind::Label && self.model.function_at(start).is_none() {
                ties.join(start.offset(-1)..start + 1, Join::Label);
            } else if self.model.function_at(start).is_none() {
                ties.join_with_next(start, Join::FallThrough);
            }
        }
        for range in &self.model.data {
            ties.join(range.clone(), Join::Extent);
        }
    }

    /// Control may run off the end of the section, as it does from crti.o's part of `_init` to crtn.o's.
    fn tie_its_end(&self, ties: &mut Ties) {
        let end = self.member.location.range().end;
        let last = self.model.functions.iter().rfind(|function| !function.range.is_empty());
        if !self.is_data(end.offset(-1)) && last.is_none_or(|last| self.runs_on(last) || self.is_prefix(last)) {
            ties.join(last.map_or(end.offset(-1), |last| last.range.start)..end, Join::FallThrough);
            ties.join_with_next(end, Join::FallThrough);
        }
    }
}
