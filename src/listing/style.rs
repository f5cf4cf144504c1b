//! How rows look: as text, with or without colour, or as JSON.
//!
//! ```text
//! work:
//!     1139:  movl   $7,counter(%rip)
//!            # mark ready
//! .L1:
//!     1143:  lea    .LC0(%rip),%rdi  # "hello"
//! ```

use std::borrow::Cow;
use std::io::Write;

use serde::Serialize;

use super::Options;
use super::blocks::Extent;
use super::lines::Line;
use super::source::{MarkAt, Piece};
use super::unit::Unit;
use crate::elf::Address;
use crate::map::readable;
use crate::map::rows::Hex;
use crate::query::counted;
use crate::query::names::printable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Coloured,
    Json,
}

#[derive(Clone, Copy)]
pub enum Paint {
    Heading,
    Faint,
    Comment,
    Name,
    Mark,
    Label,
}

impl Style {
    /// What opens a listing, how many bytes of separator its first page must drop, and what closes it.
    pub(super) fn frame(self) -> (&'static str, usize, &'static str) {
        if self == Style::Json { ("[", ",".len(), "\n]\n") } else { ("", "\n".len(), "") }
    }

    /// What goes before and after painted text.
    fn codes(self, paint: Paint) -> [&'static str; 2] {
        const CODES: [&str; 6] = ["\x1b[1m", "\x1b[2m", "\x1b[32m", "\x1b[33m", "\x1b[35m", "\x1b[36m"];
        if self == Style::Coloured { [CODES[paint as usize], "\x1b[0m"] } else { ["", ""] }
    }

    pub(super) fn paint(self, text: &mut String, paint: Paint, write: impl FnOnce(&mut String)) {
        if self != Style::Coloured {
            return write(text);
        }
        let [before, after] = self.codes(paint);
        text.push_str(before);
        write(text);
        text.push_str(after);
    }
}

/// An instruction, or a word of data, with everything that is shown at its address.
#[derive(Default)]
pub struct Row<'r> {
    pub address: Address,
    pub bytes: &'r [u8],
    pub label: Option<usize>,
    pub marks: &'r [&'r MarkAt],
    pub block: Option<Extent>,
    pub line: Option<&'r Line>,
    pub text: &'r str,
    pub comment: &'r str,
}

#[derive(Serialize)]
struct JsonRow<'r> {
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<&'r str>,
    section: &'r str,
    #[serde(skip_serializing_if = "str::is_empty")]
    function: &'r str,
    address: Hex,
    bytes: String,
    text: &'r str,
    #[serde(skip_serializing_if = "str::is_empty")]
    comment: &'r str,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    marks: Vec<Cow<'r, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ends: Vec<Cow<'r, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<Extent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
}

/// The output for one batch of functions.
pub struct Page<'p, 'a> {
    options: &'p Options,
    unit: &'p Unit<'a>,
    text: Vec<u8>,
    section: String,
    function: String,
    /// Where the source line that was shown last begins.
    line_shown: Option<Address>,
}

impl<'p, 'a> Page<'p, 'a> {
    pub fn new(options: &'p Options, unit: &'p Unit<'a>, code_size: usize) -> Page<'p, 'a> {
        let text = Vec::with_capacity(12 * code_size.min(1 << 20));
        Page { options, unit, text, section: String::new(), function: String::new(), line_shown: None }
    }

    pub fn finish(self) -> Vec<u8> {
        self.text
    }

    pub fn begin(&mut self, piece: &Piece, previous: Option<&Piece>, name: &str) {
        self.line_shown = None;
        if self.options.style == Style::Json {
            (self.section, self.function) = (readable(piece.section_name).into(), name.into());
            return;
        }
        self.text.push(b'\n');
        if let Some(member) = self.unit.member.as_ref().filter(|_| previous.is_none()) {
            self.line(Paint::Heading, format_args!("Member {}", printable(member)));
        }
        if previous.is_none_or(|previous| previous.start.section != piece.start.section) {
            self.line(Paint::Heading, format_args!("Section {}\n", printable(&readable(piece.section_name))));
        }
        if !name.is_empty() {
            self.line(Paint::Heading, format_args!("{name}:"));
        }
    }

    /// Shows the marks that follow a function's last instruction.
    pub fn end(&mut self, address: Address, marks: &[&MarkAt]) {
        if !marks.is_empty() {
            self.row(&Row { address, marks, ..Row::default() });
        }
    }

