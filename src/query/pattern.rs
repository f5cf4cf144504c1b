//! What a person types to choose names: a name or a glob, mangled or not.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use foldhash::HashSet;

use super::names::{demangled, demangled_path};
use crate::map::readable;
use crate::scan::Globs;

#[derive(Clone)]
pub struct Pattern {
    text: String,
    /// Absent for a plain name, and for text such as `operator[]` that is no valid glob.
    glob: Option<Globs>,
    /// An identifier that every match has in its mangled form too. It spares most symbols from being demangled.
    clue: String,
}

impl Pattern {
    pub fn new(text: &str) -> Pattern {
        let glob = text.contains(['*', '?', '[', '{']).then(|| Globs::new([text]).ok()).flatten();
        Pattern { text: text.into(), glob, clue: clue(text).unwrap_or_default().into() }
    }

    /// A name from another tool's output, in which no character is special.
    pub fn exactly(text: &str) -> Pattern {
        Pattern { glob: None, ..Pattern::new(text) }
    }

    /// The one name that can match, unless this is a glob.
    pub fn literal(&self) -> Option<&str> {
        self.glob.is_none().then_some(&self.text)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        name == self.text.as_bytes() || self.glob.as_ref().is_some_and(|glob| glob.matches(name))
    }

    /// Whether the symbol matches as it is, or demangled with or without its parameters.
    pub fn matches_symbol(&self, symbol: &[u8]) -> bool {
        let may_match = || symbol.starts_with(b"_") && readable(symbol).contains(&self.clue);
        self.matches(symbol)
            || may_match() && [demangled_path, demangled].iter().any(|spell| self.matches(spell(symbol).as_bytes()))
    }
}

/// Any of some patterns. Many plain names are looked up, and not tried in turn.
#[derive(Clone, Default)]
pub struct Patterns {
    names: HashSet<Vec<u8>>,
    /// The globs, and the names if they are few.
    tried: Vec<Pattern>,
}

impl Patterns {
    pub fn new(all: &[Pattern]) -> Patterns {
        // Looking a symbol up takes demangling it, which costs about as much as trying this many.
        const MOST_TRIED: usize = 64;
        let mut patterns = Patterns::default();
        for pattern in all {
            match pattern.literal() {
                Some(name) if all.len() > MOST_TRIED => _ = patterns.names.insert(name.into()),
                _ => patterns.tried.push(pattern.clone()),
            }
        }
        patterns
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.tried.is_empty()
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.names.contains(name) || self.tried.iter().any(|pattern| pattern.matches(name))
    }

    pub fn matches_symbol(&self, symbol: &[u8]) -> bool {
        let is_listed_demangled = || {
            let may_be = !self.names.is_empty() && symbol.starts_with(b"_");
            may_be && [demangled_path, demangled].iter().any(|spell| self.names.contains(spell(symbol).as_bytes()))
        };
        self.names.contains(symbol)
            || self.tried.iter().any(|pattern| pattern.matches_symbol(symbol))
            || is_listed_demangled()
    }
}

/// The last identifier of a plain path. Mangling abbreviates operators and parts of `std`, so those give no clue.
fn clue(pattern: &str) -> Option<&str> {
    let path = pattern.split(['(', '<']).next()?;
    let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':'));
    if !is_plain || path.starts_with("std::") || path.contains("operator") {
        return None;
    }
    path.rsplit(':').next()
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Pattern, Infallible> {
        Ok(Pattern::new(text))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}", self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_matches_in_each_of_its_spellings() {
        for text in ["_ZN2ns4workEPc", "_ZN2ns*", "ns::work", "ns::work(char*)", "*::w?rk", "*(char*"] {
            assert!(Pattern::new(text).matches_symbol(b"_ZN2ns4workEPc"), "{text}");
        }
        assert!(Pattern::new("ns::operator[]").matches_symbol(b"_ZN2nsixEi"));
        assert!(!Pattern::new("work").matches_symbol(b"_ZN2ns4workEPc"));
    }

    #[test]
    fn a_pattern_among_many_matches_as_it_does_alone() {
        for text in ["_ZN2ns4workEPc", "ns::work", "ns::work(char*)", "*::w?rk", "work", "ns::work(int)"] {
            let mut all: Vec<Pattern> = (0..1000).map(|number| Pattern::new(&format!("other{number}"))).collect();
            all.push(Pattern::new(text));
            let expected = !matches!(text, "work" | "ns::work(int)");
            assert_eq!(Patterns::new(&all).matches_symbol(b"_ZN2ns4workEPc"), expected, "{text}");
        }
    }
}
