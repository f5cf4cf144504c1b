//! From placed sections to the map's tables. Everything describes the output's bytes, since linkers rewrite
//! instructions, and is named from the inputs, since outputs get stripped.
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
mod scope;
mod select;
mod stretches;
mod texts;

use std::sync::OnceLock;

use anyhow::{Context, Result};
use rayon::prelude::*;

use self::chunk::Chunk;
use self::scope::Scope;
pub use self::select::Selector;
use self::stretches::Stretch;
use self::texts::UsedTexts;
use crate::arch;
use crate::elf::{Address, Image, unwind};
use crate::map::{Document, Mark, Pieces, Strings, Tables, readable};
use crate::place::{Index, Placement};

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

pub fn analyze(linked: Linked, request: &Request, strings: &mut Strings) -> Result<Analysis> {
    let Some(decoder) = arch::of(&linked.image.elf).decoder() else {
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
        let name = || readable(&linked.index.input(object).name).into_owned();
        let unit = linked.index.object(object).with_context(name)?;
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
