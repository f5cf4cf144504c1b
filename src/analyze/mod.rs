//! From placed sections to the map's tables. Everything is decoded from the output's bytes, since linkers rewrite
//! instructions, and named from the inputs, since outputs get stripped.
//!
//! Objects are worked on in parallel. Each [`Stretch`] of neighbouring sections gives a [`Chunk`] of records, in which
//! names are still numbers.

mod address_map;
mod assemble;
mod blocks;
mod calls;
mod chunk;
mod code;
mod dataflow;
mod fixups;
mod jump_tables;
pub mod marks;
mod select;
mod stretches;

use std::sync::OnceLock;

use anyhow::{Context, Result};
use foldhash::HashMap;
use rayon::prelude::*;

use self::chunk::{Chunk, UsedTexts};
use self::code::Decoded;
use self::jump_tables::JumpTables;
pub use self::select::Selector;
use self::stretches::{Member, Stretch};
use crate::arch::{Arch, Decoder};
use crate::elf::{Address, Image, Reloc, unwind};
use crate::map::{Document, Mark, Pieces, Strings, Tables, readable};
use crate::place::{Index, Location, Placement, SectionId, Unit};
use crate::scan::Place;

/// A finished link.
#[derive(Clone, Copy)]
pub struct Linked<'a> {
    pub index: &'a Index<'a>,
    pub placement: &'a Placement,
    pub image: &'a Image<'a>,
}

pub struct Request<'a> {
    pub tables: Tables,
    pub selectors: &'a [Selector],
    /// The symbols given to `--wrap`.
    pub wrapped: &'a [Vec<u8>],
    pub folds: bool,
}

#[derive(Default)]
pub struct Analysis {
    /// Without marks, and without its strings.
    pub document: Document<'static>,
    /// Its calls, blocks and fixups.
    pub pieces: Pieces,
    pub selected: Vec<Mark>,
    pub warnings: Vec<String>,
}

/// What the analysis of one object needs to know.
#[derive(Clone, Copy)]
struct Scope<'a> {
    linked: Linked<'a>,
    request: &'a Request<'a>,
    decoder: &'a dyn Decoder,
    /// Read on first use: few objects have code without symbols.
    frames: &'a OnceLock<Vec<unwind::Frame>>,
    /// Sorted.
    landing_pads: &'a [Address],
    used: &'a UsedTexts,
    object: u32,
    unit: &'a Unit<'a>,
}

