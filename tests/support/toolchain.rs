//! A CPU, a compiler and a linker, under the names that Debian gives them.

use std::fmt;
use std::path::Path;

use super::{Map, Outcome, Scratch, Trial, trial};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Cpu {
    X86_64,
    Aarch64,
    Riscv64,
    Thumb,
    Arm,
    I386,
    Powerpc64,
    S390x,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Compiler {
    Gcc,
    Clang,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Linker {
    Bfd,
    Gold,
    Lld,
    Mold,
    /// GNU ld 2.46, mold 2.40 and wild, which only clang can be told to run.
    Bfd246,
    Mold2,
    Wild,
}

impl Linker {
    pub fn is_gnu_ld(self) -> bool {
        matches!(self, Self::Bfd | Self::Bfd246)
    }

    pub fn is_mold(self) -> bool {
        matches!(self, Self::Mold | Self::Mold2)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Toolchain {
    pub cpu: Cpu,
    pub compiler: Compiler,
    pub linker: Linker,
}

pub const GCC: Toolchain = Cpu::X86_64.gcc(Linker::Bfd);
pub const CLANG: Toolchain = Cpu::X86_64.clang(Linker::Lld);

/// Each linker once, on x86-64.
pub const EVERY_LINKER: [Toolchain; 4] = [GCC, Cpu::X86_64.gcc(Linker::Gold), CLANG, Cpu::X86_64.clang(Linker::Mold)];

/// The linkers that are newer than Debian's, on x86-64.
pub const NEWER_LINKERS: [Toolchain; 3] =
    [Cpu::X86_64.clang(Linker::Bfd246), Cpu::X86_64.clang(Linker::Mold2), Cpu::X86_64.clang(Linker::Wild)];

/// Every combination that docs/support.md lists. gcc finds lld 14 and clang finds lld 22, so both are covered.
pub const SUPPORTED: [Toolchain; 35] = {
    use {Cpu::*, Linker::*};
    [
        X86_64.gcc(Bfd),
        X86_64.gcc(Gold),
        X86_64.gcc(Lld),
        X86_64.gcc(Mold),
        X86_64.clang(Bfd),
        X86_64.clang(Lld),
        X86_64.clang(Bfd246),
        X86_64.clang(Mold2),
        X86_64.clang(Wild),
        Aarch64.gcc(Bfd),
        Aarch64.gcc(Gold),
        Aarch64.clang(Lld),
        Aarch64.clang(Mold),
        Aarch64.clang(Mold2),
        Aarch64.clang(Wild),
        Riscv64.gcc(Bfd),
        Riscv64.clang(Lld),
        Riscv64.clang(Mold),
        Riscv64.clang(Mold2),
        Riscv64.clang(Wild),
        Thumb.gcc(Bfd),
        Thumb.gcc(Gold),
        Thumb.clang(Lld),
        Thumb.clang(Mold),
        Arm.gcc(Bfd),
        Arm.clang(Lld),
        I386.gcc(Bfd),
        I386.gcc(Gold),
        I386.clang(Lld),
        I386.clang(Mold),
        Powerpc64.gcc(Bfd),
        Powerpc64.gcc(Gold),
        S390x.gcc(Bfd),
        S390x.gcc(Gold),
        S390x.clang(Lld),
    ]
};

/// The instruction sets that ldmark decodes.
pub const EVERY_CPU: [Cpu; 6] = [Cpu::X86_64, Cpu::Aarch64, Cpu::Riscv64, Cpu::Thumb, Cpu::Arm, Cpu::I386];

impl Cpu {
    pub const fn gcc(self, linker: Linker) -> Toolchain {
        Toolchain { cpu: self, compiler: Compiler::Gcc, linker }
    }

    pub const fn clang(self, linker: Linker) -> Toolchain {
        Toolchain { cpu: self, compiler: Compiler::Clang, linker }
    }

    pub fn triple(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-linux-gnu",
            Self::Aarch64 => "aarch64-linux-gnu",
            Self::Riscv64 => "riscv64-linux-gnu",
            Self::Thumb | Self::Arm => "arm-linux-gnueabihf",
            Self::I386 => "i686-linux-gnu",
            Self::Powerpc64 => "powerpc64-linux-gnu",
            Self::S390x => "s390x-linux-gnu",
        }
    }

    /// The GNU tool for this CPU: `objdump` becomes `aarch64-linux-gnu-objdump`.
    pub fn tool(self, name: &str) -> String {
        if self.is_host() { name.into() } else { format!("{}-{name}", self.triple()) }
    }

    /// The qemu that runs this CPU's programs, unless they run directly.
    pub fn emulator(self) -> Option<String> {
        if self.is_host() { None } else { Some(self.qemu()) }
    }

    pub fn qemu(self) -> String {
        match self {
            Self::Thumb => "qemu-arm".into(),
            Self::Powerpc64 => "qemu-ppc64".into(),
            _ => format!("qemu-{self}"),
        }
    }

    fn is_host(self) -> bool {
        self.to_string() == std::env::consts::ARCH
    }

    /// Elsewhere clang compiles the C++, which then must do without the C++ library.
    pub fn has_gnu_cxx(self) -> bool {
        matches!(self, Self::X86_64 | Self::Aarch64)
    }
}

impl Toolchain {
    /// The C driver, with the flags that pick the CPU.
    pub fn cc(self) -> String {
        self.driver("gcc", "clang-22")
    }

    pub fn cxx(self) -> String {
        if self.cpu.has_gnu_cxx() { self } else { self.cpu.clang(self.linker) }.driver("g++", "clang++-22")
    }

    fn driver(self, gnu: &str, llvm: &str) -> String {
        let mode = match self.cpu {
            Cpu::Thumb => " -mthumb",
            Cpu::Arm => " -marm",
            _ => "",
        };
        match self.compiler {
            Compiler::Gcc => format!("{}{mode}", self.cpu.tool(gnu)),
            Compiler::Clang => format!("{llvm} --target={}{mode}", self.cpu.triple()),
        }
    }

    /// The real linker's program.
    pub fn ld(self) -> String {
        match (self.linker, self.compiler) {
            (Linker::Bfd | Linker::Gold, _) => self.cpu.tool(&format!("ld.{}", self.linker)),
            (Linker::Lld, Compiler::Clang) => "ld.lld-22".into(),
            _ => format!("ld.{}", self.linker),
        }
    }

    /// The programs that it takes to compile C, link it and run it.
    pub fn needs(self) -> Vec<String> {
        let clang = (self.compiler == Compiler::Clang).then(|| "clang-22".into());
        [self.cpu.tool("gcc"), self.ld()].into_iter().chain(clang).chain(self.cpu.emulator()).collect()
    }

    /// A test named `NAME::TOOLCHAIN`, which needs this toolchain and `also`. The need `c++` is its C++ compiler.
    pub fn trial<'a>(
        self,
        name: &str,
        also: impl IntoIterator<Item = &'a str>,
        body: impl FnOnce(&Scratch, Self) + Send + 'static,
    ) -> Trial {
        let cxx = self.cxx();
        let also = also.into_iter().map(|need| if need == "c++" { cxx.split(' ').next().unwrap() } else { need });
        let needs = self.needs().into_iter().chain(also.map(String::from));
        trial(format!("{name}::{self}"), needs, move |dir| body(dir, self))
    }

    /// Writes `text` to `source` and compiles it, by default with `-O2 -fPIC`. Returns the object's name.
    #[track_caller]
    pub fn compile(self, dir: &Scratch, source: &str, text: &str, flags: &str) -> String {
        dir.write(source, text);
        let object = Path::new(source).with_extension("o").display().to_string();
        let driver = if source.ends_with(".cc") { self.cxx() } else { self.cc() };
        dir.run(format!("{driver} -O2 -fPIC -I. {flags} -c '{source}' -o '{object}'"));
        object
    }

    /// The command that links `app` without ldmark.
    pub fn link_command(self, arguments: &str) -> String {
        format!("{} -fuse-ld={} {arguments} -o app", self.cc(), self.linker)
    }

    /// Links `app` under `ldmark run OPTIONS`, which must not warn.
    #[track_caller]
    pub fn link_wrapped(self, dir: &Scratch, options: &str, arguments: &str) -> Outcome {
        let outcome = dir.run(format!("ldmark run {options} -- {}", self.link_command(arguments)));
        assert!(!outcome.warns(), "{outcome}");
        outcome
    }

    /// Links `app` with and without ldmark, checks that the build cannot tell the two apart, and returns the map.
    #[track_caller]
    pub fn link(self, dir: &Scratch, options: &str, arguments: &str) -> Map {
        let plain = dir.run(self.link_command(arguments));
        let plain_bytes = dir.read("app");
        let plain_files = dir.files();
        dir.remove("app");
        let wrapped = self.link_wrapped(dir, options, arguments);
        assert_eq!((&wrapped.stdout, wrapped.foreign_stderr()), (&plain.stdout, plain.foreign_stderr()), "{wrapped}");
        assert!(dir.read("app") == plain_bytes, "the output differs from a plain link's: {wrapped}");
        let mut litter = &dir.files() - &plain_files;
        litter.retain(|name| name != "app.ldmark.json" && name != "app.ldmark");
        assert!(litter.is_empty(), "{litter:?} left behind: {wrapped}");
        dir.map("app")
    }

    /// Runs a program of this CPU, which must succeed, and returns what it prints.
    #[track_caller]
    pub fn execute(self, dir: &Scratch, program: &str) -> String {
        // qemu would read the host's library cache, which knows nothing of the cross libraries.
        let root = format!("/usr/{}", self.cpu.triple());
        let emulator = self.cpu.emulator().map(|qemu| format!("{qemu} -L {root} -E LD_LIBRARY_PATH={root}/lib"));
        dir.run(format!("{} ./{program}", emulator.unwrap_or_default())).stdout
    }
}

macro_rules! display_in_lower_case {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&format!("{self:?}").to_lowercase())
            }
        }
    )*};
}
display_in_lower_case!(Cpu, Compiler, Linker);

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}", self.cpu, self.compiler, self.linker)
    }
}
