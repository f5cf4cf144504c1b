//! AArch64: relocations, and what linkers change without one.

use std::ops::Range;

use anyhow::Result;
use object::elf::{self, RelocationType};

use super::decoder::A64Decoder;
use super::instructions::{decode, low_half};
use super::rewriter::A64Rewriter;
use crate::arch::bits::word_at;
use crate::arch::cpu::Arch;
use crate::arch::decoder::Decoder;
use crate::arch::encoding::Encoding;
use crate::arch::instruction::Flow;
use crate::arch::native::NativeSection;
use crate::arch::relocation::{FieldValue, RelocClass, Rewrite, Role};
use crate::arch::rewriter::Rewriter;
use crate::format::{Address, Image, NativeReloc, Reloc};

/// The relocations of the PAuth ABI, in which the loader signs pointers and GOT slots.
const AUTH_ABS64: RelocationType = RelocationType(580);
const AUTH_GOT_LD_PREL19: RelocationType = RelocationType(588);
const AUTH_LD64_GOTOFF_LO15: RelocationType = RelocationType(589);
const AUTH_ADR_GOT_PAGE: RelocationType = RelocationType(590);
const AUTH_LD64_GOT_LO12_NC: RelocationType = RelocationType(591);
const AUTH_GOT_ADD_LO12_NC: RelocationType = RelocationType(592);
const AUTH_GOT_ADR_PREL_LO21: RelocationType = RelocationType(593);
const AUTH_TLSDESC_ADR_PAGE21: RelocationType = RelocationType(595);
const AUTH_TLSDESC_LD64_LO12: RelocationType = RelocationType(596);
const AUTH_TLSDESC_ADD_LO12: RelocationType = RelocationType(597);
const AUTH_RELATIVE: RelocationType = RelocationType(1041);
const AUTH_IRELATIVE: RelocationType = RelocationType(1044);

pub struct AArch64;

