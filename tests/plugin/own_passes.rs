//! The header in a user's own passes, and labels from a backend.

use crate::llvm::{LLVM_22, instruction_at};
use crate::support::objdump::disassemble;
use crate::support::{CLANG, Cpu, Linker, Map, Scratch, Toolchain, Trial};

const AARCH64: Toolchain = Cpu::Aarch64.clang(Linker::Lld);

pub fn trials() -> Vec<Trial> {
    vec![
        LLVM_22.trial("own_pass::marks", CLANG, marks),
        LLVM_22.trial("own_pass::observes", CLANG, observes),
        LLVM_22.trial("own_pass::observes_under_lto", CLANG, observes_under_lto),
        LLVM_22.trial("own_pass::observes_what_cannot_be", CLANG, observes_what_cannot_be),
        LLVM_22.trial("own_pass::observes_machine_instructions", CLANG, observes_machine_instructions),
        LLVM_22.trial("own_pass::observes_machine_instructions", AARCH64, observes_machine_instructions),
        AARCH64.trial("labels_from_a_backend", ["llc-22"], labels_from_a_backend),
    ]
}

fn plugin_flag(dir: &Scratch) -> String {
    format!("-fpass-plugin='{}'", LLVM_22.users_plugin(dir).display())
}

/// Links a program in which one load is inlined twice, and another is optimised away. Checks the two copies.
fn link_kept_and_removed(dir: &Scratch, tools: Toolchain, prefix: &str) -> Map {
    let source = format!(
        "volatile short cell;
        static int {prefix}kept(void) {{ return cell; }}
        static int {prefix}removed(int wanted) {{ return wanted ? cell : 0; }}
        int main(void) {{ return {prefix}kept() + {prefix}kept() + {prefix}removed(0); }}"
    );
    let map = tools.link(dir, "", &tools.compile(dir, "main.c", &source, &plugin_flag(dir)));
    let code = disassemble(dir, tools.cpu, "app");
    let kept = map.marks_named(&format!("{prefix}kept"));
    assert_eq!(kept.len(), 2);
    for mark in kept {
        let load = instruction_at(&code, mark.address);
        assert!(matches!(load.mnemonic.as_str(), "movzwl" | "movswl"), "{mark:?} is on {load:?}");
        assert_eq!(mark.value, Some(0xfedc_ba98_7654_3210));
        assert_eq!(mark.note, "$0 ${1:x} {a|b} 100% \"q\" \\ \né");
    }
    map
}

fn marks(dir: &Scratch, tools: Toolchain) {
    let map = link_kept_and_removed(dir, tools, "marked_");
    map.assert_discarded("marked_removed");
    assert_eq!(map.only("return").function, "main");
}

fn observes(dir: &Scratch, tools: Toolchain) {
    let map = link_kept_and_removed(dir, tools, "observed_");
    // The optimiser leaves no trace of whether it removed the load or only its metadata.
    let [removed] = map.marks_named("observed_removed")[..] else { panic!("{:#?}", map.marks) };
    assert!(removed.status == "unresolved" && removed.reason.contains("the optimiser removed"), "{removed:?}");
}

fn observes_under_lto(dir: &Scratch, tools: Toolchain) {
    let plugin = format!("-Wl,--load-pass-plugin='{}'", LLVM_22.users_plugin(dir).display());
    for lto in ["-flto=thin", "-flto=full"] {
        tools.compile(dir, "main.c", "int late_load(int *p) { return *p; }", &format!("{lto} {}", plugin_flag(dir)));
        tools.link_wrapped(dir, "", &format!("{lto} -shared main.o {plugin}"));
        let map = dir.map("app");
        assert_eq!(map.marks.len(), 1, "{:#?}", map.marks);
        assert!(instruction_at(&disassemble(dir, tools.cpu, "app"), map.only("late").address).is_load(tools.cpu));

        let linked = dir.run(format!("ldmark run -- {}", tools.link_command(&format!("{lto} -shared main.o"))));
        assert!(linked.warns() && linked.stderr.contains("--load-pass-plugin"), "{linked}");
    }
}

fn observes_what_cannot_be(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", "int misused_here(void) { return 0; }");
    let outcome = dir.attempt(format!("{} {} -c main.c", tools.cc(), plugin_flag(dir)));
    outcome.assert_refused(&["cannot observe 'ret' in misused_here", "ldmark::mark"]);
}

fn observes_machine_instructions(dir: &Scratch, tools: Toolchain) {
    let source = "long machine_cube(long a, long b, long c) { return (a * b ^ c) * a; }";
    let link = "-shared -s -Wl,--build-id=none main.o";
    tools.compile(dir, "main.c", source, "");
    dir.run(format!("{} && mv app plain", tools.link_command(link)));
    tools.compile(dir, "main.c", source, &plugin_flag(dir));
    let map = tools.link(dir, "", link);
    dir.run("cmp plain app");

    let code = disassemble(dir, tools.cpu, "app");
    let multiplications = code.iter().filter(|found| found.mnemonic.ends_with("mul"));
    let expected: Vec<_> =
        multiplications.zip(0..).map(|(found, number)| (Some(found.address), Some(number))).collect();
    assert_eq!(expected.len(), 2);
    assert_eq!(Vec::from_iter(map.marks.iter().map(|mark| (mark.address, mark.value))), expected);
    assert!(map.marks.iter().all(|mark| mark.name == "multiply" && !mark.note.is_empty()));
}

fn labels_from_a_backend(dir: &Scratch, tools: Toolchain) {
    dir.write("main.mir", include_str!("machine.mir"));
    let flags = "-mtriple=aarch64-linux-gnu -start-after=livedebugvalues -save-temp-labels -filetype=obj";
    dir.run(format!("llc-22 {flags} main.mir -o main.o"));
    let map = tools.link(dir, "--label='__ldmark_*,.Lprobe_*'", "main.o");
    let code = disassemble(dir, tools.cpu, "app");
    assert_eq!(instruction_at(&code, map.only("__ldmark_byte").address).mnemonic, "ldrb");
    assert_eq!(instruction_at(&code, map.only(".Lprobe_half").address).mnemonic, "ldrh");
    tools.execute(dir, "app");
}
