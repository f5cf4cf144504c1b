//! Source lines from DWARF.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use gimli::{DwarfSections, EndianSlice, RunTimeEndian};
use object::Endian;
use object::elf::SHF_COMPRESSED;

use crate::code::sources::ObjectSource;
use crate::elf::Address;

/// A row of a line table: address, size and source.
pub type LineRow<'a> = (u64, u64, addr2line::Location<'a>);

/// Those of a linked file.
pub struct SourceLines(addr2line::Loader);

impl SourceLines {
    pub fn load(program: &Path) -> Result<SourceLines> {
        let loader = addr2line::Loader::new(program).map_err(|error| anyhow!("cannot read DWARF: {error}"))?;
        ensure!(
            loader.get_section_range(b".debug_line").is_some(),
            "no source lines; compile with -g, and do not strip"
        );
        Ok(SourceLines(loader))
    }

    /// The rows of the line table that cover `range`.
    pub fn within(&self, range: Range<Address>) -> impl Iterator<Item = LineRow<'_>> {
        self.0.find_location_range(range.start.0, range.end.0).into_iter().flatten()
    }

    /// The source of the instruction that holds `address`, as `file.c:12`.
    pub fn at(&self, address: Address) -> Option<String> {
        let (_, _, location) = self.within(address..address + 1).next()?;
        Some(format!("{}:{}", location.file?, location.line?))
    }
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
            let Some((index, section)) = object.elf.sections_named(id.name().as_bytes()).last() else {
                return Ok(Vec::new());
            };
            ensure!(
                !section.flags.contains(SHF_COMPRESSED),
                "{} is compressed; compile with -gz=none for source lines",
                id.name()
            );
            Ok(source.relocated_bytes(index).to_vec())
        })?;
        let endian = if object.elf.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little };
        Ok(ObjectDwarf { sections, endian })
    }

    pub fn context(&self) -> Result<addr2line::Context<EndianSlice<'_, RunTimeEndian>>> {
        let dwarf = self.sections.borrow(|bytes| EndianSlice::new(bytes, self.endian));
        addr2line::Context::from_dwarf(dwarf).context("cannot read DWARF")
    }
}
