//! What the file's memory says about the numbers that a trace meets.

use super::table::{MOST_ENTRIES, TableShape, wrapped};
use super::value::Value;
use crate::arch::{Instruction, Step, Sum, Width, sign_extend};
use crate::code::decode::Disassembly;
use crate::code::flow::walker::Walker;
use crate::format::Address;

/// Whether the value is a small constant that is no address, or an unchecked index plus such a constant.
pub fn is_small_number(code: &Disassembly, value: Value) -> bool {
    let source = code.source;
    let number = match value {
        Value::Constant(number @ ..MOST_ENTRIES) => number,
        Value::Indexed { base, stride: 1, count: None } if (base as i64).unsigned_abs() < MOST_ENTRIES => base,
        _ => return false,
    };
    source.memory(Address(number)).is_none()
}

/// Whether there are several values, and one is an address in the file.
pub fn has_address(code: &Disassembly, values: &[Value]) -> bool {
    values.len() > 1 && values.iter().any(|value| matches!(value, Value::Constant(constant) if code.source.memory(wrapped(code, *constant)).is_some()))
}

/// Whether the instruction may write to a stack slot in a way that its `steps` do not show. The slot's address may have
/// been taken, so a callee may, and so may a store through any other register.
pub fn may_change_unseen(walker: &Walker, instruction: &Instruction, steps: &[Step], slot: Sum) -> bool {
    let is_to_frame = |step: &Step| match step {
        Step::Store { address, .. } => address.base == slot.base && address.index.is_none(),
        _ => false,
    };
    let code = walker.code;
    instruction.is_call()
        || !steps.iter().any(is_to_frame) && code.decoder.effect(code.region.code.of(instruction)).stores
}

/// What a load from a table gives.
pub fn entry(code: &Disassembly, address: u64, stride: u64, count: Option<u64>, width: Width) -> Value {
    let address = wrapped(code, address);
    if code.source.memory(address).is_none() && !code.region.code.range().contains(&address) {
        return Value::Opaque;
    }
    // An index that counts bytes was scaled in a way that we did not follow, and its bound is not in entries.
    let size = u64::from(width.size.max(1));
    let count = if stride >= size || count == Some(1) { count } else { None };
    Value::Entry(TableShape { address, stride: stride.max(size), width, shift: 0, base: 0, count })
}

/// What a load from `address` gives, unless the program may have changed it.
pub fn constant_at(code: &Disassembly, address: u64, width: Width) -> Option<u64> {
    let address = wrapped(code, address);
    if code.source.memory(address)?.is_writable && !code.region.code.range().contains(&address) {
        return None;
    }
    let number = code.source.number_at(address, width.size)?;
    Some(if width.signed { sign_extend(number, 8 * u32::from(width.size)) as u64 } else { number })
}
