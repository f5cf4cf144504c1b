//! x86-64 and i386: relocations. Relaxation rewrites opcodes before the field, and whole TLS sequences around it.

use std::ops::Range;

use anyhow::Result;
use object::elf::{self, RelocationType};

use super::decoder::X86Decoder;
use super::rewriter::X86Rewriter;
use crate::arch::cpu::Arch;
use crate::arch::decoder::Decoder;
use crate::arch::native::NativeSection;
use crate::arch::relocation::{GotAccess, RelocClass, Rewrite, Role};
use crate::arch::rewriter::Rewriter;
use crate::format::{Address, Image, NativeReloc, Reloc};

pub struct X86 {
    decoder: X86Decoder,
}

pub static X86_64: X86 = X86 { decoder: X86Decoder { bitness: 64 } };
pub static I386: X86 = X86 { decoder: X86Decoder { bitness: 32 } };

impl X86 {
    fn is_64(&self) -> bool {
        self.decoder.bitness == 64
    }

    /// Whether the field names the start of a GOT slot, and is the last part of its instruction.
    fn ends_an_instruction_on_a_slot(&self, reloc: &Reloc) -> bool {
        if self.is_64() {
            let kinds = [elf::R_X86_64_GOTPCREL, elf::R_X86_64_GOTPCRELX, elf::R_X86_64_REX_GOTPCRELX];
            kinds.contains(&reloc.kind) && reloc.addend == Some(-4)
        } else {
            matches!(reloc.kind, elf::R_386_GOT32 | elf::R_386_GOT32X) && reloc.addend == Some(0)
        }
    }

    /// The address of an operand whose ModR/M byte is `mode`, and whose displacement is the `field` at `place`.
    fn memory_operand(&self, mode: u8, field: [u8; 4], place: Address, got: Option<Address>) -> Option<Address> {
        let displacement = i32::from_le_bytes(field).into();
        match (mode & 0xc7 == 0x05, self.is_64()) {
            (true, true) => Some((place + 4).offset(displacement)),
            (true, false) => Some(self.absolute(field)),
            // With a base register, which holds the GOT's address.
            (false, _) => Some(got?.offset(displacement)),
        }
    }

    fn absolute(&self, field: [u8; 4]) -> Address {
        Address(if self.is_64() { i32::from_le_bytes(field) as u64 } else { u32::from_le_bytes(field).into() })
    }

    /// How many bytes before the field, and from its start, a relaxation may touch.
    #[inline]
    fn relaxation_window(&self, kind: RelocationType, after_field: &[u8]) -> Option<(u64, u64)> {
        if !self.is_64() {
            return match kind {
                elf::R_386_GOT32 | elf::R_386_GOT32X | elf::R_386_TLS_GOTDESC => Some((2, 4)),
                elf::R_386_TLS_IE | elf::R_386_TLS_GOTIE | elf::R_386_TLS_IE_32 => Some((2, 4)),
                elf::R_386_TLS_GD => Some((3, 10)),
                elf::R_386_TLS_LDM => Some((2, 10)),
                elf::R_386_TLS_DESC_CALL => Some((0, 2)),
                _ => None,
            };
        }
        // The large code model follows the `lea` with `movabs`, `add` and an indirect call.
        let is_large_model = || after_field.starts_with(&[0x48, 0xb8]);
        match kind {
            elf::R_X86_64_GOTPCRELX => Some((2, 4)),
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_REX_GOTPCRELX => Some((3, 4)),
            elf::R_X86_64_GOTTPOFF | elf::R_X86_64_GOTPC32_TLSDESC => Some((3, 4)),
            elf::R_X86_64_TLSGD | elf::R_X86_64_TLSLD if is_large_model() => Some((3, 19)),
            elf::R_X86_64_TLSGD => Some((4, 12)),
            elf::R_X86_64_TLSLD => Some((3, 9)),
            elf::R_X86_64_TLSDESC_CALL => Some((0, 2)),
            // The APX forms come in threes, named after how far before the field the instruction starts.
            RelocationType(code @ 43..=51) => Some((4 + u64::from(code - 43) / 3, 4)),
            _ => None,
        }
    }
}

