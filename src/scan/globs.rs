//! Shell-style patterns over names, which are bytes.
//!
//! Nearly every pattern is a fixed text and then `*`. Comparing a prefix settles those, which matters because compiling
//! a pattern costs more than a small link can spare.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};

const SPECIAL_CHARACTERS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// A set of patterns. A name matches if any of them does.
#[derive(Clone, Default)]
pub struct Globs {
    /// One for each pattern.
    prefixes: Vec<GlobPrefix>,
    /// The patterns that their prefix does not settle.
    compiled: GlobSet,
}

/// A pattern up to its first special character.
#[derive(Clone)]
struct GlobPrefix {
    text: Vec<u8>,
    /// Whether `*` is all that follows.
    allows_any_ending: bool,
}

impl Globs {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Globs> {
        let mut prefixes = Vec::new();
        let mut compiled = GlobSet::builder();
        for pattern in patterns {
            let prefix_length = pattern.find(SPECIAL_CHARACTERS).unwrap_or(pattern.len());
            let (text, rest) = pattern.split_at(prefix_length);
            let allows_any_ending = rest == "*";
            if !allows_any_ending {
                compiled.add(GlobBuilder::new(pattern).backslash_escape(true).build()?);
            }
            prefixes.push(GlobPrefix { text: text.into(), allows_any_ending });
        }
        Ok(Globs { prefixes, compiled: compiled.build()? })
    }

    pub(super) fn starting_with(prefix: &[u8]) -> Globs {
        let prefix = GlobPrefix { text: prefix.into(), allows_any_ending: true };
        Globs { prefixes: vec![prefix], compiled: GlobSet::empty() }
    }

    pub fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    /// A name that matches starts with one of these.
    pub(super) fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        self.prefixes.iter().map(|prefix| prefix.text.as_slice())
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let mut has_a_prefix = false;
        for prefix in &self.prefixes {
            if name.starts_with(&prefix.text) {
                if prefix.allows_any_ending {
                    return true;
                }
                has_a_prefix = true;
            }
        }
        has_a_prefix && self.compiled.is_match(OsStr::from_bytes(name))
    }
}
