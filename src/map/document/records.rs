//! The records of a map. They have the same layout in memory, in a binary sidecar and in an embedded table, so a
//! change here is a change of format: see `docs/formats.md`.
//!
//! A fixed layout has no room for an `Option`, so a flag or a special value says that a field is absent. The views in
//! `view` spell that out.

use bytemuck::{Pod, Zeroable};

use super::encoding::{Encoding, Part};
use super::origin::{self, Origin};
use super::strings::Text;
use crate::format::{Address, FileOffset};

#[cfg(target_endian = "big")]
compile_error!("maps are little-endian and read in place, so ldmark needs a little-endian host");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Live = 0,
    /// Collected, or a duplicate that lost.
    Discarded = 1,
    Unresolved = 2,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::Live => "live",
            Status::Discarded => "discarded",
            Status::Unresolved => "unresolved",
        }
    }
}

/// One copy of a mark.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Mark {
    /// Meaningful only when the mark is live.
    pub address: Address,
    pub end: Address,
    pub file_offset: FileOffset,
    pub load_address: Address,
    /// The place in the input section.
    pub offset: u64,
    pub value: u64,
    pub name: Text,
    pub function: Text,
    pub object: Text,
    pub section: Text,
    pub note: Text,
    pub source: Text,
    pub reason: Text,
    pub instruction: Text,
    pub origin: Text,
    /// The length of the instruction, or 0.
    pub size: u8,
    pub status: u8,
    pub flags: u16,
}

impl Mark {
    pub const FOLDED: u16 = 1;
    pub const HAS_END: u16 = 2;
    pub const HAS_VALUE: u16 = 4;
    pub const HAS_FILE_OFFSET: u16 = 8;
    pub const HAS_LOAD_ADDRESS: u16 = 16;
    pub const HAS_OFFSET: u16 = 32;
    pub const THUMB: u16 = 64;

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub fn status(&self) -> Status {
        match self.status {
            0 => Status::Live,
            1 => Status::Discarded,
            _ => Status::Unresolved,
        }
    }

    pub fn is_live(&self) -> bool {
        self.status() == Status::Live
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub address: Address,
    pub target: Address,
    pub function: Text,
    pub callee: Text,
    pub class: Text,
    /// The index in the vtable.
    pub slot: u16,
    pub size: u8,
    pub flags: u8,
}

impl Call {
    pub const INDIRECT: u8 = 1;
    pub const TAIL: u8 = 2;
    pub const VIRTUAL: u8 = 4;
    pub const LIKELY_VIRTUAL: u8 = 8;
    pub const HAS_SLOT: u8 = 16;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn return_address(&self) -> Option<Address> {
        if self.has(Call::TAIL) { None } else { Some(self.address + self.size.into()) }
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub address: Address,
    pub size: u32,
    pub fixups: u32,
    pub function: Text,
    /// The compiler's number for the block, or [`Block::DECODED`].
    pub id: u32,
    pub first_successor: u32,
    pub successor_count: u32,
}

impl Block {
    pub const DECODED: u32 = u32::MAX;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Fixup {
    /// Where the field is: inside an instruction on x86, the instruction itself elsewhere.
    pub address: Address,
    pub target: Address,
    pub symbol: Text,
    /// How far past the symbol the operand points.
    pub addend: i32,
    pub kind: Text,
    pub size: u8,
    pub encoding: u8,
    pub part: u8,
    pub flags: u8,
}

impl Fixup {
    pub const PC_RELATIVE: u8 = 1;
    pub const HAS_TARGET: u8 = 2;
    pub const BY_ASSEMBLER: u8 = origin::BY_ASSEMBLER;
    pub const RELAXED: u8 = 8;
    pub const VIA_GOT: u8 = 16;
    /// The linker made the reference, as it does those in a GOT or an unwind table.
    pub const BY_LINKER: u8 = origin::BY_LINKER;
    /// It was read from linked code alone, which does not tell who filled it in.
    pub const DECODED: u8 = origin::DECODED;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn origin(&self) -> Origin {
        Origin::from_flags(self.flags)
    }

    pub fn target(&self) -> Option<Address> {
        self.has(Fixup::HAS_TARGET).then_some(self.target)
    }

    pub fn encoding(&self) -> Encoding {
        Encoding::from_code(self.encoding)
    }

    pub fn part(&self) -> Part {
        Part::from_code(self.part)
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Function {
    pub address: Address,
    pub size: u64,
    pub name: Text,
    pub flags: u32,
}

impl Function {
    pub const THUMB: u32 = 1;
    /// Something other than a direct call or jump refers to its start. Set only in a map that has fixups.
    pub const ADDRESS_TAKEN: u32 = 2;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// Another name of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Alias {
    /// The function's address and its own name. Folded functions share the address.
    pub address: Address,
    pub function: Text,
    pub name: Text,
}

/// An input section at its final address.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Placed {
    pub address: Address,
    pub size: u64,
    pub object: Text,
    pub section: Text,
    pub flags: u64,
}

impl Placed {
    /// Several objects hold the same bytes, and nothing shows which copy is here.
    pub const ONE_OF_COPIES: u64 = 1;
    /// The byte of `flags` from this bit on is one more than the alignment's logarithm, or 0 if that is not recorded.
    const ALIGNMENT_SHIFT: u32 = 8;

    /// The flags that record an alignment.
    pub fn alignment_flags(alignment: u64) -> u64 {
        u64::from(alignment.max(1).ilog2() + 1) << Placed::ALIGNMENT_SHIFT
    }

    pub fn alignment(&self) -> Option<u64> {
        let stored = (self.flags >> Placed::ALIGNMENT_SHIFT) as u8;
        1_u64.checked_shl(stored.checked_sub(1)?.into())
    }
}

/// A range of addresses, with a word about it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub address: Address,
    pub size: u64,
    pub text: Text,
    pub reserved: u32,
}

impl Span {
    pub fn new(address: Address, size: u64, text: Text) -> Span {
        Span { address, size, text, reserved: 0 }
    }
}

/// What tells a map's program from another with the same code.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    pub data_hash: u64,
    pub outline_hash: u64,
    /// Where the embedded table is stored, or 0.
    pub table_load_address: Address,
    pub flags: u64,
}

impl Identity {
    /// The user chose the build ID, so other programs may have it too.
    pub const FIXED_BUILD_ID: u64 = 1;
    /// After the link, the program's symbols agreed with the map's labels.
    pub const LABELS_ARE_SYMBOLS: u64 = 2;

    pub fn has_labels_as_symbols(&self) -> bool {
        self.flags & Identity::LABELS_ARE_SYMBOLS != 0
    }

    pub fn has_fixed_build_id(&self) -> bool {
        self.flags & Identity::FIXED_BUILD_ID != 0
    }
}

/// Code or data that a hash covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub address: Address,
    pub load_address: Address,
    pub size: u64,
    pub flags: u64,
}

impl Extent {
    pub const CODE: u64 = 1;

    pub fn is_code(&self) -> bool {
        self.flags & Extent::CODE != 0
    }

    pub(in crate::map) fn continues_as_data_at(&self, address: Address, load_address: Address) -> bool {
        !self.is_code() && self.address + self.size == address && self.load_address + self.size == load_address
    }
}
