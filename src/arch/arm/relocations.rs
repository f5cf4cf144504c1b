//! ARM: relocations, and what linkers change without one.

use object::elf::{self, RelocationType};

use super::decoder::ArmDecoder;
use super::instructions::{self, A32, THUMB};
use super::{thumb, unwind};
use crate::arch::bits::{bit, bits, half_at, sign_extend, word_at};
use crate::arch::cpu::Arch;
use crate::arch::decoder::Decoder;
use crate::arch::instruction::Code;
use crate::arch::relocation::{FieldValue, GotAccess, RelocClass, Rewrite, Role};
use crate::format::elf::unwind::UnwindEntry;
use crate::format::{Address, Image, Reloc};

pub struct Arm;

/// The names that replaced those in `object`.
pub fn current_name(kind: RelocationType) -> Option<&'static str> {
    match kind {
        elf::R_ARM_THM_PC22 => Some("R_ARM_THM_CALL"),
        elf::R_ARM_GOTOFF => Some("R_ARM_GOTOFF32"),
        elf::R_ARM_GOTPC => Some("R_ARM_BASE_PREL"),
        elf::R_ARM_GOT32 => Some("R_ARM_GOT_BREL"),
        elf::R_ARM_THM_PC11 => Some("R_ARM_THM_JUMP11"),
        elf::R_ARM_THM_PC9 => Some("R_ARM_THM_JUMP8"),
        _ => None,
    }
}

fn applies_to_thumb(kind: RelocationType) -> bool {
    matches!(kind.0, 10 | 11 | 30 | 47..=54 | 93 | 102 | 103)
}

/// The 16-bit constant of `movw` or `movt`, for the relocations that apply to one.
fn move_constant(kind: RelocationType, field: &[u8]) -> Option<u32> {
    match kind.0 {
        43..=46 | 84..=86 => Some(instructions::move_constant(word_at(field, 0)?)),
        47..=50 | 87..=89 => Some(thumb::move_constant(half_at(field, 0)?, half_at(field, 2)?)),
        _ => None,
    }
}

/// The constant in an instruction that is neither a branch nor a 16-bit move. The numbers are those of AAELF32.
fn split_constant(kind: RelocationType, field: &[u8]) -> Option<i64> {
    let first = half_at(field, 0)?;
    let word = word_at(field, 0).unwrap_or(first);
    let second = word >> 16;
    let (magnitude, is_added) = match kind.0 {
        // `add` and `sub`, then `ldr`, `ldrh` and `ldc`, from the PC or from the static base.
        57..=61 | 70..=74 => (instructions::rotated(word) as u32, bit(word, 23)),
        4 | 6 | 62 | 63 | 75..=77 => (bits(word, 11, 0), bit(word, 23)),
        64..=66 | 78..=80 => (bits(word, 11, 8) << 4 | bits(word, 3, 0), bit(word, 23)),
        67..=69 | 81..=83 => (bits(word, 7, 0) << 2, bit(word, 23)),
        // Thumb's `adr.w` and `ldr.w`, and its short `ldr`, in which the greatest offset stands for -4.
        53 => (thumb::constant_bits(first, second), !bit(first, 7)),
        54 => (bits(second, 11, 0), bit(first, 7)),
        11 => return Some(i64::from(((bits(first, 7, 0) << 2) + 4) & 0x3ff) - 4),
        // `movs` and `adds` of one byte of an address.
        132..=135 => (bits(first, 7, 0), true),
        42 => return Some(sign_extend(word.into(), 31)),
        // These only mark the instructions of a call through a descriptor.
        91..=93 | 129 | 130 => (0, true),
        _ => return None,
    };
    Some(if is_added { magnitude.into() } else { -i64::from(magnitude) })
}

