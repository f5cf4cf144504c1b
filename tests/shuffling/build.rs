//! How one seed's objects are compiled.

use fastrand::Rng;

use crate::sources;
use crate::support::{Compiler, Cpu, Linker, Scratch, Toolchain};

pub const MODULE_COUNT: usize = 3;

pub struct Build {
    /// Each link chooses its own linker.
    pub tools: Toolchain,
    pub flags: Vec<&'static str>,
    pub has_exceptions: bool,
}

impl Build {
    pub fn choose(rng: &mut Rng) -> Build {
        let cpu = if rng.u8(..5) < 3 { Cpu::X86_64 } else { Cpu::Aarch64 };
        let is_clang = rng.bool();
        let is_x86 = cpu == Cpu::X86_64;
        let tools = if is_clang { cpu.clang(Linker::Lld) } else { cpu.gcc(Linker::Bfd) };
        let mut flags = vec![rng.choice(["-O0", "-O1", "-O2", "-O2", "-O3", "-Os"]).unwrap()];
        flags.push(rng.choice(["-fPIC", "-fPIE", "-fno-pic"]).unwrap());
        let mut perhaps = |one_in: u8, choices: &[&'static str]| {
            let is_taken = rng.u8(..one_in) == 0;
            flags.extend(rng.choice(choices).filter(|_| is_taken));
            is_taken
        };
        perhaps(3, &["-ffunction-sections", "-ffunction-sections -fdata-sections"]);
        perhaps(4, &["-falign-functions=32", "-falign-functions=4", "-falign-loops=32", "-falign-functions=128"]);
        perhaps(5, &["-g", "-fno-plt", "-fno-asynchronous-unwind-tables"]);
        perhaps(6, &[if is_x86 { "-fcf-protection" } else { "-mbranch-protection=standard" }]);
        perhaps(5, &["-fpatchable-function-entry=4,2 -DPATCHED=2", "-fpatchable-function-entry=16,16 -DPATCHED=16"]);
        if is_clang && is_x86 && perhaps(3, &["-fbasic-block-sections=all -DSPLIT"]) {
            return Build { tools, flags, has_exceptions: rng.bool() };
        }
        if is_clang {
            let checked = "-flto -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist -DLTO -DCFI";
            let hashed = ["-fsanitize=kcfi", "-fsanitize=function -fsanitize-trap=function"];
            perhaps(2, &[checked, "-flto -DLTO", "-flto=thin -DLTO", hashed[0], hashed[1]]);
        } else {
            perhaps(12, &["-flto -DLTO"]);
        }
        Build { tools, flags, has_exceptions: rng.u8(..3) == 0 }
    }

    pub fn has(&self, word: &str) -> bool {
        self.flags.iter().any(|flags| flags.split(' ').any(|flag| flag == word))
    }

    pub fn is_clang(&self) -> bool {
        self.tools.compiler == Compiler::Clang
    }

    pub fn compile(&self, dir: &Scratch, rng: &mut Rng) {
        let mut files = vec![("main.c".to_owned(), sources::MAIN.to_owned())];
        files.extend((0..MODULE_COUNT).map(|number| (format!("module{number}.c"), sources::module(rng, number))));
        if self.has_exceptions {
            files.push(("throwing.cc".to_owned(), sources::throwing(rng)));
        }
        for (name, text) in &files {
            dir.write(name, text);
        }
        dir.write("by_hand.s", sources::assembly(rng, self.tools.cpu));
        dir.write("host.c", "int run(void); int main(void) { return run(); }");
        let names: Vec<&str> = files.iter().map(|(name, _)| name.as_str()).collect();
        let cc = self.tools.cc();
        dir.run(format!("{cc} -w {} -c {} && {cc} -c by_hand.s host.c", self.flags.join(" "), names.join(" ")));
    }
}
