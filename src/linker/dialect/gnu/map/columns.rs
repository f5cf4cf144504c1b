//! The maps of lld and mold. Indentation tells output sections, input sections and symbols apart.
//!
//! ```text
//!   VMA   LMA  Size Align Out     In      Symbol            VMA  Size Align Out     In      Symbol
//!  1640  1640    e4    16 .text                          0x15b0   228    16 .text
//!  1700  1700    1e    16         a.o:(.text.main)       0x1670    30    16         a.o:(.text.main)
//!  1700  1700    1e     1                 main           0x1670     0     0                 main
//! ```

use super::{FindOutput, row};
use crate::format::Address;
use crate::inputs::SectionName;
use crate::linker::dialect::map_text::{lines, number, word};
use crate::place::Row;

/// mold pads its columns to fixed widths with nothing between them, so an alignment of six digits touches the size.
const MOLD_SIZE_END: usize = 29;

/// A line's figures, and what follows them.
struct Figures<'m> {
    address: Address,
    size: u64,
    rest: &'m [u8],
}

fn lld_line(line: &[u8]) -> Option<Figures<'_>> {
    let (address, rest) = word(line);
    let (_load_address, rest) = word(rest);
    let (size, rest) = word(rest);
    let (_alignment, rest) = word(rest);
    Some(Figures { address: Address(number(address, 16)?), size: number(size, 16)?, rest })
}

fn mold_line(line: &[u8]) -> Option<Figures<'_>> {
    let (address, after_address) = word(line);
    let (mut size, mut rest) = word(after_address);
    let size_start = line.len() - rest.len() - size.len();
    if size_start < MOLD_SIZE_END && size_start + size.len() >= MOLD_SIZE_END + 6 {
        size = &size[..MOLD_SIZE_END - size_start];
    } else {
        (_, rest) = word(rest);
    }
    let address = number(address.strip_prefix(b"0x").unwrap_or(address), 16)?;
    Some(Figures { address: Address(address), size: number(size, 10)?, rest })
}

/// `None` if the map is of another kind.
pub(super) fn rows<'m>(text: &'m [u8], find_output: FindOutput) -> Option<Vec<Row<'m>>> {
    let mut lines = lines(text);
    // On stdout, other reports may come first.
    let (_, heading) = lines.by_ref().map(word).find(|(first, rest)| *first == b"VMA" && rest.ends_with(b"Symbol"))?;
    let read_line = if word(heading).0 == b"LMA" { lld_line } else { mold_line };
    let mut rows = Vec::new();
    let mut output = None;
    for Figures { address, size, rest } in lines.filter_map(read_line) {
        match rest.iter().take_while(|byte| **byte == b' ').count() {
            // A script's assignments are at this level too.
            1 if !rest.contains(&b'=') => output = find_output(&rest[1..], address),
            9..=16 => {
                if let Some(output) = output
                    && let Some(name) = SectionName::from_colon_form(&rest[9..])
                {
                    rows.push(row(name, output, address, size));
                }
            }
            _ => {}
        }
    }
    Some(rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::SectionIndex;

    #[test]
    fn molds_size_is_read_where_it_touches_the_alignment() {
        let map = format!(
            "               VMA       Size Align Out     In      Symbol\n\
             {:>18}{:>11}{:>6} .text\n{:>18}{:>11}{:>6}         a.o:(.text)\n{:>18}{:>11}{:>6}         b.o:(.text)\n",
            "0x200000", 46, 131072, "0x200000", 30, 131072, "0x200020", 14, 16
        );
        let rows = rows(map.as_bytes(), &|_, _| Some(SectionIndex(1))).unwrap();
        assert_eq!(
            rows.iter().map(|row| (row.address.0, row.size)).collect::<Vec<_>>(),
            [(0x200000, 30), (0x200020, 14)]
        );
    }
}
