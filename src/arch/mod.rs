//! Everything that depends on the CPU. The rest of ldmark sees only the neutral types here.
//!
//! [`Arch`] is enough to place sections: it says which bytes a linker may rewrite and reads relocated fields back.
//! [`Decoder`] adds instructions, for the five CPUs that have one.
//!
//! Each CPU has a folder with the same files, which `docs/adding-a-cpu.md` walks through:
//!
//! | File | Holds |
//! |---|---|
//! | `relocations.rs` | The [`Arch`] |
//! | `native.rs` | COFF's and Mach-O's relocations, for the CPUs that have them |
//! | `decoder.rs` | The [`Decoder`], which hands each question to one of the files below |
//! | `instructions.rs` | Lengths, control flow, and operands that are relative to the PC |
//! | `effects.rs` | What instructions do to memory and registers |
//! | `idioms.rs` | What compilers and linkers write over several instructions: padding, range checks, address pairs |
//! | `text.rs` | The printer |
//! | `rewriter.rs` | The [`Rewriter`], for the CPUs whose functions can be shuffled |

mod aarch64;
mod arm;
mod bits;
mod contents;
mod cpu;
mod decoder;
mod effect;
mod encoding;
mod generic;
mod halves;
mod instruction;
mod native;
pub mod reach;
mod relocation;
mod rewriter;
mod riscv;
mod shrinker;
pub mod text;
mod x86;

use object::elf::{self, RelocationType};

pub use self::bits::sign_extend;
pub use self::contents::{Contents, mapping_symbol};
pub use self::cpu::Arch;
pub use self::decoder::{Addressing, Conventions, Decoder, Helper, ImpliedOperand, RangeCheck, RelativeLiteral};
pub use self::effect::{Effect, Holder, Register, RegisterSet, Step, Sum, Width};
pub use self::encoding::Encoding;
pub use self::generic::{ForeignCpu, NoDecoder, Printed, relocation_suffix};
pub use self::instruction::{Code, Flow, Instruction, InstructionSet, RelativeOperand};
pub use self::native::NativeSection;
pub use self::relocation::{FieldValue, GotAccess, RelocClass, Rewrite, Role};
pub use self::rewriter::Rewriter;
pub use self::shrinker::{Shrinkable, Shrinker, Shrinking};
use crate::format::Binary;

/// The file's CPU. This is the one place that chooses among them.
pub fn of(file: &Binary) -> &'static dyn Arch {
    let big_endian = object::Endian::is_big_endian(file.endian);
    match (file.machine(), file.pointer_size()) {
        (elf::EM_X86_64, _) => &x86::X86_64,
        (elf::EM_386, _) => &x86::I386,
        (elf::EM_AARCH64, 8) => &aarch64::AArch64,
        (elf::EM_ARM, _) if !big_endian => &arm::Arm,
        (elf::EM_RISCV, _) if !big_endian => riscv::for_file(file),
        (machine, _) => generic::for_machine(machine),
    }
}

/// One value for all the machines whose objects can be linked together.
pub fn family_of(machine: elf::Machine) -> elf::Machine {
    match machine {
        elf::EM_SPARC32PLUS => elf::EM_SPARC,
        elf::EM_IAMCU => elf::EM_386,
        other => other,
    }
}

/// The CPU's name as toolchains spell it.
pub fn name(file: &Binary) -> String {
    match (file.machine(), file.pointer_size()) {
        (elf::EM_386, _) => "i386".into(),
        (elf::EM_RISCV, size) => format!("riscv{}", size * 8),
        (machine, _) => match machine.name() {
            Some(name) => name.trim_start_matches("EM_").to_lowercase(),
            None => format!("machine-{}", machine.0),
        },
    }
}

/// Whether the loader fills this dynamic relocation's place with a copy of a shared library's variable.
pub fn is_copy_relocation(machine: elf::Machine, kind: RelocationType) -> bool {
    elf::machine_names(machine).r.name(kind).is_some_and(|name| name.ends_with("_COPY"))
}

/// The psABI's name for a relocation.
pub fn relocation_name(machine: elf::Machine, kind: RelocationType) -> String {
    if machine == elf::EM_ARM
        && let Some(name) = arm::current_name(kind)
    {
        return name.into();
    }
    if machine == elf::EM_AARCH64
        && let Some(name) = aarch64::pauth_name(kind)
    {
        return format!("R_AARCH64_AUTH_{name}");
    }
    match elf::machine_names(machine).r.name(kind) {
        Some(name) => name.into(),
        None => format!("R_{}", kind.0),
    }
}
