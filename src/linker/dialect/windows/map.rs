//! The map that lld writes in Microsoft's style. It has a row for each symbol, and names files without their folders.
//!
//! ```text
//!   Address         Publics by Value              Rva+Base               Lib:Object
//!
//!  0001:00000010       main                       0000000140001010     a.obj
//!  0001:000000b0       ?second@@YAHH@Z            00000001400010b0     b:b.obj
//! ```

use crate::format::{Address, Image, SectionIndex};
use crate::inputs::{ObjectName, SectionKey, SectionName};
use crate::linker::dialect::map_text::{lines, number, split_once, word};
use crate::place::{LinkerMap, Maker, Row};

pub(super) fn read<'m>(text: &'m [u8], image: &Image) -> LinkerMap<'m> {
    let mut rows: Vec<Row> = lines(text).filter_map(row).collect();
    rows.retain(|row| {
        image.file.section(row.output).is_some_and(|output| row.address.since(output.address) <= output.size)
    });
    LinkerMap { rows, folds: None, is_by_symbol: true }
}

fn row(line: &[u8]) -> Option<Row<'_>> {
    let (position, rest) = word(line);
    let (output, _offset) = split_once(position, ":")?;
    let output = SectionIndex(number(output, 16)?.try_into().ok()?);
    let (symbol, rest) = word(rest);
    let (address, rest) = word(rest);
    if address.len() != 16 {
        return None;
    }
    let file = rest.trim_ascii();
    let origin = match split_once(file, ":") {
        Some((archive, object)) => ObjectName::Short { archive: Some(archive), object },
        None => ObjectName::Short { archive: None, object: file },
    };
    let maker = if file.starts_with(b"<") { Maker::LinkerData } else { Maker::Input };
    let name = SectionName { origin, section: SectionKey::Symbol(symbol) };
    Some(Row { name, maker, output, address: Address(number(address, 16)?), size: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_rows_of_symbols_are_read() {
        let found = row(b" 0002:000000b0       ?f@@YAHH@Z            00000001400020b0     my lib:b c.obj").unwrap();
        assert_eq!(found.name.origin, ObjectName::Short { archive: Some(b"my lib"), object: b"b c.obj" });
        assert_eq!(found.name.section, SectionKey::Symbol(b"?f@@YAHH@Z"));
        assert_eq!((found.output, found.address), (SectionIndex(2), Address(0x1400020b0)));
        assert_eq!(row(b" 0001:00000000 000000d0H .text                   CODE"), None);
        assert_eq!(row(b" entry point at         0001:00000010"), None);
    }
}
