//! How ld64 spells its options: one dash, and any values in the words that follow.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::linker::arguments::{Arguments, INPUT, Item};

#[rustfmt::skip]
const TAKE_ONE_VALUE: &[&str] = &[
    "alias_list", "allowable_client", "arch", "bitcode_process_mode", "bundle_loader", "cache_path_lto", "client_name",
    "commons", "compatibility_version", "current_version", "dependency_info", "dtrace", "dylib_compatibility_version",
    "dylib_current_version", "dylib_file", "dylib_install_name", "e", "exported_symbol", "exported_symbols_list",
    "filelist", "final_output", "flavor", "force_load", "framework", "headerpad", "image_base", "init", "install_name",
    "interposable_list", "ios_version_min", "load_hidden", "lto_library", "macos_version_min", "macosx_version_min", "map",
    "max_relative_cache_size_lto", "mcpu", "mllvm", "multiply_defined", "needed_framework", "needed_library",
    "non_global_symbols_no_strip_list", "non_global_symbols_strip_list", "o", "object_path_lto", "order_file", "oso_prefix",
    "pagezero_size", "prune_after_lto", "prune_interval_lto", "read_only_relocs", "reexport_framework", "reexport_library",
    "rpath", "sdk_version", "seg1addr", "segalign", "stack_addr", "stack_size", "sub_library", "sub_umbrella", "syslibroot",
    "u", "U", "umbrella", "undefined", "unexported_symbol", "unexported_symbols_list", "upward_framework",
    "upward_library", "weak_framework", "weak_library", "weak_reference_mismatches", "why_live", "add_ast_path",
    "-reproduce", "-thinlto-cache-policy",
];
const TAKE_TWO_VALUES: &[&str] =
    &["alias", "segaddr", "rename_segment", "add_empty_section", "move_to_ro_segment", "move_to_rw_segment"];
const TAKE_THREE_VALUES: &[&str] =
    &["platform_version", "sectcreate", "sectalign", "segprot", "sectorder", "segcreate"];
const TAKE_FOUR_VALUES: &[&str] = &["rename_section"];

/// The options that go by the name of GNU ld's like option.
#[rustfmt::skip]
const GNU_NAMES: [(&str, &str); 12] = [
    ("o", "output"), ("e", "entry"), ("map", "Map"), ("dependency_info", "dependency-file"), ("dead_strip", "gc-sections"),
    ("cache_path_lto", "thinlto-cache-dir"), ("object_path_lto", "lto-obj-path"), ("prune_after_lto", "thinlto-cache-policy"),
    ("prune_interval_lto", "thinlto-cache-policy"), ("max_relative_cache_size_lto", "thinlto-cache-policy"),
    ("no_deduplicate", "no-icf"), ("version_details", "version"),
];
/// The options that end in the name of a library, or of a folder of them.
const JOINED: [(&str, &str); 7] = [
    ("weak-l", "library"),
    ("needed-l", "library"),
    ("reexport-l", "library"),
    ("hidden-l", "library"),
    ("upward-l", "library"),
    ("l", "library"),
    ("L", "library-path"),
];

/// Whether only this style has such a word.
pub(in crate::linker::dialect) fn is_telltale(word: &OsStr) -> bool {
    ["-arch", "-platform_version", "-syslibroot", "-macosx_version_min"].iter().any(|known| word == *known)
}

pub(super) fn parse(words: Vec<OsString>) -> Arguments {
    let mut items = Vec::new();
    let mut start = 0;
    while start < words.len() {
        let item = item_at(&words, start);
        start = item.words.end;
        items.push(item);
    }
    Arguments::new(words, items)
}

fn item_at(words: &[OsString], start: usize) -> Item {
    let one_word = |key: &str, value: Option<&[u8]>| Item {
        key: key.to_owned(),
        value: value.map(|bytes| OsStr::from_bytes(bytes).to_owned()),
        words: start..start + 1,
    };
    let Some(option) = words[start].as_bytes().strip_prefix(b"-") else {
        return one_word(INPUT, Some(words[start].as_bytes()));
    };
    let name = String::from_utf8_lossy(option);
    let key =
        GNU_NAMES.iter().find(|(own, _)| *own == name).map_or(name.trim_start_matches('-'), |(_, gnu_name)| gnu_name);
    let lists = [TAKE_ONE_VALUE, TAKE_TWO_VALUES, TAKE_THREE_VALUES, TAKE_FOUR_VALUES];
    if let Some(more) = lists.iter().position(|list| list.contains(&&*name)) {
        let end = words.len().min(start + 2 + more);
        return Item { key: key.to_owned(), value: words.get(start + 1).cloned(), words: start..end };
    }
    if let Some((prefix, key)) = JOINED.iter().find(|(prefix, _)| option.starts_with(prefix.as_bytes())) {
        if option.len() == prefix.len() {
            return Item {
                value: words.get(start + 1).cloned(),
                words: start..words.len().min(start + 2),
                ..one_word(key, None)
            };
        }
        return one_word(key, Some(&option[prefix.len()..]));
    }
    // lld's own options are spelled as for ELF.
    match key.split_once('=') {
        Some((key, value)) => one_word(key, Some(value.as_bytes())),
        None => one_word(key, None),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn values_are_not_inputs() {
        let line = "-lto_library l.dylib -platform_version macos 12 12 -L lib -lz -weak-lm a.o --icf=all -o app";
        let arguments = parse(line.split(' ').map(OsString::from).collect());
        let items: Vec<_> = arguments.items.iter().map(|item| (item.key.as_str(), item.bytes())).collect();
        let expected: [(&str, &[u8]); 6] = [
            ("library-path", b"lib"),
            ("library", b"z"),
            ("library", b"m"),
            (INPUT, b"a.o"),
            ("icf", b"all"),
            ("output", b"app"),
        ];
        assert_eq!(items[2..], expected);
        assert_eq!(arguments.output(), Path::new("app"));
    }
}
