//! A linker's command line, understood just far enough to find its inputs and its output.
//!
//! What is read here is a hint. An unknown option is passed over, and if its value is then taken for an input, the
//! linker's own list of the files that it read corrects that.
//!
//! Each dialect reads its own spelling into items. An option that GNU ld has too gets the key of that option's long
//! name, so `/out:app.exe` and `-o app` are both `output`.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The key of an item that is an input file rather than an option.
pub const INPUT: &str = "";

/// An option with its value, or an input.
#[derive(Clone)]
pub struct Item {
    /// Without dashes, and by its whole long name where that is known. [`INPUT`] for an input.
    pub key: String,
    pub value: Option<OsString>,
    /// Where it is among the command line's words.
    pub words: Range<usize>,
}

impl Item {
    /// What the linker does unasked, and no word says.
    pub fn implied(key: &str, value: OsString) -> Item {
        Item { key: key.to_owned(), value: Some(value), words: 0..0 }
    }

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
        if self.key != "plugin-opt" {
            return None;
        }
        self.bytes().strip_prefix(prefix.as_bytes())
    }

    /// Whether the option removes symbols that placement would use.
    pub fn strips(&self) -> bool {
        self.is(&["s", "strip-all", "x", "discard-all", "retain-symbols-file"])
    }
}

#[derive(Clone)]
pub struct Arguments {
    /// With response files expanded, and without ldmark's own options.
    pub words: Vec<OsString>,
    pub items: Vec<Item>,
    /// Where the linker works, which mold's `-C` changes.
    folder: PathBuf,
}

impl Arguments {
    pub fn new(words: Vec<OsString>, items: Vec<Item>) -> Arguments {
        let folder = items.iter().filter(|item| item.key == "directory").map(Item::path).collect();
        Arguments { words, items, folder }
    }

    pub fn last(&self, keys: &[&str]) -> Option<&Item> {
        self.items.iter().rfind(|item| item.is(keys))
    }

    pub fn has(&self, keys: &[&str]) -> bool {
        self.last(keys).is_some()
    }

    pub fn has_plugin_option(&self, prefixes: &[&str]) -> bool {
        self.items.iter().any(|item| prefixes.iter().any(|prefix| item.plugin_option(prefix).is_some()))
    }

    /// The words of the command line, with each item kept (`None`) or replaced by other words.
    pub fn edited(&self, edit: impl Fn(&Item) -> Option<Vec<OsString>>) -> Vec<OsString> {
        let mut words = Vec::with_capacity(self.words.len());
        for item in &self.items {
            match edit(item) {
                Some(replacement) => words.extend(replacement),
                None => words.extend_from_slice(&self.words[item.words.clone()]),
            }
        }
        words
    }

    pub fn without(&self, is_unwanted: impl Fn(&Item) -> bool) -> Vec<OsString> {
        self.edited(|item| is_unwanted(item).then(Vec::new))
    }

    /// Where a path that the linker uses leads from our own working folder. mold's `-C` gives it another.
    pub fn locate(&self, path: &Path) -> PathBuf {
        self.folder.join(path)
    }

    /// The output, as the linker is told.
    pub fn named_output(&self) -> &Path {
        self.last(&["output"]).map_or(Path::new("a.out"), Item::path)
    }

    pub fn output(&self) -> PathBuf {
        self.locate(self.named_output())
    }

    /// Whether the linker will write no linked file. `-v` with inputs is a link.
    pub fn is_probe(&self) -> bool {
        self.has(&["version", "help", "target-help", "print-sysroot", "run", "lib"])
            || self.has(&["thinlto-index-only", "lto-emit-asm", "lto-emit-llvm", "lldemit"])
            || self.has_plugin_option(&["thinlto-index-only", "emit-asm", "emit-llvm"])
            || !self.has(&[INPUT, "library", "script", "mri-script", "wholearchive", "filelist", "force_load"])
    }

    pub fn is_partial(&self) -> bool {
        self.has(&["r", "i", "Ur", "relocatable"])
    }

    pub fn strips(&self) -> bool {
        self.items.iter().any(Item::strips)
    }

    pub fn collects(&self) -> bool {
        self.last(&["gc-sections", "no-gc-sections"]).is_some_and(|item| item.key == "gc-sections")
    }

    pub fn folds(&self) -> bool {
        self.last(&["icf", "no-icf"]).is_some_and(|item| item.key == "icf" && item.bytes() != b"none")
    }

    pub fn wrapped_symbols(&self) -> Vec<Vec<u8>> {
        self.items.iter().filter(|item| item.key == "wrap").map(|item| item.bytes().to_vec()).collect()
    }
}

/// `prefix` followed by a path.
pub fn with_path(prefix: &str, path: &Path) -> OsString {
    let mut word = OsString::from(prefix);
    word.push(path);
    word
}

/// Splits off lld's `-flavor NAME`, which has to stay first.
pub fn split_flavor(words: &[OsString]) -> (&[OsString], &[OsString]) {
    match words {
        [flag, _, ..] if flag == "-flavor" => words.split_at(2),
        _ => (&[], words),
    }
}
