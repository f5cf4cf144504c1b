//! Joins the sections' records into whole tables.
//!
//! Until then, a record's [`Text`] is provisional: the number of a symbol name, a relocation or an encoding, or an index
//! into its chunk's own strings. That keeps threads away from the string table, and the table free of unused names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use object::elf::RelocationType;
use rayon::prelude::*;

use super::code::Decoded;
use super::{Analysis, Linked, Scope};
use crate::arch::{self, Encoding};
use crate::elf::Address;
use crate::map::{Block, Call, Coverage, Document, Fixup, Function, Mark, Placed, Span, Strings, Text, readable};
use crate::place::{GapKind, Location, NameId, SectionId};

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

fn finish_texts(linked: Linked, chunks: &mut [Chunk], strings: &mut Strings) {
    let names = linked.index.name_count() as u32;
    let used: Vec<AtomicBool> = (0..=names + RELOCATION_KINDS + ENCODINGS).map(|_| AtomicBool::new(false)).collect();
    let note = |text: &mut Text| {
        _ = used.get(text.0 as usize).filter(|used| !used.load(Relaxed)).map(|used| used.store(true, Relaxed))
    };
    chunks.par_iter_mut().for_each(|chunk| chunk.for_each_text(note));
    let add = |(number, used): (u32, &AtomicBool)| match number.checked_sub(1).filter(|_| used.load(Relaxed)) {
        None => Text::default(),
        Some(name) if name < names => strings.push(linked.index.name(NameId(name))),
        Some(kind) if kind < names + RELOCATION_KINDS => {
            strings.intern(arch::relocation_name(linked.image.elf.machine(), RelocationType(kind - names)))
        }
        Some(encoding) => strings.intern(Encoding::from_code((encoding - names - RELOCATION_KINDS) as u8).name()),
    };
    let shared: Vec<Text> = (0..).zip(&used).map(add).collect();
    let own: Vec<Vec<Text>> =
        chunks.iter().map(|chunk| chunk.strings.iter().map(|string| strings.intern(string)).collect()).collect();
    chunks.par_iter_mut().zip(own).for_each(|(chunk, own)| {
        chunk.for_each_text(|text| {
            *text = if Chunk::is_shared(*text) { shared[text.0 as usize] } else { own[(text.0 & !CHUNKS_OWN) as usize] }
        });
    });
}

/// Moves one table out of the chunks, in parallel.
fn join<T: Pod + Send>(chunks: &mut [Chunk], table: fn(&mut Chunk) -> &mut Vec<T>) -> Vec<T> {
    let mut all = bytemuck::zeroed_vec(chunks.iter_mut().map(|chunk| table(chunk).len()).sum());
    let mut rest = &mut all[..];
    let pieces: Vec<_> = chunks
        .iter_mut()
        .map(table)
        .filter(|part| !part.is_empty())
        .filter_map(|part| Some((rest.split_off_mut(..part.len())?, part)))
        .collect();
    pieces.into_par_iter().for_each(|(room, part)| room.copy_from_slice(&std::mem::take(part)));
    all
}

/// Only overlays and folding put records out of order.
fn sorted<T: Send>(mut records: Vec<T>, address: fn(&T) -> Address) -> Vec<T> {
    if !records.is_sorted_by_key(address) {
        records.par_sort_by_key(address);
    }
    records
}

pub(super) fn assemble(linked: Linked, mut chunks: Vec<Chunk>, strings: &mut Strings) -> Analysis {
    // A search finds the last record at an address, which should be the survivor's.
    chunks.par_sort_by_cached_key(|chunk| (chunk.address, !chunk.is_repeat));
    finish_texts(linked, &mut chunks, strings);
    let (mut document, mut successors) = (Document::default(), 0);
    let mut object_names = vec![None; linked.index.inputs.len()];
    for chunk in &mut chunks {
        chunk.blocks.iter_mut().for_each(|block| block.first_successor += successors);
        successors += chunk.successors.len() as u32;
        let Coverage { code, data, padding, .. } = &mut document.coverage;
        (*code, *data, *padding) =
            (*code + chunk.coverage.code, *data + chunk.coverage.data, *padding + chunk.coverage.padding);
        if let Some((id, placed)) = chunk.placed {
            let object = *object_names[id.object as usize]
                .get_or_insert_with(|| strings.intern(&linked.index.inputs[id.object as usize].name));
            let name =
                linked.index.unit(id.object).map(|unit| unit.object.section_name(id.section)).unwrap_or_default();
            // A long name is one function's, so looking for it again would be wasted.
            let section = if name.len() > 24 { strings.push(name) } else { strings.intern(name) };
            document.sections.to_mut().push(Placed { object, section, ..placed });
        }
    }
    document.functions = sorted(join(&mut chunks, |chunk| &mut chunk.functions), |function| function.address).into();
    document.calls = sorted(join(&mut chunks, |chunk| &mut chunk.calls), |call| call.address).into();
    document.blocks = sorted(join(&mut chunks, |chunk| &mut chunk.blocks), |block| block.address).into();
    document.fixups = sorted(join(&mut chunks, |chunk| &mut chunk.fixups), |fixup| fixup.address).into();
    document.successors = join(&mut chunks, |chunk| &mut chunk.successors).into();
    let mut data = join(&mut chunks, |chunk| &mut chunk.data);
    for gap in &linked.placement.gaps {
        match gap.kind {
            GapKind::Padding => document.coverage.padding += gap.size(),
            GapKind::Stub => document.coverage.stubs += gap.size(),
            GapKind::Data => {
                document.coverage.data += gap.size();
                data.push(Span::new(gap.range.start, gap.size(), Text::default()));
            }
            GapKind::Unknown => {
                let reason = strings.intern("no input section is proven to be here");
                document.uncovered.to_mut().push(Span::new(gap.range.start, gap.size(), reason));
            }
        }
    }
    document.data = sorted(data, |span| span.address).into();
    document.uncovered = sorted(document.uncovered.into_owned(), |span| span.address).into();
    Analysis { document, selected: join(&mut chunks, |chunk| &mut chunk.marks), warnings: Vec::new() }
}

/// The tables of a CPU without a decoder: all of its code is uncovered.
pub(super) fn undecodable(linked: Linked, strings: &mut Strings) -> Analysis {
    let reason = strings.intern(format!("ldmark cannot decode {}", readable(arch::name(&linked.image.elf).as_bytes())));
    let uncovered =
        linked.image.code_sections().map(|(_, section)| Span::new(section.address, section.size, reason)).collect();
    Analysis {
        document: Document { uncovered: sorted(uncovered, |span| span.address).into(), ..Document::default() },
        ..Analysis::default()
    }
}
