//! ARM: where A32 instructions lead.

use crate::arch::bits::{bits, sign_extend};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Flow, Instruction};
use crate::elf::Address;

pub(super) const PC: u32 = 15;
pub(super) const LR: u32 = 14;
pub(super) const SP: u32 = 13;

/// The constant of a data-processing instruction.
pub fn rotated(word: u32) -> i64 {
    bits(word, 7, 0).rotate_right(2 * bits(word, 11, 8)).into()
}

pub fn signed_offset(word: u32, magnitude: u32) -> i64 {
    if bits(word, 23, 23) == 1 { magnitude.into() } else { -i64::from(magnitude) }
}

pub fn decode(word: u32, address: Address) -> Instruction {
    let plain = Instruction { conditional: word >> 28 < 0xe, ..Instruction::plain(address, 4) };
    let (pc, base, result) = (address + 8, bits(word, 19, 16), bits(word, 15, 12));
    let literal = |distance: i64| plain.referring(pc.offset(distance), Encoding::ArmLiteral);
    let leaving = |returns: bool| if returns { Flow::Return } else { Flow::IndirectJump };
    if bits(word, 27, 25) == 0b101 {
        let (switches, bit_24) = (word >> 28 == 0xf, bits(word, 24, 24));
        let distance = sign_extend(bits(word, 23, 0).into(), 24) << 2 | i64::from(u32::from(switches) * bit_24 * 2);
        let flow = if switches || bit_24 == 1 { Flow::Call } else { Flow::Jump };
        return plain.flowing(flow).referring(pc.offset(distance), Encoding::ArmBranch);
    }
    match word & 0x0fff_fff0 {
        _ if word >> 28 == 0xf => plain,
        0x012f_ff10 => plain.flowing(leaving(word & 0xf == LR)),
        0x012f_ff30 => plain.flowing(Flow::IndirectCall),
        _ if word & 0x0ff0_00f0 == 0x07f0_00f0 => plain.flowing(Flow::Trap),
        _ if word & 0x0e10_8000 == 0x0810_8000 => plain.flowing(leaving(base == SP || base == 11)),
        _ if word & 0x0f3f_0000 == 0x051f_0000 => literal(signed_offset(word, bits(word, 11, 0)))
            .flowing(if result == PC { Flow::IndirectJump } else { Flow::Next }),
        _ if word & 0x0c50_0000 == 0x0410_0000 && result == PC => plain.flowing(leaving(base == SP)),
        _ if word & 0x0f3f_0e00 == 0x0d1f_0a00 => literal(signed_offset(word, bits(word, 7, 0) << 2)),
        _ if word & 0x0f7f_00f0 == 0x014f_00d0 => literal(signed_offset(word, bits(word, 11, 8) << 4 | word & 0xf)),
        _ if word & 0x0fff_0000 == 0x028f_0000 && result != PC => literal(rotated(word)),
        _ if word & 0x0fff_0000 == 0x024f_0000 && result != PC => literal(-rotated(word)),
        _ if bits(word, 27, 26) == 0 && result == PC && bits(word, 24, 23) != 0b10 => {
            plain.flowing(leaving(word & 0x0fef_0fff == 0x01a0_000e))
        }
        _ => plain,
    }
}