impl<'a> Scope<'a> {
    fn location(&self, section: u32) -> Option<&'a Location> {
        self.linked.placement.location(SectionId { object: self.object, section })
    }

    fn address_of(&self, place: Place) -> Option<Address> {
        Some(self.location(place.section)?.address_of(place.offset))
    }

    fn is_code(&self, section: u32) -> bool {
        self.unit.object.is_code(section)
    }

    fn add_code(&self, section: &Decoded, hints: Option<&blocks::Hints>, chunk: &mut Chunk) {
        let (tables, first_fixup) = (self.request.tables, chunk.fixups.len());
        chunk.add_code(self, section);
        if tables.has(Tables::CALLS) {
            calls::add(self, section, chunk);
        }
        // Blocks count their fixups.
        if tables.has(Tables::FIXUPS) || hints.is_some() {
            fixups::add_for_code(self, section, chunk);
        }
        if let Some(hints) = hints {
            blocks::add(self, section, hints, first_fixup, chunk);
        }
        if !tables.has(Tables::FIXUPS) {
            chunk.fixups.clear();
        }
        select::add(self, section, chunk);
    }

    /// The chunks of the object's code, and the entries of its jump tables.
    fn code_chunks(
        &self,
        code: &[&Stretch],
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<Chunk>, Vec<Vec<(Place, Place)>>)> {
        let relocs_of = |member: &Member| self.unit.object.relocations(member.id.section);
        let relocs: &Vec<Vec<Vec<Reloc>>> =
            &code.iter().map(|stretch| stretch.members.iter().map(relocs_of).collect()).collect::<Result<_>>()?;
        let tables = &JumpTables::new(self, relocs.iter().flatten().map(Vec::as_slice))?;
        let decode = |number: usize| {
            code[number].members.iter().zip(&relocs[number]).map(move |(member, relocs)| {
                let mut section = Decoded::new(self, member.id.section, member.location, relocs);
                tables.follow(self, &mut section);
                section
            })
        };
        let recorded = self.request.tables.has(Tables::BLOCKS).then(|| address_map::read(self, warnings));
        // One section at a time stays in the cache. Only the blocks of split functions need to see them all first.
        let mut sections = code.iter().flat_map(|stretch| stretch.members).zip(relocs.iter().flatten());
        let is_split = recorded.is_some()
            && sections.any(|(member, relocs)| blocks::jumps_across_sections(self, member.id.section, relocs));
        let early: Vec<Vec<Decoded>> = if is_split {
            (0..code.len()).into_par_iter().map(|number| decode(number).collect()).collect()
        } else {
            code.iter().map(|_| Vec::new()).collect()
        };
        let hints = recorded.as_ref().map(|recorded| blocks::Hints { entered: blocks::exits(self, &early), recorded });
        let chunk_of = |(number, early)| {
            let (mut chunk, mut entries) = (Chunk::for_stretch(self, code[number]), Vec::new());
            let late = (!is_split).then(|| decode(number)).into_iter().flatten();
            for mut section in Vec::into_iter(early).chain(late) {
                self.add_code(&section, hints.as_ref(), &mut chunk);
                entries.append(&mut section.table_entries);
            }
            (chunk.finish(self.used), entries)
        };
        Ok(early.into_par_iter().enumerate().map(chunk_of).unzip())
    }

    fn chunks(&self, stretches: &[Stretch], warnings: &mut Vec<String>) -> Result<Vec<Chunk>> {
        let (code, others): (Vec<&Stretch>, Vec<&Stretch>) = stretches.iter().partition(|one| one.needs_decoding);
        let (mut chunks, entries) = self.code_chunks(&code, warnings)?;
        let wants_fixups = self.request.tables.has(Tables::FIXUPS);
        let entries: HashMap<Place, Place> = entries.into_iter().filter(|_| wants_fixups).flatten().collect();
        for stretch in others {
            let mut chunk = Chunk::for_stretch(self, stretch);
            for member in stretch.members {
                chunk.add_other(self, member);
                if wants_fixups && !member.is_repeat {
                    fixups::add_for_data(self, member.id.section, member.location, &entries, &mut chunk)?;
                }
            }
            chunks.extend((!chunk.is_empty()).then(|| chunk.finish(self.used)));
        }
        Ok(chunks)
    }
}

pub fn analyze(linked: Linked, request: &Request, strings: &mut Strings) -> Result<Analysis> {
    let Some(decoder) = <dyn Arch>::of(&linked.image.elf).decoder() else {
        return Ok(assemble::undecodable(linked, strings));
    };
    let frames = OnceLock::new();
    let landing_pads = || {
        let all = if request.tables.has(Tables::BLOCKS) {
            &frames.get_or_init(|| unwind::frames(linked.image))[..]
        } else {
            &[]
        };
        let mut pads: Vec<Address> = all.iter().flat_map(|frame| frame.landing_pads(linked.image)).collect();
        pads.sort_unstable();
        pads
    };
    let (members, landing_pads) = rayon::join(|| stretches::members(linked, request.folds), landing_pads);
    let (stretches, used) = (stretches::by_object(linked, &members), UsedTexts::new(linked));
    let of_object = |stretches: &[Stretch]| {
        let object = stretches[0].object();
        let name = || readable(&linked.index.inputs[object as usize].name).into_owned();
        let unit = linked.index.unit(object).with_context(name)?;
        let (scope, mut warnings) = (
            Scope { linked, request, decoder, frames: &frames, landing_pads: &landing_pads, used: &used, object, unit },
            Vec::new(),
        );
        let chunks = scope.chunks(stretches, &mut warnings).with_context(name)?;
        Ok((chunks, warnings.into_iter().map(|warning| format!("{}: {warning}", name())).collect::<Vec<_>>()))
    };
    let objects: Vec<&[Stretch]> = stretches.chunk_by(|left, right| left.object() == right.object()).collect();
    let (chunks, warnings): (Vec<_>, Vec<_>) =
        objects.into_par_iter().with_max_len(8).map(of_object).collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let mut chunks: Vec<Chunk> = chunks.into_iter().flatten().collect();
    chunks.sort_by_cached_key(|chunk| chunk.rank);
    if request.tables.has(Tables::FIXUPS) {
        for array in fixups::of_initializer_arrays(linked, &chunks) {
            chunks.insert(chunks.partition_point(|chunk| chunk.address <= array.address), array.finish(&used));
        }
    }
    let mut analysis = assemble::assemble(linked, chunks, &used, strings);
    analysis.warnings.extend(warnings.into_iter().flatten());
    Ok(analysis)
}
