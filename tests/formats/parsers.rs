//! Gives one input to every parser that ldmark has of its own. The fuzzer and the tests share it.

use std::path::Path;

use ldmark::format::{Binary, Image, SectionIndex, archive};
use ldmark::inputs::Object;
use ldmark::linker::dialect::Dialect;
use ldmark::linker::dialect::gnu::{Gnu, dependency_file, map, script};
use ldmark::linker::{OptionNames, bitcode, response};
use ldmark::map::binary::{self, Layout};
use ldmark::map::{Address, Document, Tables, compact, embedded, json};
use ldmark::scan::unlinked::NamedObject;
use ldmark::scan::{Import, Wanted, spelling};
use ldmark::tables;

const EVERY_TABLE: Tables = Tables(Tables::CALLS.0 | Tables::BLOCKS.0 | Tables::FIXUPS.0);

/// Panics if a parser does, or if what it read does not survive being written and read again.
pub fn feed_all(bytes: &[u8]) {
    let words = response::split(bytes);
    let whole: Vec<_> = words.iter().filter(|word| !word.as_encoded_bytes().contains(&0)).cloned().collect();
    assert_eq!(response::split(&response::join(&whole)), whole);
    Gnu.parse(words, &OptionNames::from_help(&String::from_utf8_lossy(bytes), true)).output();
    dependency_file::names_in(bytes);
    archive::members(Path::new("lib.a"), bytes);
    script::directives(bytes);
    map::parse(bytes, Some(bytes), &|_, _| Some(SectionIndex(1)));
    let _ = (spelling::decode(bytes), bitcode::modules(bytes), Import::parse(&String::from_utf8_lossy(bytes)));
    if let Ok(map) = binary::read(bytes).or_else(|_| json::read(bytes)) {
        use_map(&map);
    }
    if let Ok(object) = Binary::parse(bytes).and_then(Object::new) {
        use_object(&object);
        let objects = [NamedObject { name: b"a.o".into(), member: None, object }];
        let _ = tables::of_objects(Path::new("a.o"), &objects, EVERY_TABLE, &Wanted::default());
    }
    if let Ok(image) = Image::parse(bytes) {
        let _ = (image.kind(), image.build_id());
        if let Some(start) = embedded::table_in(&image) {
            let _ = compact::expand(&bytes[start..], &|address| image.bytes_from(address).unwrap_or_default());
        }
        let _ = tables::of_linked_file(Path::new("app"), &image, None, EVERY_TABLE);
    }
}

fn as_json(map: &Document) -> Vec<u8> {
    let mut text = Vec::new();
    json::write(map, &mut text).unwrap();
    text
}

fn use_map(map: &Document) {
    let words = Layout::of(map, Address(0)).unwrap().to_words();
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    assert_eq!(as_json(&binary::read(&bytes).unwrap()), as_json(map));
    let somewhere = Address(0x1100);
    let _ = (map.marks_named(b"point").count(), map.block_at(somewhere), map.call_returning_to(somewhere));
}

fn use_object(object: &Object) {
    for import in ["usdt", "patchable", "pcsections:loads:u32+uleb"] {
        let _ = Wanted { imports: vec![Import::parse(import).unwrap()], ..Wanted::default() }.sites(object);
    }
    for (index, _) in object.file.sections() {
        for reloc in object.relocations(index).unwrap_or_default() {
            object.meaning(&reloc, 4);
        }
    }
}
