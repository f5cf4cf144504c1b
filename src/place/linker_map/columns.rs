//! The maps of lld and mold. Indentation tells output sections, input sections and symbols apart.
//!
//! ```text
//!   VMA   LMA  Size Align Out     In      Symbol            VMA  Size Align Out     In      Symbol
//!  1640  1640    e4    16 .text                          0x15b0   228    16 .text
//!  1700  1700    1e    16         a.o:(.text.main)       0x1670    30    16         a.o:(.text.main)
//!  1700  1700    1e     1                 main           0x1670     0     0                 main
//! ```

use super::{FindOutput, Row, colon_form, lines, number, word};
use crate::elf::Address;

/// `None` if the map is of another kind.
pub(super) fn rows<'m>(text: &'m [u8], find_output: FindOutput) -> Option<Vec<Row<'m>>> {
    let mut lines = lines(text);
    let (b"VMA", heading) = word(lines.next()?) else { return None };
    let is_lld = word(heading).0 == b"LMA";
    let (mut rows, mut output) = (Vec::new(), None);
    for line in lines {
        let (address, rest) = word(line);
        let (size, rest) = word(if is_lld { word(rest).1 } else { rest });
        let rest = word(rest).1;
        let indent = rest.iter().take_while(|byte| **byte == b' ').count();
        let address = || number(address.strip_prefix(b"0x").unwrap_or(address), 16).map(Address);
        match indent {
            // A script's assignments are at this level too.
            1 if !rest.contains(&b'=') => output = address().and_then(|address| find_output(&rest[1..], address)),
            9..=16 => {
                let size = number(size, if is_lld { 16 } else { 10 });
                let row =
                    || Some(Row { named: colon_form(&rest[9..])?, output: output?, address: address()?, size: size? });
                rows.extend(row());
            }
            _ => {}
        }
    }
    Some(rows)
}
