//! The records of one stretch of sections.
//!
//! Their [`Text`]s are provisional: the number of a symbol name, a relocation or an encoding, or an index into the
//! chunk's own strings. That keeps threads away from the string table, and the table free of unused names.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use object::elf::RelocationType;
use rayon::prelude::*;

use super::code::Decoded;
use super::stretches::{Member, Stretch};
use super::{Linked, Scope};
use crate::arch::{self, Encoding};
use crate::elf::Address;
use crate::map::{Block, Call, Coverage, Fixup, Function, Mark, Placed, Span, Strings, Tables, Text};
use crate::place::{Location, NameId};

const CHUNKS_OWN: u32 = 1 << 31;
/// More than any of the decoded CPUs has.
const RELOCATION_KINDS: u32 = 2048;
const ENCODINGS: u32 = 256;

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
    /// The chunk's own strings, end to end. For each, where it is and whether it is worth looking for elsewhere.
    bytes: Vec<u8>,
    strings: Vec<(Range<usize>, bool)>,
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
    fn add_section(&mut self, scope: &Scope, section: u32, location: &Location) -> bool {
        let in_code = scope.linked.image.elf.section(location.output).is_some_and(|output| output.is_code());
        if in_code {
            let object = match self.sections.first() {
                Some(first) => first.object,
                None => self.text(&scope.linked.index.inputs[scope.object as usize].name),
            };
            let name = scope.unit.object.section_name(section);
            // A long name is one function's.
            let section = self.add_string(name, name.len() <= 24);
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
                let thumb = outline.contents_at(function.offset) == arch::Contents::Code { thumb: true };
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
        self.add_string(string.as_ref(), true)
    }

    fn add_string(&mut self, string: &[u8], may_repeat: bool) -> Text {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(string);
        self.strings.push((start..self.bytes.len(), may_repeat));
        Text(CHUNKS_OWN | (self.strings.len() as u32 - 1))
    }

    #[inline]
    pub fn symbol(&mut self, scope: &Scope, symbol: u32) -> Text {
        scope.unit.name(symbol).map_or_else(|| self.anonymous(scope, symbol), |name| Text(name.0 + 1))
    }

    /// Anonymous symbols repeat: most are the few sections that hold literals.
    fn anonymous(&mut self, scope: &Scope, symbol: u32) -> Text {
        let name = scope.unit.object.symbol_name(symbol);
        let is_same = |index: &usize| self.bytes[self.strings[*index].0.clone()] == *name;
        let recent = (0..self.strings.len()).rev().take(4).find(is_same);
        recent.map_or_else(|| self.text(name), |index| Text(CHUNKS_OWN | index as u32))
    }

    /// Whether the text means the same in every chunk.
    pub fn is_shared(text: Text) -> bool {
        text.0 & CHUNKS_OWN == 0
    }

    pub fn relocation_name(linked: Linked, kind: RelocationType) -> Text {
        Text(linked.index.name_count() as u32 + 1 + kind.0.min(RELOCATION_KINDS - 1))
    }

    pub fn encoding_name(linked: Linked, encoding: Encoding) -> Text {
        Text(linked.index.name_count() as u32 + 1 + RELOCATION_KINDS + encoding as u32)
    }

    /// Notes the texts that the chunk uses, and gives back the room that it does not.
    pub fn finish(mut self, used: &UsedTexts) -> Chunk {
        self.for_each_text(|text| {
            _ = used.0.get(text.0 as usize).filter(|used| !used.load(Relaxed)).map(|used| used.store(true, Relaxed))
        });
        (self.calls, self.blocks, self.successors, self.fixups) =
            (self.calls.to_vec(), self.blocks.to_vec(), self.successors.to_vec(), self.fixups.to_vec());
        self
    }

    fn for_each_text(&mut self, mut visit: impl FnMut(&mut Text)) {
        self.sections.iter_mut().for_each(|one| _ = [&mut one.object, &mut one.section].map(&mut visit));
        self.functions.iter_mut().for_each(|function| visit(&mut function.name));
        self.calls.iter_mut().for_each(|call| _ = [&mut call.function, &mut call.callee].map(&mut visit));
        self.blocks.iter_mut().for_each(|block| visit(&mut block.function));
        self.fixups.iter_mut().for_each(|fixup| _ = [&mut fixup.symbol, &mut fixup.kind].map(&mut visit));
        for Mark { name, origin, function, object, section, instruction, .. } in &mut self.marks {
            [name, origin, function, object, section, instruction].map(&mut visit);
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

/// Which of the shared texts some record has.
pub(super) struct UsedTexts(Vec<AtomicBool>);

impl UsedTexts {
    pub fn new(linked: Linked) -> UsedTexts {
        UsedTexts(
            (0..=linked.index.name_count() as u32 + RELOCATION_KINDS + ENCODINGS)
                .map(|_| AtomicBool::new(false))
                .collect(),
        )
    }

    /// Stores the strings, and makes every record's texts final.
    pub fn settle(&self, linked: Linked, chunks: &mut [Chunk], strings: &mut Strings) {
        let names = linked.index.name_count() as u32;
        let add = |(number, used): (u32, &AtomicBool)| match number.checked_sub(1).filter(|_| used.load(Relaxed)) {
            None => Text::default(),
            Some(name) if name < names => strings.push(linked.index.name(NameId(name))),
            Some(kind) if kind < names + RELOCATION_KINDS => {
                strings.intern(arch::relocation_name(linked.image.elf.machine(), RelocationType(kind - names)))
            }
            Some(encoding) => strings.intern(Encoding::from_code((encoding - names - RELOCATION_KINDS) as u8).name()),
        };
        let shared: Vec<Text> = (0..).zip(&self.0).map(add).collect();
        let mut add = |chunk: &Chunk, (range, may_repeat): &(Range<usize>, bool)| {
            let string = &chunk.bytes[range.clone()];
            if *may_repeat { strings.intern(string) } else { strings.push(string) }
        };
        let own: Vec<Vec<Text>> =
            chunks.iter().map(|chunk| chunk.strings.iter().map(|string| add(chunk, string)).collect()).collect();
        chunks.par_iter_mut().zip(own).for_each(|(chunk, own)| {
            chunk.for_each_text(|text| {
                *text =
                    if Chunk::is_shared(*text) { shared[text.0 as usize] } else { own[(text.0 & !CHUNKS_OWN) as usize] }
            });
        });
    }
}
