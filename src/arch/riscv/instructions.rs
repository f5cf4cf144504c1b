//! RISC-V: where instructions lead.

use crate::arch::bits::{bits, sign_extend};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Flow, Instruction, Reference};
use crate::elf::Address;

pub const LUI: u32 = 0x37;
pub const AUIPC: u32 = 0x17;
pub const JAL: u32 = 0x6f;
pub const JALR: u32 = 0x67;

/// The width of the registers, and so of addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Bits32,
    Bits64,
}

impl Width {
    pub fn wrap(self, address: Address) -> Address {
        match self {
            Width::Bits32 => Address(address.0 & 0xffff_ffff),
            Width::Bits64 => address,
        }
    }
}

/// The 12-bit constant of a load, store or arithmetic instruction.
pub fn immediate(word: u32) -> i64 {
    let is_store = matches!(word & 0x7f, 0x23 | 0x27);
    sign_extend(if is_store { bits(word, 31, 25) << 5 | bits(word, 11, 7) } else { word >> 20 }.into(), 12)
}

/// Joins scattered bit ranges, most significant first.
pub fn gather(word: u32, ranges: &[(u32, u32)]) -> (u64, u32) {
    let join = |(value, width): (u64, u32), &(high, low): &(u32, u32)| {
        (value << (high - low + 1) | u64::from(bits(word, high, low)), width + high - low + 1)
    };
    ranges.iter().fold((0, 0), join)
}

/// `upper` is the word before this one, if that is an `auipc`.
pub fn decode_one(width: Width, word: u32, plain: Instruction, upper: Option<u32>) -> Instruction {
    let away = |ranges: &[(u32, u32)]| {
        let (value, length) = gather(word, ranges);
        width.wrap(plain.address.offset(sign_extend(value, length) << 1))
    };
    let (link, base) = (bits(word, 11, 7), bits(word, 19, 15));
    let direct = |links: bool| plain.flowing(if links { Flow::Call } else { Flow::Jump });
    let through = |links: bool, register: u32| match (links, register) {
        (true, _) => plain.flowing(Flow::IndirectCall),
        (false, 1) => plain.flowing(Flow::Return),
        _ => plain.flowing(Flow::IndirectJump),
    };
    if plain.size == 2 {
        let jump = [(12, 12), (8, 8), (10, 9), (6, 6), (7, 7), (2, 2), (11, 11), (5, 3)];
        return match (word & 3, bits(word, 15, 13)) {
            _ if word == 0 || word == 0x9002 => plain.flowing(Flow::Trap),
            (1, 5) => direct(false).referring(away(&jump), Encoding::RiscvShortJump),
            (1, 1) if width == Width::Bits32 => direct(true).referring(away(&jump), Encoding::RiscvShortJump),
            (1, 6 | 7) => {
                let target = away(&[(12, 12), (6, 5), (2, 2), (11, 10), (4, 3)]);
                direct(false).conditional().referring(target, Encoding::RiscvShortBranch)
            }
            (2, 4) if bits(word, 6, 2) == 0 && link != 0 => through(bits(word, 12, 12) == 1, link),
            _ => plain,
        };
    }
    match (word & 0x7f, upper.filter(|upper| bits(*upper, 11, 7) == base)) {
        (JAL, _) => direct(link != 0).referring(away(&[(31, 31), (19, 12), (20, 20), (30, 21)]), Encoding::RiscvJal),
        (0x63, _) => {
            let target = away(&[(31, 31), (7, 7), (30, 25), (11, 8)]);
            direct(false).conditional().referring(target, Encoding::RiscvBranch)
        }
        (JALR, Some(upper)) => {
            let target = width.wrap(plain.address.offset(i64::from((upper & !0xfff) as i32) + immediate(word) - 4));
            // The field is the pair's, and is reported where the pair starts.
            let reference = Reference { target, encoding: Encoding::RiscvHigh, offset: 0, size: 0 };
            Instruction { reference: Some(reference), ..direct(link != 0) }
        }
        (JALR, None) => through(link != 0, base),
        _ if matches!(word, 0x0010_0073 | 0xc000_1073) => plain.flowing(Flow::Trap),
        _ if matches!(word, 0x1020_0073 | 0x3020_0073) => plain.flowing(Flow::Return),
        _ => plain,
    }
}

/// The length of the no-op or filler at the start of `bytes`, or 0.
pub fn padding(bytes: &[u8]) -> usize {
    match bytes {
        [0x13, 0, 0, 0, ..] => 4,
        // mold fills with `c.ebreak`.
        [0 | 1, 0, ..] | [0x02, 0x90, ..] => 2,
        [0] => 1,
        _ => 0,
    }
}

pub fn is_all_padding(mut bytes: &[u8]) -> bool {
    while let length @ 1.. = padding(bytes) {
        bytes = &bytes[length..];
    }
    bytes.is_empty()
}
