//! A mark as an object file gives it, before any address is known.

use std::borrow::Cow;

use crate::inputs::Place;

/// One mark in one object.
#[derive(Clone, Default)]
pub struct Site<'a> {
    /// Absent when the code was gone before this link.
    pub place: Option<Place>,
    pub shape: Shape<'a>,
    pub name: Cow<'a, [u8]>,
    pub note: Cow<'a, [u8]>,
    pub file: Cow<'a, [u8]>,
    pub line: u32,
    pub value: Option<u64>,
    /// The compiler's number for the mark, which its copies share.
    pub id: u32,
    pub origin: &'static str,
}

/// What a mark stands for. An `end` is an offset in the same section.
#[derive(Clone, Copy, Default)]
pub enum Shape<'a> {
    #[default]
    Point,
    Instruction,
    Range {
        end: u64,
    },
    /// The one load or store before `end`, whose address is in the register named `pointer`.
    Access {
        stores: bool,
        end: u64,
        pointer: &'a [u8],
        unoptimised: bool,
    },
    /// The next indirect call through the named register.
    VirtualCall {
        callee: &'a [u8],
    },
    /// The compiler's promise that it made this mark, to be reported if no copy arrives. It is then discarded, unless
    /// there is a reason why its instruction may still exist.
    Declaration {
        unresolved_because: Option<&'static str>,
    },
    /// Unresolved whatever the linker does, for this reason.
    Broken(&'static str),
}
