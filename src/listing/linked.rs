//! A linked file as a source. Its map says what each operand meant; without one, names come from the addresses.

use std::ops::Range;

use anyhow::Result;
use object::elf::ET_EXEC;

use super::directory::{Directory, Region};
use super::inference;
use super::source::{Entries, Location, MarkAt, Name, Operand, Piece, Source};
use crate::arch::idioms::Idioms;
use crate::arch::text::Part;
use crate::arch::{self, Arch, Contents, Instruction};
use crate::elf::{Address, Image};
use crate::map::{Document, Fixup, Mark};

pub struct LinkedSource<'a> {
    image: Image<'a>,
    map: Option<&'a Document<'a>>,
    directory: Directory<'a>,
    arch: &'static dyn Arch,
    idioms: Idioms,
}

impl<'a> LinkedSource<'a> {
    pub fn new(image: Image<'a>, map: Option<&'a Document<'a>>) -> LinkedSource<'a> {
        let (arch, idioms) = (arch::of(&image.elf), Idioms::of(&image.elf));
        LinkedSource { directory: Directory::of(&image, map), image, map, arch, idioms }
    }

    fn region(&self, location: Location) -> &Region<'a> {
        &self.directory.regions[location.section as usize]
    }

    fn bytes_from(&self, location: Location) -> Option<&'a [u8]> {
        let region = self.region(location);
        region.bytes.get(usize::try_from(location.address.since(region.address)).ok()?..)
    }

    /// The number stored at `location`, or the address that the loader will put there.
    fn number(&self, location: Location, size: u8) -> Option<u64> {
        let loaded = self.region(location).is_writable.then(|| self.image.dynamic_relocations().at(location.address));
        match loaded.flatten() {
            Some(reloc) if !self.arch.is_relative(reloc.kind) => None,
            Some(reloc) if reloc.addend.is_some() => reloc.addend.map(|addend| addend as u64),
            _ => self.image.elf.number(self.bytes_from(location)?, 0, size),
        }
    }

    /// The file offset tells which overlay a mark is in.
    fn locate_mark(&self, mark: &Mark) -> Option<Location> {
        let candidates =
            (0..self.directory.regions.len() as u32).map(|section| Location { section, address: mark.address });
        let is_at_offset = |bytes: &[u8]| self.image.offset_of(bytes) == mark.file_offset;
        let mut code = candidates.filter(|location| self.region(*location).is_code);
        self.directory.locate(mark.address).or_else(|| code.find(|it| self.bytes_from(*it).is_some_and(is_at_offset)))
    }

    fn operand(&self, piece: &Piece, map: &'a Document, fixup: &Fixup) -> Option<Operand<'a>> {
        // The linker has put another instruction here, which may have nothing to do with the symbol.
        let is_gone = fixup.has(Fixup::RELAXED) && fixup.target().is_none();
        let symbol = Some(map.bytes(fixup.symbol)).filter(|symbol| !symbol.is_empty());
        (!is_gone).then(|| Operand {
            field: fixup.address,
            meaning: symbol.map(|symbol| (Name::Symbol(symbol), fixup.addend.into())),
            target: fixup.target().and_then(|target| self.locate(piece, target)),
            part: fixup.part(),
            pc_relative: fixup.has(Fixup::PC_RELATIVE),
            via_got: fixup.has(Fixup::VIA_GOT),
        })
    }

    /// The changes of contents within a piece, in order: from mapping symbols, or else from the map.
    fn changes(&self, piece: &Piece, code: Contents) -> impl Iterator<Item = (Address, Contents)> {
        let (symbols, Range { start, end }) = (&self.directory.changes, piece.range());
        let first = symbols.partition_point(|change| change.0 <= piece.start).saturating_sub(1);
        let symbols = (symbols[first..].iter().take_while(move |change| change.0 < piece.start.with(end)))
            .filter(|change| change.0.section == piece.start.section)
            .map(|&(location, contents)| (location.address, contents));
        let data = self.map(piece).filter(|_| self.directory.changes.is_empty()).map_or(&[][..], |map| &map.data);
        let data = data[data.partition_point(|span| span.address + span.size <= start)..].iter();
        let data = data.take_while(move |span| span.address < end);
        symbols.chain(data.flat_map(move |span| [(span.address, Contents::Data), (span.address + span.size, code)]))
    }
}

