//! A linker's command line, understood just far enough to find its inputs and its output.
//!
//! What is read here is a hint. An unknown option is passed over, and if its value is then taken for an input, the
//! linker's own list of the files that it read corrects that.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Long options whose value may be the next argument.
#[rustfmt::skip]
const TAKE_A_VALUE: &[&str] = &[
    "Map", "Tbss", "Tdata", "Tldata-segment", "Trodata-segment", "Ttext", "Ttext-segment", "assert", "audit",
    "auxiliary", "call-graph-ordering-file", "chroot", "compress-debug-sections", "default-script", "defsym",
    "depaudit", "dependency-file", "directory", "dT", "dynamic-linker", "dynamic-list", "entry",
    "error-handling-script", "exclude-libs", "export-dynamic-symbol", "export-dynamic-symbol-list", "filter", "fini",
    "flavor", "format", "hash-style", "icf", "image-base", "in-implib", "init", "just-symbols", "keep-unique",
    "library", "library-path", "mllvm", "mri-script", "oformat", "opt-remarks-filename", "orphan-handling",
    "out-implib", "output", "plugin", "plugin-opt", "print-symbol-counts", "print-symbol-order", "remap-inputs",
    "remap-inputs-file", "reproduce", "require-defined", "retain-symbols-file", "rpath", "rpath-link", "rsp-quoting",
    "script", "section-ordering-file", "section-start", "soname", "sort-section", "symbol-ordering-file", "sysroot",
    "thinlto-cache-dir", "thinlto-cache-policy", "trace-symbol", "undefined", "undefined-glob", "unresolved-symbols",
    "version-script", "why-extract", "wrap",
];

/// One-letter options with a value, each with the name that it goes by here.
#[rustfmt::skip]
const LETTERS: [(u8, &str); 21] = [
    (b'o', "output"), (b'l', "library"), (b'L', "library-path"), (b'T', "script"), (b'b', "format"), (b'e', "entry"),
    (b'c', "mri-script"), (b'C', "directory"), (b'm', "m"), (b'a', "a"), (b'A', "A"), (b'f', "f"), (b'F', "F"),
    (b'h', "h"), (b'I', "I"), (b'P', "P"), (b'R', "R"), (b'u', "u"), (b'y', "y"), (b'Y', "Y"), (b'z', "z"),
];

/// The key of an item that is an input file rather than an option.
pub const INPUT: &str = "";

/// The long options that one linker has, without dashes and in the order of its `--help`.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct OptionNames {
    names: Vec<String>,
    /// GNU ld takes any unique prefix of a long option.
    takes_prefixes: bool,
}

impl OptionNames {
    pub fn from_help(help: &str, takes_prefixes: bool) -> OptionNames {
        let mut names = Vec::new();
        for line in help.lines().map(str::trim_start).filter(|line| line.starts_with('-')) {
            // The spellings come first, and two spaces set the description apart.
            let spellings = line.split("  ").next().unwrap_or_default();
            for word in spellings.split([' ', ',']).filter(|word| word.starts_with('-')) {
                let name = word.trim_start_matches('-').split(['=', '[', '<']).next().unwrap_or_default();
                if name.len() > 1 {
                    names.push(name.to_owned());
                }
            }
        }
        OptionNames { names, takes_prefixes }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The option that `prefix` abbreviates. If several could be meant, the linker refuses the command anyway.
    fn expand(&self, prefix: &str) -> Option<&str> {
        if !self.takes_prefixes {
            return None;
        }
        self.names.iter().map(String::as_str).find(|name| name.starts_with(prefix))
    }
}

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
}

