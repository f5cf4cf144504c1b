//! The records of one stretch of sections. Their texts are provisional until [`Chunk::settle`].

use std::ops::Range;

use super::Scope;
use super::code::Decoded;
use super::stretches::{Member, Stretch};
use super::texts::{self, Meant, SECTION_PREFIX, UsedTexts};
use crate::arch::Contents;
use crate::elf::{Address, SectionIndex, SymbolIndex};
use crate::map::{Block, Call, Coverage, Fixup, Function, Mark, Placed, Span, Tables, Text};
use crate::place::Location;

#[derive(Default)]
pub(super) struct Chunk {
    pub address: Address,
    /// That of its stretch.
    pub rank: usize,
    /// Those that lie among the code.
    pub sections: Vec<Placed>,
    pub functions: Vec<Function>,
    pub calls: Vec<Call>,
    pub blocks: Vec<Block>,
    pub successors: Vec<Address>,
    pub fixups: Vec<Fixup>,
    pub marks: Vec<Mark>,
    pub data: Vec<Span>,
    pub coverage: Coverage,
    /// The chunk's own strings, end to end, and where each is.
    bytes: Vec<u8>,
    strings: Vec<Range<usize>>,
}

impl Chunk {
    pub fn at(address: Address) -> Chunk {
        Chunk { address, ..Chunk::default() }
    }

    /// An empty chunk, with room for the records that compiled code of that size usually has.
    pub fn for_stretch(scope: &Scope, stretch: &Stretch) -> Chunk {
        let room = |table, bytes_each| {
            let is_wanted = stretch.needs_decoding && scope.request.tables.has(table);
            if is_wanted { (stretch.size() / bytes_each) as usize } else { 0 }
        };
        Chunk {
            rank: stretch.rank,
            calls: Vec::with_capacity(room(Tables::CALLS, 24)),
            blocks: Vec::with_capacity(room(Tables::BLOCKS, 12)),
            successors: Vec::with_capacity(room(Tables::BLOCKS, 8)),
            fixups: Vec::with_capacity(room(Tables::FIXUPS, 10)),
            ..Chunk::at(stretch.members[0].location.address)
        }
    }

    /// Lists the section if it lies among the code, and returns whether it does.
    fn add_section(&mut self, scope: &Scope, section: SectionIndex, location: &Location) -> bool {
        let in_code = scope.linked.image.elf.section(location.output).is_some_and(|output| output.is_code());
        if in_code {
            let object = match self.sections.first() {
                Some(first) => first.object,
                None => self.text(&scope.linked.index.input(scope.object).name),
            };
            let section = self.section_name(scope, section);
            let flags = u64::from(location.one_of_copies) * Placed::ONE_OF_COPIES;
            self.sections.push(Placed { address: location.address, size: location.size, object, section, flags });
        }
        in_code
    }

    pub fn add_code(&mut self, scope: &Scope, section: &Decoded) {
        self.add_section(scope, section.section, section.location);
        for body in &section.bodies {
            let name = match body.symbol {
                Some(symbol) => self.symbol(scope, symbol),
                None => self.text(nameless(scope.unit.object.section_name(section.section), body.offset)),
            };
            let flags = u32::from(section.notable_in(body).first().is_some_and(|first| first.thumb)) * Function::THUMB;
            let size = body.range.end.since(body.range.start);
            self.functions.push(Function { address: body.range.start, size, name, flags });
        }
        let mut data = 0;
        for range in section.data.iter().filter(|range| !range.is_empty()) {
            self.data.push(Span::new(range.start, range.end.since(range.start), Text::default()));
            data += range.end.since(range.start);
        }
        self.coverage.code += section.location.size.saturating_sub(data + section.padding);
        self.coverage.data += data;
        self.coverage.padding += section.padding;
    }

    /// The functions of the section that was added last, one for each of its bodies.
    pub fn functions_of(&self, section: &Decoded) -> &[Function] {
        &self.functions[self.functions.len() - section.bodies.len()..]
    }

