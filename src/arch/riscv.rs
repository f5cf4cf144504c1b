//! RISC-V. Its linkers delete bytes, and its assemblers leave even local branches to them.

use object::elf::{self, RelocationType};

use super::text::{self, Printer, Syntax};
use super::{
    Arch, Code, Decoder, Effect, Encoding, Flow, Instruction, Operand, Reference, Register, RelocClass, Rewrite, Role,
    Shrinker, Shrinking, Source, bits, half_at, sign_extend, word_at,
};
use crate::elf::{Address, Reloc};

#[derive(Clone, Copy)]
pub struct Riscv {
    is_64: bool,
}

pub static RV64: Riscv = Riscv { is_64: true };
pub static RV32: Riscv = Riscv { is_64: false };

const LUI: u32 = 0x37;
const AUIPC: u32 = 0x17;
const JAL: u32 = 0x6f;
const JALR: u32 = 0x67;

impl Arch for Riscv {
    fn classify(&self, kind: RelocationType) -> RelocClass {
        use {RelocClass as Class, Role::*};
        match kind {
            elf::R_RISCV_NONE | elf::R_RISCV_RELAX | elf::R_RISCV_ALIGN => Class::absolute(Hint, 0),
            elf::R_RISCV_32 => Class::absolute(Word, 4),
            elf::R_RISCV_64 => Class::absolute(Word, 8),
            elf::R_RISCV_32_PCREL | elf::R_RISCV_PLT32 => Class::relative(Word, 4),
            elf::R_RISCV_BRANCH | elf::R_RISCV_JAL => Class::relative(Branch, 4),
            elf::R_RISCV_RVC_BRANCH | elf::R_RISCV_RVC_JUMP => Class::relative(Branch, 2),
            elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT => Class::relative(Branch, 8),
            elf::R_RISCV_GOT_HI20 => Class::relative(High, 4).got(),
            elf::R_RISCV_PCREL_HI20 => Class::relative(High, 4),
            elf::R_RISCV_PCREL_LO12_I | elf::R_RISCV_PCREL_LO12_S => Class::relative(LowOfLabel, 4),
            elf::R_RISCV_HI20 => Class::absolute(High, 4),
            elf::R_RISCV_LO12_I | elf::R_RISCV_LO12_S => Class::absolute(Low, 4),
            elf::R_RISCV_TLS_GOT_HI20 | elf::R_RISCV_TLS_GD_HI20 => Class::relative(ThreadLocal, 4),
            RelocationType(29..=32 | 62..=65) => Class::absolute(ThreadLocal, 4),
            RelocationType(code @ 33..=36) => Class::absolute(Minuend, 1 << (code - 33)),
            RelocationType(code @ 37..=40) => Class::absolute(Subtrahend, 1 << (code - 37)),
            elf::R_RISCV_SET6 | elf::R_RISCV_SET8 | elf::R_RISCV_SET_ULEB128 => Class::absolute(Minuend, 1),
            elf::R_RISCV_SUB6 | elf::R_RISCV_SUB_ULEB128 => Class::absolute(Subtrahend, 1),
            elf::R_RISCV_SET16 => Class::absolute(Minuend, 2),
            elf::R_RISCV_SET32 => Class::absolute(Minuend, 4),
            elf::R_RISCV_RVC_LUI => Class::absolute(Other, 2),
            _ => Class::absolute(Other, 4),
        }
    }

