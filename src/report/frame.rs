//! What one line of a report says about its place.

use std::path::Path;

use crate::format::Address;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    pub module: Option<ModuleName<'a>>,
    /// In hexadecimal.
    pub build_id: Option<&'a str>,
    pub number: Option<Number>,
    pub symbol: Option<Symbol<'a>>,
    /// As `file.c:12`.
    pub source: Option<&'a str>,
    /// The place is where a call will return, unless a signal or a fault stopped the program there.
    pub is_return: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ModuleName<'a> {
    /// The path of a program or a library, or only its last part.
    File(&'a str),
    Kernel,
    /// An oops that names no module is about the kernel, or about an object that went into it.
    NoKernelModule,
    KernelModule(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Number {
    LinkTime(Address),
    /// It is a link-time address too, unless the file is known to be loaded elsewhere.
    RunTime(Address),
    /// A listing has link-time addresses, but `/proc/kallsyms` and `objdump --adjust-vma` write run-time ones alike.
    Listed(Address),
    FileOffset(u64),
    /// A run-time address, with the start and the size of the executable mapping that holds it.
    InMapping {
        address: Address,
        start: Address,
        size: u64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbol<'a> {
    /// Mangled, or as the tool's demangler spells it.
    pub name: &'a str,
    pub offset: Option<u64>,
    /// The kernel adds the distance to the next symbol, which tells functions of one name apart.
    pub size: Option<u64>,
    /// The tool read the name from DWARF, so it need not be that of the symbol around the place.
    pub may_be_inlined: bool,
}

impl<'a> Frame<'a> {
    pub(super) fn at(number: Number) -> Frame<'a> {
        Frame { number: Some(number), ..Frame::default() }
    }

    pub(super) fn running_at(address: u64) -> Frame<'a> {
        Frame::at(Number::RunTime(Address(address)))
    }
}

impl ModuleName<'_> {
    /// The paths that the text of a [`ModuleName::File`] may mean. A path can hold spaces, but so can whatever a logger
    /// put before it.
    pub fn paths_in(text: &str) -> impl Iterator<Item = &Path> {
        std::iter::once(text).chain(text.rsplit_once([' ', '\t']).map(|(_, last_word)| last_word)).map(Path::new)
    }
}

impl<'a> Symbol<'a> {
    pub(super) fn plus(name: &'a str, offset: u64) -> Symbol<'a> {
        Symbol { name, offset: Some(offset), ..Symbol::default() }
    }

    pub(super) fn from_dwarf(name: &'a str) -> Symbol<'a> {
        Symbol { name, may_be_inlined: true, ..Symbol::default() }
    }
}

impl Number {
    /// The number as it was printed.
    pub fn value(self) -> u64 {
        match self {
            Number::LinkTime(address) | Number::RunTime(address) | Number::Listed(address) => address.0,
            Number::InMapping { address, .. } => address.0,
            Number::FileOffset(offset) => offset,
        }
    }
}
