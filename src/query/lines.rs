//! Source lines from a linked file's DWARF.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::elf::Address;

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

    /// The rows of the line table that cover `range`, as (address, size, source).
    pub fn within(&self, range: Range<Address>) -> impl Iterator<Item = (u64, u64, addr2line::Location<'_>)> {
        self.0.find_location_range(range.start.0, range.end.0).into_iter().flatten()
    }

    /// The source of the instruction that holds `address`, as `file.c:12`.
    pub fn at(&self, address: Address) -> Option<String> {
        let (_, _, location) = self.within(address..address + 1).next()?;
        Some(format!("{}:{}", location.file?, location.line?))
    }
}
