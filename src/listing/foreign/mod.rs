//! Instruction text from somebody else's objdump, for a CPU that ldmark cannot decode.
//!
//! An operand gets a name only if a relocation or the instruction shows that it is an address. On a [`ForeignCpu`] we can
//! read that much of an instruction. On any other we take objdump's word, where its number and its name agree.

mod text;

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::elf::SHT_REL;

use crate::arch::text::OperandName;
use crate::arch::{self, Code, Encoding, ForeignCpu, Instruction, Printed, Role};
use crate::code::sources::{ReferenceOrigin, Symbolic};
use crate::code::{Model, Reference, Region, Source};
use crate::format::{Address, Binary, Reloc, SectionIndex};
use crate::map::readable;

/// A section that objdump will list.
pub struct ForeignSection<'a> {
    pub index: SectionIndex,
    pub name: &'a [u8],
    /// Our address for what objdump calls 0.
    pub origin: Address,
}

pub struct Foreign {
    cpu: Option<ForeignCpu>,
    /// The file's relocations keep their addends in the instructions.
    hides_addends: bool,
    /// Sorted by section and address.
    lines: Vec<ForeignInstruction>,
}

struct ForeignInstruction {
    section: SectionIndex,
    address: Address,
    text: String,
    last: Option<LastOperand>,
    /// The entry of the PLT that objdump named.
    stub: Option<String>,
}

/// The operand that may be an address.
struct LastOperand {
    /// Where it is in the text.
    place: Range<usize>,
    number: Option<Address>,
    /// objdump printed a name after it.
    is_named: bool,
}

impl Foreign {
    /// Disassembles `file`, which is at `path` unless it is a member of an archive.
    pub fn run(objdump: &Path, path: Option<&Path>, file: &Binary, sections: Vec<ForeignSection>) -> Result<Foreign> {
        let mut command = Command::new(objdump);
        command.args(["-d", "-z", "--no-show-raw-insn"]).env("LC_ALL", "C");
        let mut copy = None;
        match path {
            // `./` keeps a name such as `-x` or `@x` from being taken for an option.
            Some(path) => command.arg(Path::new(".").join(path)),
            None => {
                let temporary = copy.insert(tempfile::NamedTempFile::new().context("cannot make a temporary file")?);
                temporary.write_all(file.data)?;
                command.arg(temporary.path())
            }
        };
        let name = objdump.display();
        let output = command.output().with_context(|| format!("cannot run {name}"))?;
        ensure!(output.status.success(), "{name} failed: {}", readable(output.stderr.trim_ascii()));
        let cpu = ForeignCpu::of(file);
        let mut lines = text::parse(&readable(&output.stdout), sections, cpu.is_some());
        ensure!(!lines.is_empty(), "{name} printed no instructions; it must take and print what `objdump -d` does");
        lines.sort_by_key(|line| (line.section, line.address));
        let hides_addends = file.sections().any(|(_, section)| section.elf_type() == SHT_REL);
        Ok(Foreign { cpu, hides_addends, lines })
    }

    fn from(&self, section: SectionIndex, address: Address) -> &[ForeignInstruction] {
        &self.lines[self.lines.partition_point(|line| (line.section, line.address) < (section, address))..]
    }

    /// An instruction lasts until the next one. `code` is that of `region`.
    pub fn decode(&self, source: &dyn Source, region: &Region, code: Code, instructions: &mut Vec<Instruction>) {
        let end = code.range().end;
        let lines = self.from(region.section, code.address).iter();
        let mut lines = lines.take_while(|line| line.section == region.section && line.address < end).peekable();
        while let Some(line) = lines.next() {
            let length = lines.peek().map_or(end, |next| next.address).since(line.address);
            let Ok(size @ 1..) = u8::try_from(length) else { continue };
            let instruction = Instruction::plain(line.address, size);
            instructions.push(match self.unrelocated_target(source, region, line, instruction.end()) {
                Some(target) => instruction.with_operand(target, Encoding::Other),
                None => instruction,
            });
        }
    }

