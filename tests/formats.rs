//! The frozen samples still open, whole, and damaged copies of them never make ldmark panic.

#[path = "formats/decoders.rs"]
mod decoders;
#[path = "formats/parsers.rs"]
mod parsers;
#[path = "formats/placement.rs"]
mod placement;

use std::path::{Path, PathBuf};

use ldmark::format::Binary;
use ldmark::inputs::Object;
use ldmark::map::{MapFile, json};
use ldmark::scan::Wanted;
use serde_json::Value;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn frozen_json() -> Value {
    serde_json::from_slice(&std::fs::read(fixture("v1/sample.ldmark.json")).unwrap()).unwrap()
}

fn as_json(map: &MapFile) -> Value {
    let mut text = Vec::new();
    json::write(&map.document(), &mut text).unwrap();
    serde_json::from_slice(&text).unwrap()
}

#[test]
fn version_1_sidecars_open_whole() {
    for sidecar in ["v1/sample.ldmark.json", "v1/sample.ldmark"] {
        let map = MapFile::find(&fixture("v1/sample"), Some(&fixture(sidecar))).unwrap();
        assert_eq!(as_json(&map), frozen_json(), "{sidecar}");
    }
}

#[test]
fn a_version_1_embedded_table_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let alone = folder.path().join("sample");
    std::fs::copy(fixture("v1/sample"), &alone).unwrap();
    assert_eq!(as_json(&MapFile::find(&alone, None).unwrap()), frozen_json());
}

#[test]
fn a_version_1_compact_table_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let alone = folder.path().join("sample");
    std::fs::copy(fixture("compact-v1/sample"), &alone).unwrap();
    let table = as_json(&MapFile::find(&alone, None).unwrap());
    let mut expected: Value =
        serde_json::from_slice(&std::fs::read(fixture("compact-v1/sample.ldmark.json")).unwrap()).unwrap();
    for name in ["calls", "blocks", "fixups"] {
        for row in expected[name].as_array_mut().unwrap() {
            row.as_object_mut().unwrap().retain(|key, _| !["function", "callee", "symbol", "addend"].contains(&&**key));
        }
        assert_eq!(table[name], expected[name], "{name}");
    }
    for field in ["name", "address", "note"] {
        assert_eq!(table["marks"][0][field], expected["marks"][0][field]);
    }
}

#[test]
fn version_1_pieces_open_whole() {
    let frozen = |name: &str| -> Value { serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap() };
    let folder = tempfile::tempdir().unwrap();
    for name in ["sample", "copy"] {
        let expected = frozen(&format!("pieces-v1/{name}.ldmark.json"));
        let alone = folder.path().join(name);
        std::fs::copy(fixture(&format!("pieces-v1/{name}")), &alone).unwrap();
        let table = as_json(&MapFile::find(&alone, None).unwrap());
        assert!(table["pieces"].as_array().unwrap().len() > 5);
        assert_eq!(table["pieces"], expected["pieces"], "{name}");
        assert_eq!(table["shuffling"]["original_code_hash"], expected["shuffling"]["original_code_hash"]);
        let sidecar = as_json(&MapFile::find(&fixture(&format!("pieces-v1/{name}")), None).unwrap());
        assert_eq!([&sidecar["pieces"], &sidecar["shuffling"]], [&expected["pieces"], &expected["shuffling"]]);
    }
    let binary = MapFile::find(&fixture("pieces-v1/sample"), Some(&fixture("pieces-v1/sample.ldmark"))).unwrap();
    assert_eq!(as_json(&binary)["pieces"], frozen("pieces-v1/sample.ldmark.json")["pieces"]);
}

#[test]
fn version_1_return_sets_open_whole() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(fixture("returns-v1/sample.ldmark.json")).unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let alone = folder.path().join("sample");
    std::fs::copy(fixture("returns-v1/sample"), &alone).unwrap();
    for program in [alone, fixture("returns-v1/sample")] {
        let map = as_json(&MapFile::find(&program, None).unwrap());
        for key in ["return_sets", "return_sites", "module"] {
            assert!(map[key] == expected[key] && map[key][0].is_object(), "{key} of {program:?}");
        }
    }
}

#[test]
fn version_1_records_open_whole() {
    let bytes = std::fs::read(fixture("v1/sample.o")).unwrap();
    let object = Object::new(Binary::parse(&bytes).unwrap()).unwrap();
    let sites = Wanted::default().sites(&object).unwrap();
    let mut found: Vec<_> = sites.iter().map(|site| (site.line, &*site.name, &*site.note, site.value)).collect();
    found.sort();
    let expected: [(u32, &[u8], &[u8], _); 7] = [
        (5, b"load", b"", None),
        (7, b"dead", b"", None),
        (11, b"range", b"", None),
        (12, b"point", b"a \"note\"", None),
        (13, b"valued", b"", Some(0x1234_5678_9abc_def0)),
        (14, b"store", b"", None),
        (16, b"halt", b"", None),
    ];
    assert_eq!(found, expected);
}

/// Overwrites a few short runs of bytes, and now and then cuts the end off.
fn damaged(original: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..6) {
        let at = random.usize(..bytes.len() - 8);
        let length = random.usize(1..=8);
        bytes[at..at + length].fill([0, 1, 0x80, 0xff, random.u8(..)][random.usize(..5)]);
    }
    if random.u8(..8) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

#[test]
fn damaged_files_never_make_a_parser_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let names = ["v1/sample.o", "v1/sample", "v1/sample.ldmark", "v1/sample.ldmark.json", "compact-v1/sample"];
    for name in names.into_iter().chain(["pieces-v1/copy", "returns-v1/sample", "returns-v1/sample.ldmark.json"]) {
        let original = std::fs::read(fixture(name)).unwrap();
        for _ in 0..300 {
            parsers::feed_all(&damaged(&original, &mut random));
        }
    }
}

#[test]
fn damaged_links_never_make_placement_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let original = ["v1/sample.o", "v1/sample"].map(|name| std::fs::read(fixture(name)).unwrap()).concat();
    for _ in 0..2000 {
        placement::feed(&damaged(&original, &mut random));
    }
}

#[test]
fn noise_never_makes_a_decoder_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for length in 0..300 {
        decoders::feed_all(&Vec::from_iter((0..length).map(|_| random.u8(..))));
    }
}
