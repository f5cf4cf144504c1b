//! Instruction text from somebody else's objdump, for a CPU that ldmark cannot decode.
//!
//! ```text
//! Disassembly of section .text:
//!   2c:   brasl   %r14,2c <work+0x2c>
//! ```

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::body::cut_data;
use super::source::{Location, Piece};
use crate::arch::text::OperandName;
use crate::arch::{Code, Encoding, Instruction, Reference};
use crate::elf::Address;
use crate::map::readable;
use crate::query::names::printable;

/// Sorted by location.
pub struct Foreign(Vec<Line>);

struct Line {
    location: Location,
    text: String,
    /// An address that objdump printed with a name, and where the two are in the text.
    target: Option<(Address, Range<usize>)>,
}

impl Foreign {
    /// Disassembles `data`, which is the file at `path` unless it is a member of an archive.
    pub fn run(objdump: &Path, path: Option<&Path>, data: &[u8], pieces: &[Piece]) -> Result<Foreign> {
        let mut command = Command::new(objdump);
        command.args(["-d", "-z", "--no-show-raw-insn"]).env("LC_ALL", "C");
        let mut copy = None;
        match path {
            // `./` keeps a name such as `-x` or `@x` from being taken for an option.
            Some(path) => command.arg(Path::new(".").join(path)),
            None => {
                let file = copy.insert(tempfile::NamedTempFile::new().context("cannot make a temporary file")?);
                file.write_all(data)?;
                command.arg(file.path())
            }
        };
        let name = objdump.display();
        let output = command.output().with_context(|| format!("cannot run {name}"))?;
        ensure!(output.status.success(), "{name} failed: {}", readable(output.stderr.trim_ascii()));
        let mut lines = parse(&readable(&output.stdout), pieces);
        ensure!(!lines.is_empty(), "{name} printed no instructions; it must take and print what `objdump -d` does");
        lines.sort_by_key(|line| line.location);
        Ok(Foreign(lines))
    }

    fn from(&self, location: Location) -> &[Line] {
        &self.0[self.0.partition_point(|line| line.location < location)..]
    }

    /// An instruction lasts until the next one. Bytes that objdump skipped become data.
    pub fn decode(&self, section: u32, code: Code, instructions: &mut Vec<Instruction>) {
        let (start, end) = (Location { section, address: code.address }, code.address + code.bytes.len() as u64);
        let mut lines = self.from(start).iter().take_while(|line| line.location < start.with(end)).peekable();
        let mut done = code.address;
        while let Some(line) = lines.next() {
            let address = line.location.address;
            let length = lines.peek().map_or(end, |next| next.location.address).since(address);
            let Ok(size @ 1..) = u8::try_from(length) else { continue };
            cut_data(code.from(done).take(address.since(done)), instructions);
            let reference =
                line.target.as_ref().map(|it| Reference { target: it.0, encoding: Encoding::Other, offset: 0, size });
            instructions.push(Instruction { reference, ..Instruction::plain(address, size) });
            done = address + length;
        }
        cut_data(code.from(done), instructions);
    }

    /// Appends the instruction, and tells whether the names found a place in it. Of several, the last is the target's.
    pub fn print(&self, location: Location, names: &[OperandName], text: &mut String) -> bool {
        let Some(line) = self.from(location).first() else { return false };
        let (Some((_, place)), Some(name)) = (&line.target, names.last()) else {
            text.push_str(&line.text);
            return false;
        };
        text.extend([&line.text[..place.start], name.text, &line.text[place.end..]]);
        names.len() == 1
    }
}

/// Sections may share a name, so they are matched to ours in order.
fn parse(listing: &str, pieces: &[Piece]) -> Vec<Line> {
    let mut sections: Vec<_> = pieces.iter().filter(|piece| piece.ends_section).collect();
    let (mut section, mut lines) = (None, Vec::new());
    for line in listing.lines() {
        if let Some(name) = line.strip_prefix("Disassembly of section ").and_then(|rest| rest.strip_suffix(':')) {
            let index = sections.iter().position(|piece| readable(piece.section_name) == name);
            section = index.map(|index| sections.remove(index).start.section);
        } else if let Some(section) = section {
            lines.extend(parse_instruction(section, line));
        }
    }
    lines
}

fn parse_instruction(section: u32, line: &str) -> Option<Line> {
    let (address, rest) = line.split_once(':')?;
    let address = Address(u64::from_str_radix(address.trim_start(), 16).ok()?);
    let mut words = rest.split_whitespace();
    let text = format!("{:6} {}", words.next()?, words.collect::<Vec<_>>().join(" "));
    let mut text = printable(text.trim_end()).into_owned();
    let mut target = named_address(&text).or_else(|| own_address(&text, address));
    // Only objdump knows this CPU's PLT.
    if let Some((_, place)) = target.take_if(|_| text.ends_with("@plt>")) {
        let name = text[place.clone()].split(['<', '>']).nth(1)?.to_owned();
        text.replace_range(place, &name);
    }
    Some(Line { location: Location { section, address }, text, target })
}

/// Finds `2c <work+0x2c>` or `0x2c <work+0x2c>`.
fn named_address(text: &str) -> Option<(Address, Range<usize>)> {
    let (before, _) = text.split_once(" <")?;
    let number = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next()?;
    let address = u64::from_str_radix(number.trim_start_matches("0x"), 16).ok()?;
    let end = text.rfind('>').filter(|end| *end > before.len())? + 1;
    Some((Address(address), before.len() - number.len()..end))
}

/// Some disassemblers print a target with no name. Until it is relocated, that is the instruction's own address.
fn own_address(text: &str, address: Address) -> Option<(Address, Range<usize>)> {
    let before = text.strip_suffix(&address.to_string()).filter(|before| before.ends_with([' ', ',']))?;
    Some((address, before.len()..text.len()))
}
