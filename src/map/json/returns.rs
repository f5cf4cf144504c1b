//! The `return_sets`, `return_sites` and `module` of a JSON map.

use serde::{Deserialize, Serialize};

use super::rows::Hex;
use super::text::JsonText;
use crate::map::{Address, ReturnSet, ReturnSets, ReturnSite};

#[derive(Serialize, Deserialize)]
pub(super) struct SetRow {
    address: Hex,
    size: u64,
    groups: Vec<[u32; 2]>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    shared: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SiteRow {
    address: Hex,
    group: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    planted: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    shared: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ModuleRow {
    address: Hex,
    size: u64,
}

impl SetRow {
    pub fn of(set: &ReturnSet) -> SetRow {
        let groups = set.groups.iter().map(|groups| [*groups.start(), *groups.end()]).collect();
        SetRow { address: Hex(set.address.0), size: set.size, groups, shared: set.shared }
    }
}

impl SiteRow {
    pub fn of(site: &ReturnSite) -> SiteRow {
        SiteRow { address: Hex(site.address.0), group: site.group, planted: site.planted, shared: site.shared }
    }
}

impl ModuleRow {
    pub fn of(range: &std::ops::Range<Address>) -> ModuleRow {
        ModuleRow { address: Hex(range.start.0), size: range.end.since(range.start) }
    }
}

macro_rules! written_by_serde {
    ($($row:ty),*) => {$(
        impl JsonText for $row {
            fn append_to(&self, text: &mut Vec<u8>) {
                super::text::append_by_serde(text, self);
            }
        }
    )*};
}
written_by_serde!(SetRow, SiteRow, ModuleRow);

pub(super) fn from_rows(sets: &[SetRow], sites: &[SiteRow], module: &[ModuleRow]) -> ReturnSets {
    let mut all = ReturnSets::default();
    for row in sets {
        let groups = row.groups.iter().map(|&[first, last]| first..=last).collect();
        all.sets.push(ReturnSet { address: Address(row.address.0), size: row.size, groups, shared: row.shared });
    }
    for row in sites {
        all.sites.push(ReturnSite {
            address: Address(row.address.0),
            group: row.group,
            planted: row.planted,
            shared: row.shared,
        });
    }
    for row in module {
        all.module.push(Address(row.address.0)..Address(row.address.0) + row.size);
    }
    all.sort();
    all
}
