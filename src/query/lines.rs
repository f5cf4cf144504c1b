//! Source lines from DWARF.

use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::{LookupContinuation, LookupResult};
use anyhow::{Context, Result, ensure};
use gimli::{DwarfSections, EndianSlice, RunTimeEndian};
use object::Endian;
use object::elf::SHF_COMPRESSED;

use super::debug_file;
use super::dwarf::{self, Bytes, SplitUnits};
use crate::code::sources::ObjectSource;
use crate::format::{Address, Image, Mapping};
use crate::map::{Document, MapFile};

const NO_LINES: &str = "no source lines, and no debug file of this link; compile with -g (in Cargo, set `debug = true`), \
                        or name the folder of debug files in LDMARK_DEBUG_PATH";

const NO_ORIGINAL: &str = "this is a shuffled copy, whose source lines are in the program that it was made from; name that \
                           program or its debug file in LDMARK_DEBUG_PATH";

/// A row of a line table: address, size and source.
pub type LineRow<'a> = (u64, u64, addr2line::Location<'a>);

/// One function that an instruction is in, and the line that it has reached there.
pub struct SourceFrame {
    /// As a symbol, if the function has one.
    pub function: Vec<u8>,
    pub source: Option<String>,
}

/// The innermost first. All but the last were inlined.
pub fn frames_in<R: gimli::Reader>(mut found: addr2line::FrameIter<R>) -> Vec<SourceFrame> {
    let mut frames = Vec::new();
    while let Ok(Some(frame)) = found.next() {
        let function = frame.function.and_then(|function| Some(function.name.to_slice().ok()?.into_owned()));
        let source = frame.location.and_then(|location| Some(format!("{}:{}", location.file?, location.line?)));
        frames.push(SourceFrame { function: function.unwrap_or_default(), source });
    }
    frames
}

/// Those of a linked file.
pub struct SourceLines {
    context: addr2line::Context<Bytes>,
    split_units: SplitUnits,
    /// For a shuffled copy, whose DWARF is the original's: the part of its map that says where each piece came from.
    moves: Document<'static>,
}

impl SourceLines {
    /// From the program itself or its debug file, or if it is a shuffled copy, from the original or its debug file.
    pub fn load(program: &Path) -> Result<SourceLines> {
        SourceLines::load_with(program, None)
    }

    /// `map` is the program's, if that is open already.
    pub fn load_with(program: &Path, map: Option<&MapFile>) -> Result<SourceLines> {
        let (path, moves) = holder(program, map)?.map_err(anyhow::Error::msg)?;
        SourceLines::read(program, &path, moves)
    }

    /// The same, for a program that may well have none.
    pub fn find(program: &Path, map: Option<&MapFile>) -> Result<Option<SourceLines>> {
        let Ok((path, moves)) = holder(program, map)? else { return Ok(None) };
        SourceLines::read(program, &path, moves).map(Some)
    }

    fn read(program: &Path, holder: &Path, moves: Document<'static>) -> Result<SourceLines> {
        let context = addr2line::Context::from_dwarf(dwarf::load(holder)?);
        let context = context.with_context(|| format!("cannot read the DWARF in {}", holder.display()))?;
        Ok(SourceLines { context, split_units: SplitUnits::of(program, holder)?, moves })
    }

    pub fn frames(&self, address: Address) -> Result<Vec<SourceFrame>> {
        let Some(address) = self.moves.original_address(address) else { return Ok(Vec::new()) };
        let mut search = self.context.find_frames(address.0);
        loop {
            search = match search {
                LookupResult::Output(found) => return Ok(found.map(frames_in).unwrap_or_default()),
                LookupResult::Load { load, continuation } => continuation.resume(self.split_units.find(&load)?),
            };
        }
    }

