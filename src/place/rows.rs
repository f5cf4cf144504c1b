//! Evidence from a linker's map, and from its list of folded sections.
//!
//! A row is believed for what it says. A map's silence proves nothing, since it may be cut short, or hold rows that we
//! cannot read.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::evidence::{Claim, Evidence, SizeClaim, Slot, Witness};
use super::link::Link;
use super::linker_map::{LinkerMap, Row, SectionName};
use super::map_names::{MapNames, Meanings};
use super::placement::{GapKind, Placement};
use super::symbols::LARGEST_CROWD;
use crate::format::{Address, SectionIndex};
use crate::inputs::{ObjectIndex, SectionId};

/// What a map says beyond its slots.
#[derive(Default)]
pub(super) struct MapFindings {
    /// The sections that may have a row. Only the survivor of folding has.
    listed: HashSet<SectionId>,
    /// The sections that may have been folded; absent if the linker was not asked.
    pub folded: Option<HashSet<SectionId>>,
    /// The objects that have a row.
    pub linked: Vec<ObjectIndex>,
    starts: BTreeSet<(SectionIndex, Address)>,
    /// Rows that are not input code, sorted.
    others: Vec<(SectionIndex, Range<Address>, GapKind)>,
}

impl MapFindings {
    pub fn has_rows(&self) -> bool {
        !self.starts.is_empty()
    }

    pub fn is_listed(&self, id: SectionId) -> bool {
        self.listed.contains(&id)
    }

    pub fn may_be_folded(&self, id: SectionId) -> bool {
        self.folded.as_ref().is_some_and(|folded| folded.contains(&id))
    }

    /// The end and kind of the data or the linker's own code that covers `address`.
    pub fn other_at(&self, output: SectionIndex, address: Address) -> Option<(Address, GapKind)> {
        let before = self.others.partition_point(|(other, range, _)| (*other, range.start) <= (output, address));
        let (other, range, kind) = self.others[..before].last()?;
        (*other == output && address < range.end).then_some((range.end, *kind))
    }

    /// Where the next data or code of the linker's starts after `address`, unless a row starts at `address`.
    pub fn next_other(&self, output: SectionIndex, address: Address) -> Option<Address> {
        let before = self.others.partition_point(|(other, range, _)| (*other, range.start) <= (output, address));
        let (other, range, _) = self.others.get(before)?;
        (*other == output && !self.starts.contains(&(output, address))).then_some(range.start)
    }

    /// Where the first row after `address` starts.
    pub fn next_start(&self, output: SectionIndex, address: Address) -> Option<Address> {
        let (holder, start) = self.starts.range((output, address + 1)..).next()?;
        (*holder == output).then_some(*start)
    }

    /// Whether the map has a row for everything that is known to be in the output.
    pub fn lists_all_placed(&self, placement: &Placement) -> bool {
        let mut placed = placement.placed().filter(|(_, location)| location.size > 0);
        self.has_rows() && placed.all(|(_, location)| self.starts.contains(&(location.output, location.address)))
    }

    /// The same, and all of the code is explained.
    pub fn accounts_for(&self, placement: &Placement) -> bool {
        self.lists_all_placed(placement) && placement.gaps.iter().all(|gap| gap.kind != GapKind::Unknown)
    }
}

