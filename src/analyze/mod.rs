//! From placed sections to the map's tables. Everything is decoded from the output's bytes, since linkers rewrite
//! instructions, and named from the inputs, since outputs get stripped.
//!
//! Objects are worked on in parallel. Each section gives a [`Chunk`] of records, in which names are still numbers.

#![expect(clippy::vec_box, reason = "a chunk is large, and sorting and collecting move them all")]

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

use std::sync::OnceLock;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use self::chunk::{Chunk, UsedTexts};
use self::code::Decoded;
use self::jump_tables::JumpTables;
pub use self::select::Selector;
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

    fn chunk_of(&self, section: &Decoded, starts: Option<&blocks::Starts>) -> Box<Chunk> {
        let mut chunk = Chunk::of_code(self, section);
        if self.request.tables.has(Tables::CALLS) {
            calls::add(self, section, &mut chunk);
        }
        // Blocks count their fixups.
        if self.request.tables.has(Tables::FIXUPS) || starts.is_some() {
            fixups::add_for_code(self, section, &mut chunk);
        }
        if let Some(starts) = starts {
            blocks::add(self, section, starts, &mut chunk);
        }
        if !self.request.tables.has(Tables::FIXUPS) {
            chunk.fixups = Vec::new();
        }
        select::add(self, section, &mut chunk);
        chunk.finish(self.used)
    }

    /// `repeated` holds the sections whose bytes another section's chunk covers.
    fn chunks(&self, repeated: &HashSet<SectionId>, warnings: &mut Vec<String>) -> Result<Vec<Box<Chunk>>> {
        let placed =
            (0..self.unit.object.elf.section_count()).filter_map(|section| Some((section, self.location(section)?)));
        let (own, others): (Vec<_>, Vec<_>) =
            (placed.filter(|(_, location)| location.size > 0)).partition(|(section, _)| {
                self.is_code(*section) && !repeated.contains(&SectionId { object: self.object, section: *section })
            });
        let with_relocs = |(section, location)| Ok((section, location, self.unit.object.relocations(section)?));
        let own: Vec<(u32, &Location, Vec<Reloc>)> = own.into_iter().map(with_relocs).collect::<Result<_>>()?;
        let tables = JumpTables::new(self, own.iter().map(|section| &section.2[..]))?;
        let recorded = self.request.tables.has(Tables::BLOCKS).then(|| address_map::read(self, warnings));
        // One section at a time stays in the cache. Only the blocks of split functions need to see several at once.
        let is_split = recorded.is_some()
            && own.iter().any(|(section, _, relocs)| blocks::jumps_across_sections(self, *section, relocs));
        let groups = own.par_chunks(if is_split { own.len() } else { 1 }).with_min_len(64).flat_map_iter(|group| {
            let mut sections: Vec<Decoded> = group
                .iter()
                .map(|(section, location, relocs)| Decoded::new(self, *section, location, relocs))
                .collect();
            sections.iter_mut().for_each(|section| tables.follow(self, section));
            let starts = recorded.as_ref().map(|recorded| blocks::Starts::find(self, &sections, recorded));
            sections.into_iter().map(move |section| (self.chunk_of(&section, starts.as_ref()), section.table_entries))
        });
        let (mut chunks, entries): (Vec<Box<Chunk>>, Vec<_>) = groups.unzip();
        let entries: HashMap<Place, Place> = entries.into_iter().flatten().collect();
        for (section, location) in others {
            let mut chunk = Chunk::of_other(self, section, location);
            if self.request.tables.has(Tables::FIXUPS)
                && !repeated.contains(&SectionId { object: self.object, section })
            {
                fixups::add_for_data(self, section, location, &entries, &mut chunk)?;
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
    let with_handlers =
        if request.tables.has(Tables::BLOCKS) { &frames.get_or_init(|| unwind::frames(linked.image))[..] } else { &[] }
            .par_iter();
    let mut landing_pads: Vec<Address> =
        with_handlers.flat_map_iter(|frame| frame.landing_pads(linked.image)).collect();
    landing_pads.par_sort_unstable();
    let repeated = if request.folds { repeated_sections(linked.placement) } else { HashSet::default() };
    let (units, used): (Vec<_>, _) = (linked.index.units().collect(), UsedTexts::new(linked));
    let of_object = |&(object, unit): &(u32, &Unit)| {
        let name = || readable(&linked.index.inputs[object as usize].name).into_owned();
        let (scope, mut warnings) = (
            Scope { linked, request, decoder, frames: &frames, landing_pads: &landing_pads, used: &used, object, unit },
            Vec::new(),
        );
        let chunks = scope.chunks(&repeated, &mut warnings).with_context(name)?;
        Ok((chunks, warnings.into_iter().map(|warning| format!("{}: {warning}", name())).collect::<Vec<_>>()))
    };
    let (chunks, warnings): (Vec<_>, Vec<_>) =
        units.par_iter().with_max_len(8).map(of_object).collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let mut chunks: Vec<Box<Chunk>> = chunks.into_iter().flatten().collect();
    if request.tables.has(Tables::FIXUPS) {
        chunks.extend(fixups::of_initializer_arrays(linked, &chunks).into_iter().map(|chunk| chunk.finish(&used)));
    }
    let mut analysis = assemble::assemble(linked, chunks, &used, strings);
    analysis.warnings.extend(warnings.into_iter().flatten());
    Ok(analysis)
}

/// Folding puts several sections on the same bytes. All but one, the survivor if it is known, are repeats.
fn repeated_sections(placement: &Placement) -> HashSet<SectionId> {
    let mut placed: Vec<_> = placement
        .placed()
        .filter(|(_, at)| at.size > 0)
        .map(|(id, at)| ((at.output, at.address), at.folded, id))
        .collect();
    placed.par_sort_unstable();
    placed.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1].2).collect()
}
