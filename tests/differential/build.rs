//! Chooses how a program is compiled and packaged.

use std::fmt;

use fastrand::Rng;

use crate::program::{Program, Unit, pick};
use crate::support::{Compiler, Cpu, LLVM_GOLD, Linker, SUPPORTED, Scratch, Toolchain};

pub struct Build {
    pub tools: Toolchain,
    pub lto: Option<Lto>,
    pub is_pic: bool,
    tls_dialect: Option<&'static str>,
    pub units: Vec<UnitBuild>,
    /// `ar`'s operation: a plain or a thin archive.
    archive_mode: &'static str,
}

#[derive(Clone, Copy)]
pub struct Lto {
    pub mode: &'static str,
    pub flavour: LtoFlavour,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LtoFlavour {
    Plain,
    /// Each object holds both bitcode and machine code, and the linker picks one.
    Fat,
    /// The link decides between full and thin.
    Unified,
}

impl LtoFlavour {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Fat => "-ffat-lto-objects",
            Self::Unified => "-funified-lto",
        }
    }
}

pub struct UnitBuild {
    flags: String,
    pub is_bitcode: bool,
    pub is_archived: bool,
}

impl Build {
    pub fn choose(rng: &mut Rng, program: &Program) -> Self {
        let tools = pick(rng, &SUPPORTED);
        let mut build = Self {
            tools,
            lto: program.uses_lto.then(|| choose_lto(rng, tools.compiler)),
            // RISC-V's linkers relax position-dependent code in more ways.
            is_pic: rng.u8(..4) > u8::from(tools.cpu == Cpu::Riscv64),
            tls_dialect: if rng.u8(..3) == 0 { other_tls_dialect(tools) } else { None },
            units: Vec::new(),
            archive_mode: pick(rng, &["qcs", "qcs", "qcsT"]),
        };
        let usual_level = pick(rng, &["-O0", "-O1", "-O2", "-O2", "-Os", "-O3"]);
        for (index, unit) in program.units.iter().enumerate() {
            let mut chosen = build.choose_unit(rng, unit, usual_level);
            chosen.is_archived &= index > 0;
            build.units.push(chosen);
        }
        build
    }

    fn choose_unit(&self, rng: &mut Rng, unit: &Unit, usual_level: &'static str) -> UnitBuild {
        let tools = self.tools;
        let by_gcc = tools.compiler == Compiler::Gcc && (!unit.is_cxx || tools.cpu.has_gnu_cxx());
        let by_own_compiler = by_gcc == (tools.compiler == Compiler::Gcc);
        // mold 1.10 cannot read the debugging information that clang 22 writes for RISC-V.
        let debug = if by_gcc || tools.cpu != Cpu::Riscv64 { "-g" } else { "" };
        let mut flags = vec![
            pick(rng, &[usual_level, usual_level, usual_level, "-O0", "-O2"]),
            pick(rng, &["-ffunction-sections -fdata-sections", "-ffunction-sections", "-ffunction-sections", ""]),
            pick(rng, &[debug, "-fvisibility=hidden", "-fno-asynchronous-unwind-tables", "", ""]),
            pick(rng, &["-ftls-model=initial-exec", "", "", "", "", ""]),
            if self.is_pic { "-fPIC" } else { "-fno-pic" },
        ];
        if unit.is_cxx {
            flags.push("-fno-exceptions");
        }
        if by_gcc {
            // gcc would merge unmarked twins by itself, and the oracle could not follow the calls to them.
            flags.push("-fno-ipa-icf");
        }
        let mut is_bitcode = false;
        if by_own_compiler {
            flags.extend(self.tls_dialect);
            if let Some(lto) = self.lto
                && rng.u8(..4) > 0
            {
                flags.extend([lto.mode, lto.flavour.flag()]);
                is_bitcode = true;
            }
        }
        UnitBuild { flags: flags.join(" "), is_bitcode, is_archived: rng.u8(..5) < 2 }
    }