pub(super) fn read(link: &Link, map: &LinkerMap, placement: &Placement) -> (Evidence, MapFindings) {
    let mut resolver = MapNames::new(link.index);
    let mut evidence = Evidence::default();
    let mut findings = MapFindings::default();
    let mut occupants: HashMap<(SectionIndex, Address), Vec<SectionId>> = HashMap::default();
    for (id, location) in placement.placed() {
        occupants.entry((location.output, location.address)).or_default().push(id);
    }
    let mut seen_crowds = HashSet::default();
    for row in &map.rows {
        let meanings = resolver.resolve(row.name);
        findings.starts.insert((row.output, row.address));
        findings.linked.extend(meanings.only_object);
        let here = occupants.get(&(row.output, row.address)).map_or(&[][..], Vec::as_slice);
        let mut explaining = here.iter().filter(|id| {
            meanings.sections.binary_search(id).is_ok()
                && placement.location(**id).is_some_and(|at| at.size == row.size)
        });
        if let Some(&id) = explaining.next() {
            findings.listed.insert(id);
            findings.listed.extend(explaining);
            continue;
        }
        if meanings.sections.len() > LARGEST_CROWD {
            if seen_crowds.insert(row.name) {
                findings.listed.extend(meanings.sections.iter());
            }
            continue;
        }
        let ids = sections_of_size(link, &meanings, row);
        findings.listed.extend(&ids);
        if let Some(kind) = kind_unless_input_code(link, row, &ids) {
            findings.others.push((row.output, row.address..row.address + row.size, kind));
        }
        let has_unknown_rival =
            meanings.has_unindexed_object || !meanings.is_known_file && link.facts.has_unknown_inputs;
        add_slot(link, row, &ids, has_unknown_rival, &mut evidence);
    }
    findings.others.sort_by_key(|(output, range, _)| (*output, range.start));
    findings.folded = read_folds(link, map, &mut resolver, &mut evidence);
    (evidence, findings)
}

/// A name from an unknown file is common to the objects of LTO and to the linker's own sections, so sizes must fit too.
fn sections_of_size(link: &Link, meanings: &Meanings, row: &Row) -> Vec<SectionId> {
    let mut ids = meanings.sections.to_vec();
    if !meanings.is_known_file {
        ids.retain(|id| row.size > 0 && link.index.section(*id).is_some_and(|section| section.size >= row.size));
    }
    ids
}

fn kind_unless_input_code(link: &Link, row: &Row, ids: &[SectionId]) -> Option<GapKind> {
    if row.size == 0 || ids.iter().any(|id| link.index.is_code(*id)) {
        None
    } else if !ids.is_empty() {
        Some(GapKind::Data)
    } else if !row.is_linkers_own() {
        None
    } else if row.looks_like_stubs() {
        Some(GapKind::Stub)
    } else {
        Some(GapKind::Data)
    }
}

fn add_slot(link: &Link, row: &Row, ids: &[SectionId], has_unknown_rival: bool, evidence: &mut Evidence) {
    // Any number of empty sections can share an address, and only a marked one matters.
    let matters = |id: &SectionId| link.wants(*id) && (row.size > 0 || link.is_marked(*id));
    if ids.iter().any(matters) {
        let slot = Slot { has_unknown_rival, ..Slot::new(row.output, row.address, Witness::Row) };
        let size = SizeClaim::Exactly(row.size);
        evidence.add(slot, ids.iter().map(|&id| Claim { id, offset: 0, size, is_global: false }));
    }
}

/// Puts each folded section on the row of its survivor, and returns those that may have been folded.
fn read_folds<'m>(
    link: &Link,
    map: &LinkerMap<'m>,
    resolver: &mut MapNames<'_, 'm>,
    evidence: &mut Evidence,
) -> Option<HashSet<SectionId>> {
    let folds = map.folds.as_ref()?;
    let mut rows_by_name: HashMap<SectionName, Vec<&Row>> = folds.iter().map(|fold| (fold.kept, Vec::new())).collect();
    for row in &map.rows {
        if let Some(rows) = rows_by_name.get_mut(&row.name) {
            rows.push(row);
        }
    }
    let mut folded = HashSet::default();
    let mut seen = HashSet::default();
    for fold in folds.iter().filter(|fold| seen.insert(fold.removed)) {
        let meanings = resolver.resolve(fold.removed);
        folded.extend(meanings.sections.iter());
        // Survivor and folded share the address, so one candidate's presence there says nothing of another's.
        if let ([row], [_]) = (&rows_by_name[&fold.kept][..], &meanings.sections[..]) {
            add_slot(link, row, &meanings.sections, false, evidence);
        }
    }
    Some(folded)
}
