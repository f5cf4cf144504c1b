//! AArch64. Instructions are little-endian words, also in big-endian files.

use std::ops::Range;

use object::elf::{self, RelocationType};

use super::instruction::decode_words;
use super::text::{self, Printer, Syntax};
use super::{
    Arch, Code, Decoder, Effect, Encoding, Flow, Instruction, Operand, Register, RelocClass, Rewrite, Role, Source,
    TableAt, TableShape, bits, sign_extend, word_at,
};
use crate::elf::{Address, Image, Reloc};

pub struct AArch64;

const NOP: u32 = 0xd503_201f;

impl Arch for AArch64 {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        use {RelocClass as Class, Role::*};
        match kind {
            elf::R_AARCH64_NONE | RelocationType(256) => Class::absolute(Hint, 0),
            elf::R_AARCH64_ABS64 => Class::absolute(Word, 8),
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
            elf::R_AARCH64_ADR_GOT_PAGE => Class::relative(High, 4).got(),
            elf::R_AARCH64_LD64_GOT_LO12_NC => Class::absolute(Low, 4).got(),
            elf::R_AARCH64_GOT_LD_PREL19 => Class::relative(Field, 4).got(),
            elf::R_AARCH64_GOTPCREL32 => Class::relative(Other, 4).got(),
            elf::R_AARCH64_LD64_GOTPAGE_LO15 | elf::R_AARCH64_LD64_GOTOFF_LO15 => Class::absolute(Other, 4).got(),
            elf::R_AARCH64_GOTREL64 => Class::absolute(Other, 8),
            RelocationType(287..=293) => Class::relative(Other, 4),
            RelocationType(512..=573) => Class::absolute(ThreadLocal, 4),
            _ => Class::absolute(Other, 4),
        }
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

