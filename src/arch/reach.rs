//! How much the distance in an operand may change before its encoding cannot hold it.

use super::encoding::Encoding;
use crate::format::Address;

/// The least and the greatest change, in bytes, for the operand whose field is at `field`.
///
/// Where the exact origin of the distance is not known, the answer errs on the side of too little.
pub fn slack(encoding: Encoding, field: Address, is_in_code: bool, target: Address) -> Option<(i64, i64)> {
    use Encoding::*;
    let (least, greatest) = encoding.reach()?;
    // How far past the field the distance may be measured from, and what it is a multiple of.
    let (origins, step) = match encoding {
        // An entry of a jump table counts from the table's start.
        _ if !is_in_code => (-0x10000..=0, 1),
        Rel8 => (1..=1, 1),
        // An immediate may follow the field.
        Rel32 => (4..=8, 1),
        A64Page => (-0xfff..=0xfff, 4),
        A64Branch26 | A64Imm19 | A64Branch14 | A64Branch9 | A64Adr => (0..=0, 4),
        RiscvHigh => (-0x800..=-0x800, 2),
        ArmBranch => (8..=8, 4),
        ArmLiteral => (1..=9, 4),
        ThumbLiteral => (0..=0, 4),
        ThumbBranch8 | ThumbBranch11 | ThumbBranch20 => (4..=4, 2),
        ThumbBranch24 => (2..=4, 4),
        _ => (0..=0, 2),
    };
    let shortest = target.since(field.offset(*origins.end())) as i64;
    let longest = target.since(field.offset(*origins.start())) as i64;
    // The distance that the operand holds now is one that fits.
    let down = least.saturating_sub(shortest).min(0);
    let up = greatest.saturating_sub(longest).max(0);
    Some((down / step * step, up / step * step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slack_ends_where_the_field_overflows() {
        // `jmp .+0x12` holds 0x10, and `b .+8` holds two words.
        assert_eq!(slack(Encoding::Rel8, Address(0x101), true, Address(0x112)), Some((-144, 111)));
        let range = slack(Encoding::A64Branch26, Address(0x100), true, Address(0x108));
        assert_eq!(range, Some((-(1 << 27) - 8, (1 << 27) - 12)));
    }
}
