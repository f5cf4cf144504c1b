//! The part of the ELF file that is not loaded, written anew: the symbols follow their code, and the sections that
//! describe the old order are left out. The files are 64-bit and little-endian.
//!
//! ```text
//! | segments, as they were | the sections that are not loaded | section headers | whatever the user appended |
//! ```

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use object::elf;

use super::moves::Moves;
use super::symbols;
use crate::format::{Image, Section, SectionIndex};
use crate::map::readable;

/// The starts of the names of sections that describe code by its address. The map lists any others that the inputs had.
const STALE_SECTIONS: [&[u8]; 9] = [
    b".debug_",
    b".zdebug_",
    b".gdb_index",
    b".gnu_debug",
    b".stab",
    b".note.stapsdt",
    b".llvm_bb_addr_map",
    b".stack_sizes",
    b".gnu.build.attributes",
];
const PROGRAM_HEADER_SIZE: usize = 56;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FileHeader {
    unchanged: [u64; 4],
    segments_offset: u64,
    sections_offset: u64,
    more_unchanged: [u16; 4],
    segment_count: u16,
    section_size: u16,
    section_count: u16,
    names_section: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SectionHeader {
    name: u32,
    kind: u32,
    flags: u64,
    address: u64,
    offset: u64,
    size: u64,
    link: u32,
    info: u32,
    align: u64,
    entry_size: u64,
}

/// Each old section's new number, if it is kept.
pub(super) struct Numbers(Vec<Option<u16>>);

impl Numbers {
    pub fn of(&self, old: u32) -> Option<u16> {
        *self.0.get(old as usize)?
    }
}

/// `stale` has the names of more sections to leave out, one a line. Returns the names of all that were.
pub fn rebuild(image: &Image, moves: &Moves, stale: &[u8], bytes: &mut Vec<u8>) -> Result<Vec<String>> {
    let file = &image.file;
    ensure!(file.section_count() < u32::from(elf::SHN_LORESERVE), "it has more than 65,279 sections");
    let mut header: FileHeader = read(file.data, 0)?;
    let mut numbers = Numbers(Vec::new());
    let mut kept = Vec::new();
    let mut dropped = Vec::new();
    for (index, section) in file.sections() {
        let is_kept = !is_stale(image, &section, stale);
        numbers.0.push(is_kept.then_some(kept.len() as u16));
        if is_kept {
            kept.push((index, section));
        } else {
            dropped.push(readable(file.section_name(&section)).into_owned());
        }
        if !is_kept || !is_in_a_segment(image, &section) {
            bytes.get_mut(file_range(index, &section)).unwrap_or_default().fill(0);
        }
    }
    drop_stale_segments(image, &header, bytes);

    let ends = image.segments.iter().map(|segment| segment.offset.0.saturating_add(segment.file_size));
    let headers_end = header.segments_offset + u64::from(header.segment_count) * PROGRAM_HEADER_SIZE as u64;
    let loaded_end = ends.chain([headers_end, size_of::<FileHeader>() as u64]).max().unwrap_or_default() as usize;
    bytes.truncate(loaded_end);

    let mut headers = Vec::with_capacity(kept.len());
    for (index, section) in kept {
        let at = header.sections_offset as usize + index.index() * size_of::<SectionHeader>();
        let mut new: SectionHeader = read(file.data, at)?;
        new.link = numbers.of(new.link).unwrap_or(0).into();
        if section.elf_flags().contains(elf::SHF_INFO_LINK) || holds_relocations(&section) {
            new.info = numbers.of(new.info).unwrap_or(0).into();
        }
        if section.elf_type() == elf::SHT_DYNSYM {
            symbols::renumber_in_place(bytes.get_mut(file_range(index, &section)).unwrap_or_default(), &numbers);
        }
        if index != SectionIndex::NULL && !is_in_a_segment(image, &section) {
            let mut contents = Cow::Borrowed(file.contents(index)?);
            if section.elf_type() == elf::SHT_SYMTAB {
                let (table, local_count) = symbols::moved(image, &contents, moves, &numbers);
                new.info = local_count;
                new.size = table.len() as u64;
                contents = table.into();
            }
            new.offset = append(bytes, &contents, section.align);
        }
        headers.push(new);
    }

    let old_headers_end = header.sections_offset as usize + file.section_count() as usize * size_of::<SectionHeader>();
    header.sections_offset = append(bytes, bytemuck::cast_slice(&headers), 8);
    header.section_count = headers.len() as u16;
    header.names_section = numbers.of(header.names_section.into()).unwrap_or(0);
    // The entry point has been rewritten since the header was read.
    bytes[size_of_val(&header.unchanged)..size_of::<FileHeader>()]
        .copy_from_slice(&bytemuck::bytes_of(&header)[size_of_val(&header.unchanged)..]);

    let section_ends = file.sections().map(|(index, section)| file_range(index, &section).end);
    let known_end = section_ends.chain([loaded_end, old_headers_end]).max().unwrap_or_default();
    bytes.extend_from_slice(file.data.get(known_end..).unwrap_or_default());
    Ok(dropped)
}

fn read<T: Pod>(data: &[u8], offset: usize) -> Result<T> {
    let bytes = data.get(offset..).and_then(|rest| rest.get(..size_of::<T>()));
    Ok(bytemuck::pod_read_unaligned(bytes.context("its headers are cut short")?))
}

/// Returns the offset.
fn append(bytes: &mut Vec<u8>, contents: &[u8], align: u64) -> u64 {
    const GREATEST_ALIGNMENT: u64 = 1 << 16;
    let offset = (bytes.len() as u64).next_multiple_of(align.clamp(1, GREATEST_ALIGNMENT));
    bytes.resize(offset as usize, 0);
    bytes.extend_from_slice(contents);
    offset
}

fn file_range(index: SectionIndex, section: &Section) -> Range<usize> {
    if index == SectionIndex::NULL || !section.has_bytes() {
        return 0..0;
    }
    section.offset.0 as usize..section.offset.0.saturating_add(section.size) as usize
}

fn is_in_a_segment(image: &Image, section: &Section) -> bool {
    let mut segments = image.segments.iter();
    section.is_loaded() || segments.any(|segment| section.offset.0.wrapping_sub(segment.offset.0) < segment.file_size)
}

fn holds_relocations(section: &Section) -> bool {
    matches!(section.elf_type(), elf::SHT_REL | elf::SHT_RELA | elf::SHT_CREL)
}

fn is_stale(image: &Image, section: &Section, listed: &[u8]) -> bool {
    let name = image.file.section_name(section);
    if section.is_loaded() {
        // It is only a quicker way to unwind than `.eh_frame`.
        return name == b".sframe";
    }
    holds_relocations(section)
        || STALE_SECTIONS.iter().any(|prefix| name.starts_with(prefix))
        || !name.is_empty() && listed.split(|byte| *byte == b'\n').any(|other| other == name)
}

/// A header of zeros is an unused one.
fn drop_stale_segments(image: &Image, header: &FileHeader, bytes: &mut [u8]) {
    for (number, segment) in image.segments.iter().enumerate() {
        let start = header.segments_offset as usize + number * PROGRAM_HEADER_SIZE;
        if segment.kind == elf::PT_GNU_SFRAME {
            bytes.get_mut(start..start + PROGRAM_HEADER_SIZE).unwrap_or_default().fill(0);
        }
    }
}
