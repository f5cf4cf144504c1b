//! What is known about the indirect jumps of a region.

use std::ops::Range;

use super::table::JumpTable;
use crate::code::sorted::within;
use crate::format::Address;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JumpKind {
    /// All its targets are known.
    Local,
    TailCall,
    /// It may go elsewhere than to its known targets.
    Open,
}

/// Where a jump may go. The handlers of a threaded interpreter all share one of these.
#[derive(Clone, Default)]
pub struct Targets {
    pub tables: Vec<JumpTable>,
    /// The targets that none of the tables gives.
    pub labels: Vec<Address>,
}

impl Targets {
    /// In the order of the tables, and with their repeats.
    pub fn iter(&self) -> impl Iterator<Item = Address> {
        self.tables.iter().flat_map(JumpTable::targets).chain(self.labels.iter().copied())
    }

    /// Sorted.
    pub fn distinct(&self) -> Vec<Address> {
        let mut targets = Vec::new();
        // Most of a long table is runs of its default.
        self.iter().for_each(|target| {
            if targets.last() != Some(&target) {
                targets.push(target);
            }
        });
        targets.sort_unstable();
        targets.dedup();
        targets
    }
}

#[derive(Clone, Copy)]
pub struct IndirectJump<'j> {
    pub kind: JumpKind,
    pub targets: &'j Targets,
}

impl IndirectJump<'_> {
    pub fn is_open(&self) -> bool {
        self.kind == JumpKind::Open || self.targets.tables.iter().any(|table| table.may_go_on)
    }
}

#[derive(Clone, Copy)]
pub struct TargetsId(usize);

struct Site {
    address: Address,
    kind: JumpKind,
    targets: TargetsId,
}

#[derive(Default)]
pub struct Jumps {
    /// Sorted.
    sites: Vec<Site>,
    targets: Vec<Targets>,
}

impl Jumps {
    pub(super) fn add_targets(&mut self, targets: Targets) -> TargetsId {
        self.targets.push(targets);
        TargetsId(self.targets.len() - 1)
    }

    pub(super) fn targets(&self, id: TargetsId) -> &Targets {
        &self.targets[id.0]
    }

    /// Jumps must be added in order.
    pub(super) fn add(&mut self, address: Address, kind: JumpKind, targets: TargetsId) {
        self.sites.push(Site { address, kind, targets });
    }

    pub fn at(&self, address: Address) -> Option<IndirectJump<'_>> {
        let site = &self.sites[self.sites.binary_search_by_key(&address, |site| site.address).ok()?];
        Some(IndirectJump { kind: site.kind, targets: self.targets(site.targets) })
    }

    /// In no order, and with repeats.
    pub fn all_targets(&self) -> impl Iterator<Item = Address> {
        self.targets.iter().flat_map(Targets::iter)
    }

    /// The same for the jumps in `range`.
    pub fn targets_from(&self, range: &Range<Address>) -> impl Iterator<Item = Address> {
        let mut ids: Vec<usize> =
            within(&self.sites, range, |site| site.address).iter().map(|site| site.targets.0).collect();
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().flat_map(|id| self.targets[id].iter())
    }

    pub fn tables(&self) -> impl Iterator<Item = &JumpTable> {
        self.targets.iter().flat_map(|targets| &targets.tables)
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut JumpTable> {
        self.targets.iter_mut().flat_map(|targets| &mut targets.tables)
    }
}
