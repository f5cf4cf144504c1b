//! RISC-V: relocations.

use object::elf::{self, RelocationType};

use super::decoder::RiscvDecoder;
use super::instructions::{AUIPC, LUI, Variant, immediate};
use super::relaxation::Relaxation;
use crate::arch::bits::{bits, word_at};
use crate::arch::cpu::Arch;
use crate::arch::decoder::Decoder;
use crate::arch::encoding::Encoding;
use crate::arch::instruction::Code;
use crate::arch::relocation::{FieldValue, RelocClass, Rewrite, Role};
use crate::arch::shrinker::Shrinking;
use crate::format::{Address, Binary};

pub struct Riscv {
    decoder: RiscvDecoder,
}

/// The file's variant of RISC-V.
pub fn for_file(file: &Binary) -> &'static Riscv {
    static VARIANTS: [Riscv; 8] =
        [variant(0), variant(1), variant(2), variant(3), variant(4), variant(5), variant(6), variant(7)];
    const fn variant(bits: u8) -> Riscv {
        let variant =
            Variant { is_64: bits & 1 != 0, has_code_size_extensions: bits & 2 != 0, has_xqci: bits & 4 != 0 };
        Riscv { decoder: RiscvDecoder(variant) }
    }
    let attributes = attributes(file);
    let has = |extension: &[u8]| memchr::memmem::find(attributes, extension).is_some();
    let is_64 = file.pointer_size() == 8;
    let has_code_size_extensions = has(b"_zcmp") || has(b"_zcmt") || has(b"_xqccmp");
    &VARIANTS[usize::from(is_64) | usize::from(has_code_size_extensions) << 1 | usize::from(has(b"_xqci")) << 2]
}

/// These hold the string that names the file's extensions.
fn attributes<'a>(file: &Binary<'a>) -> &'a [u8] {
    let section = file.sections().find(|(_, section)| section.elf_type() == elf::SHT_RISCV_ATTRIBUTES);
    section.and_then(|(index, _)| file.contents(index).ok()).unwrap_or_default()
}

