//! x86-64 and i386: instructions, through iced.

use std::cell::RefCell;

use iced_x86::{DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::text::{self, Printer, Syntax};
use super::x86_common::Common;
use super::{Code, Decoder, Effect, Encoding, Flow, Instruction, Reference, Register, Source, TableAt, TableShape};
use crate::elf::Address;

pub struct X86Decoder {
    pub bitness: u32,
}

fn iced<'a>(bitness: u32, code: Code<'a>) -> iced_x86::Decoder<'a> {
    iced_x86::Decoder::with_ip(bitness, code.bytes, code.address.0, DecoderOptions::NONE)
}

fn number(register: iced_x86::Register) -> Option<Register> {
    register.is_gpr().then(|| register.full_register().number() as Register)
}

fn flow(raw: &iced_x86::Instruction) -> (Flow, bool) {
    match raw.flow_control() {
        FlowControl::Next => (if raw.mnemonic() == Mnemonic::Hlt { Flow::Trap } else { Flow::Next }, false),
        FlowControl::UnconditionalBranch => (Flow::Jump, false),
        FlowControl::ConditionalBranch => (Flow::Jump, true),
        FlowControl::XbeginXabortXend if raw.mnemonic() == Mnemonic::Xbegin => (Flow::Jump, true),
        FlowControl::IndirectBranch => (Flow::IndirectJump, false),
        FlowControl::Return => (Flow::Return, false),
        // iced counts `syscall` and its kin as calls.
        FlowControl::Call if raw.mnemonic() == Mnemonic::Call => (Flow::Call, false),
        FlowControl::IndirectCall => (Flow::IndirectCall, false),
        FlowControl::Exception => (if raw.is_invalid() { Flow::Invalid } else { Flow::Trap }, false),
        _ => (Flow::Next, false),
    }
}

fn reference(decoder: &iced_x86::Decoder, raw: &iced_x86::Instruction) -> Option<Reference> {
    let is_branch = matches!(raw.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64);
    if !is_branch && !raw.is_ip_rel_memory_operand() {
        return None;
    }
    let (target, offset, size) = if is_branch {
        let is_near =
            raw.is_call_near() || raw.is_jmp_near() || raw.is_jcc_near() || raw.mnemonic() == Mnemonic::Xbegin;
        let size = if !is_near {
            1
        } else if raw.op0_kind() == OpKind::NearBranch16 {
            2
        } else {
            4
        };
        (raw.near_branch_target(), raw.len() - size, size)
    } else {
        (raw.ip_rel_memory_address(), decoder.get_constant_offsets(raw).displacement_offset(), 4)
    };
    let encoding = match size {
        1 => Encoding::Rel8,
        4 => Encoding::Rel32,
        _ => Encoding::Other,
    };
    Some(Reference { target: Address(target), encoding, offset: offset as u8, size: size as u8 })
}

/// Reads the instructions of one run, by the short cut where that applies.
struct Reader<'a> {
    bitness: u32,
    code: Code<'a>,
    /// Made on first use.
    iced: Option<iced_x86::Decoder<'a>>,
}

impl Reader<'_> {
    #[inline(always)]
    fn common(&self, at: usize) -> Option<Common> {
        if self.bitness == 64 { Common::at(&self.code.bytes[at..]) } else { None }
    }

    #[inline(never)]
    fn uncommon(&mut self, at: usize) -> Instruction {
        let (decoder, address) =
            (self.iced.get_or_insert_with(|| iced(self.bitness, self.code)), self.code.address + at as u64);
        decoder.set_ip(address.0);
        let raw = decoder.set_position(at).map(|()| decoder.decode()).unwrap_or_default();
        match flow(&raw) {
            (Flow::Invalid, _) => Instruction::plain(address, 1).flowing(Flow::Invalid),
            (flow, conditional) => Instruction {
                flow,
                conditional,
                reference: reference(decoder, &raw),
                ..Instruction::plain(address, raw.len() as u8)
            },
        }
    }

    #[inline(always)]
    fn instruction(&mut self, at: usize) -> Instruction {
        match self.common(at) {
            Some(common) => common.instruction(self.code.address + at as u64),
            None => self.uncommon(at),
        }
    }

    /// The size of an instruction, and whether it is plain.
    #[inline(always)]
    fn measure(&mut self, at: usize) -> (u8, bool) {
        if let Some(common) = self.common(at) {
            return (common.size, common.is_plain());
        }
        let instruction = self.uncommon(at);
        (instruction.size, instruction.flow == Flow::Next && instruction.reference.is_none())
    }
}

