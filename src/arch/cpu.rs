//! What placing sections needs to know about a CPU.

use std::ops::Range;

use anyhow::{Result, bail};
use object::elf::RelocationType;

use super::bits::sign_extend;
use super::decoder::Decoder;
use super::encoding::Encoding;
use super::instruction::InstructionSet;
use super::native::NativeSection;
use super::relocation::{FieldValue, GotAccess, RelocClass, Rewrite, Role};
use super::rewriter::Rewriter;
use super::shrinker::Shrinking;
use crate::format::elf::unwind::{self, UnwindEntry};
use crate::format::{Address, Binary, Image, NativeReloc, Reloc, Symbol};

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

    /// Reads a field at `place` that was meant for the global offset table, where `read_back` cannot. `got` is the
    /// address from which the section's code counts that table's slots, if it computes one.
    fn read_got_field(
        &self,
        _image: &Image,
        _reloc: &Reloc,
        _place: Address,
        _got: Option<Address>,
    ) -> Option<GotAccess> {
        None
    }

    /// Where instructions vary in length, a branch's distance is a plain number.
    fn reads_branches_as_words(&self) -> bool {
        false
    }

    /// Turns the relocations of a COFF or Mach-O section into this CPU's ELF ones, with their addends.
    fn translate(&self, _section: &NativeSection, _natives: &[NativeReloc]) -> Result<Vec<Reloc>> {
        bail!("this CPU's relocations are known only in ELF")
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

    /// Whether the loader calls the function at this dynamic relocation's addend, and stores what that returns.
    fn calls_resolver(&self, _kind: RelocationType) -> bool {
        false
    }

    /// Whether the loader signs this pointer. Its place in the file then holds how to sign it, and no plain address.
    fn signs_pointer(&self, _kind: RelocationType) -> bool {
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

    /// How the field of a relocation is stored, where no decoded operand says so.
    fn encoding(&self, kind: RelocationType) -> Encoding {
        self.classify(kind).plain_encoding()
    }

    /// The entries of unwind tables in a format of the CPU's own.
    fn own_unwind_entries(&self, _image: &Image) -> Vec<UnwindEntry> {
        Vec::new()
    }

    /// Whether the linker puts thunks between input sections.
    fn has_thunks(&self) -> bool {
        false
    }

    fn rewriter(&self) -> Option<&dyn Rewriter> {
        None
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

    /// The instruction set that a function's symbol declares.
    pub fn instruction_set(&self, symbol: &Symbol) -> InstructionSet {
        if symbol.value & self.mode_bit() == 0 { InstructionSet::Main } else { InstructionSet::Alternate }
    }

    /// Where a pointer to code leads, without the instruction-set bit.
    pub fn code_address(&self, pointer: Address) -> Address {
        Address(pointer.0 & !self.mode_bit())
    }

    /// The entries of all of a file's unwind tables, sorted by address.
    pub fn unwind_entries(&self, image: &Image) -> Vec<UnwindEntry> {
        let mut entries = self.own_unwind_entries(image);
        for (index, section) in image.file.sections_named(b".eh_frame") {
            let bytes = image.file.contents(index).unwrap_or_default();
            let found = unwind::dwarf_entries(&image.file, bytes, section.address);
            if entries.is_empty() { entries = found } else { entries.extend(found) }
        }
        entries.sort_by_key(|entry| entry.range.start);
        entries
    }

    /// The addend of `reloc`, wherever `file` keeps it. `input` is the section that it applies to.
    pub fn addend(&self, file: &Binary, reloc: &Reloc, input: &[u8]) -> i64 {
        reloc.addend.or_else(|| self.addend_in_place(file, reloc, input)).unwrap_or(0)
    }

    fn addend_in_place(&self, file: &Binary, reloc: &Reloc, input: &[u8]) -> Option<i64> {
        let field = input.get(usize::try_from(reloc.offset).ok()?..)?;
        if let Some(addend) = self.instruction_addend(reloc.kind, field) {
            return Some(addend);
        }
        let size = self.classify(reloc.kind).size.clamp(1, 8);
        Some(sign_extend(file.number(field, 0, size)?, u32::from(size) * 8))
    }

    /// Whether the field is a plain number, rather than bits of an instruction.
    #[inline]
    pub fn is_plain_number(&self, class: RelocClass) -> bool {
        class.role == Role::Word || class.role == Role::Branch && self.reads_branches_as_words()
    }

    /// Reads back the field at `place`, whose bytes start `field`.
    #[inline(always)]
    pub fn read_back(&self, image: &Image, kind: RelocationType, field: &[u8], place: Address) -> Option<FieldValue> {
        let class = self.classify(kind);
        if !self.is_plain_number(class) {
            return self.read_instruction_field(kind, field, place);
        }
        let pointer_size = image.file.pointer_size();
        let stored = image.file.number(field, 0, class.size)?;
        let signed = sign_extend(stored, u32::from(class.size) * 8);
        let value = if class.pc_relative {
            place.offset(signed).0
        } else if class.size == pointer_size {
            self.loaded_pointer(image, place, stored)?
        } else if place.0 >> 63 == 1 {
            // A narrow absolute field is sign-extended exactly when the code lives at the top of memory.
            signed as u64
        } else {
            stored
        };
        let mask = u64::MAX >> (64 - 8 * u32::from(pointer_size));
        Some(FieldValue::Whole(Address(value & mask)))
    }

    /// The pointer that the loader leaves at `place`, where the file holds `stored`. `None` if it looks a symbol up.
    pub fn loaded_pointer(&self, image: &Image, place: Address, stored: u64) -> Option<u64> {
        let dynamic = image.dynamic_relocations();
        if dynamic.is_signed_in_place(place) {
            return Some(sign_extend(stored, 32) as u64);
        }
        match dynamic.at(place) {
            Some(reloc) if self.is_relative(reloc.kind) => Some(reloc.addend.map_or(stored, |addend| addend as u64)),
            Some(_) => None,
            None => image.pointer_from(stored),
        }
    }
}
