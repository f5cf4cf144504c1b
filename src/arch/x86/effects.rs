//! x86-64 and i386: what instructions do to memory and registers, through iced.

use std::cell::RefCell;

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::instructions::iced;
use crate::arch::effect::{Effect, Register, ValueSource};
use crate::arch::instruction::Code;

pub fn number(register: iced_x86::Register) -> Option<Register> {
    register.is_gpr().then(|| register.full_register().number() as Register)
}

/// A program repeats a few hundred short instructions before its indirect calls, so their effects are remembered.
pub fn effect(bitness: u32, code: Code) -> Effect {
    const SLOT_BITS: u32 = 9;
    thread_local!(static KNOWN: RefCell<Vec<(u64, Effect)>> = RefCell::new(vec![Default::default(); 1 << SLOT_BITS]));
    if code.bytes.len() >= size_of::<u64>() {
        return work_out_effect(bitness, code);
    }
    // The bitness is never 0, so it shows where the bytes start.
    let key = code.bytes.iter().fold(u64::from(bitness), |key, byte| key << 8 | u64::from(*byte));
    KNOWN.with_borrow_mut(|known| {
        let slot = &mut known[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize];
        if slot.0 != key {
            *slot = (key, work_out_effect(bitness, code));
        }
        slot.1
    })
}

fn work_out_effect(bitness: u32, code: Code) -> Effect {
    thread_local!(static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new()));
    let raw = iced(bitness, code).decode();
    let reads =
        |access| matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite);
    let writes = |access| {
        matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
    };
    let mut effect = Effect { base: number(raw.memory_base()), ..Effect::default() };
    FACTORY.with_borrow_mut(|factory| {
        let info = factory.info(&raw);
        // Only operands count: the stack traffic of `push`, `pop`, `call` and `ret` is implicit.
        for operand in (0..raw.op_count()).filter(|operand| raw.op_kind(*operand) as u8 >= OpKind::MemorySegSI as u8) {
            effect.loads |= reads(info.op_access(operand));
            effect.stores |= writes(info.op_access(operand));
        }
        let written = info.used_registers().iter().filter(|used| writes(used.access()));
        effect.writes = written.filter_map(|used| number(used.register())).fold(0, |mask, bit| mask | 1 << bit);
    });
    let whole = source(bitness, &raw, 0).filter(|first| matches!(first, ValueSource::Register(..)));
    effect.source = match (raw.mnemonic(), whole) {
        (Mnemonic::Call | Mnemonic::Jmp, _) => source(bitness, &raw, 0),
        (Mnemonic::Mov, Some(_)) => source(bitness, &raw, 1),
        (Mnemonic::Add, Some(ValueSource::Register(register, _))) => {
            raw.try_immediate(1).ok().map(|constant| ValueSource::Register(register, i64::from(constant as i32)))
        }
        _ => None,
    };
    effect
}

/// The operand as a pointer-sized value that a slice can follow.
fn source(bitness: u32, raw: &iced_x86::Instruction, operand: u32) -> Option<ValueSource> {
    match raw.op_kind(operand) {
        OpKind::Register if raw.op_register(operand).size() as u32 * 8 == bitness => {
            Some(ValueSource::Register(number(raw.op_register(operand))?, 0))
        }
        OpKind::Memory if raw.memory_index() == iced_x86::Register::None && !raw.has_segment_prefix() => {
            Some(ValueSource::Memory(number(raw.memory_base())?, i64::from(raw.memory_displacement32() as i32)))
        }
        _ => None,
    }
}
