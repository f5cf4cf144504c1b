//! Reads a case: its directives, and which beacon each mark sits on.

use std::fs;

use crate::support::{Toolchain, repository};

const DIRECTIVES: [&str; 6] = ["on", "cflags", "unit", "link", "ldmark", "expect"];

pub struct Case {
    pub file: String,
    pub text: String,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(repository().join("tests/cases")).unwrap().map(Result::unwrap);
        let mut cases: Vec<_> = entries
            .map(|entry| Self {
                file: entry.file_name().into_string().unwrap(),
                text: fs::read_to_string(entry.path()).unwrap(),
            })
            .filter(|case| !case.file.ends_with(".rs"))
            .collect();
        cases.sort_by(|a, b| a.file.cmp(&b.file));
        for case in &cases {
            assert!(case.directives("expect").next().is_some(), "{} expects nothing", case.file);
            for (key, _) in case.all_directives() {
                assert!(DIRECTIVES.contains(&key), "{}: no such directive: {key}", case.file);
            }
        }
        cases
    }

    pub fn name(&self) -> String {
        self.file.split('.').next().unwrap().into()
    }

    fn all_directives(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.text.lines().filter_map(|line| line.strip_prefix("//@ "));
        lines.map(|line| line.split_once(':').unwrap_or((line, ""))).map(|(key, value)| (key, value.trim()))
    }

    pub fn directives(&self, wanted: &str) -> impl Iterator<Item = &str> {
        self.all_directives().filter(move |(key, _)| *key == wanted).map(|(_, value)| value)
    }

    /// The lines of a directive whose absence means "once, with no flags".
    pub fn variants(&self, key: &str) -> Vec<&str> {
        let lines: Vec<_> = self.directives(key).collect();
        if lines.is_empty() { vec![""] } else { lines }
    }

    pub fn options(&self) -> String {
        self.variants("ldmark").join(" ")
    }

    pub fn uses_lto(&self) -> bool {
        self.directives("cflags").any(|flags| flags.contains("-flto"))
    }

    pub fn applies_to(&self, tools: Toolchain) -> bool {
        let name = tools.to_string();
        // mold 1.10 collects no ARM function that has an unwind entry, and clang gives each one an entry.
        if name == "thumb-clang-mold" && self.directives("link").any(|flags| flags.contains("--gc-sections")) {
            return false;
        }
        let (banned, wanted): (Vec<_>, Vec<_>) =
            self.directives("on").flat_map(str::split_whitespace).partition(|word| word.starts_with('!'));
        (wanted.is_empty() || wanted.iter().any(|word| name.contains(word)))
            && !banned.iter().any(|word| name.contains(&word[1..]))
    }

    /// The name and number of each `MARKED("name", 1)` and `LABELLED("name", 1)`.
    pub fn marked_beacons(&self) -> Vec<(&str, u32)> {
        let uses = ["MARKED(\"", "LABELLED(\""].into_iter().flat_map(|opening| self.text.split(opening).skip(1));
        uses.map(|rest| {
            let (name, rest) = rest.split_once("\", ").unwrap();
            (name, rest.split_once(')').unwrap().0.parse().unwrap())
        })
        .collect()
    }

    pub fn has_unmarked_beacon(&self, number: u32) -> bool {
        self.text.contains(&format!("BEACON({number})"))
    }
}
