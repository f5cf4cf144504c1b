//! The releases of LLVM that the plugin is built for.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::support::objdump::Instruction;
use crate::support::{self, Scratch, Toolchain, Trial};

/// One release of LLVM. The first test to need a plugin builds it.
pub struct Llvm {
    version: u32,
    ready_made: OnceLock<PathBuf>,
    users_own: OnceLock<PathBuf>,
}

pub static LLVM_19: Llvm = Llvm::new(19);
pub static LLVM_22: Llvm = Llvm::new(22);

impl Llvm {
    const fn new(version: u32) -> Llvm {
        Llvm { version, ready_made: OnceLock::new(), users_own: OnceLock::new() }
    }

    pub fn trial(
        &self,
        name: &str,
        tools: Toolchain,
        body: impl FnOnce(&Scratch, Toolchain) + Send + 'static,
    ) -> Trial {
        let clang = format!("clang-{}", self.version);
        let header = format!("/usr/lib/llvm-{}/include/llvm/Pass.h", self.version);
        tools.trial(&format!("{name}::llvm{}", self.version), ["g++", &clang, &header], body)
    }

    /// The plugin with the ready-made passes.
    pub fn plugin(&self, dir: &Scratch) -> &Path {
        self.ready_made.get_or_init(|| self.build(dir, ""))
    }

    /// A plugin that uses the header, as a user's does.
    pub fn users_plugin(&self, dir: &Scratch) -> &Path {
        let source = support::repository().join("tests/plugin/OwnPasses.cpp");
        self.users_own.get_or_init(|| self.build(dir, &format!("'{}'", source.display())))
    }

    fn build(&self, dir: &Scratch, pass: &str) -> PathBuf {
        let command =
            format!("CXX='g++ -Wall -Wextra' ldmark plugin --llvm-config llvm-config-{} {pass}", self.version);
        let built = dir.run(command);
        assert_eq!(built.stderr, "");
        built.stdout.trim_end().into()
    }

    /// The command that compiles with no plugin.
    pub fn plain_compiler(&self, tools: Toolchain) -> String {
        format!("clang-{} --target={} -fPIC", self.version, tools.cpu.triple())
    }

    /// The command that compiles with `LDMARK_PASS=passes`.
    pub fn compiler(&self, dir: &Scratch, tools: Toolchain, passes: &str) -> String {
        let flags = format!("$(ldmark pass-flags '{}')", self.plugin(dir).display());
        format!("export LDMARK_PASS={passes}; {} {flags}", self.plain_compiler(tools))
    }
}

#[track_caller]
pub fn instruction_at(code: &[Instruction], address: Option<u64>) -> &Instruction {
    code.iter().find(|found| Some(found.address) == address).expect("the address is an instruction's")
}
