//! `ldmark shuffle`: a copy of a program with its code in another order.
//!
//! Moving a function is easy. The hard part is every field that holds its address, or a distance to it or from it:
//!
//! ```text
//! 0x1130  f:  call g        e8 1b 00 00 00          0x1130  g:  ret
//!             ...                              =>           ...
//! 0x1150  g:  ret                                   0x1140  f:  call g        e8 eb ff ff ff
//! 0x4010      .quad g       50 11 00 00 ...         0x4010      .quad g       30 11 00 00 ...
//! ```
//!
//! The link has decided what may move (`tables::pieces`), and the map's fixups list the fields. Nothing here decodes an
//! instruction or reads a name, so one seed gives one file from any form of the map. The steps are:
//!
//! 1. `layout` draws a new order. No section grows, so everything but the code stays where it is.
//! 2. `patch` moves the bytes and rewrites each fixup.
//! 3. `container` writes anew what is not loaded: the symbols, and the sections that are still true.
//! 4. `remap` makes the map of the result, and `table` puts that into the copy.

mod container;
mod layout;
mod moves;
mod patch;
mod remap;
mod seed;
mod symbols;
mod table;

use anyhow::{Context, Result, bail, ensure};

pub use self::layout::Unit;
use self::moves::Moves;
use self::remap::Remapper;
pub use self::seed::Seed;
use crate::arch;
use crate::format::Image;
use crate::map::{Document, Shuffling};
use crate::tables::pieces::{movable_sections, rewriter_for};

pub struct Settings<'s> {
    pub seed: &'s Seed,
    pub unit: Unit,
    /// The fewest bits of entropy that will do.
    pub min_entropy: u64,
    pub drops_table: bool,
    /// Absent if the copy gets no sidecar.
    pub sidecar: Option<SidecarPaths<'s>>,
}

/// What the copy's sidecar calls the two files.
pub struct SidecarPaths<'s> {
    pub copy: &'s [u8],
    pub original: &'s [u8],
}

pub struct Shuffled {
    pub bytes: Vec<u8>,
    pub sidecar: Option<Document<'static>>,
    pub tally: Tally,
    /// The names of the sections that were left out, since they describe the old order.
    pub dropped: Vec<String>,
}

#[derive(serde::Serialize)]
pub struct Tally {
    pub functions: usize,
    /// These two count functions.
    pub moved: usize,
    pub pinned: usize,
    /// These three count the bytes of pieces.
    pub bytes: u64,
    pub moved_bytes: u64,
    pub pinned_bytes: u64,
    /// Those that may move.
    pub pieces: usize,
    /// A lower bound on the logarithm of the number of layouts that the seed chose among.
    pub entropy_bits: u64,
}

/// `map` must have blocks and fixups.
pub fn shuffle(image: &Image, map: &Document, settings: &Settings) -> Result<Shuffled> {
    let rewriter = rewriter_for(image).with_context(|| {
        format!("ldmark shuffles only 64-bit little-endian x86-64 and AArch64, and this is {}", arch::name(&image.file))
    })?;
    let shuffling = check(image, map)?;
    let mut random = settings.seed.generator(map.bytes(map.output.code_hash));
    let layout = layout::draw(image, map, rewriter, settings.unit, &mut random);
    let entropy_bits = layout.entropy_bits;
    ensure!(
        entropy_bits >= settings.min_entropy,
        "its layouts have {entropy_bits} bits of entropy, and {} were asked for; --explain shows what holds its code",
        settings.min_entropy
    );

    let moves = Moves::new(&map.pieces, &layout);
    let mut bytes = patch::move_code(image, &moves, rewriter)?;
    patch::rewrite_fixups(image, map, &moves, rewriter, &mut bytes)?;
    patch::rewrite_loose_ends(image, &moves, &mut bytes);
    let dropped = container::rebuild(image, &moves, map.bytes(shuffling.stale_sections), &mut bytes)?;

    let copy = Image::parse(&bytes)?;
    let remapper = Remapper::new(image, &copy, &moves, settings.unit);
    let (table, sidecar) = rayon::join(
        || table::for_the_copy(image, &remapper, settings.drops_table),
        || settings.sidecar.as_ref().map(|paths| remapper.sidecar(map, paths)).transpose(),
    );
    let build_id = image.build_id().map(|old| (image.offset_of(old).0 as usize, remapper.build_id));
    for (offset, patch) in table?.into_iter().chain(build_id) {
        bytes.get_mut(offset..offset + patch.len()).context("its table is not loaded")?.copy_from_slice(&patch);
    }

    let pinned = layout.pinned.iter().zip(map.pieces.iter()).filter(|(is_pinned, _)| **is_pinned);
    let is_pinned = |address| moves.piece_at(address).is_some_and(|piece| layout.pinned[piece]);
    let tally = Tally {
        functions: map.functions.len(),
        moved: map.functions.iter().filter(|function| moves.of(function.address) != function.address).count(),
        pinned: map.functions.iter().filter(|function| is_pinned(function.address)).count(),
        bytes: map.pieces.iter().map(|piece| piece.size).sum(),
        moved_bytes: moves
            .pieces()
            .filter(|(old, new)| old.start != *new)
            .map(|(old, _)| old.end.since(old.start))
            .sum(),
        pinned_bytes: pinned.map(|(_, piece)| piece.size).sum(),
        pieces: layout.movable_count,
        entropy_bits,
    };
    Ok(Shuffled { bytes, sidecar: sidecar?, tally, dropped })
}

/// Fails unless the map has pieces that can be acted on.
fn check(image: &Image, map: &Document) -> Result<Shuffling> {
    let Some(shuffling) = map.shuffling else {
        bail!("its map does not say which code can move safely; link it again with this release of ldmark");
    };
    ensure!(
        shuffling.version == Shuffling::VERSION,
        "its pieces have version {}, and this ldmark reads version {}",
        shuffling.version,
        Shuffling::VERSION
    );
    ensure!(map.bytes(shuffling.refusal).is_empty(), "{}", map.string(shuffling.refusal));
    ensure!(!image.loaded.is_empty(), "it has no section headers; shuffle it before removing them");

    let sections = movable_sections(image);
    let is_in_code = map.pieces.iter().all(|piece| {
        let section = sections.iter().find(|section| section.contains(&piece.address));
        section.is_some_and(|section| (1..=section.end.since(piece.address)).contains(&piece.size))
    });
    let is_in_order = map.pieces.is_sorted_by(|one, next| one.range().end <= next.address)
        && map.fixups.is_sorted_by_key(|fixup| fixup.address);
    ensure!(is_in_code && is_in_order, "the pieces or the fixups of its map are damaged; link it again");
    Ok(shuffling)
}
