//! The oracle for instructions and symbols: GNU binutils.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Cpu, Scratch, beacon::Place};

#[derive(Debug)]
pub struct Instruction {
    pub address: u64,
    pub size: u64,
    /// Without prefixes such as `notrack`.
    pub mnemonic: String,
    pub operands: String,
    pub section: String,
    /// The nearest symbol at or before the instruction.
    pub symbol: String,
}

/// What `objdump -d ARGUMENTS` finds.
#[track_caller]
pub fn disassemble(dir: &Scratch, cpu: Cpu, arguments: &str) -> Vec<Instruction> {
    parse(&dir.run(format!("{} -dzw {arguments}", cpu.tool("objdump"))).stdout).collect()
}

/// The instructions in `length` bytes of `app`, which may be stripped.
pub fn disassemble_at(dir: &Scratch, cpu: Cpu, place: Place, length: u64) -> Vec<Instruction> {
    // Without mapping symbols objdump guesses between ARM and Thumb, so it gets raw bytes and is told.
    let raw = format!("-D -b binary -m arm --adjust-vma={}", place.address.wrapping_sub(place.file_offset));
    let mode = match cpu {
        Cpu::Arm => raw,
        Cpu::Thumb => raw + " -M force-thumb",
        _ => String::new(),
    };
    disassemble(
        dir,
        cpu,
        &format!("{mode} --start-address={} --stop-address={} app", place.address, place.address + length),
    )
}

pub fn parse(listing: &str) -> impl Iterator<Item = Instruction> {
    let mut section = "";
    let mut symbol = "";
    listing.lines().filter_map(move |line| {
        if let Some(name) = line.strip_prefix("Disassembly of section ") {
            section = name.trim_end_matches(':');
        } else if !line.contains('\t') {
            symbol = line.strip_suffix(">:")?.split_once('<')?.1;
        }
        let (address, rest) = line.split_once(":\t")?;
        let (bytes, text) = rest.split_once('\t')?;
        let mut words = text.split_whitespace().skip_while(|word| is_prefix(word));
        Some(Instruction {
            address: u64::from_str_radix(address.trim(), 16).ok()?,
            size: bytes.bytes().filter(u8::is_ascii_hexdigit).count() as u64 / 2,
            mnemonic: words.next().unwrap_or_default().into(),
            operands: words.collect::<Vec<_>>().join(" "),
            section: section.into(),
            symbol: symbol.into(),
        })
    })
}

fn is_prefix(word: &str) -> bool {
    matches!(word, "notrack" | "bnd" | "addr16" | "addr32" | "data16" | "cs" | "repz") || word.starts_with("rex")
}

const ARM_CONDITIONS: [&str; 15] =
    ["", "eq", "ne", "cs", "cc", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"];

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + self.size
    }

    pub fn is_call(&self, cpu: Cpu) -> bool {
        let mnemonic = self.mnemonic.as_str();
        match cpu {
            Cpu::X86_64 | Cpu::I386 => mnemonic == "call",
            Cpu::Aarch64 => matches!(mnemonic, "bl" | "blr"),
            Cpu::Riscv64 => mnemonic == "jalr" || mnemonic == "jal" && !self.operands.starts_with("t1,"),
            Cpu::Arm | Cpu::Thumb => {
                let condition = mnemonic.strip_prefix("blx").or(mnemonic.strip_prefix("bl"));
                condition.is_some_and(|condition| ARM_CONDITIONS.contains(&condition))
            }
            Cpu::Powerpc64 => matches!(mnemonic, "bl" | "bctrl"),
            Cpu::S390x => matches!(mnemonic, "brasl" | "basr"),
        }
    }

    pub fn is_return(&self, cpu: Cpu) -> bool {
        let mnemonic = self.mnemonic.as_str();
        let operands = self.operands.as_str();
        match cpu {
            Cpu::Riscv64 => mnemonic == "ret" || mnemonic == "jr" && operands == "t0",
            Cpu::Arm | Cpu::Thumb => {
                mnemonic.starts_with("bx") && operands == "lr"
                    || operands.contains("pc}")
                    || mnemonic.starts_with("ldr") && operands.starts_with("pc, [sp]")
                    || mnemonic.starts_with("mov") && operands == "pc, lr"
            }
            _ => mnemonic.starts_with("ret"),
        }
    }

    /// Whether this is a jump, conditional or not, to an address that it encodes.
    pub fn is_direct_jump(&self, cpu: Cpu) -> bool {
        let is_jump = ["j", "b", "cb", "tb"].iter().any(|start| self.mnemonic.starts_with(start));
        is_jump && self.names_its_target() && !self.is_call(cpu)
    }

    /// Whether the last operand is an address, which objdump follows with a name.
    pub fn names_its_target(&self) -> bool {
        self.operands.contains(" <") && !self.operands.contains(['(', '[', '*'])
    }

    /// Whether this is a plain load, which reads memory into a register and does nothing else.
    pub fn is_load(&self, cpu: Cpu) -> bool {
        let mnemonic = self.mnemonic.as_str();
        match cpu {
            Cpu::X86_64 | Cpu::I386 => mnemonic.starts_with("mov") && self.operands.contains("),%"),
            Cpu::Riscv64 => matches!(mnemonic, "lb" | "lbu" | "lh" | "lhu" | "lw" | "lwu" | "ld"),
            _ => mnemonic.starts_with("ld"),
        }
    }

    pub fn is_store(&self, cpu: Cpu) -> bool {
        let mnemonic = self.mnemonic.as_str();
        match cpu {
            Cpu::X86_64 | Cpu::I386 => mnemonic.starts_with("mov") && self.operands.contains('(') && !self.is_load(cpu),
            Cpu::Riscv64 => matches!(mnemonic, "sb" | "sh" | "sw" | "sd"),
            _ => mnemonic.starts_with("st"),
        }
    }

    /// The address that objdump prints last: the target of a direct branch or call, or of a PC-relative operand.
    pub fn target(&self) -> Option<u64> {
        let before_name = self.operands.split(" <").next()?;
        u64::from_str_radix(before_name.rsplit([' ', ',']).next()?.trim_start_matches("0x"), 16).ok()
    }
}

/// The extent of each defined symbol, without the Thumb bit. Of several with one name, the last.
#[track_caller]
pub fn symbols(dir: &Scratch, cpu: Cpu, file: &str) -> BTreeMap<String, Range<u64>> {
    let listing = dir.run(format!("{} -P --defined-only --special-syms '{file}'", cpu.tool("nm"))).stdout;
    listing.lines().filter_map(|line| parse_symbol(line, cpu)).collect()
}

/// `NAME KIND ADDRESS SIZE`, where the size may be missing.
fn parse_symbol(line: &str, cpu: Cpu) -> Option<(String, Range<u64>)> {
    let mut fields = line.split(' ');
    let name = fields.next()?;
    let kind = fields.next()?;
    let mut numbers = fields.map(|field| u64::from_str_radix(field, 16).unwrap_or(0));
    let thumb_bit = u64::from(cpu == Cpu::Thumb && matches!(kind, "t" | "T" | "W"));
    let start = numbers.next()? & !thumb_bit;
    Some((name.to_owned(), start..start + numbers.next().unwrap_or(0)))
}