const fn classify_64(kind: RelocationType) -> RelocClass {
    use {RelocClass as Class, Role::*};
    match kind {
        elf::R_X86_64_NONE => Class::absolute(Hint, 0),
        elf::R_X86_64_64 => Class::absolute(Word, 8),
        elf::R_X86_64_32 | elf::R_X86_64_32S => Class::absolute(Word, 4),
        elf::R_X86_64_16 => Class::absolute(Other, 2),
        elf::R_X86_64_8 => Class::absolute(Other, 1),
        elf::R_X86_64_PC64 => Class::relative(Word, 8),
        elf::R_X86_64_PC32 => Class::relative(Word, 4),
        elf::R_X86_64_PC16 => Class::relative(Word, 2),
        elf::R_X86_64_PC8 => Class::relative(Word, 1),
        elf::R_X86_64_PLT32 => Class::relative(Branch, 4),
        elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
            Class::relative(Other, 4).got()
        }
        elf::R_X86_64_CODE_4_GOTPCRELX | elf::R_X86_64_CODE_5_GOTPCRELX | elf::R_X86_64_CODE_6_GOTPCRELX => {
            Class::relative(Other, 4).got()
        }
        elf::R_X86_64_GOTPCREL64 => Class::relative(Other, 8).got(),
        elf::R_X86_64_GOT32 => Class::absolute(FromGot, 4).got(),
        elf::R_X86_64_GOT64 | elf::R_X86_64_GOTPLT64 => Class::absolute(FromGot, 8).got(),
        elf::R_X86_64_GOTOFF64 | elf::R_X86_64_PLTOFF64 => Class::absolute(FromGot, 8),
        elf::R_X86_64_GOTPC32 => Class::relative(Other, 4),
        elf::R_X86_64_GOTPC64 => Class::relative(Other, 8),
        elf::R_X86_64_TLSGD | elf::R_X86_64_TLSLD | elf::R_X86_64_GOTTPOFF | elf::R_X86_64_GOTPC32_TLSDESC => {
            Class::relative(ThreadLocal, 4)
        }
        RelocationType(44..=51) => Class::relative(ThreadLocal, 4),
        elf::R_X86_64_DTPOFF32 | elf::R_X86_64_TPOFF32 => Class::absolute(ThreadLocal, 4),
        elf::R_X86_64_DTPMOD64 | elf::R_X86_64_DTPOFF64 | elf::R_X86_64_TPOFF64 => Class::absolute(ThreadLocal, 8),
        elf::R_X86_64_TLSDESC_CALL => Class::absolute(ThreadLocal, 2),
        elf::R_X86_64_SIZE64 => Class::absolute(Other, 8),
        elf::R_X86_64_SIZE32 => Class::absolute(Other, 4),
        _ => Class::UNKNOWN,
    }
}

const fn classify_32(kind: RelocationType) -> RelocClass {
    use {RelocClass as Class, Role::*};
    match kind {
        elf::R_386_NONE => Class::absolute(Hint, 0),
        elf::R_386_32 => Class::absolute(Word, 4),
        elf::R_386_16 => Class::absolute(Other, 2),
        elf::R_386_8 => Class::absolute(Other, 1),
        elf::R_386_PC32 => Class::relative(Word, 4),
        elf::R_386_PC16 => Class::relative(Other, 2),
        elf::R_386_PC8 => Class::relative(Word, 1),
        elf::R_386_PLT32 => Class::relative(Branch, 4),
        elf::R_386_GOT32 | elf::R_386_GOT32X => Class::absolute(FromGot, 4).got(),
        elf::R_386_GOTOFF => Class::absolute(FromGot, 4),
        elf::R_386_GOTPC => Class::relative(Other, 4),
        elf::R_386_TLS_DESC_CALL => Class::absolute(ThreadLocal, 2),
        RelocationType(14..=19 | 24..=37 | 39) => Class::absolute(ThreadLocal, 4),
        elf::R_386_SIZE32 => Class::absolute(Other, 4),
        _ => Class::UNKNOWN,
    }
}

/// Both, as tables. Every kind from the last entry on is unknown.
static CLASSES: [[RelocClass; 64]; 2] = {
    let mut classes = [[RelocClass::absolute(Role::Other, 4); 64]; 2];
    let mut kind = 0;
    while kind < 64 {
        classes[0][kind] = classify_32(RelocationType(kind as u32));
        classes[1][kind] = classify_64(RelocationType(kind as u32));
        kind += 1;
    }
    classes
};

