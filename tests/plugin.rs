//! The LLVM pass plugin, the header for users' own passes, and the recipe for machine passes.

mod support;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use support::objdump::{Instruction, disassemble};
use support::{CLANG, Cpu, Linker, Map, Scratch, Toolchain};

const AARCH64: Toolchain = Cpu::Aarch64.clang(Linker::Lld);

/// One release of LLVM, and the plugin for it, which the first test to need it builds.
struct Llvm {
    version: u32,
    plugin: OnceLock<PathBuf>,
}

static LLVM_19: Llvm = Llvm { version: 19, plugin: OnceLock::new() };
static LLVM_22: Llvm = Llvm { version: 22, plugin: OnceLock::new() };

impl Llvm {
    fn trial(
        &'static self,
        name: &str,
        tools: Toolchain,
        body: impl FnOnce(&Scratch, Toolchain) + Send + 'static,
    ) -> support::Trial {
        let (clang, headers) = (self.clang(), format!("/usr/lib/llvm-{}/include/llvm/Pass.h", self.version));
        tools.trial(&format!("{name}::llvm{}", self.version), ["make", "g++", &clang, &headers], body)
    }

    fn clang(&self) -> String {
        format!("clang-{}", self.version)
    }

    fn build(&self, dir: &Scratch, source: &str, output: &Path) {
        let folder = support::repository().join("llvm-plugin");
        let settings = format!("LLVM_CONFIG=llvm-config-{} SOURCE={source} OUT='{}'", self.version, output.display());
        assert_eq!(dir.run(format!("make -s -C '{}' {settings}", folder.display())).stderr, "");
    }

    /// The command that compiles with `LDMARK_PASS=pass`.
    fn compiler(&self, dir: &Scratch, tools: Toolchain, pass: &str) -> String {
        let plugin = self.plugin.get_or_init(|| {
            let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ldmark-pass-{}.so", self.version));
            self.build(dir, "Plugin.cpp", &output);
            output
        });
        let flags = format!("--target={} -fPIC $(ldmark pass-flags '{}')", tools.cpu.triple(), plugin.display());
        format!("LDMARK_PASS={pass} {} {flags}", self.clang())
    }
}

fn main() {
    let mut trials = vec![
        LLVM_22.trial("unknown_pass", CLANG, unknown_pass),
        LLVM_22.trial("own_pass", CLANG, own_pass),
        LLVM_22.trial("virtual_calls_lto", CLANG, |dir, tools| virtual_calls(dir, tools, &LLVM_22, "-O2 -flto=thin")),
        AARCH64.trial("machine_pass", ["llc-22"], machine_pass),
    ];
    for llvm in [&LLVM_19, &LLVM_22] {
        for tools in [CLANG, AARCH64] {
            for level in ["-O0", "-O2"] {
                let body = move |dir: &Scratch, tools| virtual_calls(dir, tools, llvm, level);
                trials.push(llvm.trial(&format!("virtual_calls{level}"), tools, body));
                let body = move |dir: &Scratch, tools| accesses(dir, tools, llvm, level);
                trials.push(llvm.trial(&format!("accesses{level}"), tools, body));
            }
        }
    }
    support::run_trials(trials);
}

fn instruction_at(code: &[Instruction], address: Option<u64>) -> &Instruction {
    code.iter().find(|found| Some(found.address) == address).expect("the address is an instruction's")
}

fn virtual_calls(dir: &Scratch, tools: Toolchain, llvm: &Llvm, flags: &str) {
    dir.write("main.cc", include_str!("plugin/dispatch.cc"));
    dir.run(format!("{} {flags} -c main.cc", llvm.compiler(dir, tools, "virtual-calls")));
    let map = tools.link(dir, "--emit=calls", &format!("{flags} -rdynamic main.o -lstdc++"));
    let code = disassemble(dir, tools.cpu, "app");
    let mut found = Vec::new();
    for call in map.calls.iter().filter(|call| call.dispatch == "virtual") {
        let instruction = instruction_at(&code, Some(call.address));
        assert!(instruction.operands.starts_with(['*', 'x']), "{instruction:?} is not indirect");
        found.push((instruction.symbol.as_str(), call.class.as_str()));
    }
    found.retain(|(function, _)| *function != "main");
    found.sort();
    let shape = "geometry::Shape";
    let expected = [
        ("one_of_two", shape),
        ("one_plain", shape),
        ("one_tail", shape),
        ("one_that_may_throw", shape),
        ("one_with_large_arguments", "Sink"),
        ("two_inlined", shape),
        ("two_inlined", shape),
    ];
    assert_eq!(found, expected);
    tools.execute(dir, "app");
}

