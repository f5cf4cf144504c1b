//! A linker's command line, understood just far enough to find its inputs and its output.
//!
//! An unknown option is passed over. If its value is then taken for an input, that only widens the set of candidates.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::place::Facts;

/// Long options whose value may be the next argument.
#[rustfmt::skip]
const TAKE_A_VALUE: &[&str] = &[
    "Map", "Tbss", "Tdata", "Tldata-segment", "Trodata-segment", "Ttext", "Ttext-segment", "assert", "audit",
    "auxiliary", "call-graph-ordering-file", "chroot", "compress-debug-sections", "default-script", "defsym",
    "depaudit", "dependency-file", "dT", "dynamic-linker", "dynamic-list", "entry", "error-handling-script",
    "exclude-libs", "export-dynamic-symbol", "export-dynamic-symbol-list", "filter", "fini", "flavor", "format",
    "hash-style", "icf", "image-base", "in-implib", "init", "just-symbols", "keep-unique", "library", "library-path",
    "mllvm", "mri-script", "oformat", "opt-remarks-filename", "orphan-handling", "out-implib", "output", "plugin",
    "plugin-opt", "print-symbol-counts", "print-symbol-order", "remap-inputs", "remap-inputs-file", "reproduce",
    "require-defined", "retain-symbols-file", "rpath", "rpath-link", "script", "section-ordering-file",
    "section-start", "soname", "sort-section", "symbol-ordering-file", "sysroot", "thinlto-cache-dir",
    "thinlto-cache-policy", "trace-symbol", "undefined", "undefined-glob", "unresolved-symbols", "version-script",
    "why-extract", "wrap",
];

/// One-letter options with a value, and the long names of those that matter here.
const LETTERS: [(u8, &str); 18] = [
    (b'o', "output"),
    (b'l', "library"),
    (b'L', "library-path"),
    (b'T', "script"),
    (b'b', "format"),
    (b'm', "m"),
    (b'A', "A"),
    (b'e', "e"),
    (b'f', "f"),
    (b'F', "F"),
    (b'h', "h"),
    (b'I', "I"),
    (b'P', "P"),
    (b'R', "R"),
    (b'u', "u"),
    (b'y', "y"),
    (b'Y', "Y"),
    (b'z', "z"),
];

/// An option, or an input when `key` is empty.
#[derive(Clone)]
pub struct Item {
    /// Without dashes, and by its long name where this module knows one.
    pub key: String,
    pub value: Option<OsString>,
    words: Range<usize>,
}

impl Item {
    pub fn is(&self, keys: &[&str]) -> bool {
        keys.contains(&self.key.as_str())
    }

    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default().as_bytes()
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.bytes()))
    }

    /// The rest of a `-plugin-opt` that starts with `prefix`.
    pub fn plugin_option(&self, prefix: &str) -> Option<&[u8]> {
        self.bytes().strip_prefix(prefix.as_bytes()).filter(|_| self.key == "plugin-opt")
    }
}

#[derive(Clone)]
pub struct Arguments {
    /// With response files expanded, and without ldmark's own options.
    pub words: Vec<OsString>,
    pub items: Vec<Item>,
}

impl Arguments {
    pub fn parse(words: Vec<OsString>) -> Arguments {
        let (mut items, mut at) = (Vec::new(), 0);
        while at < words.len() {
            let (key, attached, takes_value) = option(words[at].as_bytes());
            let value = attached
                .map(OsStr::from_bytes)
                .or_else(|| words.get(at + 1).filter(|_| takes_value).map(OsString::as_os_str));
            let end = words.len().min(at + 1 + usize::from(takes_value && attached.is_none()));
            items.push(Item { key, value: value.map(OsStr::to_owned), words: at..end });
            at = end;
        }
        Arguments { words, items }
    }

    pub fn last(&self, keys: &[&str]) -> Option<&Item> {
        self.items.iter().rfind(|item| item.is(keys))
    }

    pub fn has(&self, keys: &[&str]) -> bool {
        self.last(keys).is_some()
    }

    pub fn plugin_option(&self, prefix: &str) -> Option<&[u8]> {
        self.items.iter().rev().find_map(|item| item.plugin_option(prefix))
    }

    /// The same command line with each item kept (`None`) or replaced by some words.
    pub fn edited(&self, edit: impl Fn(&Item) -> Option<Vec<OsString>>) -> Arguments {
        Arguments::parse(
            self.items
                .iter()
                .flat_map(|item| edit(item).unwrap_or_else(|| self.words[item.words.clone()].to_vec()))
                .collect(),
        )
    }

    pub fn with(mut self, added: impl IntoIterator<Item = OsString>) -> Arguments {
        self.words.extend(added);
        Arguments::parse(self.words)
    }

