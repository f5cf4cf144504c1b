//! The loaded bytes of the shuffled file.

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::moves::Moves;
use crate::arch::Rewriter;
use crate::format::elf::unwind;
use crate::format::{Address, Image};
use crate::map::{Document, Fixup};
use crate::tables::pieces::fields::{self, FieldChange};

const FIXUPS_PER_TASK: usize = 1 << 14;

fn offset_of(image: &Image, address: Address) -> Result<usize> {
    Ok(image.file_offset(address).with_context(|| format!("{address} is not in the file"))?.0 as usize)
}

/// A copy of the file with the pieces at their new addresses, and traps between them.
pub fn move_code(image: &Image, moves: &Moves, rewriter: &dyn Rewriter) -> Result<Vec<u8>> {
    const CUT_SHORT: &str = "its code is cut short";
    let old = image.file.data;
    // Most of the cost is the kernel's, at the first touch of each page, so the threads share the copying.
    let mut new = Vec::with_capacity(old.len() + old.len() / 16);
    new.par_extend(old.par_iter().with_min_len(1 << 20).copied());
    for range in moves.refilled {
        let start = offset_of(image, range.start)?;
        let room = new.get_mut(start..start + range.end.since(range.start) as usize).context(CUT_SHORT)?;
        room.fill(rewriter.trap());
    }
    for (range, start) in moves.pieces() {
        let size = range.end.since(range.start) as usize;
        let bytes = image.bytes_from(range.start).and_then(|rest| rest.get(..size)).context(CUT_SHORT)?;
        let offset = offset_of(image, start)?;
        new.get_mut(offset..offset + size).context(CUT_SHORT)?.copy_from_slice(bytes);
    }
    Ok(new)
}

struct Write {
    offset: usize,
    size: u8,
    value: u64,
}

pub fn rewrite_fixups(
    image: &Image,
    map: &Document,
    moves: &Moves,
    rewriter: &dyn Rewriter,
    bytes: &mut [u8],
) -> Result<()> {
    let tasks = map
        .fixups
        .par_chunks(FIXUPS_PER_TASK)
        .map(|fixups| fixups.iter().filter_map(|fixup| write_for(image, moves, rewriter, fixup).transpose()).collect());
    for Write { offset, size, value } in tasks.collect::<Result<Vec<Vec<Write>>>>()?.into_iter().flatten() {
        store(bytes, offset, size, value).context("a fixup lies outside the file")?;
    }
    Ok(())
}

#[inline]
fn write_for(image: &Image, moves: &Moves, rewriter: &dyn Rewriter, fixup: &Fixup) -> Result<Option<Write>> {
    if fixup.target().is_none() {
        return Ok(None);
    }
    let field = moves.of(fixup.address);
    let target = moves.of(fixup.target);
    let is_unchanged = if fields::is_plain_distance(fixup.encoding()) {
        target.since(field) == fixup.target.since(fixup.address)
    } else {
        target == fixup.target && (field == fixup.address || !fixup.has(Fixup::PC_RELATIVE))
    };
    if is_unchanged {
        return Ok(None);
    }
    match fields::change(image, rewriter, fixup, field, target) {
        FieldChange::Nothing => Ok(None),
        FieldChange::Store(value) => Ok(Some(Write { offset: offset_of(image, field)?, size: fixup.size, value })),
        FieldChange::Impossible => bail!(
            "the {} operand at {} cannot reach {target}; try another seed",
            fixup.encoding().name(),
            fixup.address
        ),
    }
}

/// Returns `None` if the file is too short.
fn store(bytes: &mut [u8], offset: usize, size: u8, value: u64) -> Option<()> {
    let field = bytes.get_mut(offset..)?.get_mut(..usize::from(size))?;
    field.copy_from_slice(value.to_le_bytes().get(..field.len())?);
    Some(())
}

/// The entry point, which has no fixup if the file's header is not loaded, and the order of the table that unwinders search.
pub fn rewrite_loose_ends(image: &Image, moves: &Moves, bytes: &mut [u8]) {
    const ENTRY_OFFSET: usize = 24;
    let file = &image.file;
    // A library has no entry point, and says so with 0.
    if file.entry() != Address(0) {
        store(bytes, ENTRY_OFFSET, 8, moves.of(file.entry()).0);
    }
    for (index, section) in file.sections_named(b".eh_frame_hdr") {
        let rows = unwind::index_rows(file, file.contents(index).unwrap_or_default());
        let start = section.offset.0 as usize;
        let Some(table) = bytes.get_mut(start + rows.start..start + rows.end) else { continue };
        let (rows, _) = table.as_chunks_mut::<{ unwind::INDEX_ROW_SIZE }>();
        rows.par_sort_by_key(|row| i32::from_le_bytes([row[0], row[1], row[2], row[3]]));
    }
}
