//! The source line of each chosen instruction, from DWARF.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::code::Region;
use crate::code::sources::ObjectSource;
use crate::format::{Address, SectionIndex};
use crate::query::{LineRow, ObjectDwarf, SourceLines};

/// Instructions that come from one source line.
pub struct SourceLine {
    pub section: SectionIndex,
    pub range: Range<Address>,
    pub file: Arc<str>,
    pub number: u32,
}

pub fn of_linked(path: &Path, regions: &[&Region]) -> Result<Vec<SourceLine>> {
    let mut lines = Vec::new();
    if !regions.is_empty() {
        let dwarf = SourceLines::load(path)?;
        for region in regions {
            add(&mut lines, region.section, dwarf.within(region.code.range()));
        }
    }
    Ok(lines)
}

pub fn of_object(source: &ObjectSource, regions: &[&Region]) -> Result<Vec<SourceLine>> {
    let mut lines = Vec::new();
    let dwarf = ObjectDwarf::load(source)?;
    let context = dwarf.context()?;
    for region in regions {
        let Range { start, end } = region.code.range();
        add(&mut lines, region.section, context.find_location_range(start.0, end.0).into_iter().flatten());
    }
    Ok(lines)
}

fn add<'a>(lines: &mut Vec<SourceLine>, section: SectionIndex, rows: impl Iterator<Item = LineRow<'a>>) {
    for (address, size, row) in rows {
        let (Some(file), Some(number)) = (row.file, row.line) else { continue };
        let range = Address(address)..Address(address) + size;
        let same_file = lines.last_mut().filter(|last| *last.file == *file);
        match same_file {
            Some(last) if last.number == number && last.section == section => last.range.end = range.end,
            _ => {
                let file = same_file.map_or_else(|| file.into(), |last| last.file.clone());
                lines.push(SourceLine { section, range, file, number });
            }
        }
    }
}
