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

use super::{FindOutput, row};
use crate::format::Address;
use crate::inputs::SectionName;
use crate::linker::dialect::map_text::{lines, number, word};
use crate::place::Row;

/// `NAME 0xADDRESS 0xSIZE FILE`
struct Entry<'m> {
    name: &'m [u8],
    address: Address,
    size: u64,
    file: &'m [u8],
}

impl<'m> Entry<'m> {
    fn new(name: &'m [u8], rest: &'m [u8]) -> Option<Entry<'m>> {
        let (address, rest) = word(rest);
        let (size, rest) = word(rest);
        Some(Entry {
            name: name.trim_ascii(),
            address: Address(number(address.strip_prefix(b"0x")?, 16)?),
            size: number(size.strip_prefix(b"0x")?, 16)?,
            file: rest.strip_prefix(b" ").unwrap_or(rest),
        })
    }

    fn read(line: &'m [u8], next_line: Option<&'m [u8]>) -> Option<Entry<'m>> {
        // A name may hold spaces, so it ends where the figures start.
        for at in memchr::memmem::find_iter(line, b" 0x") {
            if let Some(entry) = Entry::new(&line[..at], &line[at..]) {
                return Some(entry);
            }
        }
        Entry::new(line, next_line.filter(|next| next.starts_with(b"  "))?)
    }
}

pub(super) fn rows<'m>(text: &'m [u8], find_output: FindOutput) -> Vec<Row<'m>> {
    let mut rows = Vec::new();
    let mut output = None;
    let mut previous_end = Address(0);
    let mut lines = lines(text).peekable();
    while let Some(line) = lines.next() {
        let is_input = match line {
            [] | [b' ', b' ', ..] => continue,
            [first, ..] => *first == b' ',
        };
        let entry = Entry::read(line, lines.peek().copied());
        if !is_input {
            // `LOAD` lines and a script's statements come between output sections, and so does `/DISCARD/`.
            output = entry.as_ref().and_then(|entry| find_output(entry.name, entry.address));
            previous_end = entry.map_or(previous_end, |entry| entry.address);
            continue;
        }
        let Some(Entry { name, mut address, size, file }) = entry else { continue };
        // gold gives no address for a section that owns thunks. It follows the row before.
        if matches!(address.0, u64::MAX | 0xffff_ffff) {
            address = previous_end;
        }
        previous_end = address + size;
        if let Some(output) = output
            && !name.ends_with(b"fill*")
            && !name.ends_with(b"* fill")
        {
            rows.push(row(SectionName::printed(file, name), output, address, size));
        }
    }
    rows
}
