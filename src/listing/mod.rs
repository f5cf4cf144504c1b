//! Disassembly with names in the operands.
//!
//! A [`source::Source`] says what a file knows: an object has relocations, and a linked file has a map or symbols.
//! Each function is studied as a [`body::Body`], spelled by a [`lister::Lister`], and laid out by a [`style`].

mod blocks;
mod body;
mod directory;
mod foreign;
mod inference;
mod jump_tables;
mod lines;
mod linked;
mod lister;
mod memo;
mod namer;
mod object;
mod ordered;
mod source;
mod spelling;
mod style;
mod unit;

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::lister::Lister;
use self::source::Piece;
pub use self::style::Style;
use self::unit::Unit;
use crate::arch::text::Syntax;
use crate::elf::archive::{self, Contents};
use crate::elf::{Address, Elf, Mapping, is_bitcode};
use crate::map::{Document, readable};
use crate::query::Pattern;

pub struct Options {
    /// Empty lists choose everything.
    pub functions: Vec<Pattern>,
    pub marks: Vec<Pattern>,
    pub addresses: Range<Address>,
    pub demangle: bool,
    pub syntax: Syntax,
    pub bytes: bool,
    pub blocks: bool,
    pub lines: bool,
    pub objdump: Option<PathBuf>,
    pub style: Style,
}

/// Lists an object, an archive or a linked file, and tells whether there was any code to list.
pub fn write(path: &Path, map: Option<&Document>, options: &Options, out: &mut impl Write) -> Result<bool> {
    let contents = Mapping::open(path)?;
    if !archive::is_archive(&contents) {
        let unit = Unit::new(path, None, &contents, map, options).with_context(|| path.display().to_string())?;
        return write_units(&[unit], options, out);
    }
    let members: Result<Vec<_>> = archive::members(path, &contents).into_iter().collect();
    let members = members.with_context(|| path.display().to_string())?;
    let open = |member: &archive::Member| -> Result<Box<dyn AsRef<[u8]>>> {
        Ok(match &member.contents {
            Contents::Inside(range) => Box::new(&contents[range.clone()]),
            Contents::Outside(path) => Box::new(Mapping::open(path)?.to_vec()),
        })
    };
    let opened: Vec<_> = members.iter().map(open).collect::<Result<_>>()?;
    let mut units = Vec::new();
    for (member, bytes) in members.iter().zip(&opened) {
        let (name, bytes) = (readable(member.name), (**bytes).as_ref());
        let place = || format!("{}({name})", path.display());
        // An archive may hold other things too, as a Rust library holds its metadata.
        if Elf::is_elf(bytes) || is_bitcode(bytes) {
            units.push(Unit::new(path, Some(name.to_string()), bytes, None, options).with_context(place)?);
        }
    }
    write_units(&units, options, out)
}

fn write_units(units: &[Unit], options: &Options, out: &mut impl Write) -> Result<bool> {
    let batches: Vec<_> = units.iter().flat_map(|unit| std::iter::repeat(unit).zip(batches(&unit.pieces))).collect();
    let spellings = spelling::Spellings::new(options.demangle);
    let (opening, mut surplus, closing) = options.style.frame();
    out.write_all(opening.as_bytes())?;
    ordered::for_each(
        &batches,
        || Lister::new(options, &spellings),
        |lister, (unit, batch)| lister.list(unit, batch.clone()),
        |text| match text.get(surplus..) {
            Some(rest) => out.write_all(rest).map(|()| surplus = 0),
            None => Ok(()),
        },
    )?;
    out.write_all(closing.as_bytes())?;
    Ok(!batches.is_empty())
}

/// Runs of pieces, each a fair share of work for one thread.
fn batches(pieces: &[Piece]) -> Vec<Range<usize>> {
    const CODE_BYTES: usize = 8 << 10;
    let (mut batches, mut start, mut size) = (Vec::new(), 0, 0);
    for (piece, end) in pieces.iter().zip(1..) {
        size += piece.bytes.len();
        if size >= CODE_BYTES || end == pieces.len() {
            batches.push(start..end);
            (start, size) = (end, 0);
        }
    }
    batches
}