impl Arm {
    /// Symbol plus addend, for a branch at `place`.
    fn branch_value(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<Address> {
        let set = if applies_to_thumb(kind) { THUMB } else { A32 };
        let code = Code::new(field, place).in_set(set);
        Some((&ArmDecoder as &dyn Decoder).first(code.take(4))?.target()?.offset(-self.pc_bias(kind, 0)))
    }
}

impl Arch for Arm {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        use {RelocClass as Class, Role::*};
        match kind {
            elf::R_ARM_NONE | elf::R_ARM_GNU_VTENTRY | elf::R_ARM_GNU_VTINHERIT => Class::absolute(Hint, 0),
            elf::R_ARM_V4BX => Class::absolute(Hint, 4),
            elf::R_ARM_ABS32 | elf::R_ARM_TARGET1 => Class::absolute(Word, 4),
            elf::R_ARM_REL32 => Class::relative(Word, 4),
            elf::R_ARM_ABS16 => Class::absolute(Other, 2),
            elf::R_ARM_ABS8 => Class::absolute(Other, 1),
            elf::R_ARM_PC24 | elf::R_ARM_PLT32 | elf::R_ARM_CALL | elf::R_ARM_JUMP24 => Class::relative(Branch, 4),
            elf::R_ARM_THM_PC22 | elf::R_ARM_THM_JUMP24 | elf::R_ARM_THM_JUMP19 => Class::relative(Branch, 4),
            elf::R_ARM_THM_PC11 | elf::R_ARM_THM_PC9 | elf::R_ARM_THM_JUMP6 => Class::relative(Branch, 2),
            elf::R_ARM_MOVW_ABS_NC | elf::R_ARM_THM_MOVW_ABS_NC => Class::absolute(Low, 4),
            elf::R_ARM_MOVT_ABS | elf::R_ARM_THM_MOVT_ABS => Class::absolute(High, 4),
            elf::R_ARM_GOTOFF => Class::absolute(FromGot, 4),
            elf::R_ARM_GOT32 => Class::absolute(FromGot, 4).got(),
            elf::R_ARM_GOT_PREL | elf::R_ARM_TARGET2 => Class::relative(Other, 4).got(),
            elf::R_ARM_THM_PC8 => Class::relative(Other, 2),
            RelocationType(4 | 25 | 42 | 45 | 46 | 49 | 50 | 53 | 54 | 57..=69) => Class::relative(Other, 4),
            RelocationType(17..=19 | 90..=93 | 104..=111 | 129 | 130) => Class::absolute(ThreadLocal, 4),
            RelocationType(132..=135) => Class::absolute(Other, 2),
            // Offsets from the static base, and `R_ARM_ABS12`.
            RelocationType(6 | 9 | 70..=89) => Class::absolute(Other, 4),
            _ => Class::UNKNOWN,
        }
    }

    fn read_instruction_field(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<FieldValue> {
        match self.classify(kind).role {
            Role::Branch => self.branch_value(kind, field, place).map(FieldValue::Whole),
            Role::High => Some(FieldValue::High(Address(u64::from(move_constant(kind, field)?) << 16))),
            Role::Low => Some(FieldValue::Low(move_constant(kind, field)?.into())),
            _ => None,
        }
    }

    /// These fields are literals, which no linker relaxes.
    fn read_got_field(&self, image: &Image, reloc: &Reloc, place: Address, got: Option<Address>) -> Option<GotAccess> {
        let origin = match reloc.kind {
            elf::R_ARM_GOT32 => got?,
            elf::R_ARM_GOT_PREL => place,
            _ => return None,
        };
        let distance = sign_extend(word_at(image.bytes_from(place)?, 0)?.into(), 32);
        Some(GotAccess::Slot(origin.offset(distance.wrapping_sub(reloc.addend?))))
    }

    fn instruction_addend(&self, kind: RelocationType, field: &[u8]) -> Option<i64> {
        const FAR_FROM_THE_ENDS: Address = Address(1 << 30);
        if self.classify(kind).role == Role::Branch {
            return Some(self.branch_value(kind, field, FAR_FROM_THE_ENDS)?.since(FAR_FROM_THE_ENDS) as i64);
        }
        move_constant(kind, field)
            .map(|constant| sign_extend(constant.into(), 16))
            .or_else(|| split_constant(kind, field))
    }

    fn pc_bias(&self, kind: RelocationType, _to_end: u64) -> i64 {
        match self.classify(kind).role {
            Role::Branch if applies_to_thumb(kind) => 4,
            Role::Branch => 8,
            // The first instruction of a group reads the PC, and the second comes four bytes after it.
            _ if matches!(kind.0, 4 | 57 | 58 | 64 | 67) => 8,
            _ if matches!(kind.0, 11 | 53 | 54 | 59 | 60 | 62 | 65 | 68) => 4,
            _ => 0,
        }
    }

    /// A call to an absent weak function becomes a no-op.
    fn was_relaxed(&self, kind: RelocationType, section: Rewrite, at: usize) -> bool {
        let field = section.output.get(at..).unwrap_or_default();
        self.classify(kind).role == Role::Branch
            && self.branch_value(kind, field, section.address + at as u64).is_none()
    }

    /// The Cortex-A8 fix redirects a Thumb branch that straddles two pages.
    fn skip_known_patch(&self, section: Rewrite, at: usize, _image: &Image) -> Option<usize> {
        let into_branch = ((section.address + at as u64).0 + 2) as usize & 0xfff;
        if into_branch >= 4 {
            return None;
        }
        let start = at.checked_sub(into_branch)?;
        for bytes in [section.input, section.output] {
            self.branch_value(elf::R_ARM_THM_JUMP24, &bytes[start..], section.address)?;
        }
        Some(start + 4)
    }

    fn own_unwind_entries(&self, image: &Image) -> Vec<UnwindEntry> {
        unwind::index_entries(image)
    }

    fn mode_bit(&self) -> u64 {
        1
    }

    fn pointer_relocation(&self, _size: u8) -> Option<RelocationType> {
        Some(elf::R_ARM_ABS32)
    }

    fn calls_resolver(&self, kind: RelocationType) -> bool {
        kind == elf::R_ARM_IRELATIVE
    }

    fn is_relative(&self, kind: RelocationType) -> bool {
        kind == elf::R_ARM_RELATIVE
    }

    fn has_thunks(&self) -> bool {
        true
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(&ArmDecoder)
    }
}
