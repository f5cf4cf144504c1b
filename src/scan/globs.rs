//! Shell-style patterns over names, which are bytes.
//!
//! Nearly every pattern is a plain name, or a fixed text and then `*`. Those are looked up in a set. Compiling a pattern
//! costs more than a small link can spare, and a list of plain names can run to tens of thousands.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use foldhash::HashSet;
use globset::{GlobBuilder, GlobSet};

const SPECIAL_CHARACTERS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// A set of patterns. A name matches if any of them does.
#[derive(Clone, Default)]
pub struct Globs {
    /// What every name that matches starts with. Absent if there are no patterns.
    common_start: Option<Vec<u8>>,
    plain_names: HashSet<Vec<u8>>,
    /// What comes before the `*` of a pattern that has no other special character.
    prefixes: HashSet<Vec<u8>>,
    prefix_lengths: BTreeSet<usize>,
    compiled: GlobSet,
}

impl Globs {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Globs> {
        let mut globs = Globs::default();
        let mut compiled = GlobSet::builder();
        for pattern in patterns {
            let (text, rest) = pattern.split_at(pattern.find(SPECIAL_CHARACTERS).unwrap_or(pattern.len()));
            match rest {
                "" => _ = globs.plain_names.insert(text.into()),
                "*" => globs.add_prefix(text.as_bytes()),
                _ => _ = compiled.add(GlobBuilder::new(pattern).backslash_escape(true).build()?),
            }
            let start = globs.common_start.get_or_insert_with(|| text.into());
            start.truncate(start.iter().zip(text.bytes()).take_while(|(known, byte)| *known == byte).count());
        }
        Ok(Globs { compiled: compiled.build()?, ..globs })
    }

    pub(super) fn starting_with(prefix: &[u8]) -> Globs {
        let mut globs = Globs { common_start: Some(prefix.into()), ..Globs::default() };
        globs.add_prefix(prefix);
        globs
    }

    fn add_prefix(&mut self, prefix: &[u8]) {
        self.prefixes.insert(prefix.into());
        self.prefix_lengths.insert(prefix.len());
    }

    pub fn is_empty(&self) -> bool {
        self.common_start.is_none()
    }

    /// A name that matches starts with this.
    pub(super) fn common_start(&self) -> &[u8] {
        self.common_start.as_deref().unwrap_or_default()
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.plain_names.contains(name)
            || self.prefix_lengths.range(..=name.len()).any(|length| self.prefixes.contains(&name[..*length]))
            || !self.compiled.is_empty() && self.compiled.is_match(OsStr::from_bytes(name))
    }

    /// Looks only at those of the `names` that start as a match must.
    pub fn matches_any(&self, names: &BTreeSet<&[u8]>) -> bool {
        let start = self.common_start();
        let possible = names.range::<&[u8], _>(start..).take_while(|name| name.starts_with(start));
        possible.into_iter().any(|name| self.matches(name))
    }
}
