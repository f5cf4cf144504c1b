//! Places the sections of an object in a linked file, when the input is the one followed by the other. The fuzzer and
//! the tests share it.

use ldmark::format::{Binary, FileId, Image};
use ldmark::inputs::{Input, Linkage, ObjectIndex, Provenance, SectionId};
use ldmark::place::{self, Extent, Facts, Goal};

/// Panics if placement does, or if it puts a section where the file has nothing.
pub fn feed(bytes: &[u8]) {
    let Some(split) = memchr::memmem::find_iter(bytes, b"\x7fELF").nth(1) else { return };
    let (object, program) = bytes.split_at(split);
    let Ok(file) = Binary::parse(object) else { return };
    let Ok(image) = Image::parse(program) else { return };
    let inputs = [Input {
        name: b"a.o".into(),
        path: std::path::Path::new("a.o").into(),
        data: object,
        file: FileId::of("/".as_ref()).unwrap(),
        member: None,
        linkage: Linkage::Always,
        provenance: Provenance::Predicted,
    }];
    let scope = place::Scope::whole(&inputs);
    if scope.index.object(ObjectIndex::new(0)).is_none() {
        return;
    }
    let code = file.sections().filter(|(_, section)| section.is_code());
    let marked = code.map(|(section, _)| SectionId { object: ObjectIndex::new(0), section }).collect();
    let goal = Goal { marked, extent: Extent::EverySection, code_pointers: true };
    let facts = Facts { collects: true, ..Facts::default() };
    let Ok(placement) = place::place(&scope, &image, None, &facts, &goal) else { return };
    for (id, location) in placement.placed() {
        let output = image.file.section(location.output).unwrap();
        assert!(location.address.since(output.address) <= output.size, "{id:?} is outside its output section");
    }
}
