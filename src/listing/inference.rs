//! Addresses that linked code spells in ways that one instruction's PC-relative operand does not show.

use super::source::Piece;
use crate::arch::idioms::{Half, Idioms};
use crate::arch::text::Part;
use crate::arch::{Arch, Flow, Instruction};
use crate::elf::Address;

/// Takes a field, the address that it designates, and which part of that address it holds.
type Found<'a> = &'a mut dyn FnMut(Address, Address, Part);

/// A high half in a register, and the low halves that use it before control can arrive from anywhere else.
pub fn pairs(arch: &dyn Arch, idioms: Idioms, piece: &Piece, instructions: &[Instruction], found: Found) {
    struct High {
        /// Taken by the first low half, which gives the high half its name.
        field: Option<Address>,
        value: Address,
    }
    let (Some(decoder), Some(results)) = (arch.decoder(), idioms.result_registers()) else { return };
    let joins = joins(instructions);
    // `valid` has a bit for each register whose entry in `highs` still holds.
    let (mut highs, mut valid) = ([const { High { field: None, value: Address(0) } }; 32], 0u32);
    for instruction in instructions {
        if valid != 0 && (instruction.flow == Flow::Invalid || joins.binary_search(&instruction.address).is_ok()) {
            valid = 0;
        }
        let code = piece.code().of(instruction);
        match idioms.half(code).filter(|_| instruction.flow != Flow::Invalid) {
            Some(Half::High(register, value)) => {
                highs[usize::from(register)] = High { field: Some(instruction.address), value };
                valid |= 1 << register;
                continue;
            }
            Some(Half::Low(register, distance)) if valid & 1 << register != 0 => {
                let high = &mut highs[usize::from(register)];
                if let Some(field) = high.field.take() {
                    found(field, high.value.offset(distance), Part::High);
                }
                found(instruction.address, high.value.offset(distance), Part::Low);
            }
            _ => {}
        }
        valid &= match instruction {
            _ if valid == 0 || !instruction.falls_through() => 0,
            call if call.is_call() => !(results | decoder.effect(code).writes),
            _ => !decoder.effect(code).writes,
        };
    }
}

/// The literals to which the code adds its own address, each with the address added.
pub fn literal_anchors(arch: &dyn Arch, piece: &Piece, instructions: &[Instruction]) -> Vec<(Address, Address)> {
    arch.decoder().map(|decoder| decoder.literal_anchors(piece.code(), instructions)).unwrap_or_default()
}

pub fn literals(arch: &dyn Arch, piece: &Piece, instructions: &[Instruction], found: Found) {
    for (literal, anchor) in literal_anchors(arch, piece, instructions) {
        if let Some(distance) = piece.code().from(literal).bytes.first_chunk() {
            found(literal, anchor.offset(i32::from_le_bytes(*distance).into()), Part::Whole);
        }
    }
}

/// Memory operands at fixed addresses. An immediate may be a plain number, so it never gets a name this way.
pub fn absolutes(idioms: Idioms, piece: &Piece, instructions: &[Instruction], found: Found) {
    for instruction in instructions.iter().filter(|one| one.reference.is_none() && one.flow != Flow::Invalid) {
        if let Some(operand) = idioms.displacement(piece.code().of(instruction)).filter(|it| it.base.is_none()) {
            found(operand.field, Address(operand.value), Part::Whole);
        }
    }
}

/// Memory operands of position-independent i386 code, which keeps the address of the GOT in a register.
pub fn from_got(
    arch: &dyn Arch,
    idioms: Idioms,
    got: Address,
    piece: &Piece,
    instructions: &[Instruction],
    found: Found,
) {
    let (Some(decoder), Idioms::X86 { bitness: 32 }) = (arch.decoder(), idioms) else { return };
    let code = |instruction: &Instruction| piece.code().of(instruction);
    let setups =
        instructions.iter().enumerate().filter_map(|(index, one)| Some((index, idioms.got_register(code(one), got)?)));
    let joins = joins(instructions);
    for (index, register) in setups {
        let writes = |instruction: &&Instruction| decoder.effect(code(instruction)).writes & 1 << register != 0;
        let is_kept_throughout = idioms.restoring(register).is_some_and(|pop| {
            instructions
                .iter()
                .filter(writes)
                .all(|one| code(one).bytes == pop || one.address == instructions[index].address)
        });
        let later = &instructions[index + 1..];
        let may_lose = |one: &Instruction| {
            writes(&one) || one.is_call() || !one.falls_through() || joins.binary_search(&one.end()).is_ok()
        };
        let last = later.iter().position(may_lose).filter(|_| !is_kept_throughout).unwrap_or(later.len());
        let operands = later.iter().take(last + 1).filter_map(|one| idioms.displacement(code(one)));
        for operand in operands.filter(|operand| operand.base == Some(register)) {
            found(operand.field, got.offset((operand.value as i32).into()), Part::FromGot);
        }
    }
}

/// Where the function's own branches go, sorted.
fn joins(instructions: &[Instruction]) -> Vec<Address> {
    let mut joins: Vec<_> = instructions.iter().filter_map(Instruction::target).collect();
    joins.sort_unstable();
    joins
}
