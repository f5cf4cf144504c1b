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

use crate::arch::text::OperandName;
use crate::arch::{Code, Encoding, Instruction};
use crate::format::{Address, SectionIndex};
use crate::map::readable;
use crate::query::names::printable;

/// A section that objdump will list.
pub struct ForeignSection<'a> {
    pub index: SectionIndex,
    pub name: &'a [u8],
    /// Our address for what objdump calls 0.
    pub origin: Address,
}

/// Sorted by section and address.
pub struct Foreign(Vec<ForeignInstruction>);

struct ForeignInstruction {
    section: SectionIndex,
    address: Address,
    text: String,
    /// An address that objdump printed with a name, and where the two are in the text.
    target: Option<(Address, Range<usize>)>,
}

impl Foreign {
    /// Disassembles `data`, which is the file at `path` unless it is a member of an archive.
    pub fn run(objdump: &Path, path: Option<&Path>, data: &[u8], sections: Vec<ForeignSection>) -> Result<Foreign> {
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
        let mut lines = parse(&readable(&output.stdout), sections);
        ensure!(!lines.is_empty(), "{name} printed no instructions; it must take and print what `objdump -d` does");
        lines.sort_by_key(|line| (line.section, line.address));
        Ok(Foreign(lines))
    }

    fn from(&self, section: SectionIndex, address: Address) -> &[ForeignInstruction] {
        &self.0[self.0.partition_point(|line| (line.section, line.address) < (section, address))..]
    }

    /// An instruction lasts until the next one.
    pub fn decode(&self, section: SectionIndex, code: Code, instructions: &mut Vec<Instruction>) {
        let end = code.range().end;
        let lines = self.from(section, code.address).iter();
        let mut lines = lines.take_while(|line| line.section == section && line.address < end).peekable();
        while let Some(line) = lines.next() {
            let length = lines.peek().map_or(end, |next| next.address).since(line.address);
            let Ok(size @ 1..) = u8::try_from(length) else { continue };
            let instruction = Instruction::plain(line.address, size);
            instructions.push(match line.target {
                Some((target, _)) => instruction.with_operand(target, Encoding::Other),
                None => instruction,
            });
        }
    }

    /// Appends the instruction, and tells whether the names found a place in it. Of several, the last is the target's.
    pub fn print(&self, section: SectionIndex, address: Address, names: &[OperandName], text: &mut String) -> bool {
        let Some(line) = self.from(section, address).first().filter(|line| line.address == address) else {
            return false;
        };
        let (Some((_, place)), Some(name)) = (&line.target, names.last()) else {
            text.push_str(&line.text);
            return false;
        };
        text.extend([&line.text[..place.start], name.text, &line.text[place.end..]]);
        names.len() == 1
    }
}

/// Sections may share a name, so they are matched to ours in order.
fn parse(listing: &str, mut sections: Vec<ForeignSection>) -> Vec<ForeignInstruction> {
    let mut current = None;
    let mut instructions = Vec::new();
    for line in listing.lines() {
        if let Some(name) = line.strip_prefix("Disassembly of section ").and_then(|rest| rest.strip_suffix(':')) {
            let index = sections.iter().position(|section| readable(section.name) == name);
            current = index.map(|index| sections.remove(index));
        } else if let Some(section) = &current {
            instructions.extend(parse_instruction(section, line));
        }
    }
    instructions
}

fn parse_instruction(section: &ForeignSection, line: &str) -> Option<ForeignInstruction> {
    let (address, rest) = line.split_once(':')?;
    let address = Address(u64::from_str_radix(address.trim_start(), 16).ok()?);
    let mut words = rest.split_whitespace();
    let text = format!("{:6} {}", words.next()?, words.collect::<Vec<_>>().join(" "));
    let mut text = printable(text.trim_end()).into_owned();
    let mut target = named_address(&text).or_else(|| own_address(&text, address));
    // Only objdump knows this CPU's PLT.
    if text.ends_with("@plt>")
        && let Some((_, place)) = target.take()
    {
        let name = text[place.clone()].split(['<', '>']).nth(1)?.to_owned();
        text.replace_range(place, &name);
    }
    let target = target.map(|(target, place)| (section.origin + target.0, place));
    Some(ForeignInstruction { section: section.index, address: section.origin + address.0, text, target })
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
