//! Names and lines from the places where gdb finds them. The oracle is the source, which has one function a line.

use crate::support::objdump::symbols;
use crate::support::{CLANG, EVERY_LINKER, GCC, Scratch, Toolchain, scenario};

const PROGRAM: &str = r#"#include <stdio.h>
static inline __attribute__((always_inline)) void NAME(void) { puts("x"); }
static __attribute__((noinline, used)) int helper(void) { NAME(); return 0; }
int main(void) { return helper(); }
"#;

/// The kind and the first word of each answer of these kinds.
#[track_caller]
fn answers(dir: &Scratch, command: &str, kinds: &[&str]) -> Vec<String> {
    let printed = dir.attempt(command).stdout;
    let lines = printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    lines.filter(|words| kinds.contains(&words[1])).map(|words| words[1..3].join(" ")).collect()
}

scenario!(names_of_a_stripped_program, on [GCC], needs "xz");
fn names_of_a_stripped_program(dir: &Scratch, tools: Toolchain) {
    for (name, output) in [("shout", "other"), ("greet", "full")] {
        tools.compile(dir, "main.c", PROGRAM, &format!("-DNAME={name} -Dhelper={name}_helper"));
        dir.run(format!(
            "gcc -Wl,--build-id=uuid main.o -o {output} && objcopy --only-keep-debug {output} {output}.debug"
        ));
    }
    let address = symbols(dir, tools.cpu, "full")["greet_helper"].start;
    let name = || answers(dir, &format!("ldmark lookup app {address:#x}"), &["function"]);
    let unnamed = [format!("function sub_{address:x}")];

    dir.run("cp full.debug app.debug && objcopy -S --add-gnu-debuglink=app.debug full app");
    assert_eq!(name(), ["function greet_helper"]);
    assert!(dir.run("ldmark lookup app greet_helper").stdout.starts_with(&format!("{address:#x}")));
    dir.run("cp other.debug app.debug");
    assert_eq!(name(), unnamed);

    dir.run("xz full.debug other.debug && objcopy -S --add-section .gnu_debugdata=full.debug.xz full app");
    assert_eq!(name(), ["function greet_helper"]);
    assert!(dir.run(format!("echo {address:x} | ldmark profile app")).stdout.contains("greet_helper"));
    dir.run("objcopy -S --add-section .gnu_debugdata=other.debug.xz full app");
    assert_eq!(name(), unnamed);
    dir.run("head -c 80M /dev/zero | xz -0 >zeros.xz && objcopy -S --add-section .gnu_debugdata=zeros.xz full app");
    dir.attempt("ldmark lookup app greet_helper").assert_refused(&["app", ".gnu_debugdata", "limit"]);
}

/// The function that is inlined at the call of `puts`.
fn inlined(dir: &Scratch, program: &str, setting: &str) -> Vec<String> {
    let call = format!("$(ldmark calls {program} --callee puts | grep -o '^0x[0-9a-f]*')");
    answers(dir, &format!("{setting} ldmark lookup {program} --lines {call}"), &["inlined"])
}

scenario!(supplementary_files, on [GCC], needs "dwz");
fn supplementary_files(dir: &Scratch, tools: Toolchain) {
    for kind in ["", "-5"] {
        let build = |name: &str| {
            tools.compile(dir, "main.c", PROGRAM, &format!("-g -DNAME={name}"));
            dir.run(format!("gcc main.o -o {name} && cp {name} twin && dwz {kind} -m common.debug {name} twin"));
        };
        build("greet");
        assert_eq!(inlined(dir, "greet", ""), ["inlined greet"]);
        dir.run("mkdir -p debug/.dwz && mv common.debug debug/.dwz");
        build("shout");
        assert!(!inlined(dir, "greet", "").contains(&"inlined shout".into()));
        assert_eq!(inlined(dir, "greet", "LDMARK_DEBUG_PATH=debug"), ["inlined greet"]);
    }
}

scenario!(split_dwarf, on [GCC, CLANG], needs "llvm-dwp-22");
fn split_dwarf(dir: &Scratch, tools: Toolchain) {
    for version in [4, 5] {
        let flags = format!("-g -gdwarf-{version} -gsplit-dwarf");
        dir.run(tools.link_command(&tools.compile(dir, "main.c", PROGRAM, &format!("{flags} -DNAME=greet"))));
        assert_eq!(inlined(dir, "app", ""), ["inlined greet"]);
        dir.run("rm -rf moved && mkdir moved && cp app moved && mv main.dwo moved");
        assert_eq!(inlined(dir, "moved/app", ""), ["inlined greet"]);

        tools.compile(dir, "main.c", PROGRAM, &format!("{flags} -DNAME=shout"));
        assert!(!inlined(dir, "app", "").contains(&"inlined shout".into()));
        // llvm-dwp does not finish on gcc's DWARF 5.
        if version == 4 || tools.cc().contains("clang") {
            dir.run("llvm-dwp-22 moved/main.dwo -o app.dwp");
            assert_eq!(inlined(dir, "app", ""), ["inlined greet"]);
            dir.remove("app.dwp");
        }
    }
}

scenario!(collected_code_claims_nothing, on EVERY_LINKER);
fn collected_code_claims_nothing(dir: &Scratch, tools: Toolchain) {
    let dead = "int big(void) { __asm__ volatile(\".fill 0x3000, 1, 0x90\"); return 1; }\n";
    for flags in ["-gdwarf-4 -ffunction-sections", "-gdwarf-5 -ffunction-sections"] {
        tools.compile(dir, "lib.c", &format!("{dead}int small(int x) {{ return x * 3; }}\n"), flags);
        // All of this one goes, and gold leaves the second function its offset.
        let unused = format!("{}{}", dead.replace("0x3000", "0x400").replace("big", "one"), dead.replace("big", "two"));
        tools.compile(dir, "unused.c", &unused, flags.split(' ').next().unwrap());
        tools.compile(dir, "main.c", "int small(int);\nint main(int n, char **v) { return small(n) - 3; }\n", flags);
        dir.run(tools.link_command("-pie -Wl,--gc-sections unused.o lib.o main.o"));
        let printed = dir.run("ldmark lookup app --lines _start small main").stdout;
        let lines: Vec<&str> = printed.lines().filter(|line| !line.contains("  function  ")).collect();
        assert!(lines.len() == 2 && lines[0].ends_with("lib.c:2") && lines[1].ends_with("main.c:2"), "{printed}");
        assert!(lines[0].contains(" small ") && lines[1].contains(" main "), "{printed}");
    }
}

scenario!(code_at_address_zero, on[GCC]);
fn code_at_address_zero(dir: &Scratch, tools: Toolchain) {
    let source = "int other(int);\nint _start(void) { return other(1) + 1; }\n";
    tools.compile(dir, "main.c", source, "-g");
    let other =
        "int big(void) { __asm__ volatile(\".fill 0x300, 1, 0x90\"); return 1; }\nint other(int x) { return x; }\n";
    tools.compile(dir, "other.c", other, "-g -ffunction-sections");
    dir.run("ld -Ttext=0 main.o other.o -o app");
    assert_eq!(answers(dir, "ldmark lookup app --lines 0x0 other", &["line"]), ["line _start", "line other"]);
    dir.run("ld -Ttext=0 --gc-sections main.o other.o -o app");
    let printed = dir.run("ldmark lookup app --lines 0x0 other").stdout;
    assert!(!printed.contains("big") && !printed.contains("other.c:1") && printed.contains("other.c:2"), "{printed}");
}
