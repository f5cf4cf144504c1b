//! 32-bit ARM: relocations, and the A32 instruction set. Thumb's encodings are in `thumb.rs`.

use object::elf::{self, RelocationType};

use super::instruction::decode_words;
use super::text::{self, Printer, Syntax};
use super::{
    Arch, Code, Decoder, Effect, Encoding, Flow, Instruction, Operand, Register, RelocClass, Rewrite, Role, Source,
    TableAt, TableShape, bits, half_at, sign_extend, thumb, word_at,
};
use crate::elf::{Address, Image};

pub struct Arm;

pub(super) const PC: u32 = 15;
pub(super) const LR: u32 = 14;
pub(super) const SP: u32 = 13;

/// The names that replaced those in `object`.
pub fn current_name(kind: RelocationType) -> Option<&'static str> {
    match kind {
        elf::R_ARM_THM_PC22 => Some("R_ARM_THM_CALL"),
        elf::R_ARM_GOTOFF => Some("R_ARM_GOTOFF32"),
        elf::R_ARM_GOTPC => Some("R_ARM_BASE_PREL"),
        elf::R_ARM_GOT32 => Some("R_ARM_GOT_BREL"),
        elf::R_ARM_THM_PC11 => Some("R_ARM_THM_JUMP11"),
        elf::R_ARM_THM_PC9 => Some("R_ARM_THM_JUMP8"),
        _ => None,
    }
}

fn applies_to_thumb(kind: RelocationType) -> bool {
    matches!(kind.0, 10 | 11 | 30 | 47..=54 | 93 | 102 | 103)
}

/// The 16-bit constant of `movw` or `movt`, for the relocations that apply to one.
fn move_constant(kind: RelocationType, field: &[u8]) -> Option<u32> {
    let word = word_at(field, 0)?;
    match kind.0 {
        43..=46 => Some(bits(word, 19, 16) << 12 | bits(word, 11, 0)),
        47..=50 => {
            Some(bits(word, 3, 0) << 12 | bits(word, 10, 10) << 11 | bits(word, 30, 28) << 8 | bits(word, 23, 16))
        }
        _ => None,
    }
}

impl Arm {
    /// Symbol plus addend, for a branch at `place`.
    fn branch_value(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<Address> {
        let code = Code { bytes: field, address: place, thumb: applies_to_thumb(kind) };
        Some((self as &dyn Decoder).first(code.take(4))?.target()?.offset(-self.pc_bias(kind, 0)))
    }
}

impl Arch for Arm {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        use {RelocClass as Class, Role::*};
        match kind {
            elf::R_ARM_NONE | elf::R_ARM_GNU_VTENTRY | elf::R_ARM_GNU_VTINHERIT => Class::absolute(Hint, 0),
            elf::R_ARM_V4BX => Class::absolute(Hint, 4),
            elf::R_ARM_ABS32 | elf::R_ARM_TARGET1 => Class::absolute(Word, 4),
            elf::R_ARM_REL32 => Class::relative(Word, 4),
            elf::R_ARM_ABS16 => Class::absolute(Other, 2),
            elf::R_ARM_ABS8 => Class::absolute(Other, 1),
            elf::R_ARM_PC24 | elf::R_ARM_PLT32 | elf::R_ARM_CALL | elf::R_ARM_JUMP24 => Class::relative(Branch, 4),
            elf::R_ARM_THM_PC22 | elf::R_ARM_THM_JUMP24 | elf::R_ARM_THM_JUMP19 => Class::relative(Branch, 4),
            elf::R_ARM_THM_PC11 | elf::R_ARM_THM_PC9 | elf::R_ARM_THM_JUMP6 => Class::relative(Branch, 2),
            elf::R_ARM_MOVW_ABS_NC | elf::R_ARM_THM_MOVW_ABS_NC => Class::absolute(Low, 4),
            elf::R_ARM_MOVT_ABS | elf::R_ARM_THM_MOVT_ABS => Class::absolute(High, 4),
            elf::R_ARM_GOTOFF => Class::absolute(FromGot, 4),
            elf::R_ARM_GOT32 => Class::absolute(FromGot, 4).got(),
            elf::R_ARM_GOT_PREL | elf::R_ARM_TARGET2 => Class::relative(Other, 4).got(),
            elf::R_ARM_THM_PC8 => Class::relative(Other, 2),
            RelocationType(4 | 25 | 42 | 45 | 46 | 49 | 50 | 53 | 54 | 57..=69) => Class::relative(Other, 4),
            RelocationType(17..=19 | 90..=93 | 104..=111 | 129 | 130) => Class::absolute(ThreadLocal, 4),
            RelocationType(132..=135) => Class::absolute(Other, 2),
            _ => Class::absolute(Other, 4),
        }
    }

