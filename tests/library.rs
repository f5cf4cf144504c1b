//! `ldmark::map` as another crate sees it: what it depends on, its errors and its views.

use std::alloc::System;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use ldmark::map::{Address, Error, FormatError, MapFile, MapView, Stale, Status, json};
use serde_json::Value;

/// A program has one global allocator, so this would not compile if the library set one.
#[global_allocator]
static ALLOCATOR: System = System;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v1").join(name)
}

fn sample_json() -> Value {
    serde_json::from_slice(&fs::read(sample("sample.ldmark.json")).unwrap()).unwrap()
}

fn address_in(row: &Value, field: &str) -> Option<Address> {
    let digits = row.get(field)?.as_str()?.strip_prefix("0x")?;
    Some(Address(u64::from_str_radix(digits, 16).unwrap()))
}

/// The names of the crates that a build with these flags compiles.
fn dependencies(flags: &[&str]) -> Vec<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["tree", "--offline", "--package=ldmark", "--edges=normal,build", "--prefix=none"]).args(flags);
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

#[test]
fn reading_a_map_needs_no_decoder_and_no_command_line() {
    let of_programs = dependencies(&[]);
    let of_library = dependencies(&["--no-default-features"]);
    for heavy in ["iced-x86", "capstone", "disc-v", "clap", "mimalloc"] {
        assert!(of_programs.iter().any(|name| name == heavy), "the programs no longer use {heavy}; update this list");
        assert!(!of_library.iter().any(|name| name.starts_with(heavy)), "the library depends on {heavy}");
    }
}

#[test]
fn views_hold_what_the_json_holds() {
    let file = MapFile::load(&sample("sample.ldmark"), None).unwrap();
    let map = file.view();
    let expected = sample_json();

    let marks = expected["marks"].as_array().unwrap();
    assert_eq!(map.marks().len(), marks.len());
    for (mark, row) in map.marks().zip(marks) {
        assert_eq!(mark.name, row["name"].as_str().unwrap());
        assert_eq!(mark.address, address_in(row, "address"));
        assert_eq!(mark.end, address_in(row, "end"));
        assert_eq!(mark.value.map(Address), address_in(row, "value"));
        assert_eq!(mark.note.as_deref(), row["note"].as_str());
        assert_eq!(mark.size.map(u64::from), row["size"].as_u64());
    }
    let dead = map.marks().find(|mark| mark.name == "dead").unwrap();
    assert_eq!((dead.status, dead.address), (Status::Discarded, None));
    assert_eq!(map.marks_named("dead").count(), 0);

    let calls = expected["calls"].as_array().unwrap();
    assert_eq!(map.calls().unwrap().iter().len(), calls.len());
    for (call, row) in map.calls().unwrap().iter().zip(calls) {
        assert_eq!(call.return_address, address_in(row, "return_address"));
        assert_eq!(call.target, address_in(row, "target"));
        assert_eq!(call.callee.as_deref(), row["callee"].as_str());
    }
}

#[test]
fn searches_find_the_records_around_a_mark() {
    let file = MapFile::load(&sample("sample"), None).unwrap();
    let map = file.view();
    let mark = map.marks_named("store").next().unwrap();
    let address = mark.address.unwrap();
    let function = map.functions().unwrap().containing(address).unwrap();
    assert_eq!(function.name, mark.function);

    let range = function.address..function.address + function.size;
    assert!(map.marks_in(range.clone()).any(|other| other == mark));
    let block = map.blocks().unwrap().containing(address).unwrap();
    assert!(map.blocks().unwrap().within(range.clone()).any(|other| other == block));
    let fixups = map.fixups().unwrap().within(block.address..block.address + u64::from(block.size));
    assert_eq!(fixups.len(), block.fixups as usize);
    let calls = map.calls().unwrap();
    let call = calls.within(range).find(|call| call.return_address.is_some()).unwrap();
    assert_eq!(calls.returning_to(call.return_address.unwrap()), Some(call));
    assert_eq!(map.functions().unwrap().containing(Address(u64::MAX)), None);
}

#[test]
fn an_absent_table_is_not_an_empty_one() {
    let mut rows = sample_json();
    rows["calls"] = Value::Array(Vec::new());
    rows.as_object_mut().unwrap().remove("blocks");
    let map = MapView::new(json::parse(rows.to_string().as_bytes()).unwrap());
    assert_eq!(map.calls().unwrap().iter().len(), 0);
    assert!(map.blocks().is_none());
    assert!(map.uncovered().is_some());

    rows.as_object_mut().unwrap().retain(|key, _| key != "calls" && key != "fixups");
    let map = MapView::new(json::parse(rows.to_string().as_bytes()).unwrap());
    assert!(map.functions().is_none() && map.uncovered().is_none() && map.coverage().is_none());
}

#[test]
fn each_failure_has_its_own_error() {
    let missing = sample("no-such-file");
    let Err(Error::Io { path, cause }) = MapFile::load(&missing, None) else { panic!("a missing file") };
    assert_eq!((path, cause.kind()), (missing, io::ErrorKind::NotFound));
    assert!(matches!(MapFile::load(&sample(""), None), Err(Error::Io { .. })));
    assert!(matches!(MapFile::load(&sample("sample.o"), None), Err(Error::BadProgram { .. })));

    let unmapped = Path::new(env!("CARGO_BIN_EXE_ldmark"));
    assert!(matches!(MapFile::load(unmapped, None), Err(Error::NoMap { .. })));
    assert!(matches!(MapFile::load(unmapped, Some(&sample("sample.ldmark"))), Err(Error::Stale(_))));
}

#[test]
fn a_bad_map_says_what_is_wrong_with_it() {
    let binary = fs::read(sample("sample.ldmark")).unwrap();
    let needed = binary.len() as u64;
    assert_eq!(format_error(&binary[..300]), FormatError::Truncated { size: 300, needed });

    let mut later = binary.clone();
    later[8] = 9;
    let unsupported = FormatError::UnsupportedVersion { found: 9, supported: 1 };
    assert_eq!(format_error(&later), unsupported);
    assert_eq!(format_error(br#"{"format":"ldmark","version":9}"#), unsupported);

    assert!(matches!(format_error(br#"{"format":"ldmark","version":1}"#), FormatError::Corrupt(_)));
    assert!(matches!(format_error(b"some text"), FormatError::NotAMap(_)));
}

#[track_caller]
fn format_error(bytes: &[u8]) -> FormatError {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let error = MapFile::load(file.path(), None).err().unwrap();
    assert!(error.to_string().starts_with(file.path().to_str().unwrap()), "{error}");
    let Error::BadMap { cause, .. } = error else { panic!("{error:?}") };
    cause
}

#[test]
fn anyhow_errors_can_be_told_apart_too() {
    let unmapped = Path::new(env!("CARGO_BIN_EXE_ldmark"));
    assert!(MapFile::find(unmapped, Some(&sample("sample.ldmark"))).err().unwrap().is::<Stale>());
    assert!(!MapFile::find(unmapped, None).err().unwrap().is::<Stale>());
    assert!(MapFile::find_if_any(unmapped, None).unwrap().is_none());
    assert!(MapFile::open(&sample("no-such-file")).err().unwrap().is::<io::Error>());
}
