//! Relocations of which only the place is known.

use std::ops::Range;

use object::elf::{self, Machine, RelocationType};

use crate::arch::cpu::Arch;
use crate::arch::relocation::{RelocClass, Rewrite, Role};
use crate::arch::shrinker::Shrinking;
use crate::format::{Image, Reloc};

struct Generic {
    keeps_sizes: bool,
    /// Big-endian ARM objects hold big-endian code, which a BE8 link reverses.
    is_arm: bool,
}

pub fn for_machine(machine: Machine) -> &'static dyn Arch {
    match machine {
        elf::EM_ARM => &Generic { keeps_sizes: true, is_arm: true },
        elf::EM_PPC | elf::EM_PPC64 | elf::EM_S390 | elf::EM_MIPS | elf::EM_68K | elf::EM_AARCH64 => {
            &Generic { keeps_sizes: true, is_arm: false }
        }
        elf::EM_SPARC | elf::EM_SPARC32PLUS | elf::EM_SPARCV9 | elf::EM_HEXAGON | elf::EM_ALPHA | elf::EM_PARISC => {
            &Generic { keeps_sizes: true, is_arm: false }
        }
        _ => &Generic { keeps_sizes: false, is_arm: false },
    }
}

impl Arch for Generic {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        // Type 0 is "none" in every psABI.
        if kind.0 == 0 { RelocClass::absolute(Role::Hint, 0) } else { RelocClass::absolute(Role::Other, 4) }
    }

    /// Wide enough for an opcode before the field, a 64-bit field, and PowerPC's TOC restore after a call.
    fn rewritable(&self, reloc: &Reloc, _input: &[u8]) -> Range<u64> {
        reloc.offset.saturating_sub(3)..reloc.offset.saturating_add(8)
    }

    fn skip_known_patch(&self, section: Rewrite, at: usize, _image: &Image) -> Option<usize> {
        if !self.is_arm {
            return None;
        }
        for size in [4, 2] {
            let start = at - at % size;
            let unit = start..start + size;
            if let (Some(before), Some(after)) = (section.input.get(unit.clone()), section.output.get(unit))
                && before.iter().rev().eq(after)
            {
                return Some(start + size);
            }
        }
        None
    }

    fn shrinking(&self) -> Shrinking {
        if self.keeps_sizes { Shrinking::Never } else { Shrinking::Unknown }
    }

    fn mode_bit(&self) -> u64 {
        self.is_arm.into()
    }
}