    fn operand(&self, kind: RelocationType, field: &[u8], place: Address) -> Option<Operand> {
        let role = self.classify(kind).role;
        if role == Role::Branch {
            let run = (self as &dyn Decoder).instructions(Code { bytes: field, address: place, thumb: false }.take(8));
            let branch =
                if word_at(field, 0).is_some_and(|word| word & 0x7f == AUIPC) { run.get(1) } else { run.first() };
            return branch?.target().map(Operand::Whole);
        }
        let word = word_at(field, 0)?;
        let upper = i64::from((word & !0xfff) as i32);
        match (role, word & 0x7f) {
            (Role::High, AUIPC) => Some(Operand::High(self.wrap(place.offset(upper)))),
            (Role::High, LUI) => Some(Operand::High(self.wrap(Address(upper as u64)))),
            // Relative to `zero` or `gp`, the high half is gone.
            (Role::Low | Role::LowOfLabel, _) if word & 3 == 3 && !matches!(bits(word, 19, 15), 0 | 3) => {
                Some(Operand::Low(immediate(word)))
            }
            _ => None,
        }
    }

    fn was_relaxed(&self, kind: RelocationType, section: Rewrite, at: usize) -> bool {
        let unchanged = match self.classify(kind).role {
            Role::Low | Role::LowOfLabel | Role::ThreadLocal
                if section.input.get(at).is_some_and(|low| low & 0x1f != 0x17) =>
            {
                0xf_807f
            }
            Role::High | Role::ThreadLocal | Role::Branch if self.classify(kind).size > 2 => 0x7f,
            _ => 0,
        };
        word_at(section.input, at).map(|word| word & unchanged)
            != word_at(section.output, at).map(|word| word & unchanged)
            && unchanged != 0
    }

    fn pairs_by_label(&self) -> bool {
        true
    }

    fn shrinking(&self) -> Shrinking {
        Shrinking::Guided(&RV64)
    }

    fn pointer_relocation(&self, size: u8) -> Option<RelocationType> {
        Some(if size == 8 { elf::R_RISCV_64 } else { elf::R_RISCV_32 })
    }

    fn is_relative(&self, kind: RelocationType) -> bool {
        kind == elf::R_RISCV_RELATIVE
    }

    fn decoder(&self) -> Option<&dyn Decoder> {
        Some(self)
    }
}

impl Shrinker for Riscv {
    fn piece(&self, relocs: &[Reloc]) -> Option<u64> {
        let first = relocs.first()?;
        let may_relax =
            relocs.get(1).is_some_and(|next| next.kind == elf::R_RISCV_RELAX && next.offset == first.offset);
        match first.kind {
            elf::R_RISCV_ALIGN => u64::try_from(first.addend?).ok(),
            RelocationType(62..=65) => Some(4),
            elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT if may_relax => Some(8),
            elf::R_RISCV_HI20 | elf::R_RISCV_PCREL_HI20 | elf::R_RISCV_GOT_HI20 | elf::R_RISCV_JAL if may_relax => {
                Some(4)
            }
            elf::R_RISCV_TPREL_HI20 | elf::R_RISCV_TPREL_ADD if may_relax => Some(4),
            _ => None,
        }
    }

    fn lengths(&self, reloc: &Reloc, piece: Rewrite) -> [Option<u64>; 3] {
        let (before, after) = (word_at(piece.input, 0).unwrap_or(0), word_at(piece.output, 0));
        let half = half_at(piece.output, 0);
        let is_short_jump = half.is_some_and(|half| half & 0x6003 == 0x2001);
        let long = |fits: &dyn Fn(u32) -> bool| after.filter(|word| fits(*word)).map(|_| 4);
        match reloc.kind {
            elf::R_RISCV_ALIGN => {
                let boundary = (piece.input.len() as u64 + 1).next_power_of_two();
                let length = piece.address.0.wrapping_neg() % boundary;
                let padding = piece.output.get(..length as usize).filter(|_| length <= piece.input.len() as u64);
                let is_padding = |bytes: &&[u8]| (self as &dyn Decoder).padding_run(bytes) == bytes.len();
                [padding.filter(is_padding).map(|_| length), None, None]
            }
            elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT | elf::R_RISCV_JAL => [
                is_short_jump.then_some(2),
                long(&|word| matches!(word & 0x7f, JAL | JALR)),
                long(&|word| matches!(word & 0x7f, AUIPC | LUI) && piece.input.len() == 8).map(|_| 8),
            ],
            elf::R_RISCV_TPREL_ADD => [Some(0), long(&|word| word == before), None],
            RelocationType(62..=65) => [Some(0), long(&|word| word & 3 == 3), None],
            // `lui` or `auipc`: deleted, kept, or turned into `c.lui` or `c.li`.
            _ => [
                Some(0),
                long(&|word| (word ^ before) & 0xfdf == 0),
                half.filter(|half| half & 0xc003 == 0x4001 && (half ^ before) & 0xf80 == 0).map(|_| 2),
            ],
        }
    }
}

