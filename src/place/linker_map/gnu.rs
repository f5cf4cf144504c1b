//! The maps of GNU ld and gold. A long name pushes the rest of its row onto the next line.
//!
//! ```text
//! .text           0x0000000000001040      0x124
//!  .text.main     0x0000000000001130       0x1e a.o
//!                 0x0000000000001130                main
//!  .text.a_long_name
//!                 0x0000000000001150        0x4 libx.a(x.o)
//! ```
//!
//! Discarded sections have rows of the same shape, but under no output section.

use super::{FindOutput, Named, Row, lines, number, word};
use crate::elf::Address;

/// Splits `0xADDRESS 0xSIZE rest`.
fn figures(text: &[u8]) -> Option<(Address, u64, &[u8])> {
    let hex = |digits: &[u8]| number(digits.strip_prefix(b"0x")?, 16);
    let (address, rest) = word(text);
    let (size, rest) = word(rest);
    Some((Address(hex(address)?), hex(size)?, rest.strip_prefix(b" ").unwrap_or(rest)))
}

pub(super) fn rows<'m>(text: &'m [u8], find_output: FindOutput) -> Vec<Row<'m>> {
    let (mut rows, mut output, mut next) = (Vec::new(), None, Address(0));
    let mut lines = lines(text).peekable();
    while let Some(line) = lines.next() {
        let is_input = match line {
            [] | [b' ', b' ', ..] => continue,
            [first, ..] => *first == b' ',
        };
        // A name may hold spaces, so it ends where the figures start.
        let split = memchr::memmem::find_iter(line, b" 0x").find_map(|at| Some((&line[..at], figures(&line[at..])?)));
        let wrapped = || Some((line, figures(lines.peek().filter(|next| next.starts_with(b"  "))?)?));
        let Some((name, (address, size, file))) = split.or_else(wrapped) else {
            // `LOAD` lines and a script's statements come between output sections, and so does `/DISCARD/`.
            output = output.filter(|_| is_input);
            continue;
        };
        let name = name.trim_ascii();
        // gold gives no address for a section that owns thunks. It follows the row before.
        let address = if is_input && matches!(address.0, u64::MAX | 0xffff_ffff) { next } else { address };
        next = if is_input { address + size } else { address };
        match output {
            _ if !is_input => output = find_output(name, address),
            Some(output) if !name.ends_with(b"fill*") && !name.ends_with(b"* fill") => {
                rows.push(Row { named: Named { file, section: name }, output, address, size });
            }
            _ => {}
        }
    }
    rows
}