fn accesses(dir: &Scratch, tools: Toolchain, llvm: &Llvm, level: &str) {
    dir.write("main.c", include_str!("plugin/accesses.c"));
    dir.run(format!("{} {level} -g -c main.c", llvm.compiler(dir, tools, "loads,stores")));
    let (map, code) = (tools.link(dir, "", "main.o"), disassemble(dir, tools.cpu, "app"));
    for mark in &map.marks {
        let found = instruction_at(&code, mark.address);
        let is_right = if mark.name == "load" { found.is_load(tools.cpu) } else { found.is_store(tools.cpu) };
        assert!(is_right, "{mark:?} is on {found:?}");
    }
    assert!(map.marks.windows(2).all(|pair| pair[0].address < pair[1].address), "two marks share an instruction");
    assert!(map.live("load").iter().any(|mark| mark.note == "double" && mark.source.ends_with("main.c:11")));
    if level == "-O2" {
        assert_counts_follow_names(&map, &code);
    }
    tools.execute(dir, "app");
}

fn assert_counts_follow_names(map: &Map, code: &[Instruction]) {
    for function in code.iter().map(|found| &found.symbol).filter(|symbol| symbol.get(2..4) == Some("_s")) {
        let count = |name| map.live(name).iter().filter(|mark| mark.function == *function).count();
        let counted = format!("l{}_s{}", count("load"), count("store"));
        assert!(function.starts_with(&counted), "{function} has {counted}");
    }
}

fn unknown_pass(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", "int main(void) { return 0; }");
    let outcome = dir.attempt(format!("{} -c main.c", LLVM_22.compiler(dir, tools, "lods")));
    outcome.assert_refused(&["lods", "virtual-calls, loads or stores"]);
}

fn own_pass(dir: &Scratch, tools: Toolchain) {
    LLVM_22.build(dir, "../tests/plugin/EarlyPass.cpp", &dir.path("early.so"));
    let source = "volatile short cell;
        static int kept(void) { return cell; }
        static int removed(int wanted) { return wanted ? cell : 0; }
        int main(void) { return kept() + kept() + removed(0); }";
    let map = tools.link(dir, "", &tools.compile(dir, "main.c", source, "-fpass-plugin=./early.so"));
    let code = disassemble(dir, tools.cpu, "app");
    assert_eq!(map.live("kept").len(), 2);
    for mark in map.marks_named("kept") {
        assert!(instruction_at(&code, mark.address).mnemonic.starts_with("movzw"), "{mark:?}");
        assert_eq!((mark.value, &*mark.note), (Some(0xfedc_ba98_7654_3210), "$0 ${1:x} {a|b} 100% \"q\" \\ \né"));
    }
    map.assert_discarded("removed");
    assert_eq!(map.only("return").function, "main");
}

fn machine_pass(dir: &Scratch, tools: Toolchain) {
    dir.write("main.mir", include_str!("plugin/machine.mir"));
    let flags = "-mtriple=aarch64-linux-gnu -start-after=livedebugvalues -save-temp-labels -filetype=obj";
    dir.run(format!("llc-22 {flags} main.mir -o main.o"));
    let map = tools.link(dir, "--label='__ldmark_*,.Lprobe_*'", "main.o");
    let code = disassemble(dir, tools.cpu, "app");
    assert_eq!(instruction_at(&code, map.only("__ldmark_byte").address).mnemonic, "ldrb");
    assert_eq!(instruction_at(&code, map.only(".Lprobe_half").address).mnemonic, "ldrh");
    tools.execute(dir, "app");
}
