//! The options that a COFF object passes to the linker, as `#pragma comment(lib, ...)` does.

use object::pe;
use object::read::coff::CoffHeader;

use super::heading;

/// Their text, which is split like a Windows command line. Empty for a file of any other kind.
pub fn directives(object: &[u8]) -> &[u8] {
    if heading(object).is_none() {
        return &[];
    }
    let found = read::<pe::AnonObjectHeaderBigobj>(object).or_else(|| read::<pe::ImageFileHeader>(object));
    found.unwrap_or_default()
}

/// The linker waits for this, so it reads the section headers alone.
fn read<H: CoffHeader>(object: &[u8]) -> Option<&[u8]> {
    let mut offset = 0;
    let sections = H::parse(object, &mut offset).ok()?.sections(object, offset).ok()?;
    sections.iter().find(|section| section.name == *b".drectve")?.coff_data(object).ok()
}
