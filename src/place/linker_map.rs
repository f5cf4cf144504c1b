//! What a linker says of its own work, in the same terms for every linker: its map, and its list of folded sections.
//!
//! A row is believed for what it says. A map's silence proves nothing, since it may be cut short, or hold rows that we
//! cannot read.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::location::Location;
use super::placement::{GapKind, Placement};
use crate::format::{Address, Binding, SectionIndex, SymbolKind};
use crate::inputs::{Index, Meanings, ObjectName, PrintedNames, SectionId, SectionKey, SectionName};

/// Past this many sections or local symbols of one name, weighing each against each costs more than following
/// references.
pub(super) const MOST_RIVALS: usize = 256;

#[derive(Default)]
pub struct LinkerMap<'m> {
    pub rows: Vec<Row<'m>>,
    /// Absent when the linker was not asked.
    pub folds: Option<Vec<Fold<'m>>>,
    /// It has a row for each symbol, folded or not, where others have one for each section that was kept.
    pub is_by_symbol: bool,
}

#[derive(Debug, PartialEq)]
pub struct Row<'m> {
    pub name: SectionName<'m>,
    pub maker: Maker,
    /// The output section's index.
    pub output: SectionIndex,
    pub address: Address,
    pub size: u64,
}

/// Who wrote a row's bytes, going by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Input,
    LinkerCode,
    LinkerData,
}

#[derive(Debug, PartialEq)]
pub struct Fold<'m> {
    pub removed: SectionName<'m>,
    pub kept: SectionName<'m>,
}

/// A [`LinkerMap`] whose names have been looked up among the inputs.
#[derive(Default)]
pub(super) struct ResolvedMap<'m> {
    pub rows: Vec<(&'m Row<'m>, Meanings)>,
    /// Each folded section with the one that was kept in its place, where both names are clear.
    pub folds: HashMap<SectionId, SectionId>,
    /// The sections that may have been folded; absent if the linker was not asked.
    folded: Option<HashSet<SectionId>>,
    /// The sections that may have a row. Of sections that were folded together, only the one that was kept has.
    listed: HashSet<SectionId>,
    pub is_by_symbol: bool,
    starts: BTreeSet<(SectionIndex, Address)>,
    /// The rows that are not input code, sorted.
    others: Vec<(SectionIndex, Range<Address>, GapKind)>,
}

impl<'m> ResolvedMap<'m> {
    pub fn new(map: &'m LinkerMap<'m>, index: &Index, knows_all_inputs: bool) -> ResolvedMap<'m> {
        let mut names = PrintedNames::new(index);
        if knows_all_inputs {
            // A map for Apple's systems names such an object now by a path of its own, and now by that of its bitcode.
            let has_one_name = |row: &&Row| !map.is_by_symbol || matches!(row.name.origin, ObjectName::Short { .. });
            let rows = map.rows.iter().filter(|row| row.maker == Maker::Input).filter(has_one_name);
            names.learn_generated(rows.map(|row| row.name));
        }
        let mut resolved = ResolvedMap { is_by_symbol: map.is_by_symbol, ..ResolvedMap::default() };
        let mut listed_names = HashSet::default();
        for row in &map.rows {
            let meanings = names.resolve(row.name);
            resolved.starts.insert((row.output, row.address));
            if meanings.sections.len() <= MOST_RIVALS {
                let ids = row.could_be(index, &meanings);
                if let Some(kind) = row.kind_unless_input_code(index, &ids) {
                    resolved.others.push((row.output, row.address..row.address + row.size, kind));
                }
                resolved.listed.extend(ids);
            } else if listed_names.insert(row.name) {
                resolved.listed.extend(meanings.sections.iter());
            }
            resolved.rows.push((row, meanings));
        }
        resolved.others.sort_by_key(|(output, range, _)| (*output, range.start));