impl<'a> Source<'a> for LinkedSource<'a> {
    fn pieces(&self) -> Vec<Piece<'a>> {
        let (entries, mut pieces) = (&self.directory.entries, Vec::new());
        for (region, section) in self.directory.regions.iter().zip(0..).filter(|(region, _)| region.is_code) {
            let own = entries[entries.partition_point(|entry| entry.start.section < section)..].iter();
            let functions = own.take_while(|entry| entry.start.section == section).map(|entry| {
                let size = if entry.size == 0 { u64::MAX } else { entry.size };
                (entry.start.address.since(region.address), size, entry.name)
            });
            let start = Location { section, address: region.address };
            Piece { start, bytes: region.bytes, name: None, section_name: region.name, ends_section: true }
                .cut(functions, &mut pieces);
        }
        pieces
    }

    fn marks(&self) -> Result<Vec<MarkAt>> {
        let (Some(map), mut marks) = (self.map, Vec::new()) else { return Ok(Vec::new()) };
        for (mark, start) in map.live_marks().iter().filter_map(|mark| Some((mark, self.locate_mark(mark)?))) {
            let at = |location, is_end| MarkAt { location, is_end, name: map.bytes(mark.name).into() };
            marks.push(at(start, false));
            marks.extend(mark.has(Mark::HAS_END).then(|| at(start.with(mark.end), true)));
        }
        Ok(marks)
    }

    fn runs(&self, piece: &Piece, each: &mut dyn FnMut(Range<Address>, Contents)) {
        let Range { mut start, end } = piece.range();
        let declared = self.directory.before(piece.start).filter(|_| piece.name.is_some()).and_then(|it| it.contents);
        let mut current =
            declared.unwrap_or_else(|| Contents::Code { thumb: self.idioms.looks_like_thumb(start, piece.bytes) });
        for (address, contents) in self.changes(piece, current) {
            let address = address.clamp(start, end);
            each(start..address, current);
            (start, current) = (address, contents);
        }
        each(start..end, current);
    }

    fn operands(&self, piece: &Piece, instructions: &[Instruction], operands: &mut Vec<Operand<'a>>) {
        if let Some(map) = self.map(piece) {
            operands.extend(map.fixups_in(piece.range()).iter().filter_map(|fixup| self.operand(piece, map, fixup)));
        }
        // Even a map with fixups has none for the code that the linker wrote.
        let known = operands.len();
        let mut add = |field: Address, target: Address, part: Part| {
            if operands[..known].binary_search_by_key(&field, |operand| operand.field).is_err() {
                operands.push(Operand::pointing(field, self.locate(piece, target), part));
            }
        };
        inference::pairs(self.arch, self.idioms, piece, instructions, &mut add);
        inference::literals(self.arch, piece, instructions, &mut add);
        if let Some(got) = self.directory.got {
            inference::from_got(self.arch, self.idioms, got, piece, instructions, &mut add);
        }
        if self.image.elf.kind() == ET_EXEC {
            inference::absolutes(self.idioms, piece, instructions, &mut add);
        }
    }

    fn locate(&self, piece: &Piece, address: Address) -> Option<Location> {
        let own = self.region(piece.start);
        if address.since(own.address) < own.size {
            Some(piece.start.with(address))
        } else {
            self.directory.locate(address)
        }
    }

    fn name(&self, target: Location) -> Option<(Name<'a>, i64)> {
        let region = self.region(target);
        let entry = self.directory.before(target).filter(|it| it.holds(target) || region.is_code && it.size == 0);
        let section = || (!region.name.is_empty()).then_some((Name::Symbol(region.name), region.address));
        let (name, start) = entry.map(|entry| (entry.name, entry.start.address)).or_else(section)?;
        Some((name, target.address.since(start) as i64))
    }

    fn got_slot(&self, target: Location) -> Option<Name<'a>> {
        let own = || {
            let pointee = self.directory.locate(Address(self.number(target, self.image.elf.pointer_size())?))?;
            self.directory.before(pointee).filter(|entry| entry.start == pointee).map(|entry| entry.name)
        };
        // The address of the table itself is no reference to its first slot.
        match self.region(target).name {
            b".got" => self
                .directory
                .slot(target.address)
                .map(Name::Symbol)
                .or_else(|| own().filter(|_| Some(target.address) != self.directory.got)),
            b".got.plt" => self.directory.slot(target.address).map(Name::Symbol),
            _ => None,
        }
    }

    fn constants(&self, location: Location) -> Option<&'a [u8]> {
        let region = self.region(location);
        self.bytes_from(location).filter(|_| !region.is_code && !region.is_writable)
    }

    fn table_entry(&self, piece: &Piece, table: Location, index: u64, entries: Entries) -> Option<Location> {
        let entry = self.number(table.with(table.address + index * u64::from(entries.size)), entries.size)?;
        self.locate(piece, entries.target(entry)).filter(|target| self.region(*target).is_code)
    }

    fn got(&self) -> Option<Address> {
        self.directory.got
    }

    /// The map's tables go by address, so they cannot tell overlays apart.
    fn map(&self, piece: &Piece) -> Option<&'a Document<'a>> {
        self.map.filter(|_| self.directory.locate(piece.start.address).is_some())
    }
}
