//! The `identity` of a JSON map.

use serde::{Deserialize, Serialize};

use super::rows::Hex;
use crate::map::{Address, Extent, Identity};

#[derive(Serialize, Deserialize)]
pub(super) struct IdentityRow {
    data_hash: Hex,
    outline_hash: Hex,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    table_load_address: Option<Hex>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    fixed_build_id: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    labels_are_symbols: bool,
    extents: Vec<ExtentRow>,
}

#[derive(Serialize, Deserialize)]
struct ExtentRow {
    address: Hex,
    size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    load_address: Option<Hex>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    code: bool,
}

impl IdentityRow {
    pub fn of(identity: &Identity, extents: &[Extent]) -> IdentityRow {
        let row_of = |extent: &Extent| ExtentRow {
            address: Hex(extent.address.0),
            size: extent.size,
            load_address: (extent.load_address != extent.address).then_some(Hex(extent.load_address.0)),
            code: extent.is_code(),
        };
        let table = identity.table_load_address.0;
        IdentityRow {
            data_hash: Hex(identity.data_hash),
            outline_hash: Hex(identity.outline_hash),
            table_load_address: (table != 0).then_some(Hex(table)),
            fixed_build_id: identity.has_fixed_build_id(),
            labels_are_symbols: identity.has_labels_as_symbols(),
            extents: extents.iter().map(row_of).collect(),
        }
    }

    pub fn record(&self) -> Identity {
        let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
        Identity {
            data_hash: self.data_hash.0,
            outline_hash: self.outline_hash.0,
            table_load_address: Address(self.table_load_address.unwrap_or_default().0),
            flags: flag(self.fixed_build_id, Identity::FIXED_BUILD_ID)
                | flag(self.labels_are_symbols, Identity::LABELS_ARE_SYMBOLS),
        }
    }

    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.extents.iter().map(|row| Extent {
            address: Address(row.address.0),
            load_address: Address(row.load_address.unwrap_or(row.address).0),
            size: row.size,
            flags: if row.code { Extent::CODE } else { 0 },
        })
    }
}
