//! How `lld-link` spells its options: `/name:value` or `-name:value`, in any case.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::linker::arguments::{Arguments, INPUT, Item, split_flavor};
use crate::linker::response::Quoting;

/// The options that go by the name of GNU ld's like option.
#[rustfmt::skip]
const GNU_NAMES: [(&str, &str); 12] = [
    ("out", "output"), ("libpath", "library-path"), ("map", "Map"), ("implib", "out-implib"), ("?", "help"),
    ("lldltocache", "thinlto-cache-dir"), ("lldltocachepolicy", "thinlto-cache-policy"), ("lldsavetemps", "save-temps"),
    ("linkrepro", "reproduce"), ("linkreprofullpathrsp", "reproduce"), ("-version", "version"), ("version", "image-version"),
];

/// Whether only this style has such a word.
pub(in crate::linker::dialect) fn is_telltale(word: &OsStr) -> bool {
    matches!(word.as_bytes(), [b'/' | b'-', name @ ..] if name.get(..4).is_some_and(|name| name.eq_ignore_ascii_case(b"out:")))
}

pub(super) fn parse(words: Vec<OsString>) -> Arguments {
    let flavor = split_flavor(&words).0.len();
    let mut items = Vec::new();
    if flavor > 0 {
        items.push(Item { key: "flavor".into(), value: None, words: 0..flavor });
    }
    items.extend(items_in_variable("LINK"));
    for (position, word) in words.iter().enumerate().skip(flavor) {
        items.push(item(word, position..position + 1));
    }
    items.extend(items_in_variable("_LINK_"));
    let mut arguments = Arguments::new(words, items);
    if !arguments.has(&["output"])
        && let Some(first) =
            arguments.items.iter().find(|item| item.is(&[INPUT, "wholearchive"]) && item.value.is_some())
    {
        let extension = if arguments.has(&["dll"]) { "dll" } else { "exe" };
        let name = Path::new(first.path().file_name().unwrap_or_default()).with_extension(extension);
        arguments.items.push(Item::implied("output", name.into()));
    }
    arguments
}

/// The linker takes more words from two variables, before and after those of its command line.
fn items_in_variable(name: &str) -> Vec<Item> {
    items_in(std::env::var_os(name).unwrap_or_default().as_bytes())
}

/// The items in a text that is not part of the command line.
pub(super) fn items_in(text: &[u8]) -> Vec<Item> {
    Quoting::Windows.split(text).iter().map(|word| item(word, 0..0)).collect()
}

pub(super) fn item(word: &OsStr, words: Range<usize>) -> Item {
    let input = || Item { key: INPUT.into(), value: Some(word.to_owned()), words: words.clone() };
    let [prefix @ (b'/' | b'-'), option @ ..] = word.as_bytes() else { return input() };
    let (name, value) = match memchr::memchr(b':', option) {
        Some(colon) => (&option[..colon], Some(OsStr::from_bytes(&option[colon + 1..]).to_owned())),
        None => (option, None),
    };
    // On this system, a path may start with a slash too.
    if *prefix == b'/' && (name.contains(&b'/') || Path::new(word).is_file()) {
        return input();
    }
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    let key = match GNU_NAMES.iter().find(|(own, _)| *own == name) {
        Some((_, gnu_name)) => gnu_name.to_string(),
        None => name,
    };
    Item { key, value, words }
}

/// The value of each `/opt`, which may list several, in lower case.
pub(super) fn optimisations(arguments: &Arguments) -> Vec<String> {
    let lists = arguments.items.iter().filter(|item| item.key == "opt");
    let each = lists.flat_map(|item| item.bytes().split(|byte| *byte == b','));
    each.map(|name| String::from_utf8_lossy(name).to_ascii_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Arguments {
        super::parse(line.split_whitespace().map(OsString::from).collect())
    }

    #[test]
    fn a_path_that_starts_with_a_slash_is_an_input() {
        let arguments = parse("-flavor link /NOLOGO /tmp/out:1/a.obj /OUT:/tmp/app.exe -LibPath:lib");
        let keys: Vec<_> = arguments.items.iter().map(|item| item.key.as_str()).collect();
        assert_eq!(keys, ["flavor", "nologo", INPUT, "output", "library-path"]);
        assert_eq!(arguments.output(), Path::new("/tmp/app.exe"));
    }

    #[test]
    fn the_first_input_names_the_output() {
        assert_eq!(parse("/nologo dir/a.b.obj c.obj").output(), Path::new("a.b.exe"));
        assert_eq!(parse("/wholearchive /wholearchive:x.lib /DLL").output(), Path::new("x.dll"));
        assert_eq!(parse("a.obj").without(|_| false), ["a.obj"]);
    }

    #[test]
    fn making_an_archive_is_no_link() {
        assert!(parse("/lib a.obj /out:a.lib").is_probe());
        assert!(!parse("/version:1.2 a.obj").is_probe());
    }
}
