//! A map without the names that stripping took out of its program. Marks keep their own.

use crate::map::{Document, Strings, Text};

pub fn without_names<'a>(map: &Document<'a>) -> anyhow::Result<Document<'a>> {
    let mut copy = map.clone();
    let mut kept = KeptStrings { map, strings: Strings::default() };
    let absent = Text::default();

    let output = &mut copy.output;
    for text in [&mut output.path, &mut output.arch, &mut output.kind, &mut output.code_hash, &mut output.linker] {
        kept.keep(text);
    }
    output.build_id = absent;
    for mark in copy.marks.to_mut() {
        for text in [&mut mark.name, &mut mark.note, &mut mark.reason, &mut mark.origin] {
            kept.keep(text);
        }
        for text in [&mut mark.function, &mut mark.object, &mut mark.section, &mut mark.source, &mut mark.instruction] {
            *text = absent;
        }
    }
    for span in copy.code.to_mut().iter_mut().chain(copy.uncovered.to_mut()).chain(copy.data.to_mut()) {
        kept.keep(&mut span.text);
    }
    for fixup in copy.fixups.to_mut() {
        kept.keep(&mut fixup.kind);
        fixup.symbol = absent;
        // It counts from the symbol.
        fixup.addend = 0;
    }
    for call in copy.calls.to_mut() {
        call.function = absent;
        call.callee = absent;
        call.class = absent;
    }
    for block in copy.blocks.to_mut() {
        block.function = absent;
    }
    for function in copy.functions.to_mut() {
        function.name = absent;
    }
    for section in copy.sections.to_mut() {
        section.object = absent;
        section.section = absent;
    }
    copy.strings = kept.strings.finish()?.into();
    Ok(copy)
}

struct KeptStrings<'a> {
    map: &'a Document<'a>,
    strings: Strings,
}

impl KeptStrings<'_> {
    fn keep(&mut self, text: &mut Text) {
        *text = self.strings.intern(self.map.bytes(*text));
    }
}
