//! RISC-V: the instructions that a linker may shorten or delete.
//!
//! | Input | May become |
//! |---|---|
//! | `auipc; jalr` (a call), `jal` | `jal`, `jalr` from `zero`, `c.j`, `c.jal` |
//! | `lui`, `auipc` | Nothing, `c.lui`, `c.li` |
//! | `auipc; ld` from the GOT | `addi`, `c.li` |
//! | `add` of the thread pointer | Nothing |
//! | `auipc; ld; addi; jalr` (a TLS descriptor) | Its last one, two or three instructions, rewritten |
//! | No-ops for alignment | Fewer |

use object::elf::{self, RelocationType};

use super::instructions::{AUIPC, JAL, JALR, LUI, is_all_padding};
use crate::arch::bits::{bits, half_at, word_at};
use crate::arch::relocation::Rewrite;
use crate::arch::shrinker::{Shrinkable, Shrinker};
use crate::format::Reloc;

const TLSDESC_HIGH: RelocationType = RelocationType(62);
const TLSDESC_LOAD: RelocationType = RelocationType(63);
const TLSDESC_ADD: RelocationType = RelocationType(64);

const LOAD: u32 = 0x03;
const ADDI: u32 = 0x13;
const NOP: u32 = ADDI;

pub struct Relaxation;

impl Shrinker for Relaxation {
    fn shrinkables(&self, relocs: &[Reloc], bytes: &[u8]) -> Vec<Shrinkable> {
        let mut shrinkables: Vec<Shrinkable> = Vec::new();
        let mut last_of_descriptor = None;
        let mut free_from = 0;
        for (position, reloc) in relocs.iter().enumerate() {
            let Some(length) = shrinkable_length(&relocs[position..]) else { continue };
            let end = reloc.offset.saturating_add(length);
            if reloc.offset < free_from || end > bytes.len() as u64 {
                continue;
            }
            let leader = match reloc.kind {
                TLSDESC_LOAD | TLSDESC_ADD => last_of_descriptor,
                _ => None,
            };
            if matches!(reloc.kind, TLSDESC_HIGH | TLSDESC_LOAD) {
                last_of_descriptor = Some(reloc.offset);
            }
            shrinkables.push(Shrinkable { offset: reloc.offset, length, kind: reloc.kind, leader });
            free_from = end;
        }
        shrinkables
    }

    fn lengths(&self, shrinkable: &Shrinkable, bytes: Rewrite, is_leader_kept: Option<bool>) -> [Option<u64>; 3] {
        let before = word_at(bytes.input, 0).unwrap_or(0);
        let after = word_at(bytes.output, 0).unwrap_or(0);
        let is_same_upper = matches!(opcode(after), LUI | AUIPC) && destination(after) == destination(before);
        match shrinkable.kind {
            elf::R_RISCV_ALIGN => [padding_length(bytes), None, None],
            elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT | elf::R_RISCV_JAL => jump_lengths(bytes),
            elf::R_RISCV_GOT_HI20 if shrinkable.length == 8 => {
                let loaded = destination(word_at(bytes.input, 4).unwrap_or(0));
                [
                    (is_same_upper && bytes.output.len() >= 8).then_some(8),
                    (matches!(opcode(after), ADDI | LOAD) && destination(after) == loaded).then_some(4),
                    sets_short_constant(bytes.output, loaded).then_some(2),
                ]
            }
            elf::R_RISCV_TPREL_ADD => [Some(0), (after == before).then_some(4), None],
            TLSDESC_HIGH => [Some(0), (is_same_upper || after == NOP).then_some(4), None],
            TLSDESC_LOAD | TLSDESC_ADD => {
                let is_there = matches!(opcode(after), LOAD | ADDI | LUI | AUIPC);
                [(is_leader_kept != Some(true)).then_some(0), is_there.then_some(4), None]
            }
            _ => [
                Some(0),
                is_same_upper.then_some(4),
                sets_short_constant(bytes.output, destination(before)).then_some(2),
            ],
        }
    }
}

/// The length of the shrinkable at `relocs[0]`, if it may shrink.
fn shrinkable_length(relocs: &[Reloc]) -> Option<u64> {
    let first = relocs.first()?;
    let may_relax = relocs.get(1).is_some_and(|next| next.kind == elf::R_RISCV_RELAX && next.offset == first.offset);
    let is_loaded_next = relocs
        .get(2)
        .is_some_and(|next| next.kind == elf::R_RISCV_PCREL_LO12_I && next.offset == first.offset.wrapping_add(4));
    match first.kind {
        elf::R_RISCV_ALIGN => u64::try_from(first.addend?).ok(),
        // Compilers mark only the first of these as relaxable.
        TLSDESC_HIGH | TLSDESC_LOAD | TLSDESC_ADD => Some(4),
        _ if !may_relax => None,
        elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT => Some(8),
        elf::R_RISCV_GOT_HI20 if is_loaded_next => Some(8),
        elf::R_RISCV_HI20 | elf::R_RISCV_PCREL_HI20 | elf::R_RISCV_GOT_HI20 | elf::R_RISCV_JAL => Some(4),
        elf::R_RISCV_TPREL_HI20 | elf::R_RISCV_TPREL_ADD => Some(4),
        _ => None,
    }
}

fn opcode(word: u32) -> u32 {
    word & 0x7f
}

fn destination(word: u32) -> u32 {
    bits(word, 11, 7)
}

/// Whether `code` starts with a `c.li` or `c.lui` of `register`.
fn sets_short_constant(code: &[u8], register: u32) -> bool {
    half_at(code, 0).is_some_and(|half| half & 0xc003 == 0x4001 && destination(half) == register)
}

/// The assembler reserves the most that the alignment can need, which tells what the alignment is.
fn padding_length(bytes: Rewrite) -> Option<u64> {
    let alignment = (bytes.input.len() as u64 + 1).next_power_of_two();
    let length = bytes.address.0.wrapping_neg() % alignment;
    let padding = bytes.output.get(..length as usize)?;
    (padding.len() <= bytes.input.len() && is_all_padding(padding)).then_some(length)
}

/// However a jump is shortened, it leaves its return address in the same register.
fn jump_lengths(bytes: Rewrite) -> [Option<u64>; 3] {
    const SHORT_JUMP: u32 = 0xa001;
    const SHORT_CALL: u32 = 0x2001;
    let link = destination(word_at(bytes.input, bytes.input.len() - 4).unwrap_or(0));
    let first = word_at(bytes.output, 0).unwrap_or(0);
    let second = word_at(bytes.output, 4).unwrap_or(0);
    let is_short = matches!((half_at(bytes.output, 0).unwrap_or(0) & 0xe003, link), (SHORT_JUMP, 0) | (SHORT_CALL, 1));
    // wild has a tail call write to the register that the `auipc` would have spoiled.
    let scratch = destination(word_at(bytes.input, 0).unwrap_or(0));
    let is_single = matches!(opcode(first), JAL | JALR) && [link, scratch].contains(&destination(first));
    let is_pair = matches!(opcode(first), AUIPC | LUI) && opcode(second) == JALR && destination(second) == link;
    [is_short.then_some(2), is_single.then_some(4), (is_pair && bytes.input.len() == 8).then_some(8)]
}
