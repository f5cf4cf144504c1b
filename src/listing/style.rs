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
use std::fmt::Write;

use serde::Serialize;

use super::Options;
use super::blocks::Extent;
use super::lines::Line;
use super::source::{MarkAt, Piece};
use super::spelling::write_label;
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

/// The values are the terminal's codes.
#[derive(Clone, Copy)]
pub enum Paint {
    Heading = 1,
    Faint = 2,
    Comment = 32,
    Name = 33,
    Mark = 35,
    Label = 36,
}

impl Style {
    /// What opens a listing, how many bytes of separator its first page must drop, and what closes it.
    pub(super) fn frame(self) -> (&'static str, usize, &'static str) {
        if self == Style::Json { ("[", ",".len(), "\n]\n") } else { ("", "\n".len(), "") }
    }

    #[inline]
    pub(super) fn paint(self, text: &mut String, paint: Paint, write: impl FnOnce(&mut String)) {
        if self != Style::Coloured {
            return write(text);
        }
        let _ = write!(text, "\x1b[{}m", paint as u8);
        write(text);
        text.push_str("\x1b[0m");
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
    text: String,
    section: String,
    function: String,
    /// Where the source line that was shown last begins.
    line_shown: Option<Address>,
}

impl<'p, 'a> Page<'p, 'a> {
    pub fn new(options: &'p Options, unit: &'p Unit<'a>, code_size: usize) -> Page<'p, 'a> {
        let text = String::with_capacity(12 * code_size.min(1 << 20));
        Page { options, unit, text, section: String::new(), function: String::new(), line_shown: None }
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub fn begin(&mut self, piece: &Piece, previous: Option<&Piece>, name: &str) {
        self.line_shown = None;
        if self.options.style == Style::Json {
            (self.section, self.function) = (readable(piece.section_name).into(), name.into());
            return;
        }
        self.text.push('\n');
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
        let (style, text) = (self.options.style, &mut self.text);
        style.paint(text, Paint::Faint, |text| write_address(row.address, text));
        if self.options.bytes {
            style.paint(text, Paint::Faint, |text| _ = write!(text, "{:22}", hex(row.bytes) + " "));
        }
        text.push_str(row.text);
        if !row.comment.is_empty() {
            style.paint(text, Paint::Comment, |text| text.extend(["  ", self.unit.idioms.comment(), " ", row.comment]));
        }
        text.push('\n');
    }

    /// The lines that go above an instruction.
    fn notes(&mut self, row: &Row) {
        if let Some(label) = row.label {
            self.options.style.paint(&mut self.text, Paint::Label, |text| write_label(label, text));
            self.text.push_str(":\n");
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
        self.options.style.paint(&mut self.text, paint, |text| _ = text.write_fmt(line));
        self.text.push('\n');
    }

    fn json_row(&mut self, row: &Row) {
        let marks = |is_end| row.marks.iter().filter(move |mark| mark.is_end == is_end).map(|it| readable(&it.name));
        let json = serde_json::to_string(&JsonRow {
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
        });
        self.text.extend([",\n", &json.unwrap_or_default()]);
    }
}

fn digit(nibble: u64) -> char {
    char::from(b"0123456789abcdef"[nibble as usize & 0xf] & 0x7f)
}

/// `{:8x}:  `, written out because every line needs it, and `fmt` is slow.
fn write_address(address: Address, text: &mut String) {
    let digits = (address.0 | 1).ilog2() / 4 + 1;
    for index in (0..digits.max(8)).rev() {
        text.push(if index < digits { digit(address.0 >> (4 * index)) } else { ' ' });
    }
    text.push_str(":  ");
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().flat_map(|byte| [digit(u64::from(byte >> 4)), digit((*byte).into())]).collect()
}
