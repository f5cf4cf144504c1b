//! What `--print-icf-sections` prints in the C locale: first lld and mold, then gold.
//!
//! ```text
//! selected section a.o:(.text.g)
//!   removing identical section a.o:(.text.h)
//! ld.gold: ICF folding section '.text.h' in file 'a.o' into '.text.g' in file 'a.o'
//! ```

use crate::inputs::SectionName;
use crate::linker::dialect::map_text::{lines, split_once};
use crate::place::Fold;

fn gold_name(text: &[u8]) -> Option<SectionName<'_>> {
    let (section, file) = split_once(text, "' in file '")?;
    Some(SectionName::printed(file, section))
}

fn gold_line(line: &[u8]) -> Option<Fold<'_>> {
    let (_, both) = split_once(line, "ICF folding section '")?;
    let (removed, kept) = split_once(both.strip_suffix(b"'")?, "' into '")?;
    Some(Fold { removed: gold_name(removed)?, kept: gold_name(kept)? })
}

pub(super) fn parse(log: &[u8]) -> Vec<Fold<'_>> {
    let mut folds = Vec::new();
    let mut selected = None;
    for line in lines(log) {
        if let Some(name) = line.strip_prefix(b"selected section ") {
            selected = SectionName::from_colon_form(name);
        } else if let Some(name) = line.strip_prefix(b"  removing identical section ") {
            if let Some(kept) = selected
                && let Some(removed) = SectionName::from_colon_form(name)
            {
                folds.push(Fold { removed, kept });
            }
        } else {
            folds.extend(gold_line(line));
        }
    }
    folds
}
