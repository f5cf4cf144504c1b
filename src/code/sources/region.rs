//! The unit of work: a stretch of executable bytes, and the functions that are declared in it.

use std::ops::Range;

use super::name::Name;
use crate::arch::{Arch, Code, Contents, Instruction, InstructionSet, Role};
use crate::format::{Address, Reloc, SectionIndex};
use crate::inputs::Standing;
use crate::place::Location;

/// A function, as a symbol, a map or an unwind table declares it, or as its code shows it.
#[derive(Clone)]
pub struct FunctionBounds<'a> {
    pub range: Range<Address>,
    pub name: Name<'a>,
    pub standing: Standing,
    /// Whether something declares where it ends.
    pub is_sized: bool,
    pub set: InstructionSet,
}

/// Turns the offsets of one input section into addresses.
#[derive(Clone, Copy)]
pub enum Position<'a> {
    At(Address),
    /// The linker may have deleted bytes.
    Placed(&'a Location),
}

impl Position<'_> {
    #[inline]
    pub fn address_of(self, offset: u64) -> Address {
        match self {
            Position::At(start) => start + offset,
            Position::Placed(location) => location.address_of(offset),
        }
    }

    #[inline]
    pub fn is_deleted(self, offset: u64) -> bool {
        matches!(self, Position::Placed(location) if location.is_deleted(offset))
    }
}

/// Contiguous executable bytes, with what is declared about them: an input section, or part of an output section.
/// Each list is sorted.
#[derive(Clone)]
pub struct Region<'a> {
    pub section: SectionIndex,
    pub position: Position<'a>,
    pub code: Code<'a>,
    pub functions: Vec<FunctionBounds<'a>>,
    /// Each change between instructions and data, if the file has them exactly.
    pub mapping: Option<Vec<(Address, Contents)>>,
    pub data_symbols: Vec<Range<Address>>,
    /// Places inside functions that other objects may jump to.
    pub inner_labels: Vec<Address>,
    pub relocs: Vec<Reloc>,
    /// Where the code goes on after the region and the linker's padding.
    pub next: Option<Address>,
}

impl Region<'_> {
    #[inline]
    pub fn field_of(&self, reloc: &Reloc) -> Address {
        self.position.address_of(reloc.offset)
    }

    pub fn relocs_in(&self, range: Range<Address>) -> &[Reloc] {
        // Most regions are one function, which needs no search.
        let mut relocs = &self.relocs[..];
        if relocs.first().is_some_and(|first| self.field_of(first) < range.start) {
            relocs = &relocs[relocs.partition_point(|reloc| self.field_of(reloc) < range.start)..];
        }
        if relocs.last().is_some_and(|last| self.field_of(last) >= range.end) {
            relocs = &relocs[..relocs.partition_point(|reloc| self.field_of(reloc) < range.end)];
        }
        relocs
    }

    /// The relocation that supplies an instruction's operand.
    pub fn reloc_of(&self, arch: &dyn Arch, instruction: &Instruction) -> Option<&Reloc> {
        let start = instruction.field().min(instruction.address);
        self.next_reloc_of(arch, instruction, &mut self.relocs_in(start..instruction.end()))
    }

    /// Like [`Region::reloc_of`], for a caller that asks about instructions in order. `later` loses the relocations
    /// that are passed, which spares a search for each instruction.
    #[inline]
    pub fn next_reloc_of<'r>(
        &self,
        arch: &dyn Arch,
        instruction: &Instruction,
        later: &mut &'r [Reloc],
    ) -> Option<&'r Reloc> {
        let start = instruction.field().min(instruction.address);
        *later = &later[later.iter().take_while(|reloc| self.field_of(reloc) < start).count()..];
        let mut relocs = later.iter().take_while(|reloc| self.field_of(reloc) < instruction.end());
        relocs.find(|reloc| arch.classify(reloc.kind).role != Role::Hint && !self.position.is_deleted(reloc.offset))
    }
}
