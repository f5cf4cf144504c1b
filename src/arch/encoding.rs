//! How an operand is stored.

/// How an operand is stored, which decides how far it reaches. The numbers are part of the binary format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Encoding {
    #[default]
    Other = 0,
    Absolute = 1,
    Rel8 = 2,
    Rel32 = 3,
    Rel64 = 4,
    A64Branch26 = 5,
    A64Imm19 = 6,
    A64Branch14 = 7,
    A64Adr = 8,
    A64Page = 9,
    LowHalf = 10,
    RiscvBranch = 11,
    RiscvJal = 12,
    RiscvShortBranch = 13,
    RiscvShortJump = 14,
    RiscvHigh = 15,
    ArmBranch = 16,
    ArmLiteral = 17,
    ThumbBranch8 = 18,
    ThumbBranch11 = 19,
    ThumbBranch20 = 20,
    ThumbBranch24 = 21,
    ThumbCompareBranch = 22,
    ThumbLiteral = 23,
}

/// The least and the greatest distance that a field holds.
type Reach = Option<(i64, i64)>;

/// Each encoding with its name and reach, in the order of the enum.
#[rustfmt::skip]
const ENCODINGS: [(Encoding, &str, Reach); 24] = {
    const fn signed(bits: u32) -> Option<(i64, i64)> {
        Some((i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)))
    }
    use Encoding::*;
    [
        (Other, "other", None), (Absolute, "absolute", None),
        (Rel8, "rel8", signed(8)), (Rel32, "rel32", signed(32)), (Rel64, "rel64", signed(64)),
        (A64Branch26, "branch26", signed(28)), (A64Imm19, "imm19", signed(21)), (A64Branch14, "branch14", signed(16)),
        (A64Adr, "adr21", signed(21)), (A64Page, "page21", signed(33)), (LowHalf, "low", None),
        (RiscvBranch, "branch12", signed(13)), (RiscvJal, "jal20", signed(21)),
        (RiscvShortBranch, "c-branch8", signed(9)), (RiscvShortJump, "c-jump11", signed(12)),
        (RiscvHigh, "auipc20", signed(32)),
        (ArmBranch, "branch24", signed(26)), (ArmLiteral, "literal12", signed(13)),
        (ThumbBranch8, "t-branch8", signed(9)), (ThumbBranch11, "t-branch11", signed(12)),
        (ThumbBranch20, "t-branch20", signed(21)), (ThumbBranch24, "t-branch24", signed(25)),
        (ThumbCompareBranch, "t-cbz6", Some((4, 130))), (ThumbLiteral, "literal8", Some((4, 1020))),
    ]
};

impl Encoding {
    pub fn from_code(code: u8) -> Encoding {
        ENCODINGS.get(usize::from(code)).map_or(Encoding::Other, |entry| entry.0)
    }

    pub fn from_name(name: &str) -> Encoding {
        ENCODINGS.iter().find(|entry| entry.1 == name).map_or(Encoding::Other, |entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        ENCODINGS[self as usize].1
    }

    /// The least and greatest distance to the target, for an encoding that is a distance.
    pub fn reach(self) -> Option<(i64, i64)> {
        ENCODINGS[self as usize].2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_are_listed_in_the_order_of_their_codes() {
        for (code, entry) in ENCODINGS.iter().enumerate() {
            assert_eq!(entry.0 as usize, code);
            assert_eq!(Encoding::from_name(entry.1), entry.0);
        }
    }
}
