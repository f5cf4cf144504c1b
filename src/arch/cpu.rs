//! What placing sections needs to know about a CPU.

use std::ops::Range;

use object::elf::RelocationType;

use super::bits::sign_extend;
use super::decoder::Decoder;
use super::relocation::{FieldValue, RelocClass, Rewrite, Role};
use super::shrinker::Shrinking;
use crate::elf::{Address, Elf, Image, Reloc, Symbol};

pub trait Arch: Sync {
    fn classify(&self, kind: RelocationType) -> RelocClass;

    /// The bytes of `input` that a linker may change on account of `reloc`.
    fn rewritable(&self, reloc: &Reloc, _input: &[u8]) -> Range<u64> {
        reloc.offset..reloc.offset.saturating_add(self.classify(reloc.kind).size.into())
    }

    /// Reads a field that is not a plain [`Role::Word`]. `None` when the linker changed the instruction's kind.
    fn read_instruction_field(&self, _kind: RelocationType, _field: &[u8], _place: Address) -> Option<FieldValue> {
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
    fn skip_known_patch(&self, _section: Rewrite, _at: usize, _image: &Image) -> Option<usize> {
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

impl dyn Arch {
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
    pub fn read_back(&self, image: &Image, kind: RelocationType, field: &[u8], place: Address) -> Option<FieldValue> {
        let class = self.classify(kind);
        if !(class.role == Role::Word || class.role == Role::Branch && self.reads_branches_as_words()) {
            return self.read_instruction_field(kind, field, place);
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
        Some(FieldValue::Whole(Address(value & (u64::MAX >> (64 - 8 * u32::from(image.elf.pointer_size()))))))
    }
}
