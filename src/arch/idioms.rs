//! What compilers write across several instructions, recognised without relocations. Only listings rely on this.

use iced_x86::{DecoderOptions, Mnemonic};
use object::elf;

use super::aarch64::AArch64;
use super::bits::{bits, half_at, sign_extend, word_at};
use super::riscv::{RV32, RV64};
use super::{Arch, Code, FieldValue, Instruction, Register};
use crate::elf::{Address, Elf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Idioms {
    X86 { bitness: u32 },
    AArch64,
    Arm,
    Riscv { is_64: bool },
    Unknown,
}

/// One of two instructions that spell an address together.
pub enum Half {
    /// Writes this address to the register.
    High(Register, Address),
    /// Adds this distance to the register.
    Low(Register, i64),
}

pub struct Displacement {
    pub field: Address,
    pub base: Option<Register>,
    pub value: u64,
}

impl Idioms {
    pub fn of(file: &Elf) -> Idioms {
        match file.machine() {
            _ if super::of(file).decoder().is_none() => Idioms::Unknown,
            elf::EM_X86_64 => Idioms::X86 { bitness: 64 },
            elf::EM_386 => Idioms::X86 { bitness: 32 },
            elf::EM_AARCH64 => Idioms::AArch64,
            elf::EM_ARM => Idioms::Arm,
            elf::EM_RISCV => Idioms::Riscv { is_64: file.pointer_size() == 8 },
            _ => Idioms::Unknown,
        }
    }

    /// What starts a comment in this CPU's assembly.
    pub fn comment(self) -> &'static str {
        match self {
            Idioms::AArch64 => "//",
            Idioms::Arm => "@",
            _ => "#",
        }
    }

    /// For a CPU that spells PC-relative addresses in halves, the registers in which a call returns its result.
    pub fn result_registers(self) -> Option<u32> {
        match self {
            Idioms::AArch64 => Some(0b11),
            Idioms::Riscv { .. } => Some(0b11 << 10),
            _ => None,
        }
    }

    /// What the instruction would be in a pair.
    pub fn half(self, code: Code) -> Option<Half> {
        let word = word_at(code.bytes, 0)?;
        let riscv = |is_64| if is_64 { &RV64 } else { &RV32 };
        let (arch, kind, register): (&dyn Arch, _, _) = match (self, word & 0x7f) {
            (Idioms::AArch64, _) if word & 0x9f00_0000 == 0x9000_0000 => {
                (&AArch64, elf::R_AARCH64_ADR_PREL_PG_HI21, bits(word, 4, 0))
            }
            (Idioms::AArch64, _) => (&AArch64, elf::R_AARCH64_ADD_ABS_LO12_NC, bits(word, 9, 5)),
            (Idioms::Riscv { is_64 }, 0x17) => (riscv(is_64), elf::R_RISCV_PCREL_HI20, bits(word, 11, 7)),
            // Loads, stores, `jalr` and `addi`.
            (Idioms::Riscv { is_64 }, opcode)
                if matches!(opcode, 0x03 | 0x07 | 0x23 | 0x27 | 0x67) || word & 0x707f == 0x13 =>
            {
                (riscv(is_64), elf::R_RISCV_PCREL_LO12_I, bits(word, 19, 15))
            }
            _ => return None,
        };
        match arch.read_instruction_field(kind, code.bytes, code.address)? {
            FieldValue::High(address) => Some(Half::High(register as Register, address)),
            FieldValue::Low(distance) => Some(Half::Low(register as Register, distance)),
            FieldValue::Whole(_) => None,
        }
    }

    /// The 32-bit displacement of an x86 memory operand.
    pub fn displacement(self, code: Code) -> Option<Displacement> {
        let (Idioms::X86 { bitness }, 5..) = (self, code.bytes.len()) else { return None };
        let mut decoder = iced_x86::Decoder::new(bitness, code.bytes, DecoderOptions::NONE);
        let raw = decoder.decode();
        let (fields, base) = (decoder.get_constant_offsets(&raw), raw.memory_base());
        (fields.displacement_size() >= 4 && !raw.has_segment_prefix() && !base.is_ip()).then(|| Displacement {
            field: code.address + fields.displacement_offset() as u64,
            base: base.is_gpr().then(|| base.full_register().number() as Register),
            value: raw.memory_displacement64(),
        })
    }

    /// The register that an i386 `add` turns from the PC into `got`. The PC is the `add`'s, or that of a `pop` before
    /// it.
    pub fn got_register(self, code: Code, got: Address) -> Option<Register> {
        let (register, constant) = match (self, code.bytes) {
            (Idioms::X86 { bitness: 32 }, [0x05, constant @ ..]) => (0, constant),
            (Idioms::X86 { bitness: 32 }, [0x81, register @ 0xc0..=0xc7, constant @ ..]) => (register & 7, constant),
            _ => return None,
        };
        (code.address.offset(sign_extend(word_at(constant, 0)?.into(), 32)).since(got) <= 1).then_some(register)
    }

    /// The i386 instruction that gives `register` back to the caller, if calls preserve it.
    pub fn restoring(self, register: Register) -> Option<[u8; 1]> {
        matches!(register, 3 | 5..=7).then_some([0x58 + register])
    }

    /// The number of cases that a bounds check lets through to the jump that follows `run`.
    pub fn case_count(self, code: Code, run: &[Instruction]) -> Option<u64> {
        let mut earlier = run.iter().rev().take(20).skip_while(|instruction| !instruction.ends_block());
        let branch = code.of(earlier.next().filter(|branch| branch.conditional)?).bytes;
        let mut earlier = earlier.take_while(|one| one.falls_through()).take(8).map(|one| code.of(one).bytes);
        let greatest = match self {
            Idioms::X86 { bitness } => {
                let decode = |bytes| iced_x86::Decoder::new(bitness, bytes, DecoderOptions::NONE).decode();
                let test = earlier.map(decode).find(|raw| raw.rflags_modified() != 0)?;
                let is_check = (test.mnemonic(), decode(branch).mnemonic()) == (Mnemonic::Cmp, Mnemonic::Ja);
                test.try_immediate(1).ok().filter(|_| is_check)?
            }
            // `cmp index, #greatest; b.hi`
            Idioms::AArch64 if word_at(branch, 0)? & 0xff00_001f == 0x5400_0008 => {
                let compare =
                    earlier.find_map(|bytes| word_at(bytes, 0).filter(|word| word & 0x7fc0_001f == 0x7100_001f));
                bits(compare?, 21, 10).into()
            }
            // `li limit, greatest; bltu limit, index`
            Idioms::Riscv { .. } => {
                let limit = bits(word_at(branch, 0).filter(|word| word & 0x707f == 0x6063)?, 19, 15);
                u64::try_from(earlier.find_map(|bytes| riscv_constant(bytes, limit))?).ok()?
            }
            _ => return None,
        };
        greatest.checked_add(1)
    }

    /// A guess for code that no symbol describes. Nearly every A32 instruction starts with the condition "always".
    pub fn looks_like_thumb(self, address: Address, bytes: &[u8]) -> bool {
        let is_unconditional = |at: &usize| word_at(bytes, *at).is_none_or(|word| word >> 28 == 0xe);
        self == Idioms::Arm
            && (!address.0.is_multiple_of(4) || [0, 4, 8, 12].into_iter().filter(is_unconditional).count() < 3)
    }
}

/// The constant that `li` or `c.li` loads into `register`.
fn riscv_constant(bytes: &[u8], register: u32) -> Option<i64> {
    let half = half_at(bytes, 0).filter(|half| bits(*half, 11, 7) == register)?;
    match word_at(bytes, 0) {
        Some(word) => (word & 0xf_f07f == 0x13).then(|| sign_extend((word >> 20).into(), 12)),
        None => (half & 0xe003 == 0x4001).then(|| sign_extend((bits(half, 12, 12) << 5 | bits(half, 6, 2)).into(), 6)),
    }
}