impl Arch for X86 {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        CLASSES[usize::from(self.is_64())][kind.0.min(63) as usize]
    }

    fn read_got_field(&self, image: &Image, reloc: &Reloc, place: Address, got: Option<Address>) -> Option<GotAccess> {
        if !self.ends_an_instruction_on_a_slot(reloc) {
            return None;
        }
        let after = |end: Address, field: [u8; 4]| end.offset(i32::from_le_bytes(field).into());
        match *image.bytes_from(place.offset(-2))?.first_chunk::<6>()? {
            // `mov`, and an indirect call, jump or `push`.
            [0x8b | 0xff, mode, field @ ..] => self.memory_operand(mode, field, place, got).map(GotAccess::Slot),
            // `lea`, which the object may have had already.
            [0x8d, mode, field @ ..] => self.memory_operand(mode, field, place, got).map(GotAccess::SlotOrSymbol),
            // `mov` of a constant.
            [0xc7, _, field @ ..] => Some(GotAccess::SlotOrSymbol(self.absolute(field))),
            // A direct call or jump after a prefix or a `nop`, and a direct jump before a `nop`.
            [0x40 | 0x67 | 0x90, 0xe8 | 0xe9, field @ ..] => Some(GotAccess::Branch(after(place + 4, field))),
            [0xe9, field @ .., 0x90] => Some(GotAccess::Branch(after(place + 3, field))),
            _ => None,
        }
    }

    fn translate(&self, section: &NativeSection, natives: &[NativeReloc]) -> Result<Vec<Reloc>> {
        super::native::translate(section, natives)
    }

    fn rewritable(&self, reloc: &Reloc, input: &[u8]) -> Range<u64> {
        let after_field = input.get(reloc.offset.saturating_add(4) as usize..).unwrap_or_default();
        let window = self.relaxation_window(reloc.kind, after_field);
        let (before, after) = window.unwrap_or_else(|| (0, self.classify(reloc.kind).size.into()));
        reloc.offset.saturating_sub(before)..reloc.offset.saturating_add(after)
    }

    fn reads_branches_as_words(&self) -> bool {
        true
    }

    fn pc_bias(&self, kind: RelocationType, to_end: u64) -> i64 {
        if self.classify(kind).pc_relative { to_end as i64 } else { 0 }
    }

    fn was_relaxed(&self, kind: RelocationType, section: Rewrite, at: usize) -> bool {
        let class = self.classify(kind);
        let opcode = at.saturating_sub(1)..at;
        let compared = match self.relaxation_window(kind, &[]) {
            // A call through a descriptor has no field, and its relocation is on its first byte.
            Some((0, size)) => at..at + size as usize,
            // `mov` from an address to `%eax` has a one-byte opcode, and what comes before may be another field.
            Some(_) if section.input.get(opcode.clone()) == Some(&[0xa1]) => opcode,
            Some(_) => at.saturating_sub(2)..at,
            // The call that ends a thread-local access may become something else. Most calls stay, which the output
            // shows without a look at the input.
            None if class.role == Role::Branch && section.output.get(opcode.clone()) != Some(&[0xe8]) => opcode,
            None => return false,
        };
        section.input.get(compared.clone()) != section.output.get(compared)
    }

    /// mold's `-z rewrite-endbr` turns unneeded landing pads into no-ops.
    fn skip_known_patch(&self, section: Rewrite, at: usize, _image: &Image) -> Option<usize> {
        let rewritten = section.input[at..].starts_with(&[0xf3, 0x0f, 0x1e, 0xfa])
            && section.output[at..].starts_with(&[0x0f, 0x1f, 0x40, 0x00]);
        rewritten.then_some(at + 4)
    }

    fn pointer_relocation(&self, size: u8) -> Option<RelocationType> {
        Some(match size {
            8 => elf::R_X86_64_64,
            _ if self.is_64() => elf::R_X86_64_32,
            _ => elf::R_386_32,
        })
    }

    fn calls_resolver(&self, kind: RelocationType) -> bool {
        kind == if self.is_64() { elf::R_X86_64_IRELATIVE } else { elf::R_386_IRELATIVE }
    }

    fn is_relative(&self, kind: RelocationType) -> bool {
        kind == if self.is_64() { elf::R_X86_64_RELATIVE } else { elf::R_386_RELATIVE }
    }

    fn rewriter(&self) -> Option<&dyn Rewriter> {
        if self.is_64() { Some(&X86Rewriter) } else { None }
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(&self.decoder)
    }
}