/// The 12-bit constant of a load, store or arithmetic instruction.
fn immediate(word: u32) -> i64 {
    let is_store = matches!(word & 0x7f, 0x23 | 0x27);
    sign_extend(if is_store { bits(word, 31, 25) << 5 | bits(word, 11, 7) } else { word >> 20 }.into(), 12)
}

/// Joins scattered bit ranges, most significant first.
fn gather(word: u32, ranges: &[(u32, u32)]) -> (u64, u32) {
    let join = |(value, width): (u64, u32), &(high, low): &(u32, u32)| {
        (value << (high - low + 1) | u64::from(bits(word, high, low)), width + high - low + 1)
    };
    ranges.iter().fold((0, 0), join)
}

impl Riscv {
    fn wrap(&self, address: Address) -> Address {
        if self.is_64 { address } else { Address(address.0 & 0xffff_ffff) }
    }

    /// `upper` is the word before this one, if that is an `auipc`.
    fn decode_one(&self, word: u32, plain: Instruction, upper: Option<u32>) -> Instruction {
        let away = |ranges: &[(u32, u32)]| {
            let (value, width) = gather(word, ranges);
            self.wrap(plain.address.offset(sign_extend(value, width) << 1))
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
                (1, 1) if !self.is_64 => direct(true).referring(away(&jump), Encoding::RiscvShortJump),
                (1, 6 | 7) => {
                    let target = away(&[(12, 12), (6, 5), (2, 2), (11, 10), (4, 3)]);
                    direct(false).conditional().referring(target, Encoding::RiscvShortBranch)
                }
                (2, 4) if bits(word, 6, 2) == 0 && link != 0 => through(bits(word, 12, 12) == 1, link),
                _ => plain,
            };
        }
        match (word & 0x7f, upper.filter(|upper| bits(*upper, 11, 7) == base)) {
            (JAL, _) => {
                direct(link != 0).referring(away(&[(31, 31), (19, 12), (20, 20), (30, 21)]), Encoding::RiscvJal)
            }
            (0x63, _) => {
                let target = away(&[(31, 31), (7, 7), (30, 25), (11, 8)]);
                direct(false).conditional().referring(target, Encoding::RiscvBranch)
            }
            (JALR, Some(upper)) => {
                let target = self.wrap(plain.address.offset(i64::from((upper & !0xfff) as i32) + immediate(word) - 4));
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

    fn compressed_effect(&self, half: u32) -> Effect {
        let (full, other) = (bits(half, 11, 7) as Register, bits(half, 6, 2) as Register);
        let [short_base, short_value] = [7, 2].map(|low| 8 + bits(half, low + 2, low) as Register);
        let (quadrant, function) = (half & 3, bits(half, 15, 13));
        let pointer_load = if self.is_64 { 3 } else { 2 };
        let writing = |register: Register, source| Effect { writes: 1 << register, source, ..Effect::default() };
        match (quadrant, function) {
            (0 | 2, 1..=3 | 5..=7) => {
                let (base, value) = if quadrant == 0 { (short_base, short_value) } else { (2, full) };
                let offset = match self.is_64 {
                    true => gather(half, &[(6, 5), (12, 10)]).0 << 3,
                    false => gather(half, &[(5, 5), (12, 10), (6, 6)]).0 << 2,
                };
                let source = (function == pointer_load).then_some(Source::Memory(base, offset as i64));
                let writes = u32::from(matches!(function, 2 | 3)) << value;
                Effect { loads: function < 4, stores: function > 4, base: Some(base), writes, source }
            }
            (0, 4) => {
                let loads = bits(half, 11, 11) == 0;
                Effect {
                    loads,
                    stores: !loads,
                    base: Some(short_base),
                    writes: u32::from(loads) << short_value,
                    source: None,
                }
            }
            (0, _) => writing(short_value, None),
            (1, 0) => writing(full, Some(Source::Register(full, sign_extend(gather(half, &[(12, 12), (6, 2)]).0, 6)))),
            (1, 4) => writing(short_base, None),
            (1, 5..) => Effect::default(),
            (2, 4) if other == 0 => Effect { source: Some(Source::Register(full, 0)), ..Effect::default() },
            (2, 4) if bits(half, 12, 12) == 0 => writing(full, Some(Source::Register(other, 0))),
            _ => writing(full, None),
        }
    }
}

impl Decoder for Riscv {
    fn unit(&self) -> u8 {
        2
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        let (mut at, mut upper) = (0, None);
        while at < code.bytes.len() {
            let size = if code.bytes[at] & 3 == 3 { 4 } else { 2 };
            let word = if size == 4 { word_at(code.bytes, at) } else { half_at(code.bytes, at) };
            let plain = Instruction::plain(code.address + at as u64, size.min(code.bytes.len() - at) as u8);
            instructions.push(word.map_or(plain.flowing(Flow::Invalid), |word| self.decode_one(word, plain, upper)));
            upper = word.filter(|word| word & 0x7f == AUIPC);
            at += size;
        }
    }

    fn effect(&self, code: Code) -> Effect {
        let Some(word) = word_at(code.bytes, 0).filter(|word| word & 3 == 3) else {
            return half_at(code.bytes, 0).map_or_else(Effect::default, |half| self.compressed_effect(half));
        };
        let (opcode, function, base) = (word & 0x7f, bits(word, 14, 12), bits(word, 19, 15) as Register);
        let loads = matches!(opcode, 0x03 | 0x07) || opcode == 0x2f && word >> 27 != 3;
        let stores = matches!(opcode, 0x23 | 0x27) || opcode == 0x2f && word >> 27 != 2;
        let source = match (opcode, function) {
            (0x03, _) if function == 2 + u32::from(self.is_64) => Some(Source::Memory(base, immediate(word))),
            (0x13 | JALR, 0) => Some(Source::Register(base, immediate(word))),
            _ => None,
        };
        let has_result = !matches!(opcode, 0x07 | 0x23 | 0x27 | 0x63);
        let writes = u32::from(has_result) << bits(word, 11, 7) & !1;
        Effect { loads, stores, base: (loads || stores).then_some(base), writes, source }
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        match bytes {
            [0x13, 0, 0, 0, ..] => 4,
            [0 | 1, 0, ..] => 2,
            [0] => 1,
            _ => 0,
        }
    }

    fn stack_pointer(&self) -> Register {
        2
    }

    fn frame_pointer(&self, _thumb: bool) -> Register {
        8
    }

    fn register(&self, name: &str) -> Option<Register> {
        const NAMES: &str =
            "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6";
        NAMES.split(' ').position(|known| known == name).map(|index| index as Register)
    }

    fn plt_slot(&self, code: Code, _got: Address) -> Option<Address> {
        let (upper, load) = (word_at(code.bytes, 0)?, word_at(code.bytes, 4)?);
        let slot = code.address.offset(i64::from((upper & !0xfff) as i32) + immediate(load));
        (upper & 0x7f == AUIPC && load & 0x7f == 0x03).then(|| self.wrap(slot))
    }

    fn printer(&self, _syntax: Syntax) -> Box<dyn Printer> {
        Box::new(text::RiscvPrinter { is_64: self.is_64 })
    }
}
