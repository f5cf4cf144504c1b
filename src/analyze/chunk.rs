//! The records of one section.
//!
//! Their [`Text`]s are provisional: the number of a symbol name, a relocation or an encoding, or an index into the
//! chunk's own strings. That keeps threads away from the string table, and the table free of unused names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use object::elf::RelocationType;
use rayon::prelude::*;

use super::code::Decoded;
use super::{Linked, Scope};
use crate::arch::{self, Encoding};
use crate::elf::Address;
use crate::map::{Block, Call, Coverage, Fixup, Function, Mark, Placed, Span, Strings, Text};
use crate::place::{Location, NameId, SectionId};

const CHUNKS_OWN: u32 = 1 << 31;
/// More than any of the decoded CPUs has.
const RELOCATION_KINDS: u32 = 2048;
const ENCODINGS: u32 = 256;

#[derive(Default)]
pub(super) struct Chunk {
    pub address: Address,
    pub placed: Option<(SectionId, Placed)>,
    /// One for each body of the section, in order.
    pub functions: Vec<Function>,
    pub calls: Vec<Call>,
    pub blocks: Vec<Block>,
    pub successors: Vec<Address>,
    pub fixups: Vec<Fixup>,
    pub marks: Vec<Mark>,
    pub data: Vec<Span>,
    pub coverage: Coverage,
    pub is_repeat: bool,
    pub strings: Vec<Vec<u8>>,
}

impl Chunk {
    fn new(scope: &Scope, section: u32, location: &Location) -> Chunk {
        let flags = u64::from(location.one_of_copies) * Placed::ONE_OF_COPIES;
        let placed = Placed { address: location.address, size: location.size, flags, ..Placed::default() };
        let in_code = scope.linked.image.elf.section(location.output).is_some_and(|output| output.is_code());
        Chunk {
            address: location.address,
            placed: in_code.then_some((SectionId { object: scope.object, section }, placed)),
            ..Chunk::default()
        }
    }

    pub fn of_code(scope: &Scope, section: &Decoded) -> Chunk {
        let mut chunk = Chunk::new(scope, section.section, section.location);
        for body in &section.bodies {
            let name = match (body.symbol, scope.unit.object.section_name(section.section)) {
                (Some(symbol), _) => chunk.symbol(scope, symbol),
                // crtn.o ends the functions that crti.o starts.
                (None, [b'.', name @ ..]) if matches!(name, b"init" | b"fini") => chunk.text([b"_", name].concat()),
                (None, name) => chunk.text([name, format!("+{:#x}", body.offset).as_bytes()].concat()),
            };
            let flags = u32::from(section.run_of(body).first().is_some_and(|first| first.thumb)) * Function::THUMB;
            chunk.functions.push(Function {
                address: body.range.start,
                size: body.range.end.since(body.range.start),
                name,
                flags,
            });
        }
        let data =
            section.data.iter().map(|range| Span::new(range.start, range.end.since(range.start), Text::default()));
        chunk.data = data.filter(|span| span.size > 0).collect();
        let data = chunk.data.iter().map(|span| span.size).sum();
        chunk.coverage = Coverage {
            code: section.location.size.saturating_sub(data + section.padding),
            data,
            padding: section.padding,
            stubs: 0,
        };
        chunk
    }

    /// For data, or for code that was folded into another section's.
    pub fn of_other(scope: &Scope, section: u32, location: &Location) -> Chunk {
        let mut chunk =
            Chunk { is_repeat: scope.is_code(section) || location.folded, ..Chunk::new(scope, section, location) };
        if scope.is_code(section) {
            for function in &scope.unit.object.outline(section).functions {
                let [address, end] =
                    [function.offset, function.offset + function.size].map(|offset| location.address_of(offset));
                let thumb = scope.unit.object.outline(section).contents_at(function.offset)
                    == arch::Contents::Code { thumb: true };
                let function = Function {
                    address,
                    size: end.since(address),
                    name: chunk.symbol(scope, function.symbol),
                    flags: thumb.into(),
                };
                chunk.functions.push(function);
            }
        } else if chunk.placed.is_some() && !chunk.is_repeat {
            chunk.data.push(Span::new(location.address, location.size, Text::default()));
            chunk.coverage.data = location.size;
        }
        chunk
    }

    pub fn is_empty(&self) -> bool {
        self.placed.is_none() && self.fixups.is_empty()
    }

    pub fn text(&mut self, string: Vec<u8>) -> Text {
        self.strings.push(string);
        Text(CHUNKS_OWN | (self.strings.len() as u32 - 1))
    }

    pub fn symbol(&mut self, scope: &Scope, symbol: u32) -> Text {
        if let Some(name) = scope.unit.name(symbol) {
            return Text(name.0 + 1);
        }
        // Anonymous symbols repeat: most are the few sections that hold literals.
        let name = scope.unit.object.symbol_name(symbol);
        let recent = (0..self.strings.len()).rev().take(4).find(|index| self.strings[*index] == name);
        recent.map_or_else(|| self.text(name.to_vec()), |index| Text(CHUNKS_OWN | index as u32))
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
    pub fn finish(mut self, used: &UsedTexts) -> Box<Chunk> {
        self.for_each_text(|text| {
            _ = used.0.get(text.0 as usize).filter(|used| !used.load(Relaxed)).map(|used| used.store(true, Relaxed))
        });
        (self.calls, self.blocks, self.successors, self.fixups) =
            (self.calls.to_vec(), self.blocks.to_vec(), self.successors.to_vec(), self.fixups.to_vec());
        Box::new(self)
    }

    fn for_each_text(&mut self, mut visit: impl FnMut(&mut Text)) {
        self.functions.iter_mut().for_each(|function| visit(&mut function.name));
        self.calls.iter_mut().flat_map(|call| [&mut call.function, &mut call.callee]).for_each(&mut visit);
        self.blocks.iter_mut().for_each(|block| visit(&mut block.function));
        self.fixups.iter_mut().flat_map(|fixup| [&mut fixup.symbol, &mut fixup.kind]).for_each(&mut visit);
        let marks = self.marks.iter_mut();
        marks
            .flat_map(|mark| {
                [
                    &mut mark.name,
                    &mut mark.origin,
                    &mut mark.function,
                    &mut mark.object,
                    &mut mark.section,
                    &mut mark.instruction,
                ]
            })
            .for_each(visit);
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
    pub fn settle(&self, linked: Linked, chunks: &mut [Box<Chunk>], strings: &mut Strings) {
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
        let own: Vec<Vec<Text>> =
            chunks.iter().map(|chunk| chunk.strings.iter().map(|string| strings.intern(string)).collect()).collect();
        chunks.par_iter_mut().zip(own).for_each(|(chunk, own)| {
            chunk.for_each_text(|text| {
                *text =
                    if Chunk::is_shared(*text) { shared[text.0 as usize] } else { own[(text.0 & !CHUNKS_OWN) as usize] }
            });
        });
    }
}
