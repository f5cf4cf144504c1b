//! `ldmark shuffle`: a copy of a program with its functions in another order.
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
//! The map's fixups list those fields, so no instruction is decoded here. The steps are:
//!
//! 1. `chunks` cuts the code into what can move on its own: mostly one function, or several that fall into each other.
//! 2. `pins` finds the chunks that must stay, because a fixup of theirs cannot be proven right after a move.
//! 3. `layout` draws a new order. No section grows, so everything but the code stays where it is.
//! 4. `patch` moves the bytes and rewrites each fixup, and `remap` makes the map of the result.

mod chunks;
mod fields;
mod layout;
mod patch;
mod pins;
mod remap;

use anyhow::{Context, Result, bail, ensure};

use self::chunks::Chunks;
use self::layout::Moves;
use crate::arch;
use crate::format::Image;
use crate::map::Document;

pub struct Shuffled {
    pub bytes: Vec<u8>,
    pub map: Document<'static>,
    pub moved_functions: usize,
    pub moved_bytes: u64,
    /// The functions that could not be proven movable.
    pub pinned_functions: usize,
    /// The names of the sections that were emptied, since they describe the old order.
    pub dropped: Vec<String>,
}

/// `map` must have blocks and fixups. `path` is what the new map calls its file.
pub fn shuffle(image: &Image, map: &Document, seed: u64, path: &[u8]) -> Result<Shuffled> {
    let arch = arch::of(&image.file);
    let rewriter = arch.rewriter();
    let rewriter = rewriter.with_context(|| format!("ldmark cannot rewrite {} code", arch::name(&image.file)))?;
    ensure!(
        image.file.pointer_size() == 8 && image.file.endian == object::Endianness::Little,
        "only 64-bit little-endian files can be shuffled"
    );
    ensure!(!image.loaded.is_empty(), "it has no section headers; shuffle it before removing them");
    ensure!(
        image.file.sections_named(b".go.buildinfo").next().is_none(),
        "it has Go code, whose runtime keeps a table of its functions that no relocation describes"
    );
    if let Some(span) = map.uncovered.first() {
        bail!("the code at {} is not covered, so its references are unknown: {}", span.address, map.string(span.text));
    }
    ensure!(is_in_order(map), "its map is out of order; link again");
    // Maps from before the linker's fixups were listed have no alignments either.
    ensure!(
        !map.sections.is_empty() && map.sections.iter().all(|section| section.alignment().is_some()),
        "its map does not list what the linker made; link again with this release of ldmark"
    );

    let mut chunks = Chunks::of(image, map, rewriter)?;
    pins::pin(image, map, rewriter, &mut chunks);
    let moves = Moves::draw(map, &chunks, rewriter, seed);
    let mut bytes = patch::move_code(image, &moves, rewriter)?;
    patch::rewrite_fixups(image, map, &moves, rewriter, &mut bytes)?;
    patch::rewrite_loose_ends(image, &moves, &mut bytes);
    let dropped = patch::drop_stale_sections(image, &mut bytes);
    let new_map = remap::finish(map, &moves, seed, path, &mut bytes)?;

    let moved = map.functions.iter().filter(|function| moves.of(function.address) != function.address);
    Ok(Shuffled {
        moved_functions: moved.clone().count(),
        moved_bytes: moves.moved_bytes(),
        pinned_functions: map.functions.iter().filter(|function| chunks.is_pinned_at(function.address)).count(),
        bytes,
        map: new_map,
        dropped,
    })
}

fn is_in_order(map: &Document) -> bool {
    map.functions.is_sorted_by_key(|function| function.address)
        && map.sections.is_sorted_by_key(|section| section.address)
        && map.blocks.is_sorted_by_key(|block| block.address)
        && map.fixups.is_sorted_by_key(|fixup| fixup.address)
}
