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
use std::fmt;
use std::io::{self, Write};

use serde::Serialize;

use super::file::{Job, ListedFile, MarkAt};
use super::lines::SourceLine;
use super::options::{ListingOptions, Paint, Style};
use super::spelling::write_label;
use crate::format::{Address, SectionIndex};
use crate::map::readable;
use crate::map::rows::Hex;
use crate::query::counted;
use crate::query::names::printable;

const DIGITS: &[u8; 16] = b"0123456789abcdef";

#[derive(Clone, Copy, Serialize)]
pub struct BlockNote {
    pub size: u64,
    pub fixups: u32,
}

/// An instruction, or a word of data, with everything that is shown at its address.
#[derive(Default)]
pub struct ListingRow<'r> {
    pub address: Address,
    pub bytes: &'r [u8],
    pub label: Option<usize>,
    pub marks: &'r [&'r MarkAt],
    /// The blocks that start in it. There are two where code jumps over a prefix.
    pub blocks: &'r [(Address, BlockNote)],
    pub line: Option<&'r SourceLine>,
    pub text: &'r str,
    pub comment: &'r str,
}

#[derive(Serialize)]
struct JsonRow<'r> {
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<Cow<'r, str>>,
    section: Cow<'r, str>,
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
    block: Option<BlockNote>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
}

/// The output for one region. It starts with one byte that separates it from the page before.
pub struct Page<'p> {
    options: &'p ListingOptions,
    job: &'p Job<'p>,
    comment_sign: &'static str,
    text: Vec<u8>,
    function: String,
    /// Its room serves one label after the other.
    label: String,
    /// Where the source line that was shown last begins.
    line_shown: Option<Address>,
}

