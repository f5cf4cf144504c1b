//! Source lines from a linked file's DWARF.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::elf::Address;

pub struct SourceLines(addr2line::Loader);

impl SourceLines {
    pub fn open(program: &Path) -> Result<SourceLines> {
        let path = program.display();
        let loader = addr2line::Loader::new(program).map_err(|error| anyhow!("{path}: cannot read DWARF: {error}"))?;
        let has_lines =
            [&b".debug_line"[..], b".zdebug_line"].iter().any(|name| loader.get_section_range(name).is_some());
        ensure!(has_lines, "{path}: no source lines; compile with -g, and do not strip");
        Ok(SourceLines(loader))
    }

    /// The source of the instruction that holds `address`, as `file.c:12`.
    pub fn at(&self, address: Address) -> Option<String> {
        // addr2line asks for the range that ends one past the address.
        address.0.checked_add(1)?;
        let location = self.0.find_location(address.0).ok()??;
        Some(format!("{}:{}", location.file?, location.line?))
    }
}
