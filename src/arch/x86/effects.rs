//! x86-64 and i386: what instructions do to memory and registers, through iced.

use std::cell::RefCell;

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::instructions::iced;
use super::{apx, moves};
use crate::arch::effect::{Effect, Holder, Register, RegisterSet, Step, Sum, Width};
use crate::arch::instruction::Code;

const AX: Register = Register(0);
pub const BX: Register = Register(3);
pub const SP: Register = Register(4);
pub const BP: Register = Register(5);
pub const DI: Register = Register(7);

thread_local! {
    /// iced allocates when it makes one.
    static INFO_FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

pub fn general_register(register: iced_x86::Register) -> Option<Register> {
    register.is_gpr().then(|| Register(register.full_register().number() as u8))
}

pub fn effect(bitness: u32, code: Code) -> Effect {
    let raw = iced(bitness, code).decode();
    if raw.is_invalid() { extended_effect(code) } else { effect_of(&raw) }
}

/// Of an APX instruction we know at most whether it touches memory.
fn extended_effect(code: Code) -> Effect {
    let effect = match apx::without_rex2(code) {
        Some(legacy) => effect_of(&iced(64, legacy.code()).decode()),
        None => Effect { loads: apx::evex_has_memory_operand(code), ..Effect::default() },
    };
    Effect { base: None, writes: RegisterSet::ALL, ..effect }
}

fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn is_written(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn effect_of(raw: &iced_x86::Instruction) -> Effect {
    let mut effect = Effect { base: general_register(raw.memory_base()), ..Effect::default() };
    INFO_FACTORY.with_borrow_mut(|factory| {
        let info = factory.info(raw);
        // Only operands count: the stack traffic of `push`, `pop`, `call` and `ret` is implicit.
        for operand in 0..raw.op_count() {
            if raw.op_kind(operand) >= OpKind::MemorySegSI {
                effect.loads |= is_read(info.op_access(operand));
                effect.stores |= is_written(info.op_access(operand));
            }
        }
        for used in info.used_registers() {
            if is_written(used.access())
                && let Some(register) = general_register(used.register())
            {
                effect.writes = effect.writes.with(register);
            }
        }
    });
    effect
}

pub fn reads(bitness: u32, code: Code) -> RegisterSet {
    let raw = iced(bitness, code).decode();
    if raw.is_invalid() {
        return RegisterSet::ALL;
    }
    INFO_FACTORY.with_borrow_mut(|factory| {
        let read = factory.info(&raw).used_registers().iter().filter(|used| is_read(used.access()));
        read.filter_map(|used| general_register(used.register())).fold(RegisterSet::default(), RegisterSet::with)
    })
}

pub fn steps(bitness: u32, code: Code, steps: &mut Vec<Step>) {
    if bitness == 64 && moves::steps(code, steps).is_some() {
        return;
    }
    let raw = iced(bitness, code).decode();
    if raw.is_invalid() {
        if rex2_steps(code, steps).or_else(|| apx::evex_steps(code, steps)).is_none() {
            steps.push(Step::Clobber(RegisterSet::ALL));
        }
    } else {
        steps_of(&raw, bitness, steps);
    }
}

pub fn steps_of(raw: &iced_x86::Instruction, bitness: u32, steps: &mut Vec<Step>) {
    let first = steps.len();
    if known_steps(raw, (bitness / 8) as u8, steps).is_none() {
        steps.truncate(first);
        steps.push(Step::Clobber(effect_of(raw).writes));
    }
}

/// The steps of the same instruction on the old registers, with those renamed that stand for new ones.
fn rex2_steps(code: Code, steps: &mut Vec<Step>) -> Option<()> {
    let low = iced(64, apx::without_rex2(code)?.code()).decode();
    let high = iced(64, apx::with_high_register_bits(code)?.code()).decode();
    let mut renames: Vec<(Register, Register)> = Vec::new();
    for (low, high) in named_registers(&low).zip(named_registers(&high)) {
        match (general_register(low), general_register(high)) {
            (Some(low), Some(high)) => renames.push((low, Register(low.0 | (high.0 & 8) << 1))),
            // The stack pointer cannot be an index, but the registers that share its low bits can.
            (Some(low), None) => renames.push((low, low)),
            (None, Some(_)) => return None,
            (None, None) => {}
        }
    }
    if low.is_invalid()
        || renames.iter().any(|(old, new)| renames.iter().any(|other| other.0 == *old && other.1 != *new))
    {
        return None;
    }
    let first = steps.len();
    steps_of(&low, 64, steps);
    for step in &mut steps[first..] {
        step.rename(|register| renames.iter().find(|(old, _)| *old == register).map_or(register, |(_, new)| *new));
    }
    Some(())
}

fn named_registers(raw: &iced_x86::Instruction) -> impl Iterator<Item = iced_x86::Register> {
    (0..raw.op_count()).map(|operand| raw.op_register(operand)).chain([raw.memory_base(), raw.memory_index()])
}

/// The address of the memory operand, unless it is in another segment.
fn memory_address(raw: &iced_x86::Instruction) -> Option<Sum> {
    if matches!(raw.segment_prefix(), iced_x86::Register::FS | iced_x86::Register::GS) {
        return None;
    }
    let base = general_register(raw.memory_base());
    let index = general_register(raw.memory_index());
    let constant = if base.is_some() || index.is_some() {
        i64::from(raw.memory_displacement32() as i32)
    } else {
        raw.memory_displacement64() as i64
    };
    Some(Sum { base, index, shift: raw.memory_index_scale().trailing_zeros() as u8, constant })
}

pub fn holder(raw: &iced_x86::Instruction, operand: u32) -> Option<Holder> {
    match raw.op_kind(operand) {
        OpKind::Register => general_register(raw.op_register(operand)).map(Holder::Register),
        OpKind::Memory => memory_address(raw).map(Holder::Memory),
        _ => None,
    }
}

/// The first operand, if it is a register that the instruction writes whole.
fn result(raw: &iced_x86::Instruction) -> Option<Register> {
    if raw.op0_kind() == OpKind::Register && raw.op0_register().size() >= 4 {
        general_register(raw.op0_register())
    } else {
        None
    }
}

/// Sets `to` from an operand of any kind.
fn copy(raw: &iced_x86::Instruction, operand: u32, to: Register) -> Option<Step> {
    let signed = matches!(raw.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd);
    if let Ok(constant) = raw.try_immediate(operand) {
        return Some(Step::Assign { to, value: Sum::constant(constant as i64) });
    }
    Some(match holder(raw, operand)? {
        Holder::Memory(address) => {
            Step::Load { to, address, width: Width { size: raw.memory_size().size() as u8, signed } }
        }
        Holder::Register(from) if signed || raw.mnemonic() == Mnemonic::Movzx => {
            Step::Extend { to, from, width: Width { size: raw.op_register(operand).size() as u8, signed } }
        }
        Holder::Register(from) => Step::Assign { to, value: Sum::of(from) },
    })
}

fn is_conditional_move(raw: &iced_x86::Instruction) -> bool {
    (Mnemonic::Cmova..=Mnemonic::Cmovs).contains(&raw.mnemonic())
}

fn known_steps(raw: &iced_x86::Instruction, pointer_size: u8, steps: &mut Vec<Step>) -> Option<()> {
    let stack_step = i64::from(pointer_size);
    let push_scratch = [Step::advance(SP, -stack_step), Step::Store { from: Register::SCRATCH, address: Sum::of(SP) }];
    let pointer = Width::unsigned(pointer_size);
    match raw.mnemonic() {
        Mnemonic::Mov if raw.op0_kind() == OpKind::Memory => {
            let store = Step::Store { from: Register::SCRATCH, address: memory_address(raw)? };
            steps.extend([copy(raw, 1, Register::SCRATCH)?, store]);
        }
        Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd => steps.push(copy(raw, 1, result(raw)?)?),
        Mnemonic::Cdqe => steps.push(Step::Extend { to: AX, from: AX, width: Width::signed(4) }),
        Mnemonic::Lea => steps.push(Step::Assign { to: result(raw)?, value: memory_address(raw)? }),
        Mnemonic::Add => {
            let to = result(raw)?;
            if let Ok(constant) = raw.try_immediate(1) {
                steps.push(Step::advance(to, (constant as i32).into()));
            } else {
                steps.push(copy(raw, 1, Register::SCRATCH)?);
                steps.push(Step::Assign { to, value: Sum::of(to).indexed(Register::SCRATCH, 0) });
            }
        }
        Mnemonic::Sub => steps.push(Step::advance(result(raw)?, -i64::from(raw.try_immediate(1).ok()? as i32))),
        Mnemonic::And => {
            let to = result(raw)?;
            steps.push(Step::Mask { to, from: to, mask: raw.try_immediate(1).ok()? });
        }
        Mnemonic::Shl => {
            let to = result(raw)?;
            steps.push(Step::Assign { to, value: Sum::default().indexed(to, raw.try_immediate(1).ok()? as u32 & 63) });
        }
        Mnemonic::Push => {
            steps.push(copy(raw, 0, Register::SCRATCH)?);
            steps.extend(push_scratch);
        }
        Mnemonic::Pop => {
            steps.push(Step::Load { to: result(raw)?, address: Sum::of(SP), width: pointer });
            steps.push(Step::advance(SP, stack_step));
        }
        Mnemonic::Leave => {
            steps.push(Step::Assign { to: SP, value: Sum::of(BP).plus(stack_step) });
            steps.push(Step::Load { to: BP, address: Sum::of(BP), width: pointer });
        }
        // A call of the next instruction is how code reads its own address.
        Mnemonic::Call if raw.is_call_near() && raw.near_branch_target() == raw.next_ip() => {
            steps.push(Step::Assign { to: Register::SCRATCH, value: Sum::constant(raw.next_ip() as i64) });
            steps.extend(push_scratch);
        }
        Mnemonic::Call | Mnemonic::Jmp => steps.extend(copy(raw, 0, Register::TARGET)),
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Nop => {}
        _ if is_conditional_move(raw) => {
            let to = result(raw)?;
            steps.extend([copy(raw, 1, Register::SCRATCH)?, Step::Select { to, from: [to, Register::SCRATCH] }]);
        }
        _ if raw.is_jcc_short_or_near() => {}
        _ => return None,
    }
    Some(())
}
