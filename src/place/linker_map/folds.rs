//! What `--print-icf-sections` prints in the C locale: first lld and mold, then gold.
//!
//! ```text
//! selected section a.o:(.text.g)
//!   removing identical section a.o:(.text.h)
//! ld.gold: ICF folding section '.text.h' in file 'a.o' into '.text.g' in file 'a.o'
//! ```

use super::{Named, colon_form, lines};

#[derive(Debug, PartialEq)]
pub struct Fold<'m> {
    pub removed: Named<'m>,
    pub kept: Named<'m>,
}

fn split<'m>(text: &'m [u8], separator: &str) -> Option<(&'m [u8], &'m [u8])> {
    let at = memchr::memmem::find(text, separator.as_bytes())?;
    Some((&text[..at], &text[at + separator.len()..]))
}

fn gold(line: &[u8]) -> Option<Fold<'_>> {
    let (removed, kept) = split(split(line, "ICF folding section '")?.1.strip_suffix(b"'")?, "' into '")?;
    let named = |text| split(text, "' in file '").map(|(section, file)| Named { file, section });
    Some(Fold { removed: named(removed)?, kept: named(kept)? })
}

pub(super) fn parse(log: &[u8]) -> Vec<Fold<'_>> {
    let (mut folds, mut kept) = (Vec::new(), None);
    for line in lines(log) {
        if let Some(selected) = line.strip_prefix(b"selected section ") {
            kept = colon_form(selected);
        } else if let Some(removed) = line.strip_prefix(b"  removing identical section ") {
            folds.extend(colon_form(removed).zip(kept).map(|(removed, kept)| Fold { removed, kept }));
        } else {
            folds.extend(gold(line));
        }
    }
    folds
}