    /// Any of the CPU's linkers takes plain machine code.
    pub fn linkers(&self) -> Vec<Toolchain> {
        let mut linkers = SUPPORTED.to_vec();
        linkers.retain(|tools| tools.cpu == self.tools.cpu);
        if self.lto.is_some() {
            linkers.retain(|tools| tools.compiler == self.tools.compiler && reads_bitcode(*tools));
        }
        if self.tls_dialect.is_some() {
            linkers.retain(|tools| links_other_tls_dialect(*tools));
        }
        linkers
    }

    fn archiver(&self) -> String {
        match self.tools.compiler {
            Compiler::Gcc => self.tools.cpu.tool("gcc-ar"),
            Compiler::Clang => "llvm-ar-22".into(),
        }
    }

    pub fn needs(&self) -> Vec<String> {
        let mut needs: Vec<String> = self.linkers().into_iter().flat_map(Toolchain::needs).collect();
        needs.extend([self.tools.cxx().split(' ').next().unwrap().into(), self.archiver()]);
        if self.lto.is_some() && self.tools.compiler == Compiler::Clang {
            needs.push(LLVM_GOLD.into());
        }
        needs
    }

    pub fn compile(&self, dir: &Scratch, program: &Program) {
        for (index, (unit, build)) in program.units.iter().zip(&self.units).enumerate() {
            let source = format!("{index}/unit.{}", if unit.is_cxx { "cc" } else { "c" });
            self.tools.compile(dir, &source, &unit.text, &format!("-w {}", build.flags));
        }
        let members: Vec<_> = self.indices(|unit| unit.is_archived).into_iter().map(object).collect();
        dir.run(format!("{} {} libunits.a {}", self.archiver(), self.archive_mode, members.join(" ")));
    }

    pub fn indices(&self, wanted: impl Fn(&UnitBuild) -> bool) -> Vec<usize> {
        (0..self.units.len()).filter(|&index| wanted(&self.units[index])).collect()
    }
}

pub fn object(index: usize) -> String {
    format!("{index}/unit.o")
}

fn choose_lto(rng: &mut Rng, compiler: Compiler) -> Lto {
    use LtoFlavour::{Fat, Plain, Unified};
    match compiler {
        Compiler::Gcc => Lto { mode: "-flto", flavour: pick(rng, &[Plain, Plain, Fat]) },
        Compiler::Clang => {
            Lto { mode: pick(rng, &["-flto", "-flto=thin"]), flavour: pick(rng, &[Plain, Plain, Fat, Unified]) }
        }
    }
}

fn reads_bitcode(tools: Toolchain) -> bool {
    match tools.linker {
        Linker::Lld => tools.compiler == Compiler::Clang,
        Linker::Wild => false,
        _ => true,
    }
}

/// The way of reaching thread-local variables that is not the compiler's default.
fn other_tls_dialect(tools: Toolchain) -> Option<&'static str> {
    match (tools.cpu, tools.compiler) {
        (Cpu::X86_64 | Cpu::I386, _) | (Cpu::Arm | Cpu::Thumb, Compiler::Gcc) => Some("-mtls-dialect=gnu2"),
        (Cpu::Aarch64, Compiler::Gcc) => Some("-mtls-dialect=trad"),
        (Cpu::Riscv64, Compiler::Clang) => Some("-mtls-dialect=desc"),
        _ => None,
    }
}

fn links_other_tls_dialect(tools: Toolchain) -> bool {
    match tools.cpu {
        Cpu::Aarch64 | Cpu::Arm | Cpu::Thumb => tools.linker == Linker::Bfd,
        Cpu::Riscv64 => matches!(tools.linker, Linker::Lld | Linker::Mold2),
        _ => true,
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.tools.cpu, self.tools.compiler)?;
        if let Some(lto) = self.lto {
            write!(f, "{}{}", lto.mode, lto.flavour.flag())?;
        }
        Ok(())
    }
}
