//! Linkers' map files. Headings are translated and paths are not escaped, so rows are recognised by their shape.

mod columns;
mod folds;
mod gnu;

pub use self::folds::Fold;
use crate::elf::{Address, Image, SectionIndex};

/// An input section, as a linker prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Named<'m> {
    pub file: &'m [u8],
    pub section: &'m [u8],
}

#[derive(Debug, PartialEq)]
pub struct Row<'m> {
    pub named: Named<'m>,
    /// The output section's index.
    pub output: SectionIndex,
    pub address: Address,
    pub size: u64,
}

impl Row<'_> {
    pub(super) fn is_linkers_own(&self) -> bool {
        matches!(self.named.file, b"<internal>" | b"linker stubs" | b"")
    }

    pub(super) fn looks_like_stubs(&self) -> bool {
        let has = |word: &&str| memchr::memmem::find(self.named.section, word.as_bytes()).is_some();
        [".text", "stub", "glue", "veneer", "plt"].iter().any(has)
    }
}

pub struct LinkerMap<'m> {
    pub rows: Vec<Row<'m>>,
    /// Absent when the linker was not asked.
    pub folds: Option<Vec<Fold<'m>>>,
}

/// Finds the output section with this name and address.
type FindOutput<'f> = &'f dyn Fn(&[u8], Address) -> Option<SectionIndex>;

impl<'m> LinkerMap<'m> {
    /// `fold_log` is what `--print-icf-sections` printed.
    pub fn read(text: &'m [u8], fold_log: Option<&'m [u8]>, image: &Image) -> LinkerMap<'m> {
        let outputs: foldhash::HashMap<_, _> = image
            .loaded
            .iter()
            .map(|(index, section)| ((image.elf.section_name(section), section.address), *index))
            .collect();
        LinkerMap::parse(text, fold_log, &|name, address| outputs.get(&(name, address)).copied())
    }

    pub fn parse(text: &'m [u8], fold_log: Option<&'m [u8]>, find_output: FindOutput) -> LinkerMap<'m> {
        let rows = columns::rows(text, find_output).unwrap_or_else(|| gnu::rows(text, find_output));
        LinkerMap { rows, folds: fold_log.map(folds::parse) }
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// The first word, and what follows it.
fn word(line: &[u8]) -> (&[u8], &[u8]) {
    let line = line.trim_ascii_start();
    line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

/// Splits `file:(section)`.
fn colon_form(text: &[u8]) -> Option<Named<'_>> {
    let text = text.strip_suffix(b")")?;
    let colon = memchr::memmem::rfind(text, b":(")?;
    Some(Named { file: &text[..colon], section: &text[colon + 2..] })
}
