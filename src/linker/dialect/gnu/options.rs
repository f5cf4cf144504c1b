//! How GNU ld and the linkers that follow it spell their options.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::linker::arguments::{Arguments, INPUT, Item};
use crate::linker::option_names::OptionNames;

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
    // These are for Windows.
    "base-file", "delayload", "exclude-symbols", "file-alignment", "heap", "major-image-version", "major-os-version",
    "major-subsystem-version", "minor-image-version", "minor-os-version", "minor-subsystem-version", "output-def", "pdb",
    "section-alignment", "stack", "subsystem",
];

/// One-letter options with a value, each with the name that it goes by here.
#[rustfmt::skip]
const LETTERS: [(u8, &str); 21] = [
    (b'o', "output"), (b'l', "library"), (b'L', "library-path"), (b'T', "script"), (b'b', "format"), (b'e', "entry"),
    (b'c', "mri-script"), (b'C', "directory"), (b'm', "m"), (b'a', "a"), (b'A', "A"), (b'f', "f"), (b'F', "F"),
    (b'h', "h"), (b'I', "I"), (b'P', "P"), (b'R', "R"), (b'u', "u"), (b'y', "y"), (b'Y', "Y"), (b'z', "z"),
];

pub(super) fn parse(words: Vec<OsString>, names: &OptionNames) -> Arguments {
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
    Arguments::new(words, items)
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
    use std::path::Path;

    use super::*;

    const HELP: &str = "Options:
  -b TARGET, --format TARGET  Specify target for following input files
  --defsym SYMBOL=EXPRESSION  Define a symbol
  -E, --export-dynamic        Export all dynamic symbols, unlike --no-such
  -Map FILE/DIR               Write a linker map
  --no-whole-archive          Turn off --whole-archive
  --build-id[=STYLE]          Generate build ID note";

    fn parse(line: &str) -> Arguments {
        super::parse(line.split_whitespace().map(OsString::from).collect(), &OptionNames::from_help(HELP, true))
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
        let strict = super::parse(vec!["--Ma".into()], &OptionNames::from_help(HELP, false));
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
