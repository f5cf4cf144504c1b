//! Which operands are addresses, on the CPUs whose text a listing borrows from another disassembler.
//!
//! That text alone misleads. LLVM's prints a bare address for s390x, a decimal distance for LoongArch, and for MIPS a
//! name after every constant, as in `slti $1, $1, 0x64 <work+0x64>`.

use object::elf::{self, Machine, RelocationType};

use crate::arch::{Code, relocation_name, sign_extend};
use crate::format::{Address, Binary};

#[derive(Clone, Copy, PartialEq)]
pub enum ForeignCpu {
    S390,
    LoongArch,
    Mips,
    PowerPc,
}

/// An instruction as the other disassembler printed it.
#[derive(Clone, Copy)]
pub struct Printed<'a> {
    pub mnemonic: &'a str,
    /// Its last operand, if that is a number, taken for an address.
    pub last_number: Option<Address>,
}

impl ForeignCpu {
    pub fn of(file: &Binary) -> Option<ForeignCpu> {
        match file.machine() {
            elf::EM_S390 => Some(ForeignCpu::S390),
            elf::EM_LOONGARCH => Some(ForeignCpu::LoongArch),
            elf::EM_MIPS => Some(ForeignCpu::Mips),
            elf::EM_PPC | elf::EM_PPC64 => Some(ForeignCpu::PowerPc),
            _ => None,
        }
    }

    /// The address that the last operand of the instruction at the start of `code` stands for, if it is one.
    pub fn target(self, file: &Binary, code: Code, printed: Printed) -> Option<Address> {
        let word = || file.number(code.bytes, 0, 4);
        let distance = match self {
            ForeignCpu::S390 => s390_distance(file, code.bytes)?,
            ForeignCpu::LoongArch => loongarch_distance(word()?)?,
            ForeignCpu::PowerPc => powerpc_distance(word()?)?,
            // Its several instruction sets reuse each other's opcodes, but every disassembler prints the target.
            ForeignCpu::Mips if is_mips_branch(printed.mnemonic) => return printed.last_number,
            ForeignCpu::Mips => return None,
        };
        Some(code.address.offset(distance))
    }

    /// Where a call goes that takes the two instructions at the start of `code`: LoongArch's `pcaddu18i` and `jirl`.
    pub fn far_call_target(self, file: &Binary, code: Code) -> Option<Address> {
        let high = file.number(code.bytes, 0, 4).filter(|word| self == ForeignCpu::LoongArch && word >> 25 == 0x0f)?;
        let low = file.number(code.bytes, 4, 4).filter(|word| word >> 26 == 0x13 && word >> 5 & 31 == high & 31)?;
        Some(code.address.offset((signed(high >> 5, 20) << 18) + 4 * signed(low >> 10, 16)))
    }

    /// Whether a relocation's addend makes up for the distance from its field to the address that the CPU counts from.
    pub fn biases_addends(self) -> bool {
        matches!(self, ForeignCpu::S390 | ForeignCpu::Mips)
    }

    /// How far past its symbol a branch goes, where the relocation keeps its addend in the instruction.
    pub fn addend_in_branch(self, file: &Binary, kind: RelocationType, code: Code) -> Option<i64> {
        if self != ForeignCpu::Mips {
            return None;
        }
        let word = file.number(code.bytes, 0, 4)?;
        // A distance counts from the next instruction.
        match kind {
            elf::R_MIPS_26 => Some(4 * (word & 0x3ff_ffff) as i64),
            elf::R_MIPS_PC16 => Some(4 * signed(word, 16) + 4),
            MIPS_PC21_S2 => Some(4 * signed(word, 21) + 4),
            MIPS_PC26_S2 => Some(4 * signed(word, 26) + 4),
            _ => None,
        }
    }
}

const MIPS_PC21_S2: RelocationType = RelocationType(60);
const MIPS_PC26_S2: RelocationType = RelocationType(61);

/// The psABI's name for a relocation, less its prefix, if the field holds anything but the symbol's whole address: a
/// slot of the GOT, a part of the address, or an offset among thread-local data.
pub fn relocation_suffix(machine: Machine, kind: RelocationType) -> Option<String> {
    const SIGNS: [&str; 14] = [
        "GOT",
        "TOC",
        "CALL16",
        "PLT16",
        "PLT_PCREL",
        "GPREL",
        "SDA",
        "TLS",
        "TPREL",
        "PAGE",
        "HI",
        "LO",
        "HA",
        "64_PC_",
    ];
    // 64-bit MIPS packs three types into one, of which the first says what the symbol stands for.
    let kind = if machine == elf::EM_MIPS { RelocationType(kind.0 & 0xff) } else { kind };
    let name = relocation_name(machine, kind);
    let suffix = name.strip_prefix("R_X86_64_").or_else(|| name.splitn(3, '_').nth(2))?;
    SIGNS.iter().any(|sign| suffix.contains(sign)).then(|| suffix.to_owned())
}

/// The lowest `bits` of `field`.
fn signed(field: u64, bits: u32) -> i64 {
    sign_extend(field & ((1 << bits) - 1), bits)
}

/// Distances count halfwords, and start at the third byte.
fn s390_distance(file: &Binary, bytes: &[u8]) -> Option<i64> {
    let size = match (*bytes.first()?, bytes.get(1)? & 0xf) {
        // brc, bras, brct, brctg; brxh, brxle
        (0xa7, 4..=7) | (0x84 | 0x85, _) => 2,
        // larl, brcl, brasl; the loads, stores and comparisons that end in `rl`; brcth
        (0xc0, 0 | 4 | 5) | (0xc4 | 0xc6, _) | (0xcc, 6) => 4,
        // brxhg, brxlg, and the comparisons that jump
        (0xec, _) if matches!(bytes.get(5)?, 0x44 | 0x45 | 0x64 | 0x65 | 0x76 | 0x77 | 0x7c..=0x7f) => 2,
        _ => return None,
    };
    Some(2 * signed(file.number(bytes, 2, size)?, 8 * u32::from(size)))
}

/// Distances count words. A long one has its upper bits at the bottom of the instruction.
fn loongarch_distance(word: u64) -> Option<i64> {
    let low = word >> 10 & 0xffff;
    let words = match word >> 26 {
        // beqz, bnez, bceqz, bcnez
        0x10..=0x12 => signed(word << 16 | low, 21),
        // b, bl
        0x14 | 0x15 => signed(word << 16 | low, 26),
        // beq to bgeu
        0x16..=0x1b => signed(low, 16),
        // pcaddi
        _ if word >> 25 == 0x0c => signed(word >> 5, 20),
        _ => return None,
    };
    Some(4 * words)
}

/// `b` and `bc`, unless the bit for an absolute target is set.
fn powerpc_distance(word: u64) -> Option<i64> {
    match (word >> 26, word & 2) {
        (18, 0) => Some(signed(word & !3, 26)),
        (16, 0) => Some(signed(word & !3, 16)),
        _ => None,
    }
}

fn is_mips_branch(mnemonic: &str) -> bool {
    const NOT_BRANCHES: [&str; 10] = ["break", "bit", "balign", "baddu", "bclr", "bset", "bneg", "bins", "bm", "bsel"];
    matches!(mnemonic, "j" | "jal" | "jals" | "jalx")
        || mnemonic.starts_with('b') && !NOT_BRANCHES.iter().any(|start| mnemonic.starts_with(start))
}