    /// The target that the model is to know of. Where there is a relocation, the model takes the target from that, and
    /// learns from this one only which address the CPU counts from.
    fn unrelocated_target(
        &self,
        source: &dyn Source,
        region: &Region,
        line: &ForeignInstruction,
        end: Address,
    ) -> Option<Address> {
        let is_relocated = |range: Range<Address>| {
            let later = &region.relocs[region.relocs.partition_point(|reloc| region.field_of(reloc) < range.start)..];
            let mut inside = later.iter().take_while(|reloc| region.field_of(reloc) < range.end);
            inside.any(|reloc| source.arch().classify(reloc.kind).role != Role::Hint)
        };
        let Some(cpu) = self.cpu else {
            let last = line.last.as_ref().filter(|last| last.is_named || is_relocated(line.address..end))?;
            return if line.stub.is_none() { last.number } else { None };
        };
        let Some(target) = self.target(source.file(), region.code.from(line.address), line) else {
            let start = line.address.offset(-4);
            if is_relocated(start..end) {
                return None;
            }
            return cpu.far_call_target(source.file(), region.code.from(start));
        };
        let is_settled = line.stub.is_some() || is_relocated(line.address..end) && !cpu.biases_addends();
        (!is_settled).then_some(target)
    }

    /// What the last operand stands for, on a CPU that we know.
    fn target(&self, file: &Binary, code: Code, line: &ForeignInstruction) -> Option<Address> {
        let mnemonic = line.text.split(' ').next()?;
        self.cpu?.target(file, code, Printed { mnemonic, last_number: line.last.as_ref()?.number })
    }

    /// Aims each branch whose addend is in the instruction. The model knows only its symbol, which may be a section's.
    pub fn complete<'a>(&self, model: &Model<'a>, references: &mut [Reference<'a>]) {
        if !self.hides_addends {
            return;
        }
        let Some(cpu) = self.cpu else { return };
        let region = &model.region;
        for reloc in &region.relocs {
            let field = region.field_of(reloc);
            let Some(addend) = cpu.addend_in_branch(model.source.file(), reloc.kind, region.code.from(field)) else {
                continue;
            };
            let Ok(index) = references.binary_search_by_key(&field, |reference| reference.field) else { continue };
            let reference = &mut references[index];
            reference.target = model.source.local_target(&Reloc { addend: Some(addend), ..*reloc });
            let by_symbol = reference.symbolic.map(|symbolic| Symbolic { addend, ..symbolic });
            reference.symbolic = reference.target.and_then(|target| model.name_of(target)).or(by_symbol);
        }
    }

    /// Adds to an operand's name what sets it apart from a plain address, as in `ext@GOTENT`.
    pub fn qualify(file: &Binary, operand: &Reference, name: &mut String) {
        let suffix = match operand.origin {
            ReferenceOrigin::Relocation(kind) => arch::relocation_suffix(file.machine(), kind),
            _ => operand.via_got.then(|| "GOT".into()),
        };
        if let Some(suffix) = suffix {
            name.extend(["@", &suffix]);
        }
    }

    /// Appends the instruction at `address`, and tells whether the names found a place in it. Of several, the last is the
    /// target's.
    pub fn print(&self, model: &Model, address: Address, names: &[OperandName], text: &mut String) -> bool {
        let region = &model.region;
        let Some(line) = self.from(region.section, address).first().filter(|line| line.address == address) else {
            return false;
        };
        let is_address =
            self.cpu.is_none() || self.target(model.source.file(), region.code.from(address), line).is_some();
        let name = line.stub.as_deref().or(names.last().map(|name| name.text));
        let (Some(LastOperand { place, .. }), Some(name), true) = (&line.last, name, is_address) else {
            text.push_str(&line.text);
            return false;
        };
        text.extend([&line.text[..place.start], name, &line.text[place.end..]]);
        names.len() <= 1
    }
}