impl Arch for AArch64 {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        use {RelocClass as Class, Role::*};
        match kind {
            elf::R_AARCH64_NONE | RelocationType(256) => Class::absolute(Hint, 0),
            elf::R_AARCH64_ABS64 | AUTH_ABS64 => Class::absolute(Word, 8),
            elf::R_AARCH64_ABS32 => Class::absolute(Word, 4),
            elf::R_AARCH64_ABS16 => Class::absolute(Other, 2),
            elf::R_AARCH64_PREL64 => Class::relative(Word, 8),
            elf::R_AARCH64_PREL32 | elf::R_AARCH64_PLT32 => Class::relative(Word, 4),
            elf::R_AARCH64_PREL16 => Class::relative(Word, 2),
            elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => Class::relative(Branch, 4),
            elf::R_AARCH64_CONDBR19 | elf::R_AARCH64_TSTBR14 => Class::relative(Branch, 4),
            elf::R_AARCH64_LD_PREL_LO19 | elf::R_AARCH64_ADR_PREL_LO21 => Class::relative(Field, 4),
            elf::R_AARCH64_ADR_PREL_PG_HI21 | elf::R_AARCH64_ADR_PREL_PG_HI21_NC => Class::relative(High, 4),
            elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => Class::absolute(Low, 4),
            elf::R_AARCH64_LDST16_ABS_LO12_NC | elf::R_AARCH64_LDST32_ABS_LO12_NC => Class::absolute(Low, 4),
            elf::R_AARCH64_LDST64_ABS_LO12_NC | elf::R_AARCH64_LDST128_ABS_LO12_NC => Class::absolute(Low, 4),
            elf::R_AARCH64_ADR_GOT_PAGE | AUTH_ADR_GOT_PAGE => Class::relative(High, 4).got(),
            elf::R_AARCH64_LD64_GOT_LO12_NC | AUTH_LD64_GOT_LO12_NC | AUTH_GOT_ADD_LO12_NC => {
                Class::absolute(Low, 4).got()
            }
            elf::R_AARCH64_GOT_LD_PREL19 | AUTH_GOT_LD_PREL19 | AUTH_GOT_ADR_PREL_LO21 => {
                Class::relative(Field, 4).got()
            }
            elf::R_AARCH64_GOTPCREL32 => Class::relative(Other, 4).got(),
            elf::R_AARCH64_LD64_GOTPAGE_LO15 | elf::R_AARCH64_LD64_GOTOFF_LO15 | AUTH_LD64_GOTOFF_LO15 => {
                Class::absolute(Other, 4).got()
            }
            elf::R_AARCH64_GOTREL64 => Class::absolute(Other, 8),
            RelocationType(287..=293) => Class::relative(Other, 4),
            // The quarters of an address or of a GOT offset, and `R_AARCH64_GOTREL32`.
            RelocationType(263..=272 | 300..=306 | 308 | 581..=587) => Class::absolute(Other, 4),
            RelocationType(512 | 513 | 517 | 518 | 522 | 541 | 543 | 560..=562) => Class::relative(ThreadLocal, 4),
            RelocationType(512..=573) => Class::absolute(ThreadLocal, 4),
            AUTH_TLSDESC_ADR_PAGE21 => Class::relative(ThreadLocal, 4),
            AUTH_TLSDESC_LD64_LO12 | AUTH_TLSDESC_ADD_LO12 => Class::absolute(ThreadLocal, 4),
            _ => Class::UNKNOWN,
        }
    }

    fn translate(&self, section: &NativeSection, natives: &[NativeReloc]) -> Result<Vec<Reloc>> {
        super::native::translate(section, natives)
    }

    fn rewritable(&self, reloc: &Reloc, _input: &[u8]) -> Range<u64> {
        let size = match reloc.kind {
            // Traditional TLS: the call and the `nop` after it are rewritten too.
            elf::R_AARCH64_TLSGD_ADD_LO12_NC | elf::R_AARCH64_TLSGD_ADR_PREL21 => 12,
            elf::R_AARCH64_TLSLD_ADD_LO12_NC | elf::R_AARCH64_TLSLD_ADR_PREL21 => 12,
            kind => self.classify(kind).size.into(),
        };
        reloc.offset..reloc.offset.saturating_add(size)
    }

    fn read_instruction_field(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<FieldValue> {
        let word = word_at(field, 0)?;
        let operand = decode(word, place).operand;
        match (self.classify(kind).role, operand.map(|operand| (operand.encoding, operand.target))) {
            (Role::Branch | Role::Field, Some((_, target))) => Some(FieldValue::Whole(target)),
            // An erratum fix may compute the page with `adr`; a relaxed pair computes the whole address with it.
            (Role::High, Some((Encoding::A64Page, page))) => Some(FieldValue::High(page)),
            (Role::High, Some((Encoding::A64Adr, page))) if page.0 & 0xfff == 0 => Some(FieldValue::High(page)),
            (Role::High | Role::Low, Some((Encoding::A64Adr, target))) => Some(FieldValue::Whole(target)),
            (_, None) if self.encoding(kind) == Encoding::LowHalf => low_half(word).map(FieldValue::Low),
            _ => None,
        }
    }

    fn encoding(&self, kind: RelocationType) -> Encoding {
        match kind {
            elf::R_AARCH64_LD64_GOTPAGE_LO15
            | elf::R_AARCH64_TLSGD_ADD_LO12_NC
            | elf::R_AARCH64_TLSLD_ADD_LO12_NC
            | elf::R_AARCH64_TLSIE_LD64_GOTTPREL_LO12_NC
            | elf::R_AARCH64_TLSDESC_LD64_LO12
            | elf::R_AARCH64_TLSDESC_ADD_LO12
            | AUTH_TLSDESC_LD64_LO12
            | AUTH_TLSDESC_ADD_LO12 => Encoding::LowHalf,
            _ if self.signs_pointer(kind) => Encoding::Other,
            _ => self.classify(kind).plain_encoding(),
        }
    }

    fn was_relaxed(&self, kind: RelocationType, section: Rewrite, at: usize) -> bool {
        let (Some(before), Some(after)) = (word_at(section.input, at), word_at(section.output, at)) else {
            return false;
        };
        let opcode = match self.classify(kind).role {
            Role::Word => 0,
            Role::Branch => 0xfc00_0000,
            _ => 0x9f00_0000,
        };
        (before ^ after) & opcode != 0
    }

    fn skip_known_patch(&self, section: Rewrite, at: usize, image: &Image) -> Option<usize> {
        let at = at & !3;
        let here = Rewrite {
            input: &section.input[at..],
            output: &section.output[at..],
            address: section.address + at as u64,
        };
        let moved = word_at(image.bytes_from(self.veneer(here, image)?)?, 0)?;
        (moved == word_at(here.input, 0)?).then_some(at + 4)
    }

    /// Errata 843419 and 835769: the instruction becomes a branch to a copy of itself, which branches back.
    fn veneer(&self, code: Rewrite, image: &Image) -> Option<Address> {
        if decode(word_at(code.input, 0)?, code.address).flow != Flow::Next {
            return None;
        }
        let veneer = plain_jump(word_at(code.output, 0)?, code.address)?;
        let way_back = plain_jump(word_at(image.bytes_from(veneer)?, 4)?, veneer + 4)?;
        (way_back == code.address + 4).then_some(veneer)
    }

    fn pointer_relocation(&self, _size: u8) -> Option<RelocationType> {
        Some(elf::R_AARCH64_ABS64)
    }

    fn calls_resolver(&self, kind: RelocationType) -> bool {
        matches!(kind, elf::R_AARCH64_IRELATIVE | AUTH_IRELATIVE)
    }

    fn is_relative(&self, kind: RelocationType) -> bool {
        matches!(kind, elf::R_AARCH64_RELATIVE | AUTH_RELATIVE)
    }

    fn signs_pointer(&self, kind: RelocationType) -> bool {
        matches!(kind, AUTH_ABS64 | AUTH_RELATIVE | AUTH_IRELATIVE)
    }

    fn has_thunks(&self) -> bool {
        true
    }

    fn rewriter(&self) -> Option<&dyn Rewriter> {
        Some(&A64Rewriter)
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(&A64Decoder)
    }
}

