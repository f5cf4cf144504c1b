//! Linkers' map files. Headings are translated and paths are not escaped, so rows are recognised by their shape.

mod columns;
mod folds;
mod gnu;
mod wild;

use foldhash::HashMap;

use crate::format::{Address, Image, SectionIndex};
use crate::inputs::{ObjectName, SectionKey, SectionName};
use crate::place::{LinkerMap, Maker, Row};

/// Finds the output section with this name and address.
pub type FindOutput<'f> = &'f dyn Fn(&[u8], Address) -> Option<SectionIndex>;

/// `text` is what `-Map` wrote, and `fold_log` what `--print-icf-sections` printed.
pub(super) fn read<'m>(text: &'m [u8], fold_log: Option<&'m [u8]>, image: &Image) -> LinkerMap<'m> {
    let mut outputs = HashMap::default();
    for (index, section) in &image.loaded {
        outputs.insert((image.file.section_name(section), section.address), *index);
    }
    parse(text, fold_log, &|name, address| outputs.get(&(name, address)).copied())
}

pub fn parse<'m>(text: &'m [u8], fold_log: Option<&'m [u8]>, find_output: FindOutput) -> LinkerMap<'m> {
    let rows = columns::rows(text, find_output).unwrap_or_else(|| gnu::rows(text, find_output));
    LinkerMap { rows, folds: fold_log.map(folds::parse), is_by_symbol: false }
}

/// `layout` is what wild's `--write-layout` wrote.
pub(super) fn read_wild_layout<'m>(layout: &'m [u8], image: &Image) -> LinkerMap<'m> {
    LinkerMap { rows: wild::rows(layout, image), ..LinkerMap::default() }
}

fn row(name: SectionName<'_>, output: SectionIndex, address: Address, size: u64) -> Row<'_> {
    let is_linkers_own = matches!(name.origin, ObjectName::Printed(b"<internal>" | b"linker stubs" | b""));
    let looks_like_stubs = |section: &[u8]| {
        let words = [".text", "stub", "glue", "veneer", "plt"];
        words.iter().any(|word| memchr::memmem::find(section, word.as_bytes()).is_some())
    };
    let maker = match name.section {
        _ if !is_linkers_own => Maker::Input,
        SectionKey::Name(section) if looks_like_stubs(section) => Maker::LinkerCode,
        _ => Maker::LinkerData,
    };
    Row { name, maker, output, address, size }
}
