//! The bytes of the shuffled file.

use anyhow::{Context, Result, bail};
use object::elf::SHT_SYMTAB;
use rayon::prelude::*;

use super::fields::{self, FieldChange, store};
use super::layout::Moves;
use crate::arch::Rewriter;
use crate::format::elf::unwind;
use crate::format::{Address, Image, SymbolKind};
use crate::map::{Document, Fixup, readable};

/// Sections that describe code by its address, in formats that nothing here rewrites.
const STALE_SECTIONS: [&[u8]; 12] = [
    b".debug_",
    b".zdebug_",
    b".gdb_index",
    b".gnu_debuglink",
    b".gnu_debugdata",
    b".stab",
    b".note.stapsdt",
    b".llvm_bb_addr_map",
    b".stack_sizes",
    b".gnu.build.attributes",
    b".rela.",
    b".sframe",
];

fn offset_of(image: &Image, address: Address) -> Result<usize> {
    Ok(image.file_offset(address).with_context(|| format!("{address} is not in the file"))?.0 as usize)
}

/// A copy of the file with the chunks at their new addresses, and traps between them.
pub fn move_code(image: &Image, moves: &Moves, rewriter: &dyn Rewriter) -> Result<Vec<u8>> {
    let old = image.file.data;
    let mut new = old.to_vec();
    let trap = rewriter.trap();
    for window in &moves.windows {
        let start = offset_of(image, window.start)?;
        let room = start..start + window.end.since(window.start) as usize;
        let (Some(from), Some(to)) = (old.get(room.clone()), new.get_mut(room)) else { bail!("its code is cut short") };
        for (byte, filler) in to.iter_mut().zip(trap.iter().cycle()) {
            *byte = *filler;
        }
        let first = moves.chunks.all.partition_point(|chunk| chunk.range.start < window.start);
        let later = moves.chunks.all[first..].iter().zip(&moves.starts[first..]);
        for (chunk, start) in later.take_while(|(chunk, _)| chunk.range.start < window.end) {
            let bytes =
                &from[chunk.range.start.since(window.start) as usize..chunk.range.end.since(window.start) as usize];
            to[start.since(window.start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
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
    let writes = map.fixups.par_iter().filter_map(|fixup| write_for(image, moves, rewriter, fixup).transpose());
    for Write { offset, size, value } in writes.collect::<Result<Vec<Write>>>()? {
        store(bytes, offset as u64, size, value).context("a fixup lies outside the file")?;
    }
    Ok(())
}

fn write_for(image: &Image, moves: &Moves, rewriter: &dyn Rewriter, fixup: &Fixup) -> Result<Option<Write>> {
    if fixup.target().is_none() {
        return Ok(None);
    }
    let field = moves.of(fixup.address);
    let target = moves.of_target(fixup);
    if target == fixup.target && (field == fixup.address || !fixup.has(Fixup::PC_RELATIVE)) {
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

/// What has no address, and so no fixup: the symbol table, and an ELF header that is not loaded. And the order of the
/// table that unwinders search.
pub fn rewrite_loose_ends(image: &Image, moves: &Moves, bytes: &mut [u8]) {
    const ENTRY_OFFSET: u64 = 24;
    let file = &image.file;
    store(bytes, ENTRY_OFFSET, 8, moves.of(file.entry()).0);
    if let Some((_, table)) = file.sections().find(|(_, section)| section.elf_type() == SHT_SYMTAB) {
        for (index, symbol) in file.symbols() {
            let is_in_code =
                symbol.section.and_then(|section| file.section(section)).is_some_and(|section| section.is_code());
            if is_in_code && symbol.kind != SymbolKind::Section {
                store(
                    bytes,
                    table.offset.0 + file.symbol_value_offset(index),
                    8,
                    moves.of_label(Address(symbol.value)).0,
                );
            }
        }
    }
    for (index, section) in file.sections_named(b".eh_frame_hdr") {
        let rows = unwind::index_rows(file, file.contents(index).unwrap_or_default());
        let start = section.offset.0 as usize;
        let Some(table) = bytes.get_mut(start + rows.start..start + rows.end) else { continue };
        let (rows, _) = table.as_chunks_mut::<{ unwind::INDEX_ROW_SIZE }>();
        rows.sort_by_key(|row| i32::from_le_bytes([row[0], row[1], row[2], row[3]]));
    }
}

/// Empties the sections that would mislead a debugger or a profiler, and returns their names.
pub fn drop_stale_sections(image: &Image, bytes: &mut [u8]) -> Vec<String> {
    // Of a 64-bit file.
    const HEADERS_OFFSET: u64 = 0x28;
    const HEADER_SIZE: u64 = 64;
    let file = &image.file;
    let headers = file.number(file.data, HEADERS_OFFSET, 8).unwrap_or_default();
    let mut dropped = Vec::new();
    for (index, section) in file.sections() {
        let name = file.section_name(&section);
        // Of the loaded ones, only `.sframe` is optional. Without its first bytes, readers pass over it.
        if !STALE_SECTIONS.iter().any(|prefix| name.starts_with(prefix)) || section.is_loaded() && name != b".sframe" {
            continue;
        }
        let length = file.contents(index).map_or(0, <[u8]>::len);
        if let Some(contents) = bytes.get_mut(section.offset.0 as usize..).and_then(|rest| rest.get_mut(..length)) {
            contents.fill(0);
        }
        // A header of zeros is an unused one, and the others keep their numbers.
        if !section.is_loaded() {
            for field in (0..HEADER_SIZE).step_by(8) {
                store(bytes, headers + u64::from(index.0) * HEADER_SIZE + field, 8, 0);
            }
        }
        dropped.push(readable(name).into_owned());
    }
    dropped
}
