//! Hiding the DWARF of code that the linker collected.
//!
//! A linker drops a dead function's code and keeps its DWARF, in which it writes the address 0. The function's size
//! stays, so a large one seems to lie over the live code of a PIE, which starts a few kilobytes above 0. gimli passes over
//! whatever starts at the address -1, a *tombstone*, so we have it read every address below the code as that.

use std::ops::Range;

use gimli::{DW_AT_ranges, Dwarf, DwarfSections, RangeLists, Reader, Relocate, RelocateReader, Section};
use object::{Object, ObjectSection, ObjectSymbol, SectionFlags};

use super::dwarf::{Bytes, Slice};

/// How the addresses of one section are read.
#[derive(Clone, Copy, Debug)]
pub struct Tombstones {
    /// Any address below this is that of dead code.
    lowest_live: u64,
    /// The sorted offsets of the addresses to leave alone.
    kept: &'static [Range<usize>],
}

impl Tombstones {
    pub const NONE: Tombstones = Tombstones { lowest_live: 0, kept: &[] };
}

impl Relocate for Tombstones {
    fn relocate_address(&self, offset: usize, address: u64) -> gimli::Result<u64> {
        let is_kept = || {
            let next = self.kept.get(self.kept.partition_point(|range| range.end <= offset));
            next.is_some_and(|range| range.contains(&offset))
        };
        Ok(if address >= self.lowest_live || is_kept() { address } else { u64::MAX })
    }

    fn relocate_offset(&self, _offset: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
}

/// The DWARF of `file`, less that of its dead code.
pub fn hidden_in(sections: &DwarfSections<Slice>, file: &object::File) -> Dwarf<Bytes> {
    let plain = sections.borrow(|section| *section);
    let hiding = Tombstones { lowest_live: lowest_live_address(&plain, file), kept: &[] };
    let mut dwarf = sections.borrow(|section| RelocateReader::new(*section, Tombstones::NONE));
    let in_units = Tombstones { kept: bases_of_ranges(&plain).leak(), ..hiding };
    dwarf.debug_info = RelocateReader::new(*sections.debug_info.reader(), in_units).into();
    dwarf.debug_line = RelocateReader::new(*sections.debug_line.reader(), hiding).into();
    dwarf.debug_addr = RelocateReader::new(*sections.debug_addr.reader(), hiding).into();
    // The older `.debug_ranges` ends a list with zeros, so there linkers make a dead range empty instead.
    let lists = RelocateReader::new(*sections.debug_rnglists.reader(), hiding);
    dwarf.ranges = RangeLists::new(dwarf.ranges.debug_ranges().clone(), lists.into());
    // This index has lengths that would be read as addresses, and only repeats what the units say.
    let mut nothing = dwarf.debug_aranges.reader().clone();
    nothing.empty();
    dwarf.debug_aranges = nothing.into();
    dwarf
}

fn lowest_live_address(dwarf: &Dwarf<Slice>, file: &object::File) -> u64 {
    let is_code = |section: &object::Section| match section.flags() {
        SectionFlags::Elf { sh_flags, .. } => sh_flags.contains(object::elf::SHF_EXECINSTR) && section.size() > 0,
        _ => false,
    };
    let code: Vec<object::Section> = file.sections().filter(is_code).collect();
    let lowest = code.iter().map(|section| section.address()).min().unwrap_or(0);
    if lowest > 0 {
        return lowest;
    }
    // Firmware can start at 0. Then the lines that start there are believed only if they have no rival, and end where
    // some code does. Thumb's functions have odd addresses.
    let [end] = ends_of_lines_from_zero(dwarf)[..] else { return 1 };
    let is_a_border = code.iter().any(|section| section.address() + section.size() == end)
        || file.symbols().any(|symbol| symbol.address().wrapping_add(symbol.size()) & !1 == end & !1);
    if is_a_border { 0 } else { 1 }
}

fn ends_of_lines_from_zero(dwarf: &Dwarf<Slice>) -> Vec<u64> {
    let mut ends = Vec::new();
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        if let Some(program) = dwarf.unit(header).ok().and_then(|unit| unit.line_program)
            && let Ok((_, sequences)) = program.sequences()
        {
            ends.extend(sequences.iter().filter(|lines| lines.start == 0 && lines.end > 0).map(|lines| lines.end));
        }
    }
    ends
}

/// The first entry of each unit that has a list of ranges. Its address, usually 0, is only what those count from.
fn bases_of_ranges(dwarf: &Dwarf<Slice>) -> Vec<Range<usize>> {
    let first_entry = |header: gimli::UnitHeader<Slice>| {
        let abbreviations = dwarf.abbreviations(&header).ok()?;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        let attributes = entries.read_abbreviation().ok()??.attributes();
        entries.skip_attributes(attributes).ok()?;
        let start = header.debug_info_offset()?.0;
        attributes
            .iter()
            .any(|attribute| attribute.name() == DW_AT_ranges)
            .then(|| start..start + entries.next_offset().0)
    };
    let mut bases = Vec::new();
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        bases.extend(first_entry(header));
    }
    bases
}
