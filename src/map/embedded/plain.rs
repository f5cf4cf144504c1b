//! A map without the names and paths that stripping takes out of its program. Marks keep their own name and note.

use crate::map::{Document, Output, Shuffling, Strings, Text};

pub fn without_names<'a>(mut map: Document<'a>) -> anyhow::Result<Document<'a>> {
    let old = Document { strings: std::mem::take(&mut map.strings), ..Document::default() };
    let mut strings = Strings::default();
    let mut keep = |text: &mut Text| *text = strings.intern(old.bytes(*text));
    let absent = Text::default();

    // Every table is named, so that a new one does not compile until it is decided what it may give away.
    let Document {
        output: Output { path, arch, kind, build_id, code_hash, linker },
        marks,
        calls,
        blocks,
        fixups,
        functions,
        aliases,
        sections,
        uncovered,
        data,
        code,
        shuffling,
        pieces: _,
        returns: _,
        annexes: _,
        unlisted: _,
        tables: _,
        coverage: _,
        strings: _,
        by_name: _,
        successors: _,
        open_blocks: _,
        landing_pads: _,
        identity: _,
        extents: _,
    } = &mut map;
    [arch, kind, code_hash].into_iter().for_each(&mut keep);
    for text in [path, build_id, linker] {
        *text = absent;
    }
    if let Some(Shuffling { refusal, stale_sections, original_path, original_build_id, original_code_hash, .. }) =
        shuffling
    {
        [refusal, stale_sections, original_build_id, original_code_hash].into_iter().for_each(&mut keep);
        *original_path = absent;
    }
    for mark in marks.to_mut() {
        for text in [&mut mark.name, &mut mark.note, &mut mark.reason, &mut mark.origin, &mut mark.instruction] {
            keep(text);
        }
        for text in [&mut mark.function, &mut mark.object, &mut mark.section, &mut mark.source] {
            *text = absent;
        }
    }
    for span in uncovered.to_mut().iter_mut().chain(data.to_mut()) {
        keep(&mut span.text);
    }
    // An output section can be named after its function, and a flash image has no section headers.
    for span in code.to_mut() {
        span.text = absent;
    }
    for fixup in fixups.to_mut() {
        keep(&mut fixup.kind);
        fixup.symbol = absent;
    }
    for call in calls.to_mut() {
        call.function = absent;
        call.callee = absent;
        call.class = absent;
    }
    for block in blocks.to_mut() {
        block.function = absent;
    }
    for function in functions.to_mut() {
        function.name = absent;
    }
    *aliases = Default::default();
    for section in sections.to_mut() {
        section.object = absent;
        section.section = absent;
    }
    map.strings = strings.finish()?.into();
    Ok(map)
}
