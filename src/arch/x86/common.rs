//! A short cut through x86-64 decoding. Compiled code is nearly all from a few dozen opcodes, and of those the tables
//! need only the length, the control flow and any PC-relative operand. Everything else is left to iced.
//!
//! An opcode and the byte after it select a form from one table. The usual forms share one path, since the mix of
//! instructions is too varied for branches to be predicted.

use std::hint::select_unpredictable;

use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Flow, Instruction, RelativeOperand};
use crate::format::Address;

/// No common instruction is longer than this many bytes.
const WINDOW: usize = 16;
/// The first byte of a two-byte opcode.
const ESCAPE: u8 = 0x0f;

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
    pub const SHORT_JUMP: u8 = 8;
    pub const BRANCH: u8 = 9;
    pub const SHORT_BRANCH: u8 = 10;
    pub const RETURN: u8 = 11;
    pub const INDIRECT_CALL: u8 = 12;
    pub const INDIRECT_JUMP: u8 = 13;
    pub const CALL_THROUGH_SLOT: u8 = 14;
    pub const JUMP_THROUGH_SLOT: u8 = 15;
}

/// What the instructions of one kind have in common.
#[derive(Clone, Copy)]
struct KindTraits {
    flow: Flow,
    conditional: bool,
    /// How many bytes from the opcode a PC-relative field starts, if there is one.
    field: Option<u8>,
    field_size: u8,
    encoding: Encoding,
}

const fn traits_of(kind: u8) -> KindTraits {
    let (flow, field) = match kind {
        kind::RELATIVE => (Flow::Next, Some(2)),
        kind::CALL => (Flow::Call, Some(1)),
        kind::JUMP | kind::SHORT_JUMP | kind::BRANCH | kind::SHORT_BRANCH => (Flow::Jump, Some(1)),
        kind::RETURN => (Flow::Return, None),
        kind::INDIRECT_CALL => (Flow::IndirectCall, None),
        kind::INDIRECT_JUMP => (Flow::IndirectJump, None),
        kind::CALL_THROUGH_SLOT => (Flow::IndirectCall, Some(2)),
        kind::JUMP_THROUGH_SLOT => (Flow::IndirectJump, Some(2)),
        _ => (Flow::Next, None),
    };
    let is_short = matches!(kind, kind::SHORT_JUMP | kind::SHORT_BRANCH);
    let (field_size, encoding) = if is_short { (1, Encoding::Rel8) } else { (4, Encoding::Rel32) };
    KindTraits { flow, conditional: matches!(kind, kind::BRANCH | kind::SHORT_BRANCH), field, field_size, encoding }
}

