//! RISC-V: the pieces of code that a linker may shorten or delete.

use object::elf::{self, RelocationType};

use super::instructions::{AUIPC, JAL, JALR, LUI, is_all_padding};
use crate::arch::bits::{half_at, word_at};
use crate::arch::relocation::Rewrite;
use crate::arch::shrinker::Shrinker;
use crate::elf::Reloc;

pub struct Relaxation;

impl Shrinker for Relaxation {
    fn piece(&self, relocs: &[Reloc]) -> Option<u64> {
        let first = relocs.first()?;
        let may_relax =
            relocs.get(1).is_some_and(|next| next.kind == elf::R_RISCV_RELAX && next.offset == first.offset);
        match first.kind {
            elf::R_RISCV_ALIGN => u64::try_from(first.addend?).ok(),
            RelocationType(62..=65) => Some(4),
            elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT if may_relax => Some(8),
            elf::R_RISCV_HI20 | elf::R_RISCV_PCREL_HI20 | elf::R_RISCV_GOT_HI20 | elf::R_RISCV_JAL if may_relax => {
                Some(4)
            }
            elf::R_RISCV_TPREL_HI20 | elf::R_RISCV_TPREL_ADD if may_relax => Some(4),
            _ => None,
        }
    }

    fn lengths(&self, reloc: &Reloc, piece: Rewrite) -> [Option<u64>; 3] {
        let (before, after) = (word_at(piece.input, 0).unwrap_or(0), word_at(piece.output, 0));
        let half = half_at(piece.output, 0);
        let is_short_jump = half.is_some_and(|half| half & 0x6003 == 0x2001);
        let long = |fits: &dyn Fn(u32) -> bool| after.filter(|word| fits(*word)).map(|_| 4);
        match reloc.kind {
            elf::R_RISCV_ALIGN => {
                let boundary = (piece.input.len() as u64 + 1).next_power_of_two();
                let length = piece.address.0.wrapping_neg() % boundary;
                let padding = piece.output.get(..length as usize).filter(|_| length <= piece.input.len() as u64);
                let is_padding = |bytes: &&[u8]| is_all_padding(bytes);
                [padding.filter(is_padding).map(|_| length), None, None]
            }
            elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT | elf::R_RISCV_JAL => [
                is_short_jump.then_some(2),
                long(&|word| matches!(word & 0x7f, JAL | JALR)),
                long(&|word| matches!(word & 0x7f, AUIPC | LUI) && piece.input.len() == 8).map(|_| 8),
            ],
            elf::R_RISCV_TPREL_ADD => [Some(0), long(&|word| word == before), None],
            RelocationType(62..=65) => [Some(0), long(&|word| word & 3 == 3), None],
            // `lui` or `auipc`: deleted, kept, or turned into `c.lui` or `c.li`.
            _ => [
                Some(0),
                long(&|word| (word ^ before) & 0xfdf == 0),
                half.filter(|half| half & 0xc003 == 0x4001 && (half ^ before) & 0xf80 == 0).map(|_| 2),
            ],
        }
    }
}