/// The length of the `nopl` or `nopw` with no displacement at the start of `bytes`, as assemblers write them.
fn usual_filler(bytes: &[u8]) -> Option<usize> {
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

impl X86Decoder {
    fn reader<'a>(&self, code: Code<'a>) -> Reader<'a> {
        Reader { bitness: self.bitness, code, iced: None }
    }

    fn work_out_effect(&self, code: Code) -> Effect {
        thread_local!(static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new()));
        let raw = iced(self.bitness, code).decode();
        let reads = |access| {
            matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
        };
        let writes = |access| {
            matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
        };
        let mut effect = Effect { base: number(raw.memory_base()), ..Effect::default() };
        FACTORY.with_borrow_mut(|factory| {
            let info = factory.info(&raw);
            // Only operands count: the stack traffic of `push`, `pop`, `call` and `ret` is implicit.
            for operand in
                (0..raw.op_count()).filter(|operand| raw.op_kind(*operand) as u8 >= OpKind::MemorySegSI as u8)
            {
                effect.loads |= reads(info.op_access(operand));
                effect.stores |= writes(info.op_access(operand));
            }
            let written = info.used_registers().iter().filter(|used| writes(used.access()));
            effect.writes = written.filter_map(|used| number(used.register())).fold(0, |mask, bit| mask | 1 << bit);
        });
        let whole = self.source(&raw, 0).filter(|first| matches!(first, Source::Register(..)));
        effect.source = match (raw.mnemonic(), whole) {
            (Mnemonic::Call | Mnemonic::Jmp, _) => self.source(&raw, 0),
            (Mnemonic::Mov, Some(_)) => self.source(&raw, 1),
            (Mnemonic::Add, Some(Source::Register(register, _))) => {
                raw.try_immediate(1).ok().map(|constant| Source::Register(register, i64::from(constant as i32)))
            }
            _ => None,
        };
        effect
    }

    /// The operand as a pointer-sized value that a slice can follow.
    fn source(&self, raw: &iced_x86::Instruction, operand: u32) -> Option<Source> {
        match raw.op_kind(operand) {
            OpKind::Register if raw.op_register(operand).size() as u32 * 8 == self.bitness => {
                Some(Source::Register(number(raw.op_register(operand))?, 0))
            }
            OpKind::Memory if raw.memory_index() == iced_x86::Register::None && !raw.has_segment_prefix() => {
                Some(Source::Memory(number(raw.memory_base())?, i64::from(raw.memory_displacement32() as i32)))
            }
            _ => None,
        }
    }
}

impl Decoder for X86Decoder {
    fn unit(&self) -> u8 {
        1
    }

    fn decode(&self, code: Code, instructions: &mut Vec<Instruction>) {
        let (mut reader, mut at) = (self.reader(code), 0);
        while at < code.bytes.len() {
            let instruction = reader.instruction(at);
            instructions.push(instruction);
            at += usize::from(instruction.size);
        }
    }

    fn sketch(&self, code: Code, sizes: &mut [u8], notable: &mut Vec<Instruction>) {
        let (mut reader, mut at, mut starts) = (self.reader(code), 0, [0; 32]);
        let sizes = &mut sizes[..code.bytes.len()];
        while at < sizes.len() {
            // Every start is written and only some are kept, which spares a branch that cannot be predicted.
            let mut kept = 0;
            while at < sizes.len() && kept < starts.len() {
                let (size, is_plain) = reader.measure(at);
                (sizes[at], starts[kept]) = (size, at);
                kept += usize::from(!is_plain);
                at += usize::from(size);
            }
            notable.extend(starts[..kept].iter().map(|at| reader.instruction(*at)));
        }
    }

    /// A program repeats a few hundred short instructions before its indirect calls, so their effects are remembered.
    fn effect(&self, code: Code) -> Effect {
        const SLOT_BITS: u32 = 9;
        thread_local!(static KNOWN: RefCell<Vec<(u64, Effect)>> = RefCell::new(vec![Default::default(); 1 << SLOT_BITS]));
        if code.bytes.len() >= size_of::<u64>() {
            return self.work_out_effect(code);
        }
        // The bitness is never 0, so it shows where the bytes start.
        let key = code.bytes.iter().fold(u64::from(self.bitness), |key, byte| key << 8 | u64::from(*byte));
        KNOWN.with_borrow_mut(|known| {
            let slot = &mut known[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize];
            if slot.0 != key {
                *slot = (key, self.work_out_effect(code));
            }
            slot.1
        })
    }

