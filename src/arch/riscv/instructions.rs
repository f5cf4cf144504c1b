//! RISC-V: where instructions start, and where they lead.

use crate::arch::bits::{bit, bits, half_at, sign_extend, word_at};
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction, RelativeOperand};
use crate::format::Address;

pub const LUI: u32 = 0x37;
pub const AUIPC: u32 = 0x17;
pub const JAL: u32 = 0x6f;
pub const JALR: u32 = 0x67;
pub const BRANCH: u32 = 0x63;
/// `qc.beqi` and its kin.
const XQCI_BRANCH: u32 = 0x7b;

/// Where a branch of 32 or 48 bits keeps its distance.
const BRANCH_BITS: [(u32, u32); 4] = [(31, 31), (7, 7), (30, 25), (11, 8)];

/// What the same bits mean depends on these.
#[derive(Clone, Copy)]
pub struct Variant {
    pub is_64: bool,
    /// Zcmp or Zcmt, which take over the encoding of `c.fsdsp`.
    pub has_code_size_extensions: bool,
    /// Qualcomm's Xqci, the one set of extensions with 48-bit instructions that compilers emit.
    pub has_xqci: bool,
}

impl Variant {
    pub fn wrap(self, address: Address) -> Address {
        if self.is_64 { address } else { Address(address.0 & 0xffff_ffff) }
    }

    fn is_branch(self, opcode: u32, word: u32) -> bool {
        opcode == BRANCH || self.has_xqci && opcode == XQCI_BRANCH && !matches!(bits(word, 14, 12), 2 | 3)
    }

    pub fn is_code_size_instruction(self, half: u32) -> bool {
        self.has_code_size_extensions && half & 0xe003 == 0xa002
    }
}

/// The 12-bit constant of a load, store or arithmetic instruction.
pub fn immediate(word: u32) -> i64 {
    let is_store = matches!(word & 0x7f, 0x23 | 0x27);
    let field = if is_store { bits(word, 31, 25) << 5 | bits(word, 11, 7) } else { word >> 20 };
    sign_extend(field.into(), 12)
}

/// The constant of `lui` or `auipc`.
pub fn upper_immediate(word: u32) -> i64 {
    ((word & !0xfff) as i32).into()
}

/// Joins scattered ranges of bits, the most significant first.
pub fn gather(word: u32, ranges: &[(u32, u32)]) -> i64 {
    let mut value = 0;
    for &(high, low) in ranges {
        value = value << (high - low + 1) | i64::from(bits(word, high, low));
    }
    value
}

pub fn gather_signed(word: u32, ranges: &[(u32, u32)]) -> i64 {
    let length = ranges.iter().map(|(high, low)| high - low + 1).sum();
    sign_extend(gather(word, ranges) as u64, length)
}

/// The lowest bits of an instruction give its length.
fn length(first_byte: u8) -> usize {
    match first_byte.trailing_ones() {
        0 | 1 => 2,
        5 => 6,
        6 => 8,
        _ => 4,
    }
}

pub fn decode(variant: Variant, code: Code, instructions: &mut Vec<Instruction>) {
    let mut at = 0;
    let mut previous_word = None;
    while at < code.bytes.len() {
        let size = length(code.bytes[at]);
        let bytes = &code.bytes[at..code.bytes.len().min(at + size)];
        let plain = Instruction::plain(code.address + at as u64, bytes.len() as u8);
        instructions.push(match (size, half_at(bytes, 0), word_at(bytes, 0)) {
            (2, Some(half), _) => compressed(variant, half, plain),
            (4, _, Some(word)) => full(variant, word, plain, previous_word),
            (6, _, Some(word)) if variant.has_xqci && bytes.len() == 6 => {
                xqci_long(variant, word, half_at(bytes, 4).unwrap_or(0), plain)
            }
            // The longer encodings of any other vendor may branch.
            _ => plain.with_flow(Flow::Invalid),
        });
        previous_word = word_at(bytes, 0);
        at += size;
    }
}

/// The target of a branch whose distance, in halfwords, is in these ranges of bits.
fn target(variant: Variant, branch: Instruction, word: u32, ranges: &[(u32, u32)]) -> Address {
    variant.wrap(branch.address.offset(gather_signed(word, ranges) << 1))
}

/// One of Xqci's 48-bit instructions. `word` is its first four bytes, and `rest` the other two.
fn xqci_long(variant: Variant, word: u32, rest: u32, plain: Instruction) -> Instruction {
    const TRANSFERS_CONTROL: u32 = 4;
    const LOW_JUMP_BITS: [(u32, u32); 5] = [(19, 17), (31, 31), (7, 7), (30, 25), (11, 8)];
    if bits(word, 14, 12) != TRANSFERS_CONTROL {
        return plain;
    }
    match (bits(word, 24, 20), bits(word, 16, 15)) {
        // `qc.e.j` and `qc.e.jal`
        (0, function @ (0 | 1)) => {
            let distance = sign_extend(rest.into(), 16) << 16 | gather(word, &LOW_JUMP_BITS) << 1;
            let target = variant.wrap(plain.address.offset(distance));
            plain.with_flow(direct(function == 1)).with_operand(target, Encoding::Other)
        }
        // `qc.e.beqi` and the other branches that compare with a constant.
        (24.., _) => {
            let branch = plain.with_flow(Flow::Jump).conditional();
            branch.with_operand(target(variant, plain, word, &BRANCH_BITS), Encoding::Other)
        }
        _ => plain.with_flow(Flow::Invalid),
    }
}

