//! Linkers' map files. Headings are translated and paths are not escaped, so rows are recognised by their shape.

mod columns;
mod folds;
mod gnu;
mod row;
mod text;
mod wild;

use foldhash::HashMap;

pub use self::folds::Fold;
use self::row::FindOutput;
pub use self::row::{ObjectName, Row, SectionKey, SectionName};
use crate::format::Image;

pub struct LinkerMap<'m> {
    pub rows: Vec<Row<'m>>,
    /// Absent when the linker was not asked.
    pub folds: Option<Vec<Fold<'m>>>,
}

impl<'m> LinkerMap<'m> {
    /// `text` is what `-Map` wrote, and `fold_log` what `--print-icf-sections` printed.
    pub fn read(text: &'m [u8], fold_log: Option<&'m [u8]>, image: &Image) -> LinkerMap<'m> {
        let mut outputs = HashMap::default();
        for (index, section) in &image.loaded {
            outputs.insert((image.file.section_name(section), section.address), *index);
        }
        LinkerMap::parse(text, fold_log, &|name, address| outputs.get(&(name, address)).copied())
    }

    pub fn parse(text: &'m [u8], fold_log: Option<&'m [u8]>, find_output: FindOutput) -> LinkerMap<'m> {
        let rows = columns::rows(text, find_output).unwrap_or_else(|| gnu::rows(text, find_output));
        LinkerMap { rows, folds: fold_log.map(folds::parse) }
    }

    /// `layout` is what wild's `--write-layout` wrote.
    pub fn read_wild_layout(layout: &'m [u8], image: &Image) -> LinkerMap<'m> {
        LinkerMap { rows: wild::rows(layout, image), folds: None }
    }
}