impl Arguments {
    pub fn parse(words: Vec<OsString>, names: &OptionNames) -> Arguments {
        let mut items = Vec::new();
        let mut start = 0;
        while start < words.len() {
            let Spelling { key, value } = Spelling::of(words[start].as_bytes(), names);
            let mut end = start + 1;
            let value = match value {
                ValueIs::Absent => None,
                ValueIs::Attached(bytes) => Some(OsStr::from_bytes(bytes).to_owned()),
                ValueIs::NextWord => {
                    end = words.len().min(start + 2);
                    words.get(start + 1).cloned()
                }
            };
            items.push(Item { key, value, words: start..end });
            start = end;
        }
        Arguments { words, items }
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
        let mut located = PathBuf::new();
        located.extend(self.items.iter().filter(|item| item.key == "directory").map(Item::path));
        located.join(path)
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
        self.has(&["version", "help", "target-help", "print-sysroot", "run"])
            || self.has(&["thinlto-index-only", "lto-emit-asm", "lto-emit-llvm"])
            || self.has_plugin_option(&["thinlto-index-only", "emit-asm", "emit-llvm"])
            || !self.has(&[INPUT, "library", "script", "mri-script"])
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

enum ValueIs<'w> {
    Absent,
    Attached(&'w [u8]),
    NextWord,
}

/// What one word says.
struct Spelling<'w> {
    key: String,
    value: ValueIs<'w>,
}

impl<'w> Spelling<'w> {
    fn of(word: &'w [u8], names: &OptionNames) -> Spelling<'w> {
        match word {
            [b'-', b'-', long @ ..] => Spelling::long(long, names),
            [b'-', letter, rest @ ..] => {
                if let Some(spelling) = Spelling::letter(*letter, rest, names) {
                    return spelling;
                }
                Spelling::long(&word[1..], names)
            }
            _ => Spelling { key: INPUT.into(), value: ValueIs::Attached(word) },
        }
    }

    /// `None` if the word is not a one-letter option with a value. Long options may have one dash too.
    fn letter(letter: u8, rest: &'w [u8], names: &OptionNames) -> Option<Spelling<'w>> {
        let (_, key) = LETTERS.iter().find(|known| known.0 == letter)?;
        if rest.is_empty() {
            return Some(Spelling { key: key.to_string(), value: ValueIs::NextWord });
        }
        let whole = [&[letter], rest].concat();
        let (name, _) = split_value(&whole);
        let is_known = TAKE_A_VALUE.contains(&name.as_str()) || names.contains(&name);
        let is_long = match letter {
            b'o' | b'L' => false,
            b'l' | b'm' | b'T' => is_known,
            _ => is_known || name.contains('-') || names.expand(&name).is_some(),
        };
        if is_long {
            return None;
        }
        Some(Spelling { key: key.to_string(), value: ValueIs::Attached(rest) })
    }

    fn long(text: &'w [u8], names: &OptionNames) -> Spelling<'w> {
        let (mut key, attached) = split_value(text);
        if key.len() > 1
            && !TAKE_A_VALUE.contains(&key.as_str())
            && !names.contains(&key)
            && let Some(whole) = names.expand(&key)
        {
            key = whole.to_owned();
        }
        let value = match attached {
            Some(bytes) => ValueIs::Attached(bytes),
            None if TAKE_A_VALUE.contains(&key.as_str()) => ValueIs::NextWord,
            None => ValueIs::Absent,
        };
        Spelling { key, value }
    }
}

/// Splits `name=value`.
fn split_value(text: &[u8]) -> (String, Option<&[u8]>) {
    match memchr::memchr(b'=', text) {
        Some(equals) => (String::from_utf8_lossy(&text[..equals]).into_owned(), Some(&text[equals + 1..])),
        None => (String::from_utf8_lossy(text).into_owned(), None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELP: &str = "Options:
  -b TARGET, --format TARGET  Specify target for following input files
  --defsym SYMBOL=EXPRESSION  Define a symbol
  -E, --export-dynamic        Export all dynamic symbols, unlike --no-such
  -Map FILE/DIR               Write a linker map
  --no-whole-archive          Turn off --whole-archive
  --build-id[=STYLE]          Generate build ID note";

    fn parse(line: &str) -> Arguments {
        Arguments::parse(line.split_whitespace().map(OsString::from).collect(), &OptionNames::from_help(HELP, true))
    }

    fn keys(line: &str) -> Vec<String> {
        parse(line).items.into_iter().map(|item| item.key).collect()
    }

    #[test]
    fn the_output_is_found_in_every_spelling() {
        for line in
            ["a.o -o out", "-oout a.o", "--output=out a.o", "-o first --output out a.o", "-soname -o a.o -o out"]
        {
            assert_eq!(parse(line).output(), Path::new("out"), "{line}");
        }
        assert_eq!(parse("--oformat binary a.o").output(), Path::new("a.out"));
        assert_eq!(parse("-C sub a.o -o out").output(), Path::new("sub/out"));
    }

    #[test]
    fn a_value_is_not_an_input() {
        assert!(parse("-m elf_x86_64 -z now -Ttext 0x100 -plugin lto.so -v").is_probe());
        assert!(!parse("-melf_x86_64 -v -export-dynamic a.o").is_probe());
    }

    #[test]
    fn abbreviations_are_spelled_out() {
        assert_eq!(keys("--Ma x --no-whole -defs=f=g -M --no-s"), ["Map", "no-whole-archive", "defsym", "M", "no-s"]);
        let strict = Arguments::parse(vec!["--Ma".into()], &OptionNames::from_help(HELP, false));
        assert_eq!(strict.items[0].key, "Ma");
    }

    #[test]
    fn one_dash_starts_a_letter_or_a_long_option() {
        assert_eq!(
            keys("-bbinary -build-id -emain -export-dynamic -lm"),
            ["format", "build-id", "entry", "export-dynamic", "library"]
        );
    }
}
