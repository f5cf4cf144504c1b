//! Reading and writing the field of one fixup. The files are little-endian.

use crate::arch::{Encoding, Rewriter, sign_extend};
use crate::format::{Address, Image};
use crate::map::Fixup;

/// What a move does to a field.
pub enum FieldChange {
    /// The loader fills it in, or it means the same wherever its ends are.
    Nothing,
    Store(u64),
    /// It cannot hold the new value, or does not hold what the map says.
    Impossible,
}

/// Whether a field means the same as long as it and its target move together.
#[inline]
pub fn is_plain_distance(encoding: Encoding) -> bool {
    encoding.reach().is_some() && !encoding.is_page()
}

/// The field's new contents, once it is at `field` and its target at `target`.
pub fn change(image: &Image, rewriter: &dyn Rewriter, fixup: &Fixup, field: Address, target: Address) -> FieldChange {
    let bytes = image.bytes_from(fixup.address).unwrap_or_default();
    let Some(old) = image.file.number(bytes, 0, fixup.size.clamp(1, 8)) else { return FieldChange::Impossible };
    let bits = 8 * u32::from(fixup.size.clamp(1, 8));
    let target_shift = target.since(fixup.target) as i64;
    let new = match fixup.encoding() {
        // The CPU may extend a narrow field's top bit, so that must stay.
        Encoding::Absolute if old == fixup.target.0 && (bits == 64 || (old ^ target.0) >> (bits - 1) == 0) => {
            Some(target.0)
        }
        Encoding::Absolute if is_filled_by_loader(image, fixup.address) => return FieldChange::Nothing,
        Encoding::Absolute => None,
        Encoding::Rel8 | Encoding::Rel32 | Encoding::Rel64 => {
            add_signed(old, bits, target_shift.wrapping_sub(field.since(fixup.address) as i64))
        }
        // The base of a jump table moves with its targets.
        Encoding::TableEntry if fixup.has(Fixup::BY_ASSEMBLER) => return FieldChange::Nothing,
        Encoding::TableEntry => add_signed(old, bits, target_shift),
        encoding if rewriter.aim(encoding, old, fixup.address, fixup.target) == Some(old) => {
            rewriter.aim(encoding, old, field, target)
        }
        _ => None,
    };
    new.map_or(FieldChange::Impossible, FieldChange::Store)
}

fn is_filled_by_loader(image: &Image, field: Address) -> bool {
    image.dynamic_relocations().at(field).is_some_and(|reloc| reloc.addend.is_some())
}

fn add_signed(old: u64, bits: u32, added: i64) -> Option<u64> {
    let new = sign_extend(old, bits).wrapping_add(added);
    (sign_extend(new as u64, bits) == new).then_some(new as u64)
}
