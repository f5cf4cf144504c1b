//! What is known about one indirect jump.

use super::table::JumpTable;
use crate::format::Address;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JumpKind {
    /// All its targets are known.
    Local,
    TailCall,
    /// It may go elsewhere than to its known targets.
    Open,
}

pub struct IndirectJump {
    pub address: Address,
    pub kind: JumpKind,
    pub tables: Vec<JumpTable>,
    /// The targets that no table of its own gives.
    pub labels: Vec<Address>,
}

impl IndirectJump {
    /// In the order of the tables, and with their repeats.
    pub fn targets(&self) -> impl Iterator<Item = Address> {
        self.tables.iter().flat_map(JumpTable::targets).chain(self.labels.iter().copied())
    }

    pub fn is_open(&self) -> bool {
        self.kind == JumpKind::Open || self.tables.iter().any(|table| table.may_go_on)
    }

    /// Sorted.
    pub fn distinct_targets(&self) -> Vec<Address> {
        let mut targets: Vec<Address> = self.targets().collect();
        // Most of a long table is runs of its default.
        targets.dedup();
        targets.sort_unstable();
        targets.dedup();
        targets
    }
}