    fn operand(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<Operand> {
        let word = word_at(field, 0)?;
        let reference = decode(word, place).reference;
        match (self.classify(kind).role, reference.map(|reference| (reference.encoding, reference.target))) {
            (Role::Branch | Role::Field, Some((_, target))) => Some(Operand::Whole(target)),
            // An erratum fix may compute the page with `adr`; a relaxed pair computes the whole address with it.
            (Role::High, Some((Encoding::A64Page, page))) => Some(Operand::High(page)),
            (Role::High, Some((Encoding::A64Adr, page))) if page.0 & 0xfff == 0 => Some(Operand::High(page)),
            (Role::High | Role::Low, Some((Encoding::A64Adr, target))) => Some(Operand::Whole(target)),
            (Role::Low, None) => low_half(word).map(Operand::Low),
            _ => None,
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

    fn excuse(&self, section: Rewrite, at: usize, image: &Image) -> Option<usize> {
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
        let jump = |word: u32, at: Address| (word >> 26 == 0b00_0101).then(|| decode(word, at).target()).flatten();
        if decode(word_at(code.input, 0)?, code.address).flow != Flow::Next {
            return None;
        }
        let veneer = jump(word_at(code.output, 0)?, code.address)?;
        (jump(word_at(image.bytes_from(veneer)?, 4)?, veneer + 4)? == code.address + 4).then_some(veneer)
    }

    fn pointer_relocation(&self, _size: u8) -> Option<RelocationType> {
        Some(elf::R_AARCH64_ABS64)
    }

    fn is_relative(&self, kind: RelocationType) -> bool {
        kind == elf::R_AARCH64_RELATIVE
    }

    fn has_thunks(&self) -> bool {
        true
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(self)
    }
}

fn is_add_immediate(word: u32) -> bool {
    word & 0x7fc0_0000 == 0x1100_0000
}

/// The constant of `add` or of a load or store with an unsigned offset.
fn low_half(word: u32) -> Option<i64> {
    let is_quad = bits(word, 26, 26) & bits(word, 23, 23) == 1;
    let scale = match word & 0x3b00_0000 {
        _ if is_add_immediate(word) => 0,
        0x3900_0000 if is_quad => 4,
        0x3900_0000 => bits(word, 31, 30),
        _ => return None,
    };
    Some((bits(word, 21, 10) << scale).into())
}

fn decode(word: u32, address: Address) -> Instruction {
    let plain = Instruction::plain(address, 4);
    let words_away =
        |high: u32, low: u32| address.offset(sign_extend(bits(word, high, low).into(), high - low + 1) << 2);
    if word & 0x7c00_0000 == 0x1400_0000 {
        let flow = if word >> 31 == 1 { Flow::Call } else { Flow::Jump };
        plain.flowing(flow).referring(words_away(25, 0), Encoding::A64Branch26)
    } else if word >> 24 == 0x54 || word & 0x7e00_0000 == 0x3400_0000 {
        plain.flowing(Flow::Jump).conditional().referring(words_away(23, 5), Encoding::A64Imm19)
    } else if word & 0x7e00_0000 == 0x3600_0000 {
        plain.flowing(Flow::Jump).conditional().referring(words_away(18, 5), Encoding::A64Branch14)
    } else if word & 0xfe1f_0000 == 0xd61f_0000 {
        plain.flowing(
            [Flow::IndirectJump, Flow::IndirectCall].get(bits(word, 23, 21) as usize).copied().unwrap_or(Flow::Return),
        )
    } else if word & 0x1f00_0000 == 0x1000_0000 {
        let distance = sign_extend((bits(word, 23, 5) << 2 | bits(word, 30, 29)).into(), 21);
        match word >> 31 {
            0 => plain.referring(address.offset(distance), Encoding::A64Adr),
            _ => plain.referring(Address(address.0 & !0xfff).offset(distance << 12), Encoding::A64Page),
        }
    } else if word & 0x3b00_0000 == 0x1800_0000 {
        plain.referring(words_away(23, 5), Encoding::A64Imm19)
    } else if word & 0xffe0_001f == 0xd420_0000 || word >> 16 == 0 {
        plain.flowing(Flow::Trap)
    } else {
        plain
    }
}

/// Whether the instruction (loads, stores).
fn access(word: u32) -> (bool, bool) {
    let bit = |index: u32| word >> index & 1 == 1;
    let (one_way, is_vector) = (|loads: bool| (loads, !loads), bit(26));
    if bits(word, 28, 25) == 0b0010 && bit(31) {
        return one_way(bits(word, 30, 29) != 0b11);
    }
    if word & 0x0a00_0000 != 0x0800_0000 {
        return (false, false);
    }
    match bits(word, 29, 28) {
        0b00 if !is_vector && bit(21) && (bit(23) || !bit(31)) => (true, true),
        0b00 | 0b10 => one_way(bit(22)),
        0b01 if !bit(24) => (is_vector || word >> 30 != 0b11, false),
        0b01 => one_way(bits(word, 23, 22) != 0),
        _ if is_vector => one_way(bit(22)),
        _ if !bit(24) && bit(21) && bits(word, 11, 10) == 0 => (true, bits(word, 15, 12) != 0b1100),
        _ if !bit(24) && bit(21) && bit(10) => (true, false),
        _ if word >> 30 == 0b11 && bits(word, 23, 22) == 0b10 => (false, false),
        _ => one_way(bits(word, 23, 22) != 0),
    }
}

impl Decoder for AArch64 {
    fn unit(&self) -> u8 {
        4
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        decode_words(code, decode, instructions);
    }

    fn effect(&self, code: Code) -> Effect {
        let Some(word) = word_at(code.bytes, 0) else { return Effect::default() };
        let [first, base, second, index] = [0, 5, 10, 16].map(|low| bits(word, low + 4, low) as Register);
        let (loads, stores) = access(word);
        let is_literal = word & 0x3b00_0000 == 0x1800_0000;
        let writes = match bits(word, 28, 25) {
            _ if loads && word >> 26 & 1 == 0 => 1 << first | u32::from(bits(word, 29, 27) == 0b101) << second,
            0b1000 | 0b1001 | 0b0101 | 0b1101 => 1 << first,
            _ if word & 0x5f20_fc00 == 0x1e20_0000 || word & 0xfff0_0000 == 0xd530_0000 => 1 << first,
            _ => 0,
        };
        let source = if word & 0xffc0_0000 == 0xf940_0000 {
            low_half(word).map(|offset| Source::Memory(base, offset))
        } else if word & 0xffe0_0c00 == 0xf840_0000 {
            Some(Source::Memory(base, sign_extend(bits(word, 20, 12).into(), 9)))
        } else if is_add_immediate(word) {
            low_half(word).map(|constant| Source::Register(base, constant))
        } else if word & 0xffe0_ffe0 == 0xaa00_03e0 {
            Some(Source::Register(index, 0))
        } else {
            (word & 0xfe1f_0000 == 0xd61f_0000).then_some(Source::Register(base, 0))
        };
        Effect {
            loads,
            stores,
            base: ((loads || stores) && !is_literal).then_some(base),
            writes: writes & !(1 << 31),
            source,
        }
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        // lld fills with 0xd4 bytes, and mold with `brk #1000`.
        match word_at(bytes, 0) {
            Some(0 | NOP | 0xd4d4_d4d4 | 0xd420_7d00) => 4,
            _ if !bytes.len().is_multiple_of(4) && matches!(bytes[0], 0 | 0xd4) => 1,
            _ => 0,
        }
    }

    fn stack_pointer(&self) -> Register {
        31
    }

    fn frame_pointer(&self, _thumb: bool) -> Register {
        29
    }

    fn register(&self, name: &str) -> Option<Register> {
        name.strip_prefix(['x', 'w'])?.parse().ok()
    }

    /// `ldrb w, [table, index]; adr base, label; add target, base, w, sxtb #2; br target`, in any order.
    fn table_shape(&self, code: Code, run: &[Instruction]) -> Option<TableShape> {
        let recent = || run.iter().rev().take(24).filter_map(|one| Some((one, word_at(code.of(one).bytes, 0)?)));
        let target = bits(recent().next()?.1, 9, 5);
        let (_, add) = recent().find(|(_, word)| word >> 24 == 0x8b && bits(*word, 4, 0) == target)?;
        let is_indexed_load = |word: u32| word & 0x3f20_0c00 == 0x3820_0800 && access(word).0;
        let (_, load) = recent().find(|(_, word)| is_indexed_load(*word) && bits(*word, 4, 0) == bits(add, 20, 16))?;
        let adr = recent().find(|(_, word)| word & 0x9f00_0000 == 0x1000_0000 && bits(*word, 4, 0) == bits(add, 9, 5));
        let is_extending = bits(add, 21, 21) == 1;
        let bound =
            recent().find(|(_, word)| word & 0x7fc0_001f == 0x7100_001f && bits(*word, 9, 5) == bits(load, 20, 16));
        Some(TableShape {
            at: TableAt::Register(bits(load, 9, 5) as Register),
            entry_size: 1 << bits(load, 31, 30),
            signed: bits(load, 23, 23) == 1 || is_extending && bits(add, 15, 15) == 1,
            shift: bits(add, if is_extending { 12 } else { 15 }, 10) as u8,
            base: adr.and_then(|(adr, _)| adr.reference).map(|reference| reference.target),
            count: bound.map(|(_, compare)| u64::from(bits(compare, 21, 10)) + 1),
        })
    }

    fn plt_slot(&self, code: Code, _got: Address) -> Option<Address> {
        const BTI: u32 = 0xd503_245f;
        let code = if word_at(code.bytes, 0)? == BTI { code.from(code.address + 4) } else { code };
        let page = decode(word_at(code.bytes, 0)?, code.address).reference?;
        (page.encoding == Encoding::A64Page).then_some(page.target.offset(low_half(word_at(code.bytes, 4)?)?))
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(text::A64Printer::new())
    }
}
