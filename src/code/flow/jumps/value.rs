//! What is known about a number that a jump's target is made from.

use super::table::TableShape;
use crate::arch::{Width, sign_extend};

/// More possibilities than this count as [`Value::Computed`].
const MOST_VALUES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Constant(u64),
    /// `base + n * stride`, for some `n` below `count`.
    Indexed {
        base: u64,
        stride: u64,
        count: Option<u64>,
    },
    /// What some entry of a table gives.
    Entry(TableShape),
    /// Passed in, returned by a call, loaded from elsewhere, or made in a way that we do not follow.
    Opaque,
    /// A sum of things that we do not know.
    Computed,
}

impl Value {
    pub fn shifted(self, shift: u8) -> Value {
        let scale = 1_u64.wrapping_shl(shift.into());
        match self {
            _ if shift == 0 => self,
            Value::Constant(constant) => Value::Constant(constant.wrapping_mul(scale)),
            Value::Indexed { base, stride, count } => {
                Value::Indexed { base: base.wrapping_mul(scale), stride: stride.wrapping_mul(scale), count }
            }
            Value::Entry(table) => Value::Entry(TableShape {
                shift: table.shift.saturating_add(shift),
                base: table.base.wrapping_mul(scale),
                ..table
            }),
            Value::Opaque | Value::Computed => Value::Indexed { base: 0, stride: scale, count: None },
        }
    }

    pub fn plus(self, other: Value) -> Value {
        let ((value, Value::Constant(added)) | (Value::Constant(added), value)) = (self, other) else {
            return Value::Computed;
        };
        match value {
            _ if added == 0 => value,
            Value::Constant(constant) => Value::Constant(constant.wrapping_add(added)),
            Value::Indexed { base, stride, count } => Value::Indexed { base: base.wrapping_add(added), stride, count },
            Value::Entry(table) => Value::Entry(TableShape { base: table.base.wrapping_add(added), ..table }),
            Value::Opaque | Value::Computed => Value::Indexed { base: added, stride: 1, count: None },
        }
    }

    pub fn negated(self) -> Value {
        match self {
            Value::Constant(constant) => Value::Constant(constant.wrapping_neg()),
            Value::Indexed { base, stride, count } => {
                Value::Indexed { base: base.wrapping_neg(), stride: stride.wrapping_neg(), count }
            }
            _ => Value::Computed,
        }
    }

    pub fn extended(self, width: Width) -> Value {
        match self {
            Value::Entry(table) if table.width.size == width.size && table.base == 0 => {
                Value::Entry(TableShape { width, ..table })
            }
            Value::Constant(constant) if width.signed => {
                Value::Constant(sign_extend(constant, 8 * u32::from(width.size)) as u64)
            }
            _ => self,
        }
    }
}

/// RISC-V clears an index's upper half by shifting it left, and then not quite as far right.
pub fn shifted_right(value: Value, by: u8) -> Value {
    match value {
        Value::Indexed { base: 0, stride, count } if stride >> by > 0 => {
            Value::Indexed { base: 0, stride: stride >> by, count }
        }
        _ => Value::Opaque,
    }
}

/// The multiples that a short run of set bits lets through.
pub fn masked(mask: u64) -> Value {
    let stride = mask & mask.wrapping_neg();
    match mask.checked_div(stride) {
        Some(greatest @ ..64) => Value::Indexed { base: 0, stride, count: Some(greatest + 1) },
        _ => Value::Opaque,
    }
}

pub fn distinct(values: Vec<Value>) -> Vec<Value> {
    let mut kept = Vec::new();
    for value in values {
        if kept.len() == MOST_VALUES {
            kept.push(Value::Computed);
            break;
        }
        if !kept.contains(&value) {
            kept.push(value);
        }
    }
    kept
}