    /// Inserts a word before the first of these options, or else at the end.
    pub fn with_before(mut self, keys: &[&str], word: OsString) -> Arguments {
        let first = self.items.iter().find(|item| item.is(keys));
        self.words.insert(first.map_or(self.words.len(), |item| item.words.start), word);
        Arguments::parse(self.words)
    }

    pub fn without(&self, unwanted: impl Fn(&Item) -> bool) -> Arguments {
        self.edited(|item| unwanted(item).then(Vec::new))
    }

    pub fn output(&self) -> PathBuf {
        self.last(&["output"]).map_or(Path::new("a.out"), Item::path).to_owned()
    }

    /// Whether the linker will write no output. `-v` with inputs is a link.
    pub fn is_probe(&self) -> bool {
        let asks = [
            "version",
            "help",
            "target-help",
            "print-sysroot",
            "run",
            "thinlto-index-only",
            "lto-emit-asm",
            "lto-emit-llvm",
        ];
        self.has(&asks) || !self.has(&["", "library", "script"])
    }

    pub fn is_partial(&self) -> bool {
        self.has(&["r", "i", "Ur", "relocatable"])
    }

    /// Whether the output will lack symbols that placement would use.
    pub fn strips(&self) -> bool {
        self.items.iter().any(is_stripping)
    }

    /// Whether one more `-Map` would change something that the user sees.
    pub fn has_own_map(&self) -> bool {
        self.has(&["Map", "M", "print-map", "cref", "reproduce"])
    }

    pub fn wrapped_symbols(&self) -> Vec<Vec<u8>> {
        self.items.iter().filter(|item| item.key == "wrap").map(|item| item.bytes().to_vec()).collect()
    }

    pub fn facts(&self) -> Facts<'static> {
        // GNU ld accepts any unique prefix of a long option.
        let collection = self.items.iter().rfind(|item| {
            ["gc", "no-gc"].iter().any(|start| item.key.starts_with(start)) && !item.key.contains("keep")
        });
        Facts {
            folds: self.last(&["icf", "no-icf"]).is_some_and(|item| item.key == "icf" && item.bytes() != b"none"),
            collects: collection.is_some_and(|item| item.key.starts_with("gc")),

            scripted: self.has(&["script", "dT", "default-script", "c", "mri-script"]),
            ..Facts::default()
        }
    }
}

pub fn is_stripping(item: &Item) -> bool {
    item.is(&["s", "strip-all", "x", "discard-all", "retain-symbols-file"])
}

/// `prefix` followed by a path.
pub fn with_path(prefix: &str, path: &Path) -> OsString {
    [prefix.as_ref(), path.as_os_str()].into_iter().collect()
}

/// The option's key, its attached value, and whether it takes one at all.
fn option(word: &[u8]) -> (String, Option<&[u8]>, bool) {
    let Some(rest) = word.strip_prefix(b"-").filter(|rest| !rest.is_empty()) else {
        return (String::new(), Some(word), false);
    };
    let body = rest.strip_prefix(b"-").unwrap_or(rest);
    let (name, value) =
        memchr::memchr(b'=', body).map_or((body, None), |equals| (&body[..equals], Some(&body[equals + 1..])));
    let name = String::from_utf8_lossy(name);
    let has_two_dashes = body.len() < rest.len();
    // With one dash, these two are `-o` and a file name.
    if TAKE_A_VALUE.contains(&&*name) && (has_two_dashes || !matches!(&*name, "output" | "oformat")) {
        return (name.into(), value, true);
    }
    match LETTERS.iter().find(|letter| letter.0 == rest[0]) {
        Some((_, key)) if rest.len() == 1 => (key.to_string(), None, true),
        Some((b'o' | b'l' | b'L' | b'T' | b'm', key)) => (key.to_string(), Some(&rest[1..]), true),
        _ => (name.into(), value, false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Arguments {
        Arguments::parse(line.split_whitespace().map(OsString::from).collect())
    }

    #[test]
    fn the_output_is_found_in_every_spelling() {
        for line in
            ["a.o -o out", "-oout a.o", "--output=out a.o", "-o first --output out a.o", "-soname -o a.o -o out"]
        {
            assert_eq!(parse(line).output(), Path::new("out"), "{line}");
        }
        assert_eq!(parse("--oformat binary a.o").output(), Path::new("a.out"));
    }

    #[test]
    fn a_value_is_not_an_input() {
        assert!(parse("-m elf_x86_64 -z now -Ttext 0x100 -plugin lto.so -v").is_probe());
        assert!(!parse("-melf_x86_64 -v -export-dynamic a.o").is_probe());
    }
}
