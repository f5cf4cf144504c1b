//! The source line of each chosen instruction, from DWARF.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gimli::{EndianSlice, RunTimeEndian};
use object::Endian;
use object::elf::SHF_COMPRESSED;

use super::source::{Location, Piece};
use crate::arch::Role;
use crate::elf::{Address, Elf, SectionIndex};
use crate::query::SourceLines;
use crate::scan::Object;

/// Where the source line changes.
pub struct Line {
    pub location: Location,
    pub file: Arc<str>,
    pub number: u32,
}

pub fn of_linked(path: &Path, pieces: &[Piece]) -> Result<Vec<Line>> {
    let (dwarf, mut lines) = (SourceLines::load(path)?, Vec::new());
    for piece in pieces {
        add(&mut lines, piece, 0, dwarf.within(piece.range()));
    }
    Ok(lines)
}

/// An object's DWARF is unreadable until it has been relocated, so its sections are given addresses of their own.
pub fn of_object(data: &[u8], pieces: &[Piece]) -> Result<Vec<Line>> {
    let object = Object::new(Elf::parse(data)?)?;
    ensure!(object.arch.decoder().is_some(), "cannot relocate this CPU's DWARF; list the linked file for source lines");
    // Address 0 would mean "discarded".
    let mut next = 1u64;
    let place = |(_, section): (SectionIndex, crate::elf::Section)| match section.is_code() {
        true => {
            let base = next;
            next = next.saturating_add(section.size);
            base
        }
        false => 0,
    };
    let bases: Vec<u64> = object.elf.sections().map(place).collect();
    let sections = gimli::DwarfSections::load(|id| relocated(&object, id.name(), &bases))?;
    let endian = if object.elf.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little };
    let dwarf = addr2line::Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, endian)));
    let (dwarf, mut lines) = (dwarf.context("cannot read DWARF")?, Vec::new());
    for piece in pieces {
        let (base, range) = (bases[piece.start.section as usize], piece.range());
        let rows = dwarf.find_location_range((range.start + base).0, (range.end + base).0);
        add(&mut lines, piece, base, rows.into_iter().flatten());
    }
    Ok(lines)
}

/// Of several sections with this name, the last: type units come first, in groups of their own.
fn relocated(object: &Object, name: &str, bases: &[u64]) -> Result<Vec<u8>> {
    let Some((index, section)) = object.elf.sections_named(name.as_bytes()).last() else { return Ok(Vec::new()) };
    ensure!(!section.flags.contains(SHF_COMPRESSED), "{name} is compressed; compile with -gz=none for source lines");
    let mut bytes = object.bytes(index).to_vec();
    for reloc in object.relocations(index)? {
        let class = object.arch.classify(reloc.kind);
        let (Some(target), Some(old)) = (object.target(&reloc), object.elf.number(&bytes, reloc.offset, class.size))
        else {
            continue;
        };
        let value = bases[target.section.index()].wrapping_add(target.offset);
        let new = match class.role {
            Role::Word => value,
            Role::Minuend => old.wrapping_add(value),
            Role::Subtrahend => old.wrapping_sub(value),
            _ => continue,
        };
        let field = &mut bytes[reloc.offset as usize..][..class.size.into()];
        field.copy_from_slice(&new.to_le_bytes()[..field.len()]);
        if object.elf.endian.is_big_endian() {
            field.reverse();
        }
    }
    Ok(bytes)
}

fn add<'a>(
    lines: &mut Vec<Line>,
    piece: &Piece,
    base: u64,
    rows: impl Iterator<Item = (u64, u64, addr2line::Location<'a>)>,
) {
    for (address, _, row) in rows {
        let (Some(file), Some(number)) = (row.file, row.line) else { continue };
        let location = piece.start.with(Address(address.wrapping_sub(base)).max(piece.start.address));
        let same_file = lines.last().filter(|last| *last.file == *file);
        if same_file.is_none_or(|last| last.number != number || last.location < piece.start) {
            lines.push(Line {
                location,
                file: same_file.map_or_else(|| file.into(), |last| last.file.clone()),
                number,
            });
        }
    }
}
