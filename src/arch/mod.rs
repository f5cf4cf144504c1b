//! Everything that depends on the CPU. The rest of ldmark sees only the neutral types here.
//!
//! [`Arch`] is enough to place sections: it says which bytes a linker may rewrite and reads relocated fields back.
//! [`Decoder`] adds instructions, for the five CPUs that have one.

mod aarch64;
mod arm;
mod generic;
pub mod idioms;
mod instruction;
pub mod reach;
mod riscv;
pub mod text;
mod thumb;
mod x86;
mod x86_common;
mod x86_decode;
mod x86_reader;

use std::ops::Range;

use object::elf::{self, RelocationType};

pub use self::instruction::{
    Code, Decoder, Effect, Encoding, Flow, Forecast, Instruction, Reference, Register, Source, TableAt, TableShape,
};
use crate::elf::{Address, Elf, Image, Reloc, Symbol};

/// What a relocation's field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// No operand: a hint to the linker.
    Hint,
    /// A plain number, in data or inside a variable-length instruction.
    Word,
    /// A branch, which the linker may send through a stub.
    Branch,
    /// A whole address in the bits of a fixed-width instruction.
    Field,
    /// One half of an address. The halves of one symbol and addend add up to it.
    High,
    Low,
    /// A low half whose symbol is the label of its high half.
    LowOfLabel,
    /// A distance from the global offset table.
    FromGot,
    /// The first term of a difference of two labels.
    Minuend,
    Subtrahend,
    ThreadLocal,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct RelocClass {
    pub role: Role,
    pub size: u8,
    pub pc_relative: bool,
    /// The field designates the symbol's GOT slot, unless the linker relaxes it.
    pub via_got: bool,
}

impl RelocClass {
    const fn absolute(role: Role, size: u8) -> RelocClass {
        RelocClass { role, size, pc_relative: false, via_got: false }
    }

    const fn relative(role: Role, size: u8) -> RelocClass {
        RelocClass { role, size, pc_relative: true, via_got: false }
    }

    const fn got(self) -> RelocClass {
        RelocClass { via_got: true, ..self }
    }
}

/// A relocated field, read back. The parts add up to the symbol's address plus the addend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Whole(Address),
    High(Address),
    Low(i64),
}

/// Bytes of an input section beside what the linker made of them.
#[derive(Clone, Copy)]
pub struct Rewrite<'a> {
    pub input: &'a [u8],
    pub output: &'a [u8],
    /// The address of `output[0]`.
    pub address: Address,
}

pub trait Arch: Sync {
    fn classify(&self, kind: RelocationType) -> RelocClass;

    /// The bytes of `input` that a linker may change on account of `reloc`.
    fn rewritable(&self, reloc: &Reloc, _input: &[u8]) -> Range<u64> {
        reloc.offset..reloc.offset.saturating_add(self.classify(reloc.kind).size.into())
    }

    /// Reads a field that is not a plain [`Role::Word`]. `None` when the linker changed the instruction's kind.
    fn operand(&self, _kind: RelocationType, _field: &[u8], _place: Address) -> Option<Operand> {
        None
    }

    /// Where instructions vary in length, a branch's distance is a plain number.
    fn reads_branches_as_words(&self) -> bool {
        false
    }

    /// The addend that a REL relocation keeps in an instruction.
    fn instruction_addend(&self, _kind: RelocationType, _field: &[u8]) -> Option<i64> {
        None
    }

    /// What to add to symbol plus addend to get the address that the instruction means, when its field is
    /// `to_end` bytes from the instruction's end.
    fn pc_bias(&self, _kind: RelocationType, _to_end: u64) -> i64 {
        0
    }

    /// Whether the linker turned the instruction that has a relocation at offset `at` into another.
    fn was_relaxed(&self, _kind: RelocationType, _section: Rewrite, _at: usize) -> bool {
        false
    }

    /// Explains a difference at offset `at` that no relocation covers, by returning the offset after it.
    fn excuse(&self, _section: Rewrite, _at: usize, _image: &Image) -> Option<usize> {
        None
    }

    /// Where an erratum fix moved the instruction at the start of `code`.
    fn veneer(&self, _code: Rewrite, _image: &Image) -> Option<Address> {
        None
    }

    /// How this CPU's linkers delete bytes.
    fn shrinking(&self) -> Shrinking {
        Shrinking::Never
    }

    /// The bit of a function's address that selects an instruction set.
    fn mode_bit(&self) -> u64 {
        0
    }

    /// Whether the loader adds the load bias to this dynamic relocation's addend and does no more.
    fn is_relative(&self, _kind: RelocationType) -> bool {
        false
    }

    /// The relocation for a plain pointer of `size` bytes.
    fn pointer_relocation(&self, _size: u8) -> Option<RelocationType> {
        None
    }

    /// Whether a PC-relative high half is completed by a [`Role::LowOfLabel`].
    fn pairs_by_label(&self) -> bool {
        false
    }

    /// Whether the linker puts thunks between input sections.
    fn has_thunks(&self) -> bool {
        false
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        None
    }
}