    pub fn row(&mut self, row: &Row) {
        if self.options.style == Style::Json {
            return self.json_row(row);
        }
        self.notes(row);
        if row.text.is_empty() {
            return;
        }
        if self.takes_bare_rows() && row.comment.is_empty() {
            return self.bare_row(row.address, row.text.as_bytes());
        }
        let [[faint, end], [green, _]] = [Paint::Faint, Paint::Comment].map(|paint| self.options.style.codes(paint));
        let _ = write!(self.text, "{faint}{:8x}:  ", row.address.0);
        if self.options.bytes {
            let _ = write!(self.text, "{:21} ", hex(row.bytes));
        }
        let _ = match row.comment {
            "" => writeln!(self.text, "{end}{}", row.text),
            comment => writeln!(self.text, "{end}{}  {green}{} {comment}{end}", row.text, self.unit.idioms.comment()),
        };
    }

    pub fn takes_bare_rows(&self) -> bool {
        self.options.style == Style::Plain && !self.options.bytes
    }

    /// A row with nothing but its text. Nearly all are such, so this avoids `fmt`.
    pub fn bare_row(&mut self, address: Address, text: &[u8]) {
        let length = (address.0 | 1).ilog2() / 4 + 1;
        self.text.extend((8..length).rev().map(|index| digit(address.0 >> (4 * index))));
        // The low eight digits at once: spread the nibbles over bytes, then make each a digit, a letter or a blank.
        const ONES: u64 = 0x0101_0101_0101_0101;
        let halves = (address.0 & 0xffff_0000) << 16 | address.0 & 0xffff;
        let bytes = (halves << 8 | halves) & 0x00ff_00ff_00ff_00ff;
        let nibbles = (bytes << 4 | bytes) & (0x0f * ONES);
        let digits = nibbles + 0x30 * ONES + ((nibbles + 6 * ONES) >> 4 & ONES) * 39;
        let blanks = (0x10 * ONES).checked_shl(8 * length).unwrap_or(0);
        self.text.extend_from_slice(&(digits - blanks).to_be_bytes());
        self.text.extend_from_slice(b":  ");
        self.text.extend_from_slice(text);
        self.text.push(b'\n');
    }

    /// The lines that go above an instruction.
    fn notes(&mut self, row: &Row) {
        if let Some(label) = row.label {
            self.line(Paint::Label, format_args!(".L{label}:"));
        }
        if let Some(Extent { size, fixups }) = row.block {
            let (size, fixups) = (counted(size as usize, "byte"), counted(fixups, "fixup"));
            self.note(Paint::Faint, &format!("block of {size}, {fixups}"));
        }
        if let Some(line) = row.line.filter(|line| self.line_shown != Some(line.location.address)) {
            self.line_shown = Some(line.location.address);
            self.note(Paint::Faint, &format!("{}:{}", line.file, line.number));
        }
        for mark in row.marks {
            let (kind, address) = (if mark.is_end { "end of" } else { "mark" }, mark.location.address);
            let place = if address == row.address { String::new() } else { format!(" at {address}") };
            self.note(Paint::Mark, &format!("{kind} {}{place}", readable(&mark.name)));
        }
    }

    fn note(&mut self, paint: Paint, note: &str) {
        self.line(paint, format_args!("{:11}{} {}", "", self.unit.idioms.comment(), printable(note)));
    }

    fn line(&mut self, paint: Paint, line: std::fmt::Arguments) {
        let [before, after] = self.options.style.codes(paint);
        self.text.extend_from_slice(before.as_bytes());
        let _ = self.text.write_fmt(line);
        self.text.extend_from_slice(after.as_bytes());
        self.text.push(b'\n');
    }

    fn json_row(&mut self, row: &Row) {
        let marks = |is_end| row.marks.iter().filter(move |mark| mark.is_end == is_end).map(|it| readable(&it.name));
        let json = JsonRow {
            member: self.unit.member.as_deref(),
            section: &self.section,
            function: &self.function,
            address: Hex(row.address.0),
            bytes: hex(row.bytes),
            text: row.text,
            comment: row.comment,
            label: row.label.map(|label| format!(".L{label}")),
            marks: marks(false).collect(),
            ends: marks(true).collect(),
            block: row.block,
            source: row.line.map(|line| format!("{}:{}", line.file, line.number)),
        };
        self.text.extend_from_slice(b",\n");
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.text, &json);
    }
}

fn digit(nibble: u64) -> u8 {
    b"0123456789abcdef"[nibble as usize & 0xf]
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().flat_map(|byte| [digit(u64::from(byte >> 4)), digit((*byte).into())]).map(char::from).collect()
}