/// By kind.
const TRAITS: [KindTraits; 16] = {
    let mut traits = [traits_of(0); 16];
    let mut kind = 0;
    while kind < traits.len() {
        traits[kind] = traits_of(kind as u8);
        kind += 1;
    }
    traits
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
        0x70..=0x7f => (kind::SHORT_BRANCH, 1),
        0x180..=0x18f => (kind::BRANCH, 4),
        0xeb => (kind::SHORT_JUMP, 1),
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

/// The kind in the high four bits, and the length after any REX prefix in the low four.
const fn form(opcode: usize, modrm: u8) -> u8 {
    let opcode_size = if opcode < 0x100 { 1 } else { 2 };
    if let Some((kind, constant)) = without_operands(opcode) {
        return kind << 4 | (opcode_size + constant);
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
    kind << 4 | (opcode_size + 1 + (mode != 3 && base == 4) as u8 + displacement + constant)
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

/// A common instruction, packed as its [`form`] is, but with a length that counts every prefix.
#[derive(Clone, Copy)]
struct Common(usize);

impl Common {
    /// The instruction that starts with these bytes, if it is a common one.
    #[inline(always)]
    fn at(window: &[u8; WINDOW]) -> Option<Common> {
        let common = Common::by_form(window);
        if common.kind() > kind::INDEXED { Some(common) } else { common.looked_at_closer(window) }
    }

    /// `bytes` are at least four.
    #[inline(always)]
    fn by_form(bytes: &[u8]) -> Common {
        let word = u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        // Nothing can be decoded until this instruction's length is known, so the index into the table is worked out
        // with and without a REX prefix at once. The escape byte's lowest bit stays in it, as the opcode's 0x100.
        let without_rex = select_unpredictable(bytes[0] == ESCAPE, word >> 8 & 0x1_ffff, word >> 16);
        let with_rex = select_unpredictable(bytes[1] == ESCAPE, word & 0x1_ffff, word >> 8 & 0xffff);
        let has_rex = is_rex(bytes[0]);
        let form = FORMS[select_unpredictable(has_rex, with_rex, without_rex) as usize];
        Common(usize::from(form) + usize::from(has_rex))
    }

    #[inline(always)]
    fn looked_at_closer(self, window: &[u8; WINDOW]) -> Option<Common> {
        match self.kind() {
            kind::MOVE_CONSTANT => Some(self.longer_if(is_wide(window[0]))),
            kind::INDEXED => Some(self.with_displacement(window)),
            _ => Common::after_prefix(window),
        }
    }

    /// Of the instructions with a prefix other than REX, only plain ones are common.
    #[inline(never)]
    fn after_prefix(window: &[u8; WINDOW]) -> Option<Common> {
        const FS: u8 = 0x64;
        const GS: u8 = 0x65;
        const OPERAND_SIZE: u8 = 0x66;
        let [prefix, bytes @ ..] = window;
        let rest = Common::by_form(bytes);
        let size = match (*prefix, rest.kind()) {
            (FS | GS, kind::INDEXED) => 1 + rest.with_displacement(bytes).size(),
            (FS | GS | OPERAND_SIZE, kind::PLAIN) => 1 + rest.size(),
            (OPERAND_SIZE, kind::WITH_CONSTANT) if !is_wide(bytes[0]) => 1 + rest.size() - 2,
            _ => usual_filler(window)?,
        };
        Some(Common(usize::from(kind::PLAIN) << 4 | size))
    }

    /// A SIB byte that names no base has a displacement after it.
    #[inline(always)]
    fn with_displacement(self, bytes: &[u8]) -> Common {
        self.longer_if(bytes[opcode_offset(bytes) + 2] & 7 == 5)
    }

    #[inline(always)]
    fn longer_if(self, has_four_more_bytes: bool) -> Common {
        Common(self.0 + 4 * usize::from(has_four_more_bytes))
    }

    #[inline(always)]
    fn kind(self) -> u8 {
        self.0 as u8 >> 4
    }

    #[inline(always)]
    fn is_plain(self) -> bool {
        self.0 < usize::from(kind::RELATIVE) << 4
    }

    #[inline(always)]
    fn size(self) -> usize {
        self.0 & 0xf
    }

    #[inline(always)]
    fn instruction(self, window: &[u8; WINDOW], address: Address) -> Instruction {
        let KindTraits { flow, conditional, field, field_size, encoding } = TRAITS[usize::from(self.kind())];
        let offset = opcode_offset(window) + usize::from(field.unwrap_or(0));
        let word = i32::from_le_bytes([window[offset], window[offset + 1], window[offset + 2], window[offset + 3]]);
        let distance = select_unpredictable(field_size == 1, (word as i8).into(), word);
        let target = (address + self.size() as u64).offset(distance.into());
        let operand = RelativeOperand { target, encoding, offset: offset as i8, size: field_size };
        Instruction {
            flow,
            conditional,
            operand: field.map(|_| operand),
            ..Instruction::plain(address, self.size() as u8)
        }
    }
}

fn is_rex(byte: u8) -> bool {
    byte & 0xf0 == 0x40
}

/// Whether the byte is a REX prefix with the `W` bit.
fn is_wide(byte: u8) -> bool {
    byte & 0xf8 == 0x48
}

/// How many bytes come before the opcode: a REX prefix, and the escape byte.
#[inline(always)]
fn opcode_offset(bytes: &[u8]) -> usize {
    let rex = usize::from(is_rex(bytes[0]));
    rex + usize::from(bytes[rex] == ESCAPE)
}

/// The instruction at the start of `code`, if it is a common one.
#[inline(always)]
pub(super) fn first(code: Code) -> Option<Instruction> {
    let mut padded = [0; WINDOW];
    let window = code.bytes.first_chunk().unwrap_or_else(|| {
        padded[..code.bytes.len()].copy_from_slice(code.bytes);
        &padded
    });
    let common = Common::at(window).filter(|common| common.size() <= code.bytes.len())?;
    Some(common.instruction(window, code.address))
}

/// Notes the size of each instruction from `at` on, and appends those that are not plain. Returns where the first starts
/// that is not common, or else the end.
pub(super) fn sketch(code: Code, at: usize, sizes: &mut [u8], notable: &mut Vec<Instruction>) -> usize {
    let at = sketch_whole_windows(code, at, sizes, notable);
    let rest = code.from(code.address + at as u64);
    if rest.bytes.len() >= WINDOW {
        return at;
    }
    // The zeros after the last bytes give each of those a whole window too.
    let mut padded = [0; 2 * WINDOW];
    padded[..rest.bytes.len()].copy_from_slice(rest.bytes);
    let mut done = 0;
    while let Some(window) = padded[done..].first_chunk()
        && let Some(common) = Common::at(window)
        && done + common.size() <= rest.bytes.len()
    {
        sizes[at + done] = common.size() as u8;
        if !common.is_plain() {
            notable.push(common.instruction(window, rest.address + done as u64));
        }
        done += common.size();
    }
    at + done
}

/// Whether an instruction is plain cannot be predicted, so a batch of the others is first picked out with no branch, and
/// then decoded.
#[inline(never)]
fn sketch_whole_windows(code: Code, mut at: usize, sizes: &mut [u8], notable: &mut Vec<Instruction>) -> usize {
    const BATCH: usize = 32;
    let sizes = &mut sizes[..code.bytes.len()];
    let window_count = code.bytes.len().saturating_sub(WINDOW - 1);
    let mut picked = [(0, Common(0)); BATCH];
    loop {
        let mut count = 0;
        while count < BATCH
            && at < window_count
            && let Some(window) = code.bytes[at..].first_chunk()
            && let Some(common) = Common::at(window)
        {
            sizes[at] = common.size() as u8;
            picked[count] = (at, common);
            count += usize::from(!common.is_plain());
            at += common.size();
        }
        notable.extend(picked[..count].iter().map(|&(start, common)| {
            let window = code.bytes[start..].first_chunk().expect("it had a whole window when it was picked");
            common.instruction(window, code.address + start as u64)
        }));
        if count < BATCH {
            return at;
        }
    }
}

/// The length of the `nopl` or `nopw` with no displacement at the start of `bytes`, as assemblers write them.
pub(super) fn usual_filler(bytes: &[u8]) -> Option<usize> {
    let prefixes = bytes.iter().take(7).take_while(|byte| matches!(byte, 0x66 | 0x2e)).count();
    let length = match bytes[prefixes..] {
        [0x0f, 0x1f, 0x00, ..] => 3,
        [0x0f, 0x1f, 0x40, 0, ..] => 4,
        [0x0f, 0x1f, 0x44, 0, 0, ..] => 5,
        [0x0f, 0x1f, 0x80, 0, 0, 0, 0, ..] => 7,
        [0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0, ..] => 8,
        _ => return None,
    };
    Some(prefixes + length)
}
