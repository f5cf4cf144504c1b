//! AArch64: moving functions.

use super::instructions::low_half_scale;
use crate::arch::bits::{sign_extend, word_at};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::Code;
use crate::arch::rewriter::Rewriter;
use crate::format::Address;

pub struct A64Rewriter;

impl Rewriter for A64Rewriter {
    fn granule(&self) -> u64 {
        4
    }

    /// `udf #0`
    fn trap(&self) -> u8 {
        0
    }

    fn aim(&self, encoding: Encoding, word: u64, field: Address, target: Address) -> Option<u64> {
        let distance = target.since(field) as i64;
        match encoding {
            Encoding::A64Branch26 => with_words(word, 0, 26, distance),
            Encoding::A64Imm19 => with_words(word, 5, 19, distance),
            Encoding::A64Branch14 => with_words(word, 5, 14, distance),
            Encoding::A64Branch9 => with_words(word, 5, 9, distance),
            Encoding::A64Adr => with_split(word, distance),
            Encoding::A64Page => with_split(word, (target.0 >> 12).wrapping_sub(field.0 >> 12) as i64),
            Encoding::LowHalf => {
                let scale = low_half_scale(word as u32)?;
                let low = target.0 & 0xfff;
                low.is_multiple_of(1 << scale).then_some(with_bits(word, 10, 12, low >> scale))
            }
            _ => None,
        }
    }

    /// Cortex-A53 erratum 843419: an `adrp`, a load or store, perhaps one more instruction, and then a load or store that
    /// counts from the `adrp`'s register. Linkers exempt some of these, each its own, and we exempt none.
    fn erratum_sites(&self, code: Code) -> Vec<Address> {
        let code = code.from(Address(code.address.0.next_multiple_of(4)));
        let mut sites = Vec::new();
        for offset in (0..code.bytes.len()).step_by(4) {
            let word = |number: usize| word_at(code.bytes, offset + 4 * number).unwrap_or(0);
            let is_adrp = word(0) & 0x9f00_0000 == 0x9000_0000;
            let is_load_or_store = |word: u32| word & 0x0a00_0000 == 0x0800_0000;
            let uses_page = |other: u32| other & 0x3b00_0000 == 0x3900_0000 && other >> 5 & 31 == word(0) & 31;
            if is_adrp && is_load_or_store(word(1)) && (uses_page(word(2)) || uses_page(word(3))) {
                sites.push(code.address + offset as u64);
            }
        }
        sites
    }

    fn trips_erratum(&self, address: Address) -> bool {
        address.0 & 0xfff >= 0xff8
    }
}

fn with_bits(word: u64, lowest: u32, width: u32, value: u64) -> u64 {
    let mask = (1 << width) - 1;
    word & !(mask << lowest) | (value & mask) << lowest
}

fn fits(value: i64, width: u32) -> bool {
    sign_extend(value as u64, width) == value
}

/// A distance that is stored as a number of instructions.
fn with_words(word: u64, lowest: u32, width: u32, distance: i64) -> Option<u64> {
    (distance % 4 == 0 && fits(distance / 4, width)).then_some(with_bits(word, lowest, width, (distance / 4) as u64))
}

/// `adr` and `adrp` keep their two lowest bits apart from the other nineteen.
fn with_split(word: u64, value: i64) -> Option<u64> {
    fits(value, 21).then_some(with_bits(with_bits(word, 29, 2, value as u64), 5, 19, (value >> 2) as u64))
}
