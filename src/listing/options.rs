//! What to list, and how it should look.

use std::ops::Range;
use std::path::PathBuf;

use crate::arch::text::Syntax;
use crate::format::Address;
use crate::query::Patterns;

pub struct ListingOptions {
    /// Empty lists choose everything.
    pub functions: Patterns,
    pub marks: Patterns,
    /// One of `functions` may be for a function that only decoding finds, such as `sub_1139` or `.text+0x40`.
    pub may_want_unnamed: bool,
    /// As they are shown, which in an object is as offsets.
    pub addresses: Range<Address>,
    pub demangle: bool,
    pub syntax: Syntax,
    pub bytes: bool,
    pub blocks: bool,
    pub lines: bool,
    pub objdump: Option<PathBuf>,
    pub style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Coloured,
    Json,
}

#[derive(Clone, Copy)]
pub(super) enum Paint {
    Heading,
    Faint,
    Comment,
    Name,
    Mark,
    Label,
}

impl Style {
    /// What goes before painted text.
    pub(super) fn start(self, paint: Paint) -> &'static str {
        match paint {
            _ if self != Style::Coloured => "",
            Paint::Heading => "\x1b[1m",
            Paint::Faint => "\x1b[2m",
            Paint::Comment => "\x1b[32m",
            Paint::Name => "\x1b[33m",
            Paint::Mark => "\x1b[35m",
            Paint::Label => "\x1b[36m",
        }
    }

    /// What goes after it.
    pub(super) fn end(self) -> &'static str {
        if self == Style::Coloured { "\x1b[0m" } else { "" }
    }
}
