//! AArch64: where instructions lead.

use crate::arch::bits::{bit, bits, sign_extend, signed_bits};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Flow, Instruction};
use crate::format::Address;

pub fn is_add_immediate(word: u32) -> bool {
    word & 0x7fc0_0000 == 0x1100_0000
}

/// `br`, `blr`, `ret` and their forms with pointer authentication.
pub fn is_register_branch(word: u32) -> bool {
    word & 0xfe1f_0000 == 0xd61f_0000
}

pub fn is_literal_load(word: u32) -> bool {
    word & 0x3b00_0000 == 0x1800_0000
}

/// The constant of `add`, or of a load or store with an unsigned offset.
pub fn low_half(word: u32) -> Option<i64> {
    Some((bits(word, 21, 10) << low_half_scale(word)?).into())
}

/// By how many bits such a constant is shifted.
pub fn low_half_scale(word: u32) -> Option<u32> {
    let is_quad = bit(word, 26) && bit(word, 23);
    match word & 0x3b00_0000 {
        _ if is_add_immediate(word) => Some(0),
        0x3900_0000 if is_quad => Some(4),
        0x3900_0000 => Some(bits(word, 31, 30)),
        _ => None,
    }
}

pub fn decode(word: u32, address: Address) -> Instruction {
    let plain = Instruction::plain(address, 4);
    let branch = plain.with_flow(Flow::Jump).conditional();
    if word & 0x7c00_0000 == 0x1400_0000 {
        let flow = if bit(word, 31) { Flow::Call } else { Flow::Jump };
        plain.with_flow(flow).with_operand(words_away(address, word, 25, 0), Encoding::A64Branch26)
    } else if word >> 24 == 0x54 || word & 0x7e00_0000 == 0x3400_0000 {
        // `b.cond`, `cbz` and `cbnz`
        branch.with_operand(words_away(address, word, 23, 5), Encoding::A64Imm19)
    } else if word & 0x7e00_0000 == 0x3600_0000 {
        // `tbz` and `tbnz`
        branch.with_operand(words_away(address, word, 18, 5), Encoding::A64Branch14)
    } else if word & 0x7e00_0000 == 0x7400_0000 {
        // `cbgt` and the other branches that compare.
        branch.with_operand(words_away(address, word, 13, 5), Encoding::A64Branch9)
    } else if is_register_branch(word) {
        plain.with_flow(match bits(word, 23, 21) {
            0 => Flow::IndirectJump,
            1 => Flow::IndirectCall,
            _ => Flow::Return,
        })
    } else if matches!(word & 0xffc0_001f, 0x5500_001f | 0xf380_001f) {
        // `retaasppc` and `autiasppc` name the instruction that signed the return address.
        let signer = address.offset(-4 * i64::from(bits(word, 20, 5)));
        let flow = if bit(word, 31) { Flow::Next } else { Flow::Return };
        plain.with_flow(flow).with_operand(signer, Encoding::Other)
    } else if word & 0x1f00_0000 == 0x1000_0000 {
        let distance = sign_extend((bits(word, 23, 5) << 2 | bits(word, 30, 29)).into(), 21);
        if bit(word, 31) {
            plain.with_operand(Address(address.0 & !0xfff).offset(distance << 12), Encoding::A64Page)
        } else {
            plain.with_operand(address.offset(distance), Encoding::A64Adr)
        }
    } else if is_literal_load(word) {
        plain.with_operand(words_away(address, word, 23, 5), Encoding::A64Imm19)
    } else if word & 0xffe0_001f == 0xd420_0000 || word >> 16 == 0 {
        // `brk` and `udf`
        plain.with_flow(Flow::Trap)
    } else {
        plain
    }
}

fn words_away(address: Address, word: u32, high: u32, low: u32) -> Address {
    address.offset(signed_bits(word, high, low) << 2)
}