    /// The rows of the line table that cover `range`.
    pub fn within(&self, range: Range<Address>) -> impl Iterator<Item = LineRow<'_>> {
        self.parts_of(range).into_iter().flat_map(|(part, original)| {
            let end = original + part.end.since(part.start);
            let rows = self.context.find_location_range(original.0, end.0).into_iter().flatten();
            let is_moved = self.moves.is_of_a_copy();
            rows.map(move |(address, size, location)| {
                if !is_moved {
                    return (address, size, location);
                }
                // A row can reach over the border of a piece.
                let start = Address(address).max(original);
                ((part.start + start.since(original)).0, (Address(address) + size).min(end).since(start), location)
            })
        })
    }

    /// Cuts `range` into parts that moved whole, each with the address at which the link put it.
    fn parts_of(&self, range: Range<Address>) -> Vec<(Range<Address>, Address)> {
        if !self.moves.is_of_a_copy() {
            return vec![(range.clone(), range.start)];
        }
        let pieces = &self.moves.pieces;
        let later = &pieces[pieces.partition_point(|piece| piece.range().end <= range.start)..];
        let overlapping = later.iter().take_while(|piece| piece.address < range.end);
        let parts = overlapping.map(|piece| {
            let start = piece.address.max(range.start);
            (start..piece.range().end.min(range.end), piece.original + start.since(piece.address))
        });
        parts.collect()
    }

    /// The source of the instruction that holds `address`, as `file.c:12`.
    pub fn at(&self, address: Address) -> Option<String> {
        let (_, _, location) = self.within(address..address + 1).next()?;
        Some(format!("{}:{}", location.file?, location.line?))
    }
}

/// The file that has a program's DWARF, with the moves of a shuffled copy; or else what to tell a user who asked for it.
type Holder = Result<(PathBuf, Document<'static>), &'static str>;

fn holder(program: &Path, map: Option<&MapFile>) -> Result<Holder> {
    let contents = Mapping::open(program)?;
    if let Some(path) = debug_file::holder_of_lines(program, &Image::parse(&contents)?) {
        return Ok(Ok((path, Document::default())));
    }
    let found = if map.is_none() { MapFile::load(program, None).ok() } else { None };
    let Some(map) = map.or(found.as_ref()).map(MapFile::document).filter(Document::is_of_a_copy) else {
        return Ok(Err(NO_LINES));
    };
    let moves = Document {
        pieces: map.pieces.to_vec().into(),
        code: map.code.to_vec().into(),
        shuffling: map.shuffling,
        ..Document::default()
    };
    Ok(debug_file::of_original(program, &map).map(|path| (path, moves)).ok_or(NO_ORIGINAL))
}

/// An object's DWARF, relocated for the addresses that its source made up.
pub struct ObjectDwarf {
    sections: DwarfSections<Vec<u8>>,
    endian: RunTimeEndian,
}

impl ObjectDwarf {
    pub fn load(source: &ObjectSource) -> Result<ObjectDwarf> {
        let object = source.object();
        ensure!(
            object.arch.decoder().is_some(),
            "cannot relocate this CPU's DWARF; list the linked file for source lines"
        );
        let sections = DwarfSections::load(|id| {
            // Of several sections with this name, the last: type units come first, in groups of their own.
            let Some((index, section)) = object.file.sections_named(id.name().as_bytes()).last() else {
                return Ok(Vec::new());
            };
            ensure!(
                !section.elf_flags().contains(SHF_COMPRESSED),
                "{} is compressed; compile with -gz=none for source lines",
                id.name()
            );
            Ok(source.relocated_bytes(index).to_vec())
        })?;
        let endian = if object.file.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little };
        Ok(ObjectDwarf { sections, endian })
    }

    pub fn context(&self) -> Result<addr2line::Context<EndianSlice<'_, RunTimeEndian>>> {
        let dwarf = self.sections.borrow(|bytes| EndianSlice::new(bytes, self.endian));
        addr2line::Context::from_dwarf(dwarf).context("cannot read DWARF")
    }
}
