//! The bytes that a linker writes between input sections: padding and thunks.

use crate::arch::{self, Code, Decoder, Flow, InstructionSet};
use crate::format::{Address, Image, SectionIndex};

/// The length of the no-op or filler at the start of `bytes`, or 0.
pub fn padding_length(image: &Image, bytes: &[u8]) -> u64 {
    // Scripts for flash memory fill with ones.
    if bytes.iter().all(|byte| *byte == 0xff) || bytes.iter().all(|byte| *byte == 0) {
        return bytes.len() as u64;
    }
    arch::of(&image.file).decoder().map_or(0, |decoder| decoder.padding(bytes) as u64)
}

pub fn is_all_padding(image: &Image, bytes: &[u8]) -> bool {
    arch::of(&image.file).decoder().is_some_and(|decoder| decoder.padding_run(bytes) == bytes.len())
}

/// Where the instruction at `address` leads, if it is an unconditional direct jump.
pub fn jump_target(image: &Image, address: Address) -> Option<Address> {
    let code = Code::new(image.bytes_from(address)?, address);
    let jump = arch::of(&image.file).decoder()?.first(code)?;
    if jump.flow != Flow::Jump || jump.conditional {
        return None;
    }
    jump.target()
}

/// The length of the thunk or veneer at `address`: a few instructions that end in a jump, and their literals.
pub fn thunk_length(image: &Image, output: SectionIndex, address: Address) -> Option<u64> {
    let arch = arch::of(&image.file);
    if !arch.has_thunks() {
        return None;
    }
    let decoder = arch.decoder()?;
    let bytes = image.section_bytes(output, address)?;
    let pointer_size = u64::from(image.file.pointer_size());
    if address.0.is_multiple_of(4)
        && let Some(length) = length_as(decoder, Code::new(bytes, address), pointer_size)
    {
        return Some(length);
    }
    if arch.mode_bit() == 0 {
        return None;
    }
    length_as(decoder, Code::new(bytes, address).in_set(InstructionSet::Alternate), pointer_size)
}

fn length_as(decoder: &dyn Decoder, code: Code, pointer_size: u64) -> Option<u64> {
    const LONGEST: u64 = 32;
    const SHORTEST_REACH: i64 = 1 << 16;
    let mut length = 0;
    for instruction in decoder.instructions(code.take(LONGEST)) {
        length = length.max(instruction.end().since(code.address));
        if instruction.target().is_none()
            && let Some(literal) = instruction.operand
            && literal.target.since(code.address) <= LONGEST - pointer_size
        {
            length = length.max(literal.target.since(code.address) + pointer_size);
        }
        if instruction.flow != Flow::Next && !instruction.conditional {
            // A thunk is there to go far. Other code that is read in the wrong set often seems to make a short jump.
            let reach = instruction.operand.and_then(|operand| operand.encoding.reach());
            let is_short = instruction.flow == Flow::Jump && reach.is_some_and(|(_, most)| most < SHORTEST_REACH);
            return (matches!(instruction.flow, Flow::Jump | Flow::IndirectJump) && !is_short).then_some(length);
        }
        // Code read in the wrong instruction set is mostly conditional, and no thunk in the main one is.
        if instruction.is_call()
            || instruction.flow == Flow::Return
            || instruction.conditional && code.set == InstructionSet::Main
        {
            return None;
        }
    }
    None
}