        let Some(folds) = &map.folds else { return resolved };
        let mut folded = HashSet::default();
        let mut removed_names = HashSet::default();
        for fold in folds.iter().filter(|fold| removed_names.insert(fold.removed)) {
            let removed = names.resolve(fold.removed).sections;
            folded.extend(removed.iter());
            if let ([removed], [kept]) = (&removed[..], &names.resolve(fold.kept).sections[..]) {
                resolved.folds.insert(*removed, *kept);
            }
        }
        ResolvedMap { folded: Some(folded), ..resolved }
    }

    pub fn has_rows(&self) -> bool {
        !self.starts.is_empty()
    }

    pub fn is_listed(&self, id: SectionId) -> bool {
        self.listed.contains(&id)
    }

    pub fn lists_folds(&self) -> bool {
        self.folded.is_some()
    }

    pub fn is_listed_as_folded(&self, id: SectionId) -> bool {
        self.folded.as_ref().is_some_and(|folded| folded.contains(&id))
    }

    /// The end and kind of the data or the linker's own code that covers `address`.
    pub fn other_at(&self, output: SectionIndex, address: Address) -> Option<(Address, GapKind)> {
        let (other, range, kind) = self.others[..self.others_up_to(output, address)].last()?;
        (*other == output && address < range.end).then_some((range.end, *kind))
    }

    /// Where the next data or code of the linker's starts after `address`, unless a row starts at `address`.
    pub fn next_other(&self, output: SectionIndex, address: Address) -> Option<Address> {
        let (other, range, _) = self.others.get(self.others_up_to(output, address))?;
        (*other == output && !self.starts.contains(&(output, address))).then_some(range.start)
    }

    fn others_up_to(&self, output: SectionIndex, address: Address) -> usize {
        self.others.partition_point(|(other, range, _)| (*other, range.start) <= (output, address))
    }

    /// Where the first row after `address` starts.
    pub fn next_start(&self, output: SectionIndex, address: Address) -> Option<Address> {
        let (holder, start) = self.starts.range((output, address + 1)..).next()?;
        (*holder == output).then_some(*start)
    }

    /// Whether the map has lost none of the rows that we can check.
    pub fn lists_all_placed(&self, index: &Index, placement: &Placement) -> bool {
        let mut placed = placement.placed().filter(|(_, location)| location.size > 0);
        // The row may be that of a twin, and lld has none for a weak definition that lost but whose bytes it kept.
        let may_lack_a_row = |id, location: &Location| {
            location.one_of_twins
                || !self.would_list(index, id)
                || index
                    .names_in(id)
                    .all(|(_, symbol)| symbol.binding == Binding::Weak || symbol.kind == SymbolKind::Label)
        };
        self.has_rows()
            && placed.all(|(id, location)| match self.is_by_symbol {
                true => self.is_listed(id) || may_lack_a_row(id, location),
                false => self.starts.contains(&(location.output, location.address)),
            })
    }

    /// Whether the section would have a row if it were in the output. A map by symbol may leave out local labels.
    pub fn would_list(&self, index: &Index, id: SectionId) -> bool {
        !self.is_by_symbol
            || index
                .names_in(id)
                .any(|(_, symbol)| symbol.binding != Binding::Local || symbol.kind != SymbolKind::Label)
    }
}

impl Row<'_> {
    /// The sections that this row could stand for. A file that we do not know may be an object of link-time
    /// optimisation or the linker's own, and the two use the same section names. So there the size has to fit too.
    pub(super) fn could_be(&self, index: &Index, meanings: &Meanings) -> Vec<SectionId> {
        let mut ids = meanings.sections.to_vec();
        if !meanings.is_known_file && !matches!(self.name.section, SectionKey::Symbol(_)) {
            ids.retain(|id| self.size > 0 && index.section(*id).is_some_and(|section| section.size >= self.size));
        }
        ids
    }

    fn kind_unless_input_code(&self, index: &Index, ids: &[SectionId]) -> Option<GapKind> {
        match self.maker {
            _ if self.size == 0 || ids.iter().any(|id| index.is_code(*id)) => None,
            _ if !ids.is_empty() => Some(GapKind::Data),
            Maker::Input => None,
            Maker::LinkerCode => Some(GapKind::Stub),
            Maker::LinkerData => Some(GapKind::Data),
        }
    }
}
