//! x86-64 and i386: what compilers and linkers write over several instructions.

use iced_x86::{Mnemonic, OpKind};

use super::common::usual_filler;
use super::effects::{effect, general_register, holder};
use super::instructions::iced;
use crate::arch::bits::word_at;
use crate::arch::decoder::{Addressing, Comparison, ImpliedOperand, RangeCheck, branch_targets, just_before};
use crate::arch::effect::Register;
use crate::arch::encoding::Encoding;
use crate::arch::instruction::{Code, Instruction};
use crate::arch::text::Part;
use crate::format::Address;

const NOP: u8 = 0x90;

pub fn padding(bitness: u32, bytes: &[u8]) -> usize {
    match bytes {
        [0 | NOP | 0xcc, ..] => return 1,
        [0x89, 0xf6, ..] if bitness == 32 => return 2,
        [0x0f, 0x1f, ..] | [0x2e | 0x66, ..] | [0xeb, _, NOP | 0x66, ..] | [0xe9, _, _, _, _, NOP | 0x66, ..] => {}
        [0x8d, ..] if bitness == 32 => {}
        _ => return 0,
    }
    if let Some(length) = usual_filler(bytes) {
        return length;
    }
    let raw = iced(bitness, Code::new(bytes, Address(0))).decode();
    // A long fill starts with a jump over the rest of it.
    let jumped = (raw.near_branch_target() as usize).min(bytes.len() + 1);
    if raw.is_jmp_short_or_near()
        && let Some(fill) = bytes.get(raw.len()..jumped)
        && is_long_fill(fill)
    {
        return jumped;
    }
    // Assemblers for i386 pad with `lea 0(%esi),%esi`.
    let copies_itself = bitness == 32
        && raw.mnemonic() == Mnemonic::Lea
        && raw.op0_register() == raw.memory_base()
        && raw.memory_index() == iced_x86::Register::None
        && raw.memory_displacement32() == 0;
    // A no-op with any other displacement was written on purpose.
    let is_filler = raw.mnemonic() == Mnemonic::Nop && matches!(raw.memory_displacement32(), 0 | 8 | 0x200);
    if is_filler || copies_itself { raw.len() } else { 0 }
}

/// Code that a kernel patches also jumps over no-ops, but never over as many wide ones as an assembler does.
fn is_long_fill(mut fill: &[u8]) -> bool {
    const LEAST_WITH_WIDE_NOPS: usize = 64;
    if fill.len() < LEAST_WITH_WIDE_NOPS {
        return fill.len() > 4 && fill.iter().all(|byte| *byte == NOP);
    }
    loop {
        fill = match (fill, usual_filler(fill)) {
            (_, Some(length)) => &fill[length..],
            ([NOP, rest @ ..] | [0x66, NOP, rest @ ..], None) => rest,
            _ => return fill.is_empty(),
        };
    }
}

/// Two zero bytes, the string forms of `in` and `out` (the letters l to o), far returns, and `icebp`.
pub fn is_unlikely(code: Code) -> bool {
    matches!(code.bytes, [0, 0] | [0x6c..=0x6f] | [0xca, _, _] | [0xcb] | [0xf1])
}

/// Two things change their meaning in 64-bit mode: `inc` and `dec` of a register become REX prefixes, and an absolute
/// address becomes a distance from the PC. So 32-bit code shows as prefixes that have no effect, and as distances that
/// lead nowhere but would be good addresses.
pub fn is_32_bit_code(code: Code, is_mapped: &dyn Fn(Address) -> bool) -> bool {
    let mut decoder = iced(64, code);
    let raw = decoder.decode();
    if raw.is_ip_rel_memory_operand() {
        let distance = raw.ip_rel_memory_address().wrapping_sub(raw.next_ip());
        if !is_mapped(Address(raw.ip_rel_memory_address())) && distance != 0 && is_mapped(Address(distance)) {
            return true;
        }
    }
    let is_direct_branch = raw.op0_kind() == OpKind::NearBranch64;
    let has_byte_register = (0..raw.op_count()).any(|operand| raw.op_register(operand).is_gpr8());
    match code.bytes {
        // Linkers and thread-local accesses pad a branch with these two.
        [0x40 | 0x48, ..] if is_direct_branch => false,
        [0x41..=0x4f, ..] => is_direct_branch,
        // Microsoft's convention pads a first `push`, so that it can be patched.
        [0x40, 0x50..=0x57] => false,
        [0x40, ..] => !has_byte_register,
        _ => false,
    }
}

/// `mov (%esp),%ebx; ret`
pub fn pc_thunk(code: Code) -> Option<Register> {
    match code.bytes {
        [0x8b, modrm, 0x24, 0xc3, ..] if modrm & 0xc7 == 0x04 => Some(Register(modrm >> 3)),
        _ => None,
    }
}