    fn padding(&self, bytes: &[u8]) -> usize {
        match bytes {
            [0 | 0x90 | 0xcc, ..] => return 1,
            [0x0f, 0x1f, ..] | [0x2e | 0x66, ..] | [0xeb, _, 0x90, ..] | [0xe9, _, _, _, _, 0x90, ..] => {}
            [0x89 | 0x8d, ..] if self.bitness == 32 => {}
            _ => return 0,
        }
        if let Some(length) = usual_filler(bytes) {
            return length;
        }
        let raw = iced(self.bitness, Code { bytes, address: Address(0), thumb: false }).decode();
        // A long fill starts with a jump over the rest of it.
        let jumped = (raw.near_branch_target() as usize).min(bytes.len() + 1);
        if raw.is_jmp_short_or_near()
            && bytes.get(raw.len()..jumped).is_some_and(|fill| fill.len() > 4 && fill.iter().all(|byte| *byte == 0x90))
        {
            return jumped;
        }
        // Assemblers for i386 pad with `lea 0(%esi),%esi`.
        let copies_itself = raw.mnemonic() == Mnemonic::Lea
            && self.bitness == 32
            && (raw.op0_register(), raw.memory_index(), 0)
                == (raw.memory_base(), iced_x86::Register::None, raw.memory_displacement32());
        // A no-op with a displacement was written on purpose.
        let is_filler = raw.mnemonic() == Mnemonic::Nop && matches!(raw.memory_displacement32(), 0 | 8 | 0x200);
        if is_filler || copies_itself || self.bitness == 32 && bytes.starts_with(&[0x89, 0xf6]) { raw.len() } else { 0 }
    }

    fn stack_pointer(&self) -> Register {
        4
    }

    fn frame_pointer(&self, _thumb: bool) -> Register {
        5
    }

    fn register(&self, name: &str) -> Option<Register> {
        let name = name.trim_start_matches('%').strip_prefix(['r', 'e'])?;
        let named = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"].iter().position(|known| *known == name);
        named.map(|index| index as Register).or_else(|| name.parse().ok())
    }

    /// `movslq (%table,%index,4),%r; add %table,%r; jmp *%r`
    fn table_shape(&self, code: Code, run: &[Instruction]) -> Option<TableShape> {
        let recent = run.iter().rev().take(8).map(|instruction| iced(self.bitness, code.of(instruction)).decode());
        let mut loads = recent.filter(|raw| raw.mnemonic() == Mnemonic::Movsxd && raw.memory_index_scale() == 4);
        let at = TableAt::Register(number(loads.next()?.memory_base())?);
        Some(TableShape { at, entry_size: 4, signed: true, shift: 0, base: None, count: None })
    }

    fn plt_slot(&self, code: Code, got: Address) -> Option<Address> {
        // An entry may start with `endbr`, and mold's then load an index.
        let lead_in = |raw: &iced_x86::Instruction| {
            matches!(raw.mnemonic(), Mnemonic::Endbr32 | Mnemonic::Endbr64 | Mnemonic::Mov)
        };
        let jump = iced(self.bitness, code.take(16)).into_iter().find(|raw| !lead_in(raw))?;
        (jump.is_jmp_near_indirect() && jump.op0_kind() == OpKind::Memory).then(|| match number(jump.memory_base()) {
            Some(_) => got.offset((jump.memory_displacement32() as i32).into()),
            None => Address(jump.memory_displacement64()),
        })
    }

    fn printer(&self, syntax: Syntax) -> Box<dyn Printer> {
        Box::new(text::X86Printer::new(self.bitness, syntax))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_agrees_with_iced() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let mut bytes = [0; 16];
            random.fill(&mut bytes);
            let prefixes = [0x66, random.u8(0x40..0x50), 0x0f].into_iter().filter(|_| random.bool());
            bytes.iter_mut().zip(prefixes).for_each(|(byte, prefix)| *byte = prefix);
            let code = Code { bytes: &bytes, address: Address(0x1000), thumb: false };
            let code = code.take(random.u64(1..24));
            let mut reader = X86Decoder { bitness: 64 }.reader(code);
            if reader.common(0).is_some() {
                assert_eq!(reader.instruction(0), reader.uncommon(0), "{bytes:02x?}");
                taken += 1;
            }
        }
        assert!(taken > 50_000);
    }

    #[test]
    fn a_sketch_has_every_size_and_all_that_is_not_plain() {
        let mut bytes = vec![0; 100_000];
        fastrand::Rng::with_seed(2).fill(&mut bytes);
        let code = Code { bytes: &bytes, address: Address(0x1000), thumb: false };
        for decoder in [32, 64].map(|bitness| X86Decoder { bitness }) {
            let (mut sizes, mut notable) = (vec![0; bytes.len()], Vec::new());
            decoder.sketch(code, &mut sizes, &mut notable);
            let (mut reader, mut at, mut notable) = (decoder.reader(code), 0, notable.into_iter());
            while at < bytes.len() {
                let expected = reader.uncommon(at);
                let (first, rest) = sizes[at..at + usize::from(expected.size)].split_first().unwrap();
                assert!(*first == expected.size && rest.iter().all(|size| *size == 0));
                if expected != Instruction::plain(expected.address, expected.size) {
                    assert_eq!(notable.next(), Some(expected));
                }
                at += usize::from(expected.size);
            }
            assert_eq!(notable.next(), None);
        }
    }
}
