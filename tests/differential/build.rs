//! Chooses how a program is compiled and packaged, and the ways in which it is then linked.

use std::fmt;

use fastrand::Rng;

use crate::program::{Program, pick};
use crate::support::{Compiler, Cpu, LLVM_GOLD, Linker, SUPPORTED, Scratch, Toolchain};

pub struct Build {
    tools: Toolchain,
    lto: Option<&'static str>,
    is_pic: bool,
    units: Vec<UnitBuild>,
    /// `ar`'s operation: a plain or a thin archive.
    archive_mode: &'static str,
}

struct UnitBuild {
    flags: String,
    is_bitcode: bool,
    is_archived: bool,
}

pub struct Link {
    pub tools: Toolchain,
    pub arguments: String,
    /// Units whose machine code the linker is sure to read, so that each of their marks must be listed.
    pub certain_units: Vec<usize>,
}

impl Build {
    pub fn choose(rng: &mut Rng, program: &Program) -> Self {
        let tools = pick(rng, &SUPPORTED);
        let lto = program.uses_lto.then(|| match tools.compiler {
            Compiler::Gcc => "-flto",
            Compiler::Clang => pick(rng, &["-flto", "-flto=thin"]),
        });
        let is_pic = rng.u8(..4) > 0;
        let usual_level = pick(rng, &["-O0", "-O1", "-O2", "-O2", "-Os", "-O3"]);
        let mut choose_unit = |(index, unit): (usize, &crate::program::Unit)| {
            let by_gcc = tools.compiler == Compiler::Gcc && (!unit.is_cxx || tools.cpu.has_gnu_cxx());
            let is_bitcode = lto.is_some() && by_gcc == (tools.compiler == Compiler::Gcc) && rng.u8(..4) > 0;
            // mold 1.10 cannot read the debugging information that clang 22 writes for RISC-V.
            let debug = if by_gcc || tools.cpu != Cpu::Riscv64 { "-g" } else { "" };
            let flags = [
                pick(rng, &[usual_level, usual_level, usual_level, "-O0", "-O2"]),
                pick(rng, &["-ffunction-sections -fdata-sections", "-ffunction-sections", "-ffunction-sections", ""]),
                pick(rng, &[debug, "-fvisibility=hidden", "-fno-asynchronous-unwind-tables", "", ""]),
                if is_pic { "-fPIC" } else { "-fno-pic" },
                if unit.is_cxx { "-fno-exceptions" } else { "" },
                // gcc would merge unmarked twins by itself, and the oracle could not follow the calls to them.
                if by_gcc { "-fno-ipa-icf" } else { "" },
                lto.filter(|_| is_bitcode).unwrap_or_default(),
            ];
            UnitBuild { flags: flags.join(" "), is_bitcode, is_archived: index > 0 && rng.u8(..5) < 2 }
        };
        let units = program.units.iter().enumerate().map(&mut choose_unit).collect();
        Self { tools, lto, is_pic, units, archive_mode: pick(rng, &["qcs", "qcs", "qcsT"]) }
    }

    /// Any of the CPU's linkers takes machine code, but bitcode needs its own compiler.
    fn linkers(&self) -> Vec<Toolchain> {
        let Toolchain { cpu, compiler, .. } = self.tools;
        let reads_bitcode =
            |tools: &Toolchain| tools.compiler == compiler && (compiler, tools.linker) != (Compiler::Gcc, Linker::Lld);
        let usable = |tools: &Toolchain| tools.cpu == cpu && (self.lto.is_none() || reads_bitcode(tools));
        SUPPORTED.into_iter().filter(usable).collect()
    }

    fn archiver(&self) -> String {
        match self.tools.compiler {
            Compiler::Gcc => self.tools.cpu.tool("gcc-ar"),
            Compiler::Clang => "llvm-ar-22".into(),
        }
    }

    pub fn needs(&self) -> Vec<String> {
        let cxx = self.tools.cxx().split(' ').next().unwrap().into();
        let plugin = (self.lto.is_some() && self.tools.compiler == Compiler::Clang).then(|| LLVM_GOLD.into());
        let linkers = self.linkers().into_iter().flat_map(Toolchain::needs);
        linkers.chain(plugin).chain([cxx, self.archiver()]).collect()
    }

    pub fn compile(&self, dir: &Scratch, program: &Program) {
        for (index, (unit, build)) in program.units.iter().zip(&self.units).enumerate() {
            let source = format!("{index}/unit.{}", if unit.is_cxx { "cc" } else { "c" });
            self.tools.compile(dir, &source, &unit.text, &format!("-w {}", build.flags));
        }
        let members: Vec<_> = self.indices(|unit| unit.is_archived).into_iter().map(object).collect();
        dir.run(format!("{} {} libunits.a {}", self.archiver(), self.archive_mode, members.join(" ")));
    }

    fn indices(&self, wanted: impl Fn(&UnitBuild) -> bool) -> Vec<usize> {
        (0..self.units.len()).filter(|&index| wanted(&self.units[index])).collect()
    }

    pub fn choose_link(&self, rng: &mut Rng, program: &Program) -> Link {
        let tools = pick(rng, &self.linkers());
        let mut loose = self.indices(|unit| !unit.is_archived);
        rng.shuffle(&mut loose);
        let mut words: Vec<_> = loose.into_iter().map(object).collect();

        let takes_every_member = rng.u8(..4) == 0;
        let archive =
            if takes_every_member { "-Wl,--whole-archive libunits.a -Wl,--no-whole-archive" } else { "-L. -lunits" };
        // Only GNU ld and gold need an archive to follow the objects that refer to it.
        let may_come_first = takes_every_member || matches!(tools.linker, Linker::Lld | Linker::Mold);
        words.insert(if may_come_first { rng.usize(..=words.len()) } else { words.len() }, archive.into());
        words.extend((0..rng.usize(..4)).map(|_| format!("-Wl,-u,{}", rng.choice(&program.entries).unwrap())));

        let kinds: &[_] = if self.is_pic { &["-pie", "-pie", "-no-pie", "-shared"] } else { &["-no-pie"] };
        let can_fold = tools.linker != Linker::Bfd && tools.cpu != Cpu::Powerpc64;
        let flags = [
            if rng.u8(..10) == 0 { "-static" } else { pick(rng, kinds) },
            pick(rng, &["-Wl,--gc-sections", "-Wl,--gc-sections", ""]),
            if can_fold { pick(rng, &["-Wl,--icf=all", "-Wl,--icf=all", "-Wl,--icf=safe", "", "", ""]) } else { "" },
            pick(rng, &["-s", "-Wl,-x", "", "", ""]),
            if tools.linker == Linker::Mold { "" } else { pick(rng, &["-Wl,--sort-section=name", "", "", "", ""]) },
            self.lto.unwrap_or_default(),
        ];
        words.extend(flags.into_iter().filter(|flag| !flag.is_empty()).map(String::from));
        let certain_units = self.indices(|unit| !unit.is_bitcode && (!unit.is_archived || takes_every_member));
        Link { tools, arguments: words.join(" "), certain_units }
    }
}

fn object(index: usize) -> String {
    format!("{index}/unit.o")
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}{}", self.tools.cpu, self.tools.compiler, self.lto.unwrap_or_default())
    }
}
