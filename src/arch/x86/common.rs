//! A short cut through x86-64 decoding. Compiled code is nearly all from a few dozen opcodes, and of those the tables
//! need only the length, the control flow and any PC-relative operand. Everything else is left to iced.
//!
//! An opcode and the byte after it select a form from one table. The usual forms share one path, since the mix of
//! instructions is too varied for branches to be predicted.

use std::hint::select_unpredictable;

use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Flow, Instruction, RelativeOperand};
use crate::elf::Address;

/// What an instruction is. Those up to `INDEXED` need a closer look, and those from `RELATIVE` on are not plain.
mod kind {
    pub const UNCOMMON: u8 = 0;
    /// `REX.W` lengthens its constant.
    pub const MOVE_CONSTANT: u8 = 1;
    /// Its SIB byte may call for a displacement.
    pub const INDEXED: u8 = 2;
    pub const PLAIN: u8 = 3;
    /// It has a 32-bit constant, which an operand-size prefix would shorten.
    pub const WITH_CONSTANT: u8 = 4;
    pub const RELATIVE: u8 = 5;
    pub const CALL: u8 = 6;
    pub const JUMP: u8 = 7;
    pub const BRANCH: u8 = 8;
    pub const RETURN: u8 = 9;
    pub const INDIRECT_CALL: u8 = 10;
    pub const INDIRECT_JUMP: u8 = 11;
    pub const CALL_THROUGH_SLOT: u8 = 12;
    pub const JUMP_THROUGH_SLOT: u8 = 13;
}

/// For each kind: its flow, and how many bytes from its opcode a PC-relative field starts (0 if it has none).
const MEANINGS: [(Flow, u8); 16] = {
    let mut meanings = [(Flow::Next, 0); 16];
    meanings[kind::RELATIVE as usize] = (Flow::Next, 2);
    meanings[kind::CALL as usize] = (Flow::Call, 1);
    meanings[kind::JUMP as usize] = (Flow::Jump, 1);
    meanings[kind::BRANCH as usize] = (Flow::Jump, 1);
    meanings[kind::RETURN as usize] = (Flow::Return, 0);
    meanings[kind::INDIRECT_CALL as usize] = (Flow::IndirectCall, 0);
    meanings[kind::INDIRECT_JUMP as usize] = (Flow::IndirectJump, 0);
    meanings[kind::CALL_THROUGH_SLOT as usize] = (Flow::IndirectCall, 2);
    meanings[kind::JUMP_THROUGH_SLOT as usize] = (Flow::IndirectJump, 2);
    meanings
};

/// The kind and the size of the constant, for an opcode with no ModRM byte. Those after the escape byte start at 0x100.
const fn without_operands(opcode: usize) -> Option<(u8, u8)> {
    Some(match opcode {
        0x50..=0x5f | 0x90 | 0x98 | 0x99 | 0xc9 => (kind::PLAIN, 0),
        0x00..0x40 if opcode & 7 == 4 => (kind::PLAIN, 1),
        0x00..0x40 if opcode & 7 == 5 => (kind::WITH_CONSTANT, 4),
        0x6a | 0xa8 | 0xb0..=0xb7 => (kind::PLAIN, 1),
        0x68 | 0xa9 => (kind::WITH_CONSTANT, 4),
        0xb8..=0xbf => (kind::MOVE_CONSTANT, 4),
        0x70..=0x7f => (kind::BRANCH, 1),
        0x180..=0x18f => (kind::BRANCH, 4),
        0xeb => (kind::JUMP, 1),
        0xe9 => (kind::JUMP, 4),
        0xe8 => (kind::CALL, 4),
        0xc3 => (kind::RETURN, 0),
        _ => return None,
    })
}

/// The same for an opcode with a ModRM byte, whose middle bits may extend it.
const fn with_operands(opcode: usize, modrm: u8) -> Option<(u8, u8)> {
    Some(match (opcode, modrm >> 3 & 7) {
        (0x00..0x40, _) if opcode & 7 < 4 => (kind::PLAIN, 0),
        (0x8d, _) if modrm < 0xc0 => (kind::PLAIN, 0),
        (0x63 | 0x84..=0x8b | 0xd0..=0xd3, _) | (0xf6 | 0xf7, 2..) | (0xff, 0 | 1 | 6) => (kind::PLAIN, 0),
        (0x6b | 0x80 | 0x83 | 0xc0 | 0xc1, _) | (0xc6 | 0xf6, 0) | (0x1ba, 4..) => (kind::PLAIN, 1),
        (0x69 | 0x81, _) | (0xc7 | 0xf7, 0) => (kind::WITH_CONSTANT, 4),
        (0xff, 2) => (kind::INDIRECT_CALL, 0),
        (0xff, 4) => (kind::INDIRECT_JUMP, 0),
        // Moves and logic on vectors, and `nop`.
        (0x110 | 0x111 | 0x11f | 0x128 | 0x129 | 0x157 | 0x16e | 0x16f | 0x17e | 0x17f | 0x1ef, _) => (kind::PLAIN, 0),
        // `cmov`, `set`, `bt`, `imul`, `movzx` and `movsx`.
        (0x140..=0x14f | 0x190..=0x19f | 0x1a3 | 0x1af | 0x1b6 | 0x1b7 | 0x1be | 0x1bf, _) => (kind::PLAIN, 0),
        _ => return None,
    })
}

