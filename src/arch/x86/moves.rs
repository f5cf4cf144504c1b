//! A short cut to the steps of x86-64's commonest instructions: moves, `lea`, comparisons, and calls and jumps. Setting
//! iced up for one instruction costs several times more than all of this, and every virtual call asks for a few.

use crate::arch::bits::word_at;
use crate::arch::effect::{Holder, Register, RegisterSet, Step, Sum, Width};
use crate::arch::instruction::Code;

const WIDE: u8 = 8;

/// `code` must be exactly one instruction. Appends nothing and returns `None` unless it is one of those.
pub fn steps(code: Code, steps: &mut Vec<Step>) -> Option<()> {
    let (rex, rest) = match code.bytes {
        [rex @ 0x40..=0x4f, rest @ ..] => (*rex, rest),
        rest => (0, rest),
    };
    let (opcode, modrm) = match *rest {
        [0x70..=0x7f | 0xeb, _] | [0x0f, 0x80..=0x8f, _, _, _, _] | [0xe9, _, _, _, _] => return Some(()),
        [0xe8, a, b, c, d] if [a, b, c, d] != [0; 4] => return Some(()),
        // Vector moves and `xorps`
        [0x0f, 0x10 | 0x11 | 0x28 | 0x29 | 0x57, ..] => {
            steps.push(Step::Clobber(RegisterSet::default()));
            return Some(());
        }
        [opcode @ 0xb8..=0xbf, a, b, c, d] => {
            let value = Sum::constant(u32::from_le_bytes([a, b, c, d]).into());
            steps.push(Step::Assign { to: Register(opcode & 7 | (rex & 1) << 3), value });
            return Some(());
        }
        [opcode, modrm, ..] => (opcode, modrm),
        _ => return None,
    };
    // These bits extend some opcodes, and name a register for the others.
    let extension = modrm >> 3 & 7;
    let register = Register(extension | (rex & 4) << 1);
    let width = Width::unsigned(if rex & WIDE == 0 { 4 } else { 8 });
    match (opcode, operand(code, rex, &rest[1..])?) {
        (0x8b, Holder::Register(from)) => steps.push(Step::Assign { to: register, value: Sum::of(from) }),
        (0x8b, Holder::Memory(address)) => steps.push(Step::Load { to: register, address, width }),
        (0x89, Holder::Register(to)) => steps.push(Step::Assign { to, value: Sum::of(register) }),
        (0x89, Holder::Memory(address)) => {
            steps.push(Step::Assign { to: Register::SCRATCH, value: Sum::of(register) });
            steps.push(Step::Store { from: Register::SCRATCH, address });
        }
        (0x8d, Holder::Memory(value)) => steps.push(Step::Assign { to: register, value }),
        // `xor`
        (0x31, Holder::Register(to)) => steps.push(Step::Clobber(RegisterSet::only(to))),
        // `cmp` and `test`
        (0x38..=0x3b | 0x84 | 0x85, _) => {}
        (0x80 | 0x81 | 0x83, _) if extension == 7 => {}
        (0xf6 | 0xf7, _) if extension == 0 => {}
        (0xff, operand) if matches!(extension, 2 | 4) => steps.push(match operand {
            Holder::Register(from) => Step::Assign { to: Register::TARGET, value: Sum::of(from) },
            Holder::Memory(address) => Step::Load { to: Register::TARGET, address, width: Width::unsigned(8) },
        }),
        _ => return None,
    }
    Some(())
}

/// What the ModRM byte at the start of `bytes` names.
fn operand(code: Code, rex: u8, bytes: &[u8]) -> Option<Holder> {
    let (modrm, mut rest) = bytes.split_first()?;
    let mode = modrm >> 6;
    let mut base = modrm & 7;
    if mode == 3 {
        return Some(Holder::Register(Register(base | (rex & 1) << 3)));
    }
    if mode == 0 && base == 5 {
        return Some(Holder::Memory(Sum::address(code.range().end.offset((word_at(rest, 0)? as i32).into()))));
    }
    let mut sum = Sum::default();
    if base == 4 {
        let (sib, after) = rest.split_first()?;
        let index = sib >> 3 & 7 | (rex & 2) << 2;
        sum.index = (index != 4).then_some(Register(index));
        sum.shift = sib >> 6;
        base = sib & 7;
        rest = after;
    }
    let has_base = mode != 0 || base != 5;
    sum.base = has_base.then_some(Register(base | (rex & 1) << 3));
    sum.constant = match mode {
        0 if has_base => 0,
        1 => (*rest.first()? as i8).into(),
        _ => (word_at(rest, 0)? as i32).into(),
    };
    Some(Holder::Memory(sum))
}

#[cfg(test)]
mod tests {
    use super::super::effects::steps_of;
    use super::super::instructions::iced;
    use super::*;
    use crate::format::Address;

    #[test]
    fn the_short_cut_agrees_with_iced() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut taken = 0;
        for _ in 0..400_000 {
            let mut bytes = Vec::from_iter(random.bool().then(|| random.u8(0x40..0x50)));
            // Any other opcode is left to iced, so trying all of them also covers those that are added later.
            if random.u8(..4) == 0 {
                bytes.push(0x0f);
            }
            bytes.resize_with(16, || random.u8(..));
            let code = Code::new(&bytes, Address(0x1000));
            let raw = iced(64, code).decode();
            let mut found = Vec::new();
            if !raw.is_invalid() && steps(code.take(raw.len() as u64), &mut found).is_some() {
                let mut expected = Vec::new();
                steps_of(&raw, 64, &mut expected);
                assert_eq!(found, expected, "{bytes:02x?}");
                taken += 1;
            }
        }
        assert!(taken > 30_000);
    }
}