/// When a conditional jump is taken, if it compares without sign.
pub fn unsigned_comparison(jump: Code) -> Option<Comparison> {
    let ([.., 0x0f, opcode @ 0x80..=0x8f, _, _, _, _] | [.., opcode, _]) = jump.bytes else { return None };
    match opcode {
        0x72 | 0x82 => Some(Comparison::Below),
        0x73 | 0x83 => Some(Comparison::AtLeast),
        0x76 | 0x86 => Some(Comparison::AtMost),
        0x77 | 0x87 => Some(Comparison::Above),
        _ => None,
    }
}

/// `cmp $greatest,index; ja default`. Unoptimised code compares with `sub`.
pub fn range_check(bitness: u32, code: Code, run: &[Instruction]) -> Option<RangeCheck> {
    let comparison = unsigned_comparison(code.of(run.last()?))?;
    let mut earlier = just_before(run).map(|instruction| iced(bitness, code.of(instruction)).decode());
    let compare = earlier.find(|raw| raw.is_invalid() || raw.rflags_modified() != 0)?;
    if !matches!(compare.mnemonic(), Mnemonic::Cmp | Mnemonic::Sub) {
        return None;
    }
    let limit = compare.try_immediate(1).ok()?;
    Some(RangeCheck { address: Address(compare.ip()), subject: holder(&compare, 0)?, comparison, limit })
}

/// The 32-bit displacement of a memory operand that is not relative to the PC.
struct Displacement {
    field: Address,
    base: Option<Register>,
    value: u64,
}

fn displacement(bitness: u32, code: Code) -> Option<Displacement> {
    if code.bytes.len() < 5 {
        return None;
    }
    let mut decoder = iced(bitness, code);
    let raw = decoder.decode();
    let fields = decoder.get_constant_offsets(&raw);
    let is_thread_local = matches!(raw.segment_prefix(), iced_x86::Register::FS | iced_x86::Register::GS);
    if fields.displacement_size() < 4 || is_thread_local || raw.memory_base().is_ip() {
        return None;
    }
    let field = code.address + fields.displacement_offset() as u64;
    Some(Displacement { field, base: general_register(raw.memory_base()), value: raw.memory_displacement64() })
}

/// Memory operands at fixed addresses, or relative to the GOT. An immediate may be a plain number, so none is taken.
pub fn implied_operands(bitness: u32, code: Code, run: &[Instruction], addressing: Addressing) -> Vec<ImpliedOperand> {
    let mut operands = Vec::new();
    if addressing.is_fixed {
        for instruction in run {
            if let Some(Displacement { field, base: None, value }) = displacement(bitness, code.of(instruction)) {
                let target = Address(value);
                operands.push(ImpliedOperand {
                    field,
                    size: 4,
                    target,
                    part: Part::Whole,
                    encoding: Encoding::Absolute,
                });
            }
        }
    }
    if bitness == 64 {
        return operands;
    }
    let Some(got) = addressing.got else { return operands };
    for (index, setup) in run.iter().enumerate() {
        let Some(register) = got_register(code.of(setup), got) else { continue };
        for instruction in while_register_is_kept(code, run, index, register) {
            if let Some(Displacement { field, base, value }) = displacement(32, code.of(instruction))
                && base == Some(register)
            {
                let target = got.offset((value as i32).into());
                operands.push(ImpliedOperand {
                    field,
                    size: 4,
                    target,
                    part: Part::FromGot,
                    encoding: Encoding::Other,
                });
            }
        }
    }
    operands
}

/// The register that an i386 `add` turns from the PC into `got`. The PC is the `add`'s, or that of a `pop` before it.
fn got_register(code: Code, got: Address) -> Option<Register> {
    let (register, constant) = match code.bytes {
        [0x05, constant @ ..] => (0, constant),
        [0x81, register @ 0xc0..=0xc7, constant @ ..] => (register & 7, constant),
        _ => return None,
    };
    let sum = code.address.offset((word_at(constant, 0)? as i32).into());
    (sum.since(got) <= 1).then_some(Register(register))
}

/// The instructions after `run[setup]` that surely find `register` as that one left it.
fn while_register_is_kept<'r>(
    code: Code,
    run: &'r [Instruction],
    setup: usize,
    register: Register,
) -> &'r [Instruction] {
    let later = &run[setup + 1..];
    let is_callee_saved = matches!(register.0, 3 | 5..=7);
    let restores_it = [0x58 + register.0];
    let mut writers = run.iter().filter(|one| effect(32, code.of(one)).writes.contains(register));
    if is_callee_saved && writers.all(|one| code.of(one).bytes == restores_it || one.address == run[setup].address) {
        return later;
    }
    let joins = branch_targets(run);
    for (index, one) in later.iter().enumerate() {
        let may_lose_it = effect(32, code.of(one)).writes.contains(register) || one.is_call() || !one.falls_through();
        if may_lose_it || joins.binary_search(&one.end()).is_ok() {
            return &later[..=index];
        }
    }
    later
}
