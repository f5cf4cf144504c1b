//! The options that a COFF object passes to the linker, as `#pragma comment(lib, ...)` does.

use crate::format::Binary;

/// Their text, which is split like a Windows command line. Empty for a file of any other kind.
pub fn directives(object: &[u8]) -> &[u8] {
    let Ok(file) = Binary::parse_headers(object) else { return &[] };
    let found = file.sections_named(b".drectve").next();
    found.and_then(|(index, _)| file.contents(index).ok()).unwrap_or_default()
}