/// The target of a `b`.
fn plain_jump(word: u32, address: Address) -> Option<Address> {
    if word >> 26 == 0b00_0101 { decode(word, address).target() } else { None }
}

/// What follows `R_AARCH64_AUTH_` in a relocation's name. The `object` crate does not have these.
pub fn pauth_name(kind: RelocationType) -> Option<&'static str> {
    const STATIC: &str = "ABS64 MOVW_GOTOFF_G0 MOVW_GOTOFF_G0_NC MOVW_GOTOFF_G1 MOVW_GOTOFF_G1_NC MOVW_GOTOFF_G2 \
                          MOVW_GOTOFF_G2_NC MOVW_GOTOFF_G3 GOT_LD_PREL19 LD64_GOTOFF_LO15 ADR_GOT_PAGE \
                          LD64_GOT_LO12_NC GOT_ADD_LO12_NC GOT_ADR_PREL_LO21";
    let (names, first) = match kind.0 {
        1041.. => ("RELATIVE GLOB_DAT TLSDESC IRELATIVE", AUTH_RELATIVE),
        595.. => ("TLSDESC_ADR_PAGE21 TLSDESC_LD64_LO12 TLSDESC_ADD_LO12", AUTH_TLSDESC_ADR_PAGE21),
        _ => (STATIC, AUTH_ABS64),
    };
    names.split(' ').nth(kind.0.checked_sub(first.0)? as usize)
}
