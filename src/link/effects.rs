//! Whether an option did anything. A misspelt glob matches nothing, and one link cannot tell that from a glob that is
//! meant for another link. So each link reports what took effect, and `ldmark run` warns of the rest at the end.

use std::fmt;
use std::path::Path;

use super::options::{import_source, names_output};
use crate::map::Document;
use crate::scan::Globs;
use crate::tables::Selector;

/// The options that can be given in vain.
pub(super) const WATCHED: [&str; 5] = ["label", "select", "import", "only", "table"];

/// One item of such an option.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Setting {
    pub key: String,
    pub item: String,
}

impl Setting {
    /// Whether this is a glob of `only` that names the output.
    pub(super) fn names_output(&self, output: &Path) -> bool {
        self.key == "only" && Globs::new([&*self.item]).is_ok_and(|glob| names_output(&glob, output))
    }

    /// Whether a link's map, or the table in its program, shows this setting at work.
    pub(super) fn shows_in(&self, map: &Document, has_table: bool) -> bool {
        let marks_from = |origin| map.marks.iter().filter(move |mark| map.bytes(mark.origin) == str::as_bytes(origin));
        match &*self.key {
            // A list may have thousands of plain names, which the map's index finds at once.
            "label" if map.marks_named(self.item.as_bytes()).any(|mark| map.bytes(mark.origin) == b"label") => true,
            "label" => Globs::new([&*self.item])
                .is_ok_and(|glob| marks_from("label").any(|mark| glob.matches(map.bytes(mark.name)))),
            "select" => Selector::parse(&self.item).is_ok_and(|selector| {
                // Matching may demangle the name, and a function has many marks.
                let mut tried = foldhash::HashSet::default();
                marks_from("select")
                    .filter(|mark| tried.insert((mark.name, mark.function)))
                    .any(|mark| selector.chooses(map, mark))
            }),
            "import" => {
                let (origin, section) = import_source(&self.item);
                marks_from(origin).any(|mark| section.is_none_or(|name| map.bytes(mark.name) == name.as_bytes()))
            }
            "table" => has_table,
            _ => false,
        }
    }

    /// Why it may have done nothing.
    pub fn lack(&self) -> &'static str {
        match &*self.key {
            "label" => "no linked symbol matched",
            "select" => "no instruction matched",
            "import" => "no input had such records",
            "only" => "no output matched",
            _ => "no program got a table; add `embed`, or LDMARK_RESERVE",
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.key, self.item)
    }
}