    /// For data, or for code that was folded into another section's.
    pub fn add_other(&mut self, scope: &Scope, member: &Member) {
        let (section, location) = (member.id.section, member.location);
        let in_code = self.add_section(scope, section, location);
        if scope.is_code(section) {
            let outline = scope.unit.object.outline(section);
            for function in &outline.functions {
                let [address, end] =
                    [function.offset, function.offset + function.size].map(|offset| location.address_of(offset));
                let thumb = outline.contents_at(function.offset) == Contents::Code { thumb: true };
                let name = self.symbol(scope, function.symbol);
                self.functions.push(Function { address, size: end.since(address), name, flags: thumb.into() });
            }
        } else if in_code && !location.folded {
            self.data.push(Span::new(location.address, location.size, Text::default()));
            self.coverage.data += location.size;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sections.is_empty() && self.fixups.is_empty()
    }

    pub fn text(&mut self, string: impl AsRef<[u8]>) -> Text {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(string.as_ref());
        self.strings.push(start..self.bytes.len());
        Meant::Own(self.strings.len() - 1).text()
    }

    fn section_name(&mut self, scope: &Scope, section: SectionIndex) -> Text {
        let (name, outline) = (scope.unit.object.section_name(section), scope.unit.object.outline(section));
        let function = outline.functions.first().and_then(|function| scope.unit.name(function.symbol));
        let namesake =
            function.filter(|function| name.strip_prefix(SECTION_PREFIX) == Some(scope.linked.index.name(*function)));
        namesake.map_or_else(|| self.text(name), |function| Meant::SectionOf(function).text())
    }

    #[inline]
    pub fn symbol(&mut self, scope: &Scope, symbol: SymbolIndex) -> Text {
        scope.unit.name(symbol).map_or_else(|| self.anonymous(scope, symbol), |name| Meant::Name(name).text())
    }

    /// Anonymous symbols repeat: most are the few sections that hold literals.
    fn anonymous(&mut self, scope: &Scope, symbol: SymbolIndex) -> Text {
        let name = scope.unit.object.symbol_name(symbol);
        let is_same = |index: &usize| self.bytes[self.strings[*index].clone()] == *name;
        let recent = (0..self.strings.len()).rev().take(4).find(is_same);
        recent.map_or_else(|| self.text(name), |index| Meant::Own(index).text())
    }

    /// Notes the texts that the chunk uses, and gives back the room that it does not.
    pub fn finish(mut self, used: &UsedTexts) -> Chunk {
        self.for_each_text(|text| used.note(*text));
        (self.calls, self.blocks, self.successors, self.fixups) =
            (self.calls.to_vec(), self.blocks.to_vec(), self.successors.to_vec(), self.fixups.to_vec());
        self
    }

    pub fn own_strings(&self) -> impl Iterator<Item = &[u8]> {
        self.strings.iter().map(|range| &self.bytes[range.clone()])
    }

    /// Makes the texts final, and numbers the successors from `first_successor` on.
    pub fn settle(&mut self, shared: &[Text], own: &[Text], first_successor: u32) {
        self.for_each_text(|text| *text = texts::settled(*text, shared, own));
        self.blocks.iter_mut().for_each(|block| block.first_successor += first_successor);
    }

    fn for_each_text(&mut self, mut visit: impl FnMut(&mut Text)) {
        self.functions.iter_mut().for_each(|function| visit(&mut function.name));
        self.blocks.iter_mut().for_each(|block| visit(&mut block.function));
        let mut visit_both = |first: &mut Text, second: &mut Text| {
            visit(first);
            visit(second);
        };
        self.sections.iter_mut().for_each(|placed| visit_both(&mut placed.object, &mut placed.section));
        self.calls.iter_mut().for_each(|call| visit_both(&mut call.function, &mut call.callee));
        self.fixups.iter_mut().for_each(|fixup| visit_both(&mut fixup.symbol, &mut fixup.kind));
        for Mark { name, origin, function, object, section, instruction, .. } in &mut self.marks {
            [name, origin, function, object, section, instruction].into_iter().for_each(&mut visit);
        }
    }
}

/// What to call code that no symbol covers.
fn nameless(section: &[u8], offset: u64) -> Vec<u8> {
    match section {
        // crtn.o ends the functions that crti.o starts.
        [b'.', name @ ..] if matches!(name, b"init" | b"fini") => [b"_", name].concat(),
        _ => [section, format!("+{offset:#x}").as_bytes()].concat(),
    }
}