pub enum Shrinking {
    Never,
    /// Possibly, in ways that we cannot follow: only a section known to have kept its size can be placed.
    Unknown,
    Guided(&'static dyn Shrinker),
}

pub trait Shrinker: Sync {
    /// The input length of the piece at `relocs[0]`, if it may shrink. The relocations that follow are given too.
    fn piece(&self, relocs: &[Reloc]) -> Option<u64>;

    /// The lengths that this piece may have in the output, given what is there.
    fn lengths(&self, reloc: &Reloc, piece: Rewrite) -> [Option<u64>; 3];
}

impl dyn Arch {
    pub fn of(file: &Elf) -> &'static dyn Arch {
        let big_endian = object::Endian::is_big_endian(file.endian);
        match (file.machine(), file.pointer_size()) {
            (elf::EM_X86_64, _) => &x86::X86_64,
            (elf::EM_386, _) => &x86::I386,
            (elf::EM_AARCH64, 8) => &aarch64::AArch64,
            (elf::EM_ARM, _) if !big_endian => &arm::Arm,
            (elf::EM_RISCV, 8) if !big_endian => &riscv::RV64,
            (elf::EM_RISCV, _) if !big_endian => &riscv::RV32,
            (machine, _) => generic::for_machine(machine),
        }
    }

    /// A symbol's value without the instruction-set bit.
    pub fn symbol_offset(&self, symbol: &Symbol) -> u64 {
        if symbol.is_function() { symbol.value & !self.mode_bit() } else { symbol.value }
    }

    /// The addend of `reloc`, wherever `file` keeps it. `input` is the section that it applies to.
    pub fn addend(&self, file: &Elf, reloc: &Reloc, input: &[u8]) -> i64 {
        let in_place = || {
            let field = input.get(usize::try_from(reloc.offset).ok()?..)?;
            self.instruction_addend(reloc.kind, field).or_else(|| {
                let size = self.classify(reloc.kind).size.clamp(1, 8);
                Some(sign_extend(file.number(field, 0, size)?, u32::from(size) * 8))
            })
        };
        reloc.addend.or_else(in_place).unwrap_or(0)
    }

    /// Reads back the field at `place`, whose bytes start `field`.
    #[inline]
    pub fn read_back(&self, image: &Image, kind: RelocationType, field: &[u8], place: Address) -> Option<Operand> {
        let class = self.classify(kind);
        if !(class.role == Role::Word || class.role == Role::Branch && self.reads_branches_as_words()) {
            return self.operand(kind, field, place);
        }
        let raw = image.elf.number(field, 0, class.size)?;
        let signed = sign_extend(raw, u32::from(class.size) * 8);
        let loaded = || image.dynamic_relocations().at(place);
        let value = match (class.pc_relative, class.size == image.elf.pointer_size()) {
            (true, _) => place.offset(signed).0,
            (false, true) => match loaded() {
                Some(reloc) if self.is_relative(reloc.kind) => reloc.addend.map_or(raw, |addend| addend as u64),
                Some(_) => return None,
                None => raw,
            },
            // A narrow absolute field is sign-extended exactly when the code lives at the top of memory.
            (false, false) if place.0 >> 63 == 1 => signed as u64,
            (false, false) => raw,
        };
        Some(Operand::Whole(Address(value & (u64::MAX >> (64 - 8 * u32::from(image.elf.pointer_size()))))))
    }
}

/// The CPU's name as toolchains spell it.
pub fn name(file: &Elf) -> String {
    match (file.machine(), file.pointer_size()) {
        (elf::EM_386, _) => "i386".into(),
        (elf::EM_RISCV, size) => format!("riscv{}", size * 8),
        (machine, _) => match machine.name() {
            Some(name) => name.trim_start_matches("EM_").to_lowercase(),
            None => format!("machine-{}", machine.0),
        },
    }
}

/// The psABI's name for a relocation.
pub fn relocation_name(machine: elf::Machine, kind: RelocationType) -> String {
    let current = (machine == elf::EM_ARM).then(|| arm::current_name(kind)).flatten();
    current.or(elf::machine_names(machine).r.name(kind)).map_or_else(|| format!("R_{}", kind.0), String::from)
}

/// What a mapping symbol (`$x`, `$t.1`, `$d`) says about the bytes after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Code { thumb: bool },
    Data,
}

pub fn mapping_symbol(name: &[u8]) -> Option<Contents> {
    match name {
        [b'$', b'a' | b'x'] | [b'$', b'a' | b'x', b'.', ..] | [b'$', b'x', b'r', b'v', ..] => {
            Some(Contents::Code { thumb: false })
        }
        [b'$', b't'] | [b'$', b't', b'.', ..] => Some(Contents::Code { thumb: true }),
        [b'$', b'd'] | [b'$', b'd', b'.', ..] => Some(Contents::Data),
        _ => None,
    }
}

pub fn sign_extend(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

/// Bits `high` down to `low` of an instruction word.
fn bits(word: u32, high: u32, low: u32) -> u32 {
    word >> low & (u32::MAX >> (31 - (high - low)))
}

fn word_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn half_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?).into())
}
