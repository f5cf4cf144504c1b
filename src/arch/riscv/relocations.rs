//! RISC-V: relocations.

use object::elf::{self, RelocationType};

use super::decoder::RiscvDecoder;
use super::instructions::{AUIPC, LUI, Width, immediate};
use super::relaxation::Relaxation;
use crate::arch::bits::{bits, word_at};
use crate::arch::cpu::Arch;
use crate::arch::decoder::Decoder;
use crate::arch::instruction::Code;
use crate::arch::relocation::{FieldValue, RelocClass, Rewrite, Role};
use crate::arch::shrinker::Shrinking;
use crate::elf::Address;

pub struct Riscv {
    decoder: RiscvDecoder,
}

pub static RV64: Riscv = Riscv { decoder: RiscvDecoder { width: Width::Bits64 } };
pub static RV32: Riscv = Riscv { decoder: RiscvDecoder { width: Width::Bits32 } };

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
            RelocationType(29..=32 | 62..=65) => Class::absolute(ThreadLocal, 4),
            RelocationType(code @ 33..=36) => Class::absolute(Minuend, 1 << (code - 33)),
            RelocationType(code @ 37..=40) => Class::absolute(Subtrahend, 1 << (code - 37)),
            elf::R_RISCV_SET6 | elf::R_RISCV_SET8 | elf::R_RISCV_SET_ULEB128 => Class::absolute(Minuend, 1),
            elf::R_RISCV_SUB6 | elf::R_RISCV_SUB_ULEB128 => Class::absolute(Subtrahend, 1),
            elf::R_RISCV_SET16 => Class::absolute(Minuend, 2),
            elf::R_RISCV_SET32 => Class::absolute(Minuend, 4),
            elf::R_RISCV_RVC_LUI => Class::absolute(Other, 2),
            _ => Class::absolute(Other, 4),
        }
    }

    fn read_instruction_field(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<FieldValue> {
        let role = self.classify(kind).role;
        if role == Role::Branch {
            let run = (&self.decoder as &dyn Decoder)
                .instructions(Code { bytes: field, address: place, thumb: false }.take(8));
            let branch =
                if word_at(field, 0).is_some_and(|word| word & 0x7f == AUIPC) { run.get(1) } else { run.first() };
            return branch?.target().map(FieldValue::Whole);
        }
        let word = word_at(field, 0)?;
        let upper = i64::from((word & !0xfff) as i32);
        match (role, word & 0x7f) {
            (Role::High, AUIPC) => Some(FieldValue::High(self.decoder.width.wrap(place.offset(upper)))),
            (Role::High, LUI) => Some(FieldValue::High(self.decoder.width.wrap(Address(upper as u64)))),
            // Relative to `zero` or `gp`, the high half is gone.
            (Role::Low | Role::LowOfLabel, _) if word & 3 == 3 && !matches!(bits(word, 19, 15), 0 | 3) => {
                Some(FieldValue::Low(immediate(word)))
            }
            _ => None,
        }
    }

    fn was_relaxed(&self, kind: RelocationType, section: Rewrite, at: usize) -> bool {
        let unchanged = match self.classify(kind).role {
            Role::Low | Role::LowOfLabel | Role::ThreadLocal
                if section.input.get(at).is_some_and(|low| low & 0x1f != 0x17) =>
            {
                0xf_807f
            }
            Role::High | Role::ThreadLocal | Role::Branch if self.classify(kind).size > 2 => 0x7f,
            _ => 0,
        };
        word_at(section.input, at).map(|word| word & unchanged)
            != word_at(section.output, at).map(|word| word & unchanged)
            && unchanged != 0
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

    fn is_relative(&self, kind: RelocationType) -> bool {
        kind == elf::R_RISCV_RELATIVE
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(&self.decoder)
    }
}
