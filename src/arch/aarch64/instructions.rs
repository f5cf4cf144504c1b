//! AArch64: where instructions lead.

use crate::arch::bits::{bits, sign_extend};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Flow, Instruction};
use crate::elf::Address;

pub fn is_add_immediate(word: u32) -> bool {
    word & 0x7fc0_0000 == 0x1100_0000
}

/// The constant of `add` or of a load or store with an unsigned offset.
pub fn low_half(word: u32) -> Option<i64> {
    let is_quad = bits(word, 26, 26) & bits(word, 23, 23) == 1;
    let scale = match word & 0x3b00_0000 {
        _ if is_add_immediate(word) => 0,
        0x3900_0000 if is_quad => 4,
        0x3900_0000 => bits(word, 31, 30),
        _ => return None,
    };
    Some((bits(word, 21, 10) << scale).into())
}

pub fn decode(word: u32, address: Address) -> Instruction {
    let plain = Instruction::plain(address, 4);
    let words_away =
        |high: u32, low: u32| address.offset(sign_extend(bits(word, high, low).into(), high - low + 1) << 2);
    if word & 0x7c00_0000 == 0x1400_0000 {
        let flow = if word >> 31 == 1 { Flow::Call } else { Flow::Jump };
        plain.flowing(flow).referring(words_away(25, 0), Encoding::A64Branch26)
    } else if word >> 24 == 0x54 || word & 0x7e00_0000 == 0x3400_0000 {
        plain.flowing(Flow::Jump).conditional().referring(words_away(23, 5), Encoding::A64Imm19)
    } else if word & 0x7e00_0000 == 0x3600_0000 {
        plain.flowing(Flow::Jump).conditional().referring(words_away(18, 5), Encoding::A64Branch14)
    } else if word & 0xfe1f_0000 == 0xd61f_0000 {
        plain.flowing(
            [Flow::IndirectJump, Flow::IndirectCall].get(bits(word, 23, 21) as usize).copied().unwrap_or(Flow::Return),
        )
    } else if word & 0x1f00_0000 == 0x1000_0000 {
        let distance = sign_extend((bits(word, 23, 5) << 2 | bits(word, 30, 29)).into(), 21);
        match word >> 31 {
            0 => plain.referring(address.offset(distance), Encoding::A64Adr),
            _ => plain.referring(Address(address.0 & !0xfff).offset(distance << 12), Encoding::A64Page),
        }
    } else if word & 0x3b00_0000 == 0x1800_0000 {
        plain.referring(words_away(23, 5), Encoding::A64Imm19)
    } else if word & 0xffe0_001f == 0xd420_0000 || word >> 16 == 0 {
        plain.flowing(Flow::Trap)
    } else {
        plain
    }
}
