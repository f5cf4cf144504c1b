//! x86-64 and i386: instructions, through iced.

use std::cell::RefCell;

use iced_x86::{DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::text::{self, Printer, Syntax};
use super::x86_common;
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

#[inline(never)]
fn decode_any(decoder: &mut iced_x86::Decoder, at: usize, address: Address) -> Instruction {
    decoder.set_ip(address.0);
    let raw = decoder.set_position(at).map(|()| decoder.decode()).unwrap_or_default();
    match flow(&raw) {
        (Flow::Invalid, _) => Instruction::plain(address, 1).flowing(Flow::Invalid),
        (flow, conditional) => Instruction {
            address,
            size: raw.len() as u8,
            flow,
            conditional,
            thumb: false,
            reference: reference(decoder, &raw),
        },
    }
}

impl X86Decoder {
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
        let (mut at, mut decoder) = (0, None);
        while let rest @ [_, ..] = &code.bytes[at..] {
            let address = code.address + at as u64;
            let common = if self.bitness == 64 { x86_common::decode(rest, address, instructions) } else { None };
            at += common.unwrap_or_else(|| {
                let instruction = decode_any(decoder.get_or_insert_with(|| iced(self.bitness, code)), at, address);
                instructions.push(instruction);
                instruction.size.into()
            });
        }
    }

    fn effect(&self, code: Code) -> Effect {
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

    fn padding(&self, bytes: &[u8]) -> usize {
        match bytes.first() {
            Some(0 | 0x90 | 0xcc) => return 1,
            Some(0x0f | 0x2e | 0x66 | 0x89 | 0x8d | 0xe9 | 0xeb) => {}
            _ => return 0,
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
            let (code, mut common) = (code.take(random.u64(1..24)), Vec::new());
            if x86_common::decode(code.bytes, code.address, &mut common).is_some() {
                assert_eq!(common, [decode_any(&mut iced(64, code), 0, code.address)], "{bytes:02x?}");
                taken += 1;
            }
        }
        assert!(taken > 50_000);
    }
}