impl<'p> Page<'p> {
    pub fn new(options: &'p ListingOptions, job: &'p Job<'p>) -> Page<'p> {
        let text = Vec::with_capacity(12 * job.listed.region.code.bytes.len().min(1 << 20));
        let comment_sign = job.file.source.decoder().conventions().comment;
        Page { options, job, comment_sign, text, function: String::new(), label: String::new(), line_shown: None }
    }

    pub fn finish(self) -> Vec<u8> {
        self.text
    }

    /// Starts a passage, whose name may be empty.
    pub fn begin(&mut self, name: &str) {
        self.line_shown = None;
        if self.options.style == Style::Json {
            self.function = name.into();
            return;
        }
        self.text.push(b'\n');
        if !name.is_empty() {
            self.line(Paint::Heading, format_args!("{name}:"));
        }
    }

    #[inline]
    pub fn row(&mut self, row: &ListingRow) {
        let style = self.options.style;
        if style == Style::Json {
            return self.json_row(row);
        }
        self.notes(row);
        if row.text.is_empty() {
            return;
        }
        // Nearly every row has nothing but these, so `fmt` is kept away from them.
        self.text.extend_from_slice(style.start(Paint::Faint).as_bytes());
        self.address(row.address);
        if self.options.bytes {
            let _ = write!(self.text, "{:21} ", hex(row.bytes));
        }
        self.text.extend_from_slice(style.end().as_bytes());
        self.text.extend_from_slice(row.text.as_bytes());
        if !row.comment.is_empty() {
            let _ = write!(
                self.text,
                "  {}{} {}{}",
                style.start(Paint::Comment),
                self.comment_sign,
                row.comment,
                style.end()
            );
        }
        self.text.push(b'\n');
    }

    /// As `{:8x}:  `.
    fn address(&mut self, Address(address): Address) {
        if address > u32::MAX.into() {
            let _ = write!(self.text, "{address:x}:  ");
            return;
        }
        // The digits are put together in a register. Storing them one by one would stall the copy that reads them.
        let mut field = u64::from_be_bytes([b' '; 8]);
        for place in 0..=(address | 1).ilog2() / 4 {
            let digit = DIGITS[(address >> (4 * place)) as usize & 0xf];
            field ^= u64::from(digit ^ b' ') << (8 * place);
        }
        self.text.extend_from_slice(&field.to_be_bytes());
        self.text.extend_from_slice(b":  ");
    }

    /// The lines that go above an instruction.
    #[inline]
    fn notes(&mut self, row: &ListingRow) {
        if let Some(label) = row.label {
            let style = self.options.style;
            self.label.clear();
            write_label(label, &mut self.label);
            for part in [style.start(Paint::Label), &self.label, ":", style.end(), "\n"] {
                self.text.extend_from_slice(part.as_bytes());
            }
        }
        for (address, block) in row.blocks {
            let size = counted(block.size as usize, "byte");
            let fixups = counted(block.fixups as usize, "fixup");
            self.note(Paint::Faint, &format!("block of {size}, {fixups}{}", self.place(*address, row)));
        }
        if let Some(line) = row.line
            && self.line_shown != Some(line.range.start)
        {
            self.line_shown = Some(line.range.start);
            self.note(Paint::Faint, &format!("{}:{}", line.file, line.number));
        }
        for mark in row.marks {
            let kind = if mark.is_end { "end of" } else { "mark" };
            self.note(Paint::Mark, &format!("{kind} {}{}", readable(&mark.name), self.place(mark.address, row)));
        }
    }

    /// Says where something is that lies inside a row.
    fn place(&self, address: Address, row: &ListingRow) -> String {
        let shown = Address(address.since(self.job.listed.origin));
        if shown == row.address { String::new() } else { format!(" at {shown}") }
    }

    fn note(&mut self, paint: Paint, note: &str) {
        let sign = self.comment_sign;
        self.line(paint, format_args!("{:11}{sign} {}", "", printable(note)));
    }

    fn line(&mut self, paint: Paint, line: fmt::Arguments) {
        // Writing to memory cannot fail.
        let _ = write_line(&mut self.text, self.options.style, paint, line);
    }

    fn json_row(&mut self, row: &ListingRow) {
        let (ends, marks): (Vec<&MarkAt>, Vec<&MarkAt>) = row.marks.iter().partition(|mark| mark.is_end);
        let json = JsonRow {
            member: self.job.file.member.map(readable),
            section: readable(self.job.listed.section_name),
            function: &self.function,
            address: Hex(row.address.0),
            bytes: hex(row.bytes),
            text: row.text,
            comment: row.comment,
            label: row.label.map(|label| format!(".L{label}")),
            marks: marks.iter().map(|mark| readable(&mark.name)).collect(),
            ends: ends.iter().map(|mark| readable(&mark.name)).collect(),
            block: None,
            source: row.line.map(|line| format!("{}:{}", line.file, line.number)),
        };
        let origin = self.job.listed.origin;
        let (starting, inside): (Vec<_>, Vec<_>) =
            row.blocks.iter().partition(|(address, _)| address.since(origin) == row.address.0);
        self.text.extend_from_slice(b",\n");
        let json = JsonRow { block: starting.last().map(|(_, block)| *block), ..json };
        let _ = serde_json::to_writer(&mut self.text, &json);
        // A block that starts inside the instruction gets a row of its own, with no bytes.
        for block @ (address, _) in inside {
            self.json_row(&ListingRow {
                address: Address(address.since(origin)),
                blocks: &[block],
                ..ListingRow::default()
            });
        }
    }
}

/// Writes pages one after the other, with a heading wherever the member or the section changes.
pub struct Binder<'b, W> {
    out: &'b mut W,
    style: Style,
    /// The file and the section of the last page.
    last: Option<(*const (), SectionIndex)>,
}

impl<'b, W: Write> Binder<'b, W> {
    pub fn open(out: &'b mut W, style: Style) -> io::Result<Self> {
        if style == Style::Json {
            out.write_all(b"[")?;
        }
        Ok(Binder { out, style, last: None })
    }

    pub fn add(&mut self, job: &Job, page: &[u8]) -> io::Result<()> {
        let Some((separator, rest)) = page.split_first() else { return Ok(()) };
        let file = std::ptr::from_ref::<ListedFile>(job.file).cast();
        let place = (file, job.listed.region.section);
        let last = self.last.replace(place);
        if last.is_some() {
            self.out.write_all(&[*separator])?;
        }
        if self.style != Style::Json && last != Some(place) {
            if let Some(member) = job.file.member
                && last.is_none_or(|(last_file, _)| last_file != file)
            {
                write_line(
                    self.out,
                    self.style,
                    Paint::Heading,
                    format_args!("Member {}", printable(&readable(member))),
                )?;
            }
            let section = readable(job.listed.section_name);
            write_line(self.out, self.style, Paint::Heading, format_args!("Section {}\n", printable(&section)))?;
        }
        self.out.write_all(rest)
    }

    /// Tells whether there were any pages.
    pub fn close(self) -> io::Result<bool> {
        if self.style == Style::Json {
            self.out.write_all(b"\n]\n")?;
        }
        Ok(self.last.is_some())
    }
}

fn write_line(out: &mut impl Write, style: Style, paint: Paint, line: fmt::Arguments) -> io::Result<()> {
    writeln!(out, "{}{line}{}", style.start(paint), style.end())
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 0xf)]]);
    digits.map(char::from).collect()
}
