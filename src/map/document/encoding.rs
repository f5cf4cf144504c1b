//! How a fixup's operand is stored. The numbers and names here are part of the map's formats.

/// How an operand is stored, which decides how far it reaches.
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
    /// A distance from a base that is elsewhere, perhaps scaled.
    TableEntry = 24,
    A64Branch9 = 25,
    Rel31 = 26,
    /// The relocation is one that ldmark does not know, so the field may even be relative to the PC.
    Unknown = 27,
}

/// The least and the greatest distance that a field holds, if it holds a distance.
type DistanceRange = Option<(i64, i64)>;

const fn signed_bits(bits: u32) -> DistanceRange {
    Some((i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)))
}

/// Each encoding with its name and reach, in the order of the enum.
const ENCODINGS: [(Encoding, &str, DistanceRange); 28] = [
    (Encoding::Other, "other", None),
    (Encoding::Absolute, "absolute", None),
    (Encoding::Rel8, "rel8", signed_bits(8)),
    (Encoding::Rel32, "rel32", signed_bits(32)),
    (Encoding::Rel64, "rel64", signed_bits(64)),
    (Encoding::A64Branch26, "branch26", signed_bits(28)),
    (Encoding::A64Imm19, "imm19", signed_bits(21)),
    (Encoding::A64Branch14, "branch14", signed_bits(16)),
    (Encoding::A64Adr, "adr21", signed_bits(21)),
    (Encoding::A64Page, "page21", signed_bits(33)),
    (Encoding::LowHalf, "low", None),
    (Encoding::RiscvBranch, "branch12", signed_bits(13)),
    (Encoding::RiscvJal, "jal20", signed_bits(21)),
    (Encoding::RiscvShortBranch, "c-branch8", signed_bits(9)),
    (Encoding::RiscvShortJump, "c-jump11", signed_bits(12)),
    (Encoding::RiscvHigh, "auipc20", signed_bits(32)),
    (Encoding::ArmBranch, "branch24", signed_bits(26)),
    (Encoding::ArmLiteral, "literal12", signed_bits(13)),
    (Encoding::ThumbBranch8, "t-branch8", signed_bits(9)),
    (Encoding::ThumbBranch11, "t-branch11", signed_bits(12)),
    (Encoding::ThumbBranch20, "t-branch20", signed_bits(21)),
    (Encoding::ThumbBranch24, "t-branch24", signed_bits(25)),
    (Encoding::ThumbCompareBranch, "t-cbz6", Some((4, 130))),
    (Encoding::ThumbLiteral, "literal8", Some((4, 1020))),
    (Encoding::TableEntry, "table-entry", None),
    (Encoding::A64Branch9, "branch9", signed_bits(11)),
    (Encoding::Rel31, "rel31", signed_bits(31)),
    (Encoding::Unknown, "unknown", None),
];

impl Encoding {
    /// A code from a later release reads as `Other`.
    pub fn from_code(code: u8) -> Encoding {
        match ENCODINGS.get(usize::from(code)) {
            Some((encoding, ..)) => *encoding,
            None => Encoding::Other,
        }
    }

    /// A name from a later release reads as `Other`.
    pub fn from_name(name: &str) -> Encoding {
        for (encoding, known_name, _) in ENCODINGS {
            if known_name == name {
                return encoding;
            }
        }
        Encoding::Other
    }

    pub fn name(self) -> &'static str {
        let (_, name, _) = ENCODINGS[self as usize];
        name
    }

    /// Whether it is a distance in pages, which a low half completes.
    #[cfg(feature = "programs")]
    pub(crate) fn is_page(self) -> bool {
        self == Encoding::A64Page
    }

    /// The least and greatest distance to the target, for an encoding that is a distance.
    pub fn reach(self) -> Option<(i64, i64)> {
        let (_, _, reach) = ENCODINGS[self as usize];
        reach
    }
}

/// Which part of a name's address an operand holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole = 0,
    /// The upper bits, which another instruction completes.
    High = 1,
    Low = 2,
    /// An offset in a thread's own storage.
    ThreadLocal = 3,
    /// The distance from the global offset table.
    FromGot = 4,
}

impl Part {
    /// Each part with its name, in the order of the enum.
    pub const ALL: [(Part, &str); 5] = [
        (Part::Whole, "whole"),
        (Part::High, "high"),
        (Part::Low, "low"),
        (Part::ThreadLocal, "thread-local"),
        (Part::FromGot, "from-got"),
    ];

    pub(in crate::map) fn from_code(code: u8) -> Part {
        match Part::ALL.get(usize::from(code)) {
            Some((part, _)) => *part,
            None => Part::Whole,
        }
    }

    pub(in crate::map) fn from_name(name: &str) -> Part {
        for (part, known_name) in Part::ALL {
            if known_name == name {
                return part;
            }
        }
        Part::Whole
    }

    pub fn name(self) -> &'static str {
        let (_, name) = Part::ALL[self as usize];
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_are_in_the_order_of_the_codes() {
        for (code, (encoding, name, _)) in ENCODINGS.into_iter().enumerate() {
            assert_eq!(encoding as usize, code);
            assert_eq!(Encoding::from_name(name), encoding);
        }
        for (code, (part, name)) in Part::ALL.into_iter().enumerate() {
            assert_eq!(part as usize, code);
            assert_eq!(Part::from_name(name), part);
        }
    }
}
