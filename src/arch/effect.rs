//! What an instruction does to memory and to registers.
//!
//! To find where an indirect jump goes, the model has to follow a value back through the instructions that made it.
//! So that it can do this once for all CPUs, each decoder spells the few instructions that compute addresses as
//! [`Step`]s. x86's `add 8(%rbx,%rax,4),%rcx` becomes:
//!
//! ```text
//! Load   { to: SCRATCH, address: rbx + (rax << 2) + 8 }
//! Assign { to: rcx,     value:   rcx + SCRATCH }
//! ```
//!
//! Every other instruction is a [`Step::Clobber`] of the registers that it writes.

use crate::format::Address;

/// A general register, by the number that its CPU encodes it with. Floating-point registers, where a decoder follows
/// them, are numbered from 32 on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(pub u8);

impl Register {
    /// Carries a value from one step of an instruction to the next.
    pub const SCRATCH: Register = Register(64);
    /// Receives the address that an indirect jump or call goes to.
    pub const TARGET: Register = Register(65);
}

/// A bit for each register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(pub u64);

impl RegisterSet {
    pub const ALL: RegisterSet = RegisterSet(u64::MAX);
    pub const FLOATING_POINT: RegisterSet = RegisterSet(u64::MAX << 32);

    pub fn only(register: Register) -> RegisterSet {
        RegisterSet::default().with(register)
    }

    pub fn with(self, register: Register) -> RegisterSet {
        RegisterSet(self.0 | 1_u64.checked_shl(register.0.into()).unwrap_or(0))
    }

    pub fn contains(self, register: Register) -> bool {
        self.0 & RegisterSet::only(register).0 != 0
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    pub loads: bool,
    pub stores: bool,
    /// The register that the accessed address is based on.
    pub base: Option<Register>,
    pub writes: RegisterSet,
}

impl Effect {
    pub(super) fn writing(register: Register) -> Effect {
        Effect { writes: RegisterSet::only(register), ..Effect::default() }
    }

    /// A load into `registers`, or else a store from them.
    pub(super) fn transfer(loads: bool, base: Register, registers: RegisterSet) -> Effect {
        let writes = if loads { registers } else { RegisterSet::default() };
        Effect { loads, stores: !loads, base: Some(base), writes }
    }
}

/// `base + (index << shift) + constant`. The PC is known, so it counts as part of the constant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sum {
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub shift: u8,
    pub constant: i64,
}

impl Sum {
    pub fn of(register: Register) -> Sum {
        Sum { base: Some(register), ..Sum::default() }
    }

    pub fn constant(constant: i64) -> Sum {
        Sum { constant, ..Sum::default() }
    }

    pub fn address(address: Address) -> Sum {
        Sum::constant(address.0 as i64)
    }

    pub fn plus(self, constant: i64) -> Sum {
        Sum { constant: self.constant.wrapping_add(constant), ..self }
    }

    pub fn indexed(self, index: Register, shift: u32) -> Sum {
        Sum { index: Some(index), shift: shift as u8, ..self }
    }

    /// The register and the constant, if there is no more to the sum.
    pub fn as_offset(self) -> Option<(Register, i64)> {
        match (self.base, self.index) {
            (Some(base), None) => Some((base, self.constant)),
            _ => None,
        }
    }

    pub fn as_address(self) -> Option<Address> {
        match (self.base, self.index) {
            (None, None) => Some(Address(self.constant as u64)),
            _ => None,
        }
    }
}

/// The size of a number in bytes, and how it is widened to fill a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Width {
    pub size: u8,
    pub signed: bool,
}

impl Width {
    pub fn unsigned(size: u8) -> Width {
        Width { size, signed: false }
    }

    pub fn signed(size: u8) -> Width {
        Width { size, signed: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Assign {
        to: Register,
        value: Sum,
    },
    /// Sets the upper part of an address, relative to the PC. Another instruction adds the rest.
    AssignHigh {
        to: Register,
        value: Address,
    },
    /// Widens the low bytes of `from`.
    Extend {
        to: Register,
        from: Register,
        width: Width,
    },
    ShiftRight {
        to: Register,
        from: Register,
        by: u8,
    },
    /// Keeps some bits of `from`.
    Mask {
        to: Register,
        from: Register,
        mask: u64,
    },
    SubtractFrom {
        to: Register,
        from: Register,
        constant: i64,
    },
    /// Copies one of two registers, as a condition decides.
    Select {
        to: Register,
        from: [Register; 2],
    },
    Load {
        to: Register,
        address: Sum,
        width: Width,
    },
    Store {
        from: Register,
        address: Sum,
    },
    /// Writes the registers in a way that is not worth following.
    Clobber(RegisterSet),
}

impl Step {
    /// Adds a constant to a register.
    pub(super) fn advance(register: Register, distance: i64) -> Step {
        Step::Assign { to: register, value: Sum::of(register).plus(distance) }
    }

    pub(super) fn rename(&mut self, new_name: impl Fn(Register) -> Register) {
        let (registers, sum) = match self {
            Step::Assign { to, value: sum }
            | Step::Load { to, address: sum, .. }
            | Step::Store { from: to, address: sum } => (vec![to], Some(sum)),
            Step::AssignHigh { to, .. } => (vec![to], None),
            Step::Extend { to, from, .. }
            | Step::ShiftRight { to, from, .. }
            | Step::Mask { to, from, .. }
            | Step::SubtractFrom { to, from, .. } => (vec![to, from], None),
            Step::Select { to, from: [first, second] } => (vec![to, first, second], None),
            // The old names stay too, since an instruction may write a register that it does not name.
            Step::Clobber(set) => {
                let old = *set;
                *set = (0..32)
                    .map(Register)
                    .filter(|register| old.contains(*register))
                    .map(new_name)
                    .fold(old, RegisterSet::with);
                return;
            }
        };
        for register in
            registers.into_iter().chain(sum.into_iter().flat_map(|sum| sum.base.iter_mut().chain(&mut sum.index)))
        {
            *register = new_name(*register);
        }
    }

    pub fn writes(&self, register: Register) -> bool {
        match *self {
            Step::Assign { to, .. }
            | Step::AssignHigh { to, .. }
            | Step::Extend { to, .. }
            | Step::ShiftRight { to, .. }
            | Step::Mask { to, .. }
            | Step::SubtractFrom { to, .. }
            | Step::Select { to, .. }
            | Step::Load { to, .. } => to == register,
            Step::Store { .. } => false,
            Step::Clobber(registers) => registers.contains(register),
        }
    }
}

/// Where a value is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Register(Register),
    Memory(Sum),
}
