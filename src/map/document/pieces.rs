//! Pieces: the code that moves whole when a program is shuffled. The link decides them, since it alone has the objects.
//!
//! They come with one promise. A fixup's field moves with the piece that holds it, and so does its target. Whatever lies
//! in no piece stays where it is.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::strings::Text;
use crate::format::Address;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub address: Address,
    pub size: u64,
    /// Where the link put it. Meaningful only in the map of a shuffled copy.
    pub original: Address,
    /// The logarithm of [`Piece::align`].
    pub align_bits: u8,
    /// A [`Pin`], or 0.
    pub pinned: u8,
    /// A [`Join`], or 0.
    pub joined: u8,
    pub flags: u8,
    pub reserved: u32,
}

impl Piece {
    /// It is pinned, and no other piece may pass from one side of it to the other.
    pub const FENCE: u8 = 1;
    /// It starts inside the input section in which the piece before it ends.
    pub const CUT: u8 = 2;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn range(&self) -> Range<Address> {
        self.address..self.address + self.size
    }

    /// It may move only by a multiple of this.
    pub fn align(&self) -> u64 {
        1 << self.align_bits.min(63)
    }

    pub fn pinned(&self) -> Option<Pin> {
        Pin::from_code(self.pinned)
    }

    pub fn joined(&self) -> Option<Join> {
        Join::from_code(self.joined)
    }
}

/// What a map says of its pieces as a whole. A map without this record has no pieces.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Shuffling {
    /// Of the pieces' records and their promise.
    pub version: u32,
    /// Why the program cannot be shuffled at all.
    pub refusal: Text,
    /// The names, one a line, of sections that are not loaded and hold addresses of code.
    pub stale_sections: Text,
    /// These three are set only in a shuffled copy, and tell which program it was made from.
    pub original_path: Text,
    pub original_build_id: Text,
    pub original_code_hash: Text,
}

impl Shuffling {
    pub const VERSION: u32 = 1;

    pub fn is_of_a_copy(&self) -> bool {
        self.original_code_hash != Text::default()
    }
}

/// Declares a list of reasons, each with its code in a record, its name in JSON, and its meaning for a person.
macro_rules! reasons {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $code:literal, $name:literal, $meaning:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = $meaning] $variant = $code,)*
        }

        impl $type {
            /// A code from a later release reads as `Other`.
            fn from_code(code: u8) -> Option<$type> {
                match code {
                    0 => None,
                    $($code => Some($type::$variant),)*
                    _ => Some($type::Other),
                }
            }

            pub(in crate::map) fn code_of(name: &str) -> u8 {
                match name {
                    "" => 0,
                    $($name => $code,)*
                    _ => $type::Other as u8,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $($type::$variant => $name,)*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $($type::$variant => $meaning,)*
                }
            }
        }
    };
}

reasons! {
    /// Why a piece must stay where it is.
    Pin {
        Other = 1, "other", "a later release of ldmark pinned it";
        Fence = 2, "fence", "the linker or its script defines a symbol there";
        Script = 3, "script", "the linker script places it, or computes with its address";
        LinkerMade = 4, "linker-made", "the linker wrote it";
        Data = 5, "data", "it is data, or touches the end of data";
        Operand = 6, "operand", "it holds a distance that ldmark cannot rewrite";
        Reference = 7, "reference", "a reference that ldmark cannot rewrite may lead to it";
        Border = 8, "border", "it is tied to something outside its output section";
    }
}

reasons! {
    /// Why a piece holds several functions or input sections.
    Join {
        Other = 1, "other", "a later release of ldmark joined them";
        Assembly = 2, "assembly", "nothing proves that a compiler alone wrote their section";
        FallThrough = 3, "fall-through", "one runs into the next";
        ShortBranch = 4, "short-branch", "a branch between them reaches only a short way";
        Label = 5, "label", "a label or a reference on their border may mean either side";
        Offset = 6, "offset", "a reference names one and leads into another";
        Table = 7, "table", "a table holds distances to them, from a base that is not known";
        Extent = 8, "extent", "a symbol, an unwind entry or data reaches over their border";
    }
}
