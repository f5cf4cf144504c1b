//! qemu's log under `-d exec,nochain,page`.
//!
//! ```text
//! end_code    0x0000005500000824
//! start_code  0x0000005500000000
//! Trace 0: 0x7fcef8a3ffc0 [0000000001009b31/0000005500000714/00000001/00000201] main
//!          HOST            BASE             PC               FLAGS    COMPILE FLAGS
//! Stopped execution of TB chain before 0x7fcef8a3ffc0 [0000005500000714] main
//! ```

use super::words::{digits, first_word, prefixed};
use super::{Frame, Line, Symbol};
use crate::format::Address;

/// The compile flags that give the most instructions that a block may have, or 0 for no limit.
const COUNT_MASK: u64 = 0x1ff;

/// The lines with which a log can start, depending on the version and on `-d`.
const OPENINGS: [&str; 7] = [
    "host mmap_min_addr=",
    "Locating guest address space",
    "pgb_",
    "guest_base ",
    "page layout changed",
    "IN:",
    "PROLOGUE:",
];
const BLOCK_SEPARATOR: &str = "----------------";

#[derive(Default)]
pub struct Log {
    /// The first of the two ends of the program's code.
    border_of_code: Option<Address>,
}

impl Log {
    pub fn read<'a>(&mut self, line: &'a str) -> Option<Line<'a>> {
        let (first, rest) = first_word(line);
        match first {
            "Trace" => {
                let (numbers, symbol) = bracket_and_symbol(rest)?;
                let mut fields = numbers.split('/').skip(1);
                let frame = Frame { symbol, ..Frame::running_at(digits(fields.next()?)?) };
                let is_block = fields.nth(1).and_then(digits).is_some_and(|flags| flags & COUNT_MASK != 1);
                Some(Line::Executed { frame, is_block })
            }
            "Stopped" => {
                let (address, symbol) = bracket_and_symbol(rest.strip_prefix("execution of TB chain before")?)?;
                Some(Line::Cancelled(Frame { symbol, ..Frame::running_at(digits(address)?) }))
            }
            "start_code" | "end_code" => {
                let address = Address(prefixed(rest)?);
                // Their order depends on the version.
                Some(match self.border_of_code.take() {
                    Some(other) => Line::ProgramCode(address.min(other)..address.max(other)),
                    None => {
                        self.border_of_code = Some(address);
                        Line::QemuRemark
                    }
                })
            }
            _ if line == BLOCK_SEPARATOR || OPENINGS.iter().any(|opening| line.starts_with(opening)) => {
                Some(Line::QemuRemark)
            }
            _ => None,
        }
    }
}

fn bracket_and_symbol(text: &str) -> Option<(&str, Option<Symbol<'_>>)> {
    let (inside, name) = text.split_once('[')?.1.split_once(']')?;
    let name = name.trim_start();
    Some((inside, (!name.is_empty()).then_some(Symbol { name, ..Symbol::default() })))
}