impl Arch for Riscv {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        use {RelocClass as Class, Role::*};
        match kind {
            elf::R_RISCV_NONE | elf::R_RISCV_RELAX | elf::R_RISCV_ALIGN => Class::absolute(Hint, 0),
            elf::R_RISCV_32 => Class::absolute(Word, 4),
            elf::R_RISCV_64 => Class::absolute(Word, 8),
            elf::R_RISCV_32_PCREL | elf::R_RISCV_PLT32 => Class::relative(Word, 4),
            elf::R_RISCV_BRANCH | elf::R_RISCV_JAL => Class::relative(Branch, 4),
            elf::R_RISCV_RVC_BRANCH | elf::R_RISCV_RVC_JUMP => Class::relative(Branch, 2),
            elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT => Class::relative(Branch, 8),
            elf::R_RISCV_GOT_HI20 => Class::relative(High, 4).got(),
            elf::R_RISCV_PCREL_HI20 => Class::relative(High, 4),
            elf::R_RISCV_PCREL_LO12_I | elf::R_RISCV_PCREL_LO12_S => Class::relative(LowOfLabel, 4),
            elf::R_RISCV_HI20 => Class::absolute(High, 4),
            elf::R_RISCV_LO12_I | elf::R_RISCV_LO12_S => Class::absolute(Low, 4),
            elf::R_RISCV_TLS_GOT_HI20 | elf::R_RISCV_TLS_GD_HI20 => Class::relative(ThreadLocal, 4),
            // `R_RISCV_GOT32_PCREL`, and the high half of a descriptor's address.
            RelocationType(41) => Class::relative(Other, 4).got(),
            RelocationType(62) => Class::relative(ThreadLocal, 4),
            RelocationType(29..=32 | 63..=65) => Class::absolute(ThreadLocal, 4),
            RelocationType(code @ 33..=36) => Class::absolute(Minuend, 1 << (code - 33)),
            RelocationType(code @ 37..=40) => Class::absolute(Subtrahend, 1 << (code - 37)),
            elf::R_RISCV_SET6 | elf::R_RISCV_SET8 | elf::R_RISCV_SET_ULEB128 => Class::absolute(Minuend, 1),
            elf::R_RISCV_SUB6 | elf::R_RISCV_SUB_ULEB128 => Class::absolute(Subtrahend, 1),
            elf::R_RISCV_SET16 => Class::absolute(Minuend, 2),
            elf::R_RISCV_SET32 => Class::absolute(Minuend, 4),
            elf::R_RISCV_RVC_LUI => Class::absolute(Other, 2),
            // What old linkers made of relaxed accesses, relative to `gp` or `tp`.
            RelocationType(47..=50) => Class::absolute(Other, 4),
            // `R_RISCV_VENDOR` says whose the next relocation is. Then come Qualcomm's: a constant of 20 bits, and a
            // branch, a constant and a call of 48.
            RelocationType(191) => Class::absolute(Hint, 0),
            RelocationType(192) if self.decoder.0.has_xqci => Class::absolute(Other, 4),
            RelocationType(193 | 195) if self.decoder.0.has_xqci => Class::relative(Branch, 6),
            RelocationType(194) if self.decoder.0.has_xqci => Class::absolute(Other, 6),
            _ => Class::UNKNOWN,
        }
    }

    fn read_instruction_field(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<FieldValue> {
        let role = self.classify(kind).role;
        if role == Role::Branch {
            let run = (&self.decoder as &dyn Decoder).instructions(Code::new(field, place).take(8));
            let is_pair = word_at(field, 0).is_some_and(|word| word & 0x7f == AUIPC);
            let branch = if is_pair { run.get(1) } else { run.first() };
            return branch?.target().map(FieldValue::Whole);
        }
        let word = word_at(field, 0)?;
        let upper = i64::from((word & !0xfff) as i32);
        match (role, word & 0x7f) {
            (Role::High, AUIPC) => Some(FieldValue::High(self.decoder.0.wrap(place.offset(upper)))),
            (Role::High, LUI) => Some(FieldValue::High(self.decoder.0.wrap(Address(upper as u64)))),
            // Relative to `zero` or `gp`, the high half is gone.
            (Role::Low | Role::LowOfLabel, _) if word & 3 == 3 && !matches!(bits(word, 19, 15), 0 | 3) => {
                Some(FieldValue::Low(immediate(word)))
            }
            _ => None,
        }
    }

    fn was_relaxed(&self, kind: RelocationType, section: Rewrite, at: usize) -> bool {
        const OPCODE: u32 = 0x7f;
        const OPCODE_AND_BASE: u32 = 0xf_807f;
        let class = self.classify(kind);
        let is_low_half = section.input.get(at).is_some_and(|first| first & 0x1f != 0x17);
        let kept_bits = match class.role {
            Role::Low | Role::LowOfLabel | Role::ThreadLocal if is_low_half => OPCODE_AND_BASE,
            Role::High | Role::ThreadLocal | Role::Branch if class.size > 2 => OPCODE,
            _ => return false,
        };
        let before = word_at(section.input, at).map(|word| word & kept_bits);
        let after = word_at(section.output, at).map(|word| word & kept_bits);
        before != after
    }

    fn encoding(&self, kind: RelocationType) -> Encoding {
        let class = self.classify(kind);
        match (class.role, class.pc_relative, class.size) {
            (Role::High | Role::ThreadLocal, true, _) | (Role::Branch, true, 8) => Encoding::RiscvHigh,
            _ => class.plain_encoding(),
        }
    }

    fn pairs_by_label(&self) -> bool {
        true
    }

    fn shrinking(&self) -> Shrinking {
        Shrinking::Guided(&Relaxation)
    }

    fn pointer_relocation(&self, size: u8) -> Option<RelocationType> {
        Some(if size == 8 { elf::R_RISCV_64 } else { elf::R_RISCV_32 })
    }

    fn calls_resolver(&self, kind: RelocationType) -> bool {
        kind == elf::R_RISCV_IRELATIVE
    }

    fn is_relative(&self, kind: RelocationType) -> bool {
        kind == elf::R_RISCV_RELATIVE
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(&self.decoder)
    }
}
