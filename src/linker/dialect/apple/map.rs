//! The map of ld64 and of lld for Apple's systems. It has a row for each symbol, which gives its file by a number.
//!
//! ```text
//! # Object files:
//! [  0] linker synthesized
//! [  2] libb.a(b.o)
//! # Symbols:
//! # Address      Size        File  Name
//! 0x1000004F0    0x00000030  [  2] _second
//! # Dead Stripped Symbols:
//! <<dead>>       0x0000000C  [  2] _unused
//! ```

use foldhash::HashMap;

use crate::format::{Address, Image};
use crate::inputs::{ObjectName, SectionKey, SectionName};
use crate::linker::dialect::map_text::{lines, number, split_once};
use crate::place::{LinkerMap, Maker, Row};

pub(super) fn read<'m>(text: &'m [u8], image: &Image) -> LinkerMap<'m> {
    let mut files = HashMap::default();
    let mut rows = Vec::new();
    for line in lines(text) {
        if let Some((file, path)) = numbered(line) {
            files.entry(file).or_insert(path);
        } else if let Some(Entry { address, size, file, symbol }) = Entry::read(line)
            && let Some(path) = files.get(&file)
            && let Some((output, section)) = image.sections_at(address).next()
            // A stub or a pointer has the name and the file of what it leads to.
            && !image.is_plt(section)
            && !image.is_in_got(address)
        {
            let maker = match (file, section.is_code()) {
                (0, true) => Maker::LinkerCode,
                (0, false) => Maker::LinkerData,
                _ => Maker::Input,
            };
            let name = SectionName { origin: ObjectName::Printed(path), section: SectionKey::Symbol(symbol) };
            rows.push(Row { name, maker, output: *output, address, size });
        }
    }
    LinkerMap { rows, folds: None, is_by_symbol: true }
}

/// `[  2] text`
fn numbered(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = split_once(text.strip_prefix(b"[")?, "] ")?;
    Some((number(digits.trim_ascii(), 10)?, rest))
}

#[derive(Debug, PartialEq)]
struct Entry<'m> {
    address: Address,
    size: u64,
    file: u64,
    symbol: &'m [u8],
}

impl Entry<'_> {
    fn read(line: &[u8]) -> Option<Entry<'_>> {
        let mut columns = line.splitn(3, |byte| *byte == b'\t');
        let mut hex = || number(columns.next()?.strip_prefix(b"0x")?, 16);
        let address = Address(hex()?);
        let size = hex()?;
        let (file, symbol) = numbered(columns.next()?)?;
        Some(Entry { address, size, file, symbol })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_rows_of_live_symbols_are_read() {
        let expected = Entry { address: Address(0x1000004F0), size: 0x30, file: 1002, symbol: b"-[A b]" };
        assert_eq!(Entry::read(b"0x1000004F0\t0x00000030\t[1002] -[A b]"), Some(expected));
        assert_eq!(Entry::read(b"<<dead>>\t0x0000000C\t[  1] _unused"), None);
        assert_eq!(Entry::read(b"0x100000460\t0x000000E0\t__TEXT\t__text"), None);
    }
}
