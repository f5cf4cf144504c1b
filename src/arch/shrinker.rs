//! Linkers that delete bytes from the code.

use super::relocation::Rewrite;
use crate::elf::Reloc;

pub enum Shrinking {
    Never,
    /// Possibly, in ways that we cannot follow: only a section known to have kept its size can be placed.
    Unknown,
    Guided(&'static dyn Shrinker),
}

pub trait Shrinker: Sync {
    /// The input length of the piece at `relocs[0]`, if it may shrink. The relocations that follow are given too.
    fn piece(&self, relocs: &[Reloc]) -> Option<u64>;

    /// The lengths that this piece may have in the output, given what is there.
    fn lengths(&self, reloc: &Reloc, piece: Rewrite) -> [Option<u64>; 3];
}
