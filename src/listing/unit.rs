//! One ELF file made ready for listing: where its names come from, who decodes it, and which functions were chosen.

use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::Options;
use super::body::cut_data;
use super::foreign::Foreign;
use super::lines::{self, Line};
use super::linked::LinkedSource;
use super::object::ObjectSource;
use super::source::{MarkAt, Name, Piece, Source};
use crate::arch::idioms::Idioms;
use crate::arch::{self, Arch, Code, Instruction};
use crate::elf::{Elf, Image, is_bitcode};
use crate::map::Document;
use crate::query::Pattern;

pub struct Unit<'a> {
    /// Its name in an archive.
    pub member: Option<String>,
    pub elf: Elf<'a>,
    pub arch: &'static dyn Arch,
    pub idioms: Idioms,
    pub source: Box<dyn Source<'a> + Send + 'a>,
    pub foreign: Option<Foreign>,
    pub pieces: Vec<Piece<'a>>,
    /// These two are sorted by location.
    marks: Vec<MarkAt>,
    pub lines: Vec<Line>,
}

impl<'a> Unit<'a> {
    pub fn new(
        path: &Path,
        member: Option<String>,
        data: &'a [u8],
        map: Option<&'a Document<'a>>,
        options: &Options,
    ) -> Result<Unit<'a>> {
        ensure!(!is_bitcode(data), "LLVM bitcode has no machine code yet; list the linked file");
        let (elf, is_linked) = (Elf::parse(data)?, Image::is_linked(data));
        let (arch, idioms) = (arch::of(&elf), Idioms::of(&elf));
        ensure!(
            arch.decoder().is_some() || options.objdump.is_some(),
            "ldmark cannot decode {}; pass --objdump with a disassembler that can",
            arch::name(&elf)
        );
        let source: Box<dyn Source + Send> = match is_linked {
            true => Box::new(LinkedSource::new(Image::parse(data)?, map)),
            false => Box::new(ObjectSource::new(Elf::parse(data)?)?),
        };
        let (all, mut marks) = (source.pieces(), source.marks()?);
        marks.sort_by_key(|mark| mark.location);
        let (pieces, lines) = (Vec::new(), Vec::new());
        let mut unit = Unit { member, elf, arch, idioms, source, foreign: None, pieces, marks, lines };
        unit.pieces = all.par_iter().filter(|piece| unit.is_chosen(piece, options)).copied().collect();
        if let Some(objdump) = options.objdump.as_deref().filter(|_| !unit.pieces.is_empty()) {
            unit.foreign = Some(Foreign::run(objdump, unit.member.is_none().then_some(path), data, &all)?);
        }
        if options.lines && !unit.pieces.is_empty() {
            unit.lines =
                if is_linked { lines::of_linked(path, &unit.pieces) } else { lines::of_object(data, &unit.pieces) }?;
            // A library may mix members with and without them.
            ensure!(!unit.lines.is_empty() || is_linked || unit.member.is_some(), "no source lines; compile with -g");
        }
        Ok(unit)
    }

    fn is_chosen(&self, piece: &Piece, options: &Options) -> bool {
        let is_named = |pattern: &Pattern| match piece.name {
            Some(Name::Symbol(symbol)) => pattern.matches_symbol(symbol),
            Some(Name::Plt(symbol)) => pattern.matches(&[symbol, b"@plt"].concat()),
            Some(Name::Unnamed(address)) => pattern.matches(format!("sub_{:x}", address.0).as_bytes()),
            None => false,
        };
        let is_marked = |pattern: &Pattern| self.marks_in(piece).iter().any(|mark| pattern.matches(&mark.name));
        let (own, wanted) = (piece.range(), &options.addresses);
        own.start.max(wanted.start) < own.end.min(wanted.end)
            && (piece.name.is_some() || !self.is_padding(piece.bytes) || !self.marks_in(piece).is_empty())
            && (options.marks.is_empty() || options.marks.iter().any(is_marked))
            && (options.functions.is_empty() || options.functions.iter().any(is_named))
    }

    pub fn is_padding(&self, bytes: &[u8]) -> bool {
        self.arch.decoder().is_some_and(|decoder| decoder.padding_run(bytes) == bytes.len())
    }

    /// A mark on the border between two pieces goes with the later one, and the end of a range with the earlier.
    pub fn marks_in(&self, piece: &Piece) -> Vec<&MarkAt> {
        let end = piece.start.with(piece.range().end);
        let rest = self.marks[self.marks.partition_point(|mark| mark.location < piece.start)..].iter();
        let belongs = |mark: &&MarkAt| match mark.is_end {
            true => mark.location != piece.start,
            false => mark.location != end || piece.ends_section,
        };
        rest.take_while(|mark| mark.location <= end).filter(belongs).collect()
    }

    pub fn decode(&self, piece: &Piece, code: Code, instructions: &mut Vec<Instruction>) {
        match (&self.foreign, self.arch.decoder()) {
            (Some(foreign), _) => foreign.decode(piece.start.section, code, instructions),
            (None, Some(decoder)) => decoder.decode(code, instructions),
            (None, None) => cut_data(code, instructions),
        }
    }
}
