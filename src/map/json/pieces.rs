//! The `pieces` and the `shuffling` of a JSON map.

use serde::{Deserialize, Serialize};

use super::rows::{Hex, PieceRow};
use crate::map::{Address, Document, Join, Piece, PieceView, Pin, Shuffling, Strings};

#[derive(Serialize, Deserialize)]
pub(super) struct ShufflingRow {
    version: u32,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    refusal: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stale_sections: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    original_path: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    original_build_id: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    original_code_hash: String,
}

impl ShufflingRow {
    pub fn of(map: &Document, shuffling: &Shuffling) -> ShufflingRow {
        ShufflingRow {
            version: shuffling.version,
            refusal: map.string(shuffling.refusal).into(),
            stale_sections: map.string(shuffling.stale_sections).lines().map(String::from).collect(),
            original_path: map.string(shuffling.original_path).into(),
            original_build_id: map.string(shuffling.original_build_id).into(),
            original_code_hash: map.string(shuffling.original_code_hash).into(),
        }
    }

    pub fn record(&self, strings: &mut Strings) -> Shuffling {
        Shuffling {
            version: self.version,
            refusal: strings.intern(&self.refusal),
            stale_sections: strings.intern(self.stale_sections.join("\n")),
            original_path: strings.intern(&self.original_path),
            original_build_id: strings.intern(&self.original_build_id),
            original_code_hash: strings.intern(&self.original_code_hash),
        }
    }
}

impl PieceRow<'_> {
    pub fn of(map: &Document, piece: &Piece) -> Self {
        let PieceView { address, size, align, pinned, joined, fence, cut, original } = PieceView::of(map, piece);
        PieceRow {
            address: Hex(address.0),
            size,
            align,
            pinned: pinned.map_or("", Pin::name).into(),
            joined: joined.map_or("", Join::name).into(),
            fence,
            cut,
            original: original.map(|original| Hex(original.0)),
        }
    }

    pub fn record(&self) -> Piece {
        Piece {
            address: Address(self.address.0),
            size: self.size,
            original: Address(self.original.unwrap_or_default().0),
            align_bits: self.align.max(1).ilog2() as u8,
            pinned: Pin::code_of(&self.pinned),
            joined: Join::code_of(&self.joined),
            flags: (u8::from(self.fence) * Piece::FENCE) | (u8::from(self.cut) * Piece::CUT),
            reserved: 0,
        }
    }
}
