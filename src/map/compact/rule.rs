//! Where a record's target comes from. In a template, the rule takes the place of the address.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

use crate::format::Address;

/// The bytes of code from an address on; empty where there are none.
pub type CodeReader<'a> = dyn Fn(Address) -> &'a [u8] + Sync + 'a;

/// A derived target is `anchor + bias + (field << scale)`, where the field is `bits` signed bits, `shift` bits into the
/// little-endian bytes at `anchor + offset`. The anchor is the record's address, or for a successor its block's end.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub target: u8,
    offset: i8,
    shift: u8,
    bits: u8,
    scale: u8,
    bias: i8,
    /// 1 if the record is a block whose ID is among its numbers.
    pub has_id: u8,
    zero: u8,
}

/// The shift, bits and scale of the usual branch fields. A narrow one may fit by chance, so the widest come first.
const FIELDS: [(u8, u8, u8); 7] = [(0, 32, 0), (0, 26, 2), (0, 24, 2), (5, 19, 2), (5, 14, 2), (0, 11, 1), (0, 8, 0)];
/// A distance counts from somewhere in or just after its instruction.
const LIKELY_BIASES: RangeInclusive<i64> = -4..=15;

/// Where to look for the field.
#[derive(Clone, Copy)]
pub enum FieldPlace {
    AtAnchor,
    /// It is in the last bytes of an instruction that ends this far after the anchor.
    EndingAt(u8),
}

impl Rule {
    pub const NO_TARGET: u8 = 0;
    pub const SPELLED_OUT: u8 = 1;
    pub const DERIVED: u8 = 2;

    /// A rule that derives `target`, or else the one that says that it is spelled out.
    pub fn finding(target: Address, anchor: Address, place: FieldPlace, code: &CodeReader) -> Rule {
        let derived = Rule { target: Rule::DERIVED, ..Rule::default() };
        if target == anchor {
            return derived;
        }
        for (shift, bits, scale) in FIELDS {
            let instruction_bytes = (shift + bits).div_ceil(8).next_power_of_two();
            let offset = match place {
                FieldPlace::AtAnchor => 0,
                FieldPlace::EndingAt(end) => end.wrapping_sub(instruction_bytes) as i8,
            };
            let rule = Rule { offset, shift, bits, scale, ..derived };
            let Some(unbiased) = rule.derive(anchor, code) else { continue };
            let bias = target.since(unbiased) as i64;
            if LIKELY_BIASES.contains(&bias) {
                return Rule { bias: bias as i8, ..rule };
            }
        }
        Rule { target: Rule::SPELLED_OUT, ..Rule::default() }
    }

    /// `None` if the code is not there, or the rule is corrupt.
    pub fn derive(self, anchor: Address, code: &CodeReader) -> Option<Address> {
        let base = anchor.offset(self.bias.into());
        if self.bits == 0 {
            return Some(base);
        }
        let end_bit = u32::from(self.shift) + u32::from(self.bits);
        let length = end_bit.div_ceil(8) as usize;
        let mut word = [0; 4];
        word.get_mut(..length)?.copy_from_slice(code(anchor.offset(self.offset.into())).get(..length)?);
        let field = (i32::from_le_bytes(word) << (32 - end_bit)) >> (32 - self.bits);
        Some(base.offset(i64::from(field).checked_shl(self.scale.into())?))
    }

    pub fn of_template(address: Address) -> Rule {
        bytemuck::cast(address)
    }

    pub fn in_place_of_an_address(self) -> Address {
        bytemuck::cast(self)
    }
}