/// The kind in the high four bits, and the length from the opcode on in the low four.
const fn form(opcode: usize, modrm: u8) -> u8 {
    if let Some((kind, constant)) = without_operands(opcode) {
        return kind << 4 | (1 + constant);
    }
    let Some((kind, constant)) = with_operands(opcode, modrm) else { return kind::UNCOMMON };
    let mode = modrm >> 6;
    let base = modrm & 7;
    let kind = match (kind, mode, base) {
        (kind::INDIRECT_CALL, 0, 5) => kind::CALL_THROUGH_SLOT,
        (kind::INDIRECT_JUMP, 0, 5) => kind::JUMP_THROUGH_SLOT,
        (_, 0, 5) => kind::RELATIVE,
        (kind::PLAIN | kind::WITH_CONSTANT, 0, 4) => kind::INDEXED,
        (_, 0, 4) => return kind::UNCOMMON,
        _ => kind,
    };
    let displacement = if mode == 0 && base == 5 { 4 } else { [0, 1, 4, 0][mode as usize] };
    kind << 4 | (2 + (mode != 3 && base == 4) as u8 + displacement + constant)
}

/// By opcode, and then by the byte that follows it.
static FORMS: [u8; 1 << 17] = {
    let mut forms = [0; 1 << 17];
    let mut index = 0;
    while index < forms.len() {
        forms[index] = form(index >> 8, index as u8);
        index += 1;
    }
    forms
};

/// A common instruction, as far as its form says. With narrower fields, the compiler packs them through memory.
#[derive(Clone, Copy)]
pub(super) struct Common {
    kind: usize,
    /// How many bytes come before the opcode.
    prefixes: usize,
    pub size: usize,
}

impl Common {
    /// The instruction that starts with these bytes, if it is a common one.
    #[inline(always)]
    pub fn at(window: &[u8; 8]) -> Option<Common> {
        let common = Common::by_form(u64::from_be_bytes(*window));
        if common.kind > usize::from(kind::INDEXED) { Some(common) } else { common.looked_at_closer(window) }
    }

    /// `bytes` are big-endian.
    #[inline(always)]
    fn by_form(bytes: u64) -> Common {
        let has_rex = bytes >> 60 == 4;
        let rest = select_unpredictable(has_rex, bytes << 8, bytes);
        let is_escaped = rest >> 56 == 0x0f;
        let form = FORMS[select_unpredictable(is_escaped, rest >> 40 & 0x1_ffff, rest >> 48) as usize];
        let prefixes = usize::from(has_rex) + usize::from(is_escaped);
        Common { kind: usize::from(form >> 4), prefixes, size: prefixes + usize::from(form & 0xf) }
    }

    #[inline(always)]
    fn looked_at_closer(self, window: &[u8; 8]) -> Option<Common> {
        const OPERAND_SIZE: u8 = 0x66;
        match self.kind as u8 {
            kind::MOVE_CONSTANT => Some(self.longer_if(window[0] & 0xf8 == 0x48)),
            kind::INDEXED => Some(self.longer_if(window[self.prefixes + 2] & 7 == 5)),
            _ if window[0] == OPERAND_SIZE => {
                let rest = Common::by_form(u64::from_be_bytes(*window) << 8);
                (rest.kind == usize::from(kind::PLAIN)).then_some(Common { size: rest.size + 1, ..rest })
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn longer_if(self, has_four_more_bytes: bool) -> Common {
        Common { size: self.size + 4 * usize::from(has_four_more_bytes), ..self }
    }

    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.kind < usize::from(kind::RELATIVE)
    }

    #[inline(always)]
    pub fn instruction(self, window: &[u8; 8], address: Address) -> Instruction {
        let (flow, from_opcode) = MEANINGS[self.kind];
        let offset = self.prefixes + usize::from(from_opcode);
        let field = u64::from_le_bytes(*window) >> (8 * offset);
        let is_short = self.size == offset + 1;
        let (distance, encoding, size) =
            select_unpredictable(is_short, (field as i8 as i32, Encoding::Rel8, 1), (field as i32, Encoding::Rel32, 4));
        let target = (address + self.size as u64).offset(distance.into());
        Instruction {
            flow,
            conditional: self.kind == usize::from(kind::BRANCH),
            operand: (from_opcode != 0).then_some(RelativeOperand { target, encoding, offset: offset as i8, size }),
            ..Instruction::plain(address, self.size as u8)
        }
    }
}