fn direct(links: bool) -> Flow {
    if links { Flow::Call } else { Flow::Jump }
}

/// Besides `ra`, the calling convention lets `t0` hold a return address, for the routines that save registers.
fn indirect(links: bool, register: u32) -> Flow {
    match register {
        _ if links => Flow::IndirectCall,
        1 | 5 => Flow::Return,
        _ => Flow::IndirectJump,
    }
}

fn compressed(variant: Variant, half: u32, plain: Instruction) -> Instruction {
    const EBREAK: u32 = 0x9002;
    const JUMP_BITS: [(u32, u32); 8] = [(12, 12), (8, 8), (10, 9), (6, 6), (7, 7), (2, 2), (11, 11), (5, 3)];
    const SHORT_BRANCH_BITS: [(u32, u32); 5] = [(12, 12), (6, 5), (2, 2), (11, 10), (4, 3)];
    let register = bits(half, 11, 7);
    match (half & 3, bits(half, 15, 13)) {
        _ if half == 0 || half == EBREAK => plain.with_flow(Flow::Trap),
        _ if variant.is_code_size_instruction(half) => plain.with_flow(code_size_flow(half)),
        // `qc.c.mret`, `qc.c.mnret` and `qc.c.mileaveret`
        _ if variant.has_xqci && matches!(half, 0x1912 | 0x1992 | 0x1a12) => plain.with_flow(Flow::Return),
        (1, 1) if variant.is_64 => plain,
        (1, function @ (1 | 5)) => {
            let jump = plain.with_flow(direct(function == 1));
            jump.with_operand(target(variant, plain, half, &JUMP_BITS), Encoding::RiscvShortJump)
        }
        (1, 6 | 7) => {
            let branch = plain.with_flow(Flow::Jump).conditional();
            branch.with_operand(target(variant, plain, half, &SHORT_BRANCH_BITS), Encoding::RiscvShortBranch)
        }
        (2, 4) if bits(half, 6, 2) == 0 && register != 0 => plain.with_flow(indirect(bit(half, 12), register)),
        _ => plain,
    }
}

fn code_size_flow(half: u32) -> Flow {
    match bits(half, 12, 8) {
        // `cm.popretz` and `cm.popret`
        0b11100 | 0b11110 => Flow::Return,
        // `cm.jt` and `cm.jalt` go through the table that a control register points to.
        0..=3 if bits(half, 9, 2) < 32 => Flow::IndirectJump,
        0..=3 => Flow::IndirectCall,
        _ => Flow::Next,
    }
}

fn full(variant: Variant, word: u32, plain: Instruction, previous_word: Option<u32>) -> Instruction {
    const T1: u32 = 6;
    const JAL_BITS: [(u32, u32); 4] = [(31, 31), (19, 12), (20, 20), (30, 21)];
    let links = bits(word, 11, 7) != 0;
    let base = bits(word, 19, 15);
    match (word & 0x7f, previous_word) {
        (JAL, _) => {
            // A far tail call goes through `t1`, and wild leaves that as the link register when it shortens one.
            let links = links && bits(word, 11, 7) != T1;
            plain.with_flow(direct(links)).with_operand(target(variant, plain, word, &JAL_BITS), Encoding::RiscvJal)
        }
        (opcode, _) if variant.is_branch(opcode, word) => {
            let branch = plain.with_flow(Flow::Jump).conditional();
            branch.with_operand(target(variant, plain, word, &BRANCH_BITS), Encoding::RiscvBranch)
        }
        (JALR, Some(upper)) if upper & 0x7f == AUIPC && bits(upper, 11, 7) == base => {
            let target = variant.wrap(plain.address.offset(upper_immediate(upper) + immediate(word) - 4));
            let operand = RelativeOperand { target, encoding: Encoding::RiscvHigh, offset: -4, size: 8 };
            Instruction { operand: Some(operand), ..plain.with_flow(direct(links)) }
        }
        (JALR, _) => plain.with_flow(indirect(links, base)),
        // `ebreak` and `unimp`
        _ if matches!(word, 0x0010_0073 | 0xc000_1073) => plain.with_flow(Flow::Trap),
        // `sret` and `mret`
        _ if matches!(word, 0x1020_0073 | 0x3020_0073) => plain.with_flow(Flow::Return),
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
