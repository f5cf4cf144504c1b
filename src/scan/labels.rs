//! Symbols as marks, chosen by glob.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};

use super::{Object, Place, Site};
use crate::elf::{Elf, Symbol};

/// Shell-style patterns over names, which are bytes.
#[derive(Clone, Default)]
pub struct Globs {
    /// What each pattern starts with, and whether `*` is all that follows.
    prefixes: Vec<(Vec<u8>, bool)>,
    /// Only the patterns that a prefix does not settle, as compiling one costs more than a small link can spare.
    others: GlobSet,
}

impl Globs {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Globs> {
        let (mut prefixes, mut others) = (Vec::new(), GlobSet::builder());
        for pattern in patterns {
            let (prefix, rest) = pattern.split_at(pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len()));
            prefixes.push((prefix.into(), rest == "*"));
            if rest != "*" {
                others.add(GlobBuilder::new(pattern).backslash_escape(true).build()?);
            }
        }
        Ok(Globs { prefixes, others: others.build()? })
    }

    pub(super) fn default_labels() -> Globs {
        Globs { prefixes: vec![(b"__ldmark_".into(), true)], others: GlobSet::empty() }
    }

    pub fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let mut started = self.prefixes.iter().filter(|(prefix, _)| name.starts_with(prefix));
        started.any(|(_, settled)| *settled || self.others.is_match(OsStr::from_bytes(name)))
    }
}

pub(super) fn matching<'a>(file: &'a Elf, globs: &'a Globs) -> impl Iterator<Item = Symbol> + 'a {
    file.symbols().map(|(_, symbol)| symbol).filter(|symbol| {
        symbol.names_a_place()
            && globs.prefixes.iter().any(|(prefix, _)| file.symbol_name_starts_with(symbol, prefix))
            && globs.matches(file.symbol_name(symbol))
    })
}

pub(super) fn sites<'a>(object: &Object<'a>, globs: &Globs) -> Vec<Site<'a>> {
    let site = |symbol: Symbol| Site {
        place: symbol.section.map(|section| Place { section, offset: object.arch.symbol_offset(&symbol) }),
        name: object.elf.symbol_name(&symbol).into(),
        origin: "label",
        ..Site::default()
    };
    matching(&object.elf, globs).map(site).collect()
}
