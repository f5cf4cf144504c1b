//! Linkers that delete bytes from the code.

use object::elf::RelocationType;

use super::relocation::Rewrite;
use crate::format::Reloc;

pub enum Shrinking {
    Never,
    /// Possibly, in ways that we cannot follow: only a section known to have kept its size can be placed.
    Unknown,
    Guided(&'static dyn Shrinker),
}

/// Instructions of an input section that a linker may shorten or delete.
#[derive(Clone, Copy, Debug)]
pub struct Shrinkable {
    pub offset: u64,
    pub length: u64,
    /// The relocation that allows it.
    pub kind: RelocationType,
    /// The offset of an earlier shrinkable that has to go before this one can.
    pub leader: Option<u64>,
}

pub trait Shrinker: Sync {
    /// The shrinkables of a section with these sorted `relocs`. They are sorted too, disjoint, and inside `bytes`.
    fn shrinkables(&self, relocs: &[Reloc], bytes: &[u8]) -> Vec<Shrinkable>;

    /// The lengths that a shrinkable may have in the output, given what is there, and whether its leader was kept.
    fn lengths(&self, shrinkable: &Shrinkable, bytes: Rewrite, is_leader_kept: Option<bool>) -> [Option<u64>; 3];
}