    fn operand(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<Operand> {
        match self.classify(kind).role {
            Role::Branch => self.branch_value(kind, field, place).map(Operand::Whole),
            Role::High => Some(Operand::High(Address(u64::from(move_constant(kind, field)?) << 16))),
            Role::Low => Some(Operand::Low(move_constant(kind, field)?.into())),
            _ => None,
        }
    }

    fn instruction_addend(&self, kind: RelocationType, field: &[u8]) -> Option<i64> {
        const FAR_FROM_THE_ENDS: Address = Address(1 << 30);
        if self.classify(kind).role == Role::Branch {
            return Some(self.branch_value(kind, field, FAR_FROM_THE_ENDS)?.since(FAR_FROM_THE_ENDS) as i64);
        }
        move_constant(kind, field).map(|constant| sign_extend(constant.into(), 16))
    }

    fn pc_bias(&self, kind: RelocationType, _to_end: u64) -> i64 {
        match self.classify(kind).role {
            Role::Branch if applies_to_thumb(kind) => 4,
            Role::Branch => 8,
            _ => 0,
        }
    }

    /// A call to an absent weak function becomes a no-op.
    fn was_relaxed(&self, kind: RelocationType, section: Rewrite, at: usize) -> bool {
        let field = section.output.get(at..).unwrap_or_default();
        self.classify(kind).role == Role::Branch
            && self.branch_value(kind, field, section.address + at as u64).is_none()
    }

    /// The Cortex-A8 fix redirects a Thumb branch that straddles two pages.
    fn excuse(&self, section: Rewrite, at: usize, _image: &Image) -> Option<usize> {
        let start =
            at.checked_sub(((section.address + at as u64).0 + 2) as usize & 0xfff).filter(|start| at - start < 4)?;
        let branches =
            |bytes: &[u8]| self.branch_value(elf::R_ARM_THM_JUMP24, &bytes[start..], section.address).is_some();
        (branches(section.input) && branches(section.output)).then_some(start + 4)
    }

    fn mode_bit(&self) -> u64 {
        1
    }

    fn pointer_relocation(&self, _size: u8) -> Option<RelocationType> {
        Some(elf::R_ARM_ABS32)
    }

    fn is_relative(&self, kind: RelocationType) -> bool {
        kind == elf::R_ARM_RELATIVE
    }

    fn has_thunks(&self) -> bool {
        true
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(self)
    }
}

/// The constant of a data-processing instruction.
fn rotated(word: u32) -> i64 {
    bits(word, 7, 0).rotate_right(2 * bits(word, 11, 8)).into()
}

fn signed_offset(word: u32, magnitude: u32) -> i64 {
    if bits(word, 23, 23) == 1 { magnitude.into() } else { -i64::from(magnitude) }
}

fn decode(word: u32, address: Address) -> Instruction {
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

fn effect(word: u32) -> Effect {
    let [base, result, other] = [16, 12, 0].map(|low| bits(word, low + 3, low) as Register);
    let load_bit = bits(word, 20, 20) == 1;
    let memory = |loads: bool, writes: u32| Effect { loads, stores: !loads, base: Some(base), writes, source: None };
    let single = |loads: bool| memory(loads, u32::from(loads) << result);
    let writing = |source| Effect { writes: 1 << result, source, ..Effect::default() };
    match bits(word, 27, 25) {
        _ if word >> 24 == 0xf4 && !load_bit => memory(bits(word, 21, 21) == 1, 0),
        _ if word >> 28 == 0xf => Effect::default(),
        _ if word & 0x0fff_ffd0 == 0x012f_ff10 => {
            Effect { source: Some(Source::Register(other, 0)), ..Effect::default() }
        }
        0b010 if word & 0x0170_0000 == 0x0110_0000 => {
            Effect { source: Some(Source::Memory(base, signed_offset(word, bits(word, 11, 0)))), ..single(true) }
        }
        0b011 if bits(word, 4, 4) == 1 => writing(None),
        0b010 | 0b011 => single(load_bit),
        0b100 => memory(load_bit, if load_bit { word & 0xffff } else { 0 }),
        0b110 if bits(word, 24, 21) != 0b0010 => memory(load_bit, 0),
        0b000 if word & 0x90 == 0x90 && bits(word, 6, 5) != 0 => single(load_bit || bits(word, 6, 5) == 0b10),
        0b000 if word & 0x0180_00f0 == 0x0180_0090 => single(load_bit),
        0b000 if word & 0x0fef_0ff0 == 0x01a0_0000 => writing(Some(Source::Register(other, 0))),
        0b001 if bits(word, 24, 21) == 0b0100 => writing(Some(Source::Register(base, rotated(word)))),
        0b000 | 0b001 if !(bits(word, 24, 23) == 0b10 && load_bit) => writing(None),
        _ => Effect::default(),
    }
}

/// The register to which the instruction adds the PC, or which it uses as an offset from the PC.
fn adds_pc_to(code: Code) -> Option<Register> {
    if code.thumb {
        return thumb::adds_pc_to(half_at(code.bytes, 0)?);
    }
    let word = word_at(code.bytes, 0)?;
    matches!(word & 0x0fff_0ff0, 0x008f_0000 | 0x079f_0000).then_some(word as Register & 0xf)
}

impl Decoder for Arm {
    fn unit(&self) -> u8 {
        2
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        if code.thumb {
            return thumb::decode(code, instructions);
        }
        decode_words(code, decode, instructions);
    }

    fn effect(&self, code: Code) -> Effect {
        if code.thumb { thumb::effect(code.bytes) } else { word_at(code.bytes, 0).map(effect) }.unwrap_or_default()
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        match (word_at(bytes, 0), half_at(bytes, 0)) {
            (Some(0xe320_f000 | 0xe1a0_0000 | 0x8000_f3af), _) => 4,
            (Some(0 | 0xd4d4_d4d4), _) => 2,
            // Half of an A32 instruction may look like Thumb's padding.
            (Some(word), _) if bytes.len().is_multiple_of(4) && word >> 28 == 0xe && word & 0xffff == 0 => 0,
            (_, Some(0 | 0xbf00 | 0x46c0 | 0xd4d4 | 0xdeff)) => 2,
            _ => usize::from(bytes == [0]),
        }
    }

    fn stack_pointer(&self) -> Register {
        SP as Register
    }

    fn frame_pointer(&self, thumb: bool) -> Register {
        if thumb { 7 } else { 11 }
    }

    fn register(&self, name: &str) -> Option<Register> {
        let named = ["sl", "fp", "ip", "sp", "lr"].iter().position(|known| *known == name);
        named.map(|index| 10 + index as Register).or_else(|| name.strip_prefix('r')?.parse().ok())
    }

    fn table_shape(&self, code: Code, run: &[Instruction]) -> Option<TableShape> {
        let jump = run.last()?;
        let inline = |table, entry_size, shift, base| {
            Some(TableShape {
                at: TableAt::Inline(table),
                entry_size,
                signed: entry_size == 4,
                shift,
                base,
                count: None,
            })
        };
        match word_at(code.of(jump).bytes, 0) {
            // `tbb` and `tbh`
            Some(word) if jump.thumb && word & 0xffe0_ffff == 0xf000_e8df => {
                inline(jump.end(), 1 << bits(word, 20, 20), 1, Some(jump.end()))
            }
            // `ldr pc, [base, index, lsl #2]` reads addresses; anything else adds an entry to the table's address.
            word => {
                let is_absolute = word.is_some() && self.effect(code.of(jump)).loads;
                let table = Address((jump.end() + 3).0 & !3) + if jump.conditional && !jump.thumb { 4 } else { 0 };
                inline(table, 4, 0, Some(if is_absolute { Address(0) } else { table }))
            }
        }
    }

    fn plt_slot(&self, code: Code, _got: Address) -> Option<Address> {
        let words = [0, 4, 8, 12].map(|at| word_at(code.bytes, at).unwrap_or(0));
        let slot = match words {
            [first, second, load, _] if first >> 12 == 0xe_28fc && load >> 12 == 0xe_5bcf => {
                code.address.offset(8 + rotated(first) + rotated(second) + i64::from(load & 0xfff))
            }
            [0xe59f_c004, 0xe08c_c00f, 0xe59c_f000, distance] => code.address.offset(12 + i64::from(distance as i32)),
            _ => return None,
        };
        Some(slot)
    }

    fn literal_anchors(&self, code: Code, run: &[Instruction]) -> Vec<(Address, Address)> {
        let (mut loaded_from, mut anchors) = ([None; 16], Vec::new());
        for instruction in run {
            let bytes = code.of(instruction);
            if let Some(literal) = adds_pc_to(bytes).and_then(|register| loaded_from[usize::from(register)].take()) {
                anchors.push((literal, instruction.address + if instruction.thumb { 4 } else { 8 }));
            } else if let Some(reference) = instruction.reference.filter(|_| instruction.flow == Flow::Next) {
                let written = self.effect(bytes).writes.trailing_zeros() as usize;
                loaded_from.get_mut(written).map(|slot| slot.replace(reference.target));
            }
        }
        anchors.sort_unstable();
        anchors
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(text::ArmPrinter::new())
    }
}
