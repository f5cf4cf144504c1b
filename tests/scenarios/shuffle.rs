//! `ldmark shuffle`. The fixups table is whole if the code can be rearranged by it and still run.

use std::collections::BTreeSet;

use crate::fixtures::{GOLD, MOLD, compile_program};
use crate::shuffle_pieces::functions;
use crate::support::{CLANG, Cpu, EVERY_LINKER, GCC, Linker, Scratch, Toolchain, beacon, objdump, scenario};

pub const EMIT: &str = "--emit=calls,blocks,fixups --format=binary";
const BOTH_CPUS: [Toolchain; 8] = [
    GCC,
    Cpu::Aarch64.clang(Linker::Lld),
    Cpu::Aarch64.gcc(Linker::Bfd),
    CLANG,
    GOLD,
    MOLD,
    Cpu::Aarch64.gcc(Linker::Gold),
    Cpu::Aarch64.clang(Linker::Mold),
];

/// Shuffles `app` with several seeds. The last copy is left in `mixed`.
#[track_caller]
pub fn assert_shuffles(dir: &Scratch, tools: Toolchain, least_moved: f64) {
    let original = dir.read("app");
    let expected = tools.execute(dir, "app");
    let mut copies = BTreeSet::new();
    for seed in [1, 2, 3, 1] {
        dir.run(format!("ldmark shuffle app --seed {seed} -o mixed"));
        assert_eq!(tools.execute(dir, "mixed"), expected, "with seed {seed}");
        copies.insert(dir.read("mixed"));
    }
    assert!(copies.len() == 3 && dir.read("app") == original);

    let map = dir.map("app");
    let before = objdump::symbols(dir, tools.cpu, "app");
    let after = objdump::symbols(dir, tools.cpu, "mixed");
    let names: Vec<&String> =
        map.functions.iter().map(|function| &function.name).filter(|name| before.contains_key(*name)).collect();
    let moved = names.iter().filter(|name| before[**name] != after[**name]).count();
    assert!(moved as f64 >= least_moved * names.len() as f64, "{moved} of {} functions moved", names.len());
}

/// The copy's map must be as true as a link's: objdump finds its calls, and it can be shuffled again.
#[track_caller]
fn assert_map_is_true(dir: &Scratch, tools: Toolchain) {
    let map = dir.map("mixed");
    let listing = objdump::disassemble(dir, tools.cpu, "mixed");
    let calls = listing.iter().filter(|at| at.is_call(tools.cpu) && !at.section.contains("plt"));
    let truth: Vec<_> = calls.map(|at| (at.address, if at.names_its_target() { at.target() } else { None })).collect();
    let listed: Vec<_> = map.calls.iter().filter(|call| !call.tail).map(|call| (call.address, call.target)).collect();
    assert!(listed == truth, "the calls differ from objdump's");
    assert!(map.output.build_id.is_empty() || map.output.build_id != dir.map("app").output.build_id);
    assert!(dir.run("readelf -n mixed").stdout.contains(&map.output.build_id));
    dir.run("ldmark verify mixed && ldmark shuffle mixed --seed 9 -o twice");
    assert_eq!(tools.execute(dir, "twice"), tools.execute(dir, "app"));
}

/// How far the median function of `mixed` has moved, as a share of the code. A uniform order gives 29%.
pub fn median_move(dir: &Scratch, tools: Toolchain) -> f64 {
    let functions = dir.map("app").functions;
    let before = objdump::symbols(dir, tools.cpu, "app");
    let after = objdump::symbols(dir, tools.cpu, "mixed");
    let names = functions.iter().map(|function| &function.name).filter(|name| before.contains_key(*name));
    let mut distances: Vec<u64> = names.map(|name| before[name].start.abs_diff(after[name].start)).collect();
    distances.sort_unstable();
    distances[distances.len() / 2] as f64 / (functions[functions.len() - 1].address - functions[0].address) as f64
}

scenario!(a_c_program_of_each_kind, on BOTH_CPUS);
fn a_c_program_of_each_kind(dir: &Scratch, tools: Toolchain) {
    for (flags, kind) in [("", "-pie"), ("-fno-pic -ffunction-sections", "-no-pie"), ("-Os", "-static")] {
        compile_program(dir, tools, "machine.c", flags);
        compile_program(dir, tools, "c_library.c", flags);
        tools.link_wrapped(dir, EMIT, &format!("machine.o c_library.o {kind}"));
        assert_shuffles(dir, tools, if kind == "-static" { 0.9 } else { 0.6 });
        assert_map_is_true(dir, tools);
    }
}

scenario!(exceptions_are_still_caught, on BOTH_CPUS, needs "c++");
fn exceptions_are_still_caught(dir: &Scratch, tools: Toolchain) {
    for (flags, kind) in [("", "-pie"), ("-fno-pic", "-no-pie"), ("-fno-pic -ffunction-sections", "-static")] {
        // That program aborts before it is shuffled.
        if kind == "-static" && tools == Cpu::Aarch64.gcc(Linker::Gold) {
            continue;
        }
        compile_program(dir, tools, "shapes.cc", flags);
        tools.link_wrapped(dir, EMIT, &format!("shapes.o -lstdc++ -lm {kind}"));
        assert_shuffles(dir, tools, 0.8);
    }
}

scenario!(sqlite_in_one_section, on EVERY_LINKER, needs "/usr/include/sqlite3.h");
fn sqlite_in_one_section(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "database.c", "");
    tools.link_wrapped(dir, EMIT, "database.o -l:libsqlite3.a -lm");
    assert_shuffles(dir, tools, 0.95);
    assert!(median_move(dir, tools) > 0.25);
}

scenario!(assembly_with_tables, on [GCC, CLANG], needs "/usr/include/openssl/aes.h /usr/lib/x86_64-linux-gnu/libgmp.a");
fn assembly_with_tables(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "hand_written.c", "");
    tools.link_wrapped(dir, EMIT, "hand_written.o -l:libgmp.a -l:libcrypto.a");
    assert_shuffles(dir, tools, 0.7);
}

scenario!(packed_relocations, on [CLANG, Cpu::Aarch64.clang(Linker::Lld)]);
fn packed_relocations(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "machine.c", "");
    compile_program(dir, tools, "c_library.c", "");
    tools.link_wrapped(dir, EMIT, "machine.o c_library.o -pie -Wl,-z,pack-relative-relocs");
    assert!(dir.run("readelf -S app").stdout.contains(".relr.dyn"));
    assert_shuffles(dir, tools, 0.6);
}

scenario!(a_library_is_opened_and_traced, on BOTH_CPUS);
fn a_library_is_opened_and_traced(dir: &Scratch, tools: Toolchain) {
    let library = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <execinfo.h>
        #include <stdio.h>
        unsigned run_machine(unsigned);
        static int picked(void) { return 7; }
        static void *pick(void) { return picked; }
        static int chosen(void) __attribute__((ifunc("pick")));
        __attribute__((noinline)) int inner(void) {
            void *frames[2];
            Dl_info found;
            for (int i = 0, count = backtrace(frames, 2); i < count && dladdr(frames[i], &found); i++) puts(found.dli_sname);
            return chosen();
        }
        __attribute__((constructor)) static void start(void) { puts("start"); }
        void outer(void) { printf("%u\n", inner() + run_machine(9)); }"#;
    let host = r#"#include <dlfcn.h>
        int main(int count, char **words) { ((void (*)(void))dlsym(dlopen(words[1], RTLD_LAZY), "outer"))(); }"#;
    tools.compile(dir, "host.c", host, "");
    dir.run(format!("{} && mv app host", tools.link_command("host.o")));
    compile_program(dir, tools, "machine.c", "");
    tools.compile(dir, "library.c", library, "-fasynchronous-unwind-tables");
    tools.link_wrapped(dir, EMIT, "-shared library.o machine.o");
    let expected = tools.execute(dir, "host ./app");
    assert!(expected.starts_with("start\ninner\nouter\n"), "{expected}");
    for seed in 1..4 {
        dir.run(format!("ldmark shuffle app --seed {seed} -o mixed"));
        assert_eq!(tools.execute(dir, "host ./mixed"), expected, "with seed {seed}");
    }
}

scenario!(marks_and_the_embedded_table_follow, on [GCC, Cpu::Aarch64.clang(Linker::Lld)]);
fn marks_and_the_embedded_table_follow(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include <stdio.h>
        #include "beacon.h"
        unsigned run_machine(unsigned);
        NOINLINE int is_known(void) { MARKED("here", 1); return ldmark_is_return_address(__builtin_return_address(0)); }
        int main(void) { return printf("%d %u\n", is_known(), run_machine(3)) < 0; }"#;
    compile_program(dir, tools, "machine.c", "-g");
    tools.compile(dir, "main.c", source, "-g");
    for form in ["full", "compact"] {
        tools.link_wrapped(dir, &format!("--emit=calls,blocks,fixups --embed --table={form}"), "main.o machine.o");
        let notice = dir.run("ldmark shuffle app --seed 5 -o mixed").stderr;
        assert!(notice.contains(".debug_line") && !dir.run("readelf -S mixed").stdout.contains(".debug"), "{notice}");
        assert!(tools.execute(dir, "mixed").starts_with("1 "));
        beacon::assert_marked(dir, "mixed", tools.cpu, &[("here", 1)]);
        let from_sidecar = dir.map("mixed");
        dir.remove("mixed.ldmark.json");
        assert_eq!(dir.map("mixed").addresses("here"), from_sidecar.addresses("here"));
    }
}

scenario!(what_cannot_be_rewritten_stays, on[Cpu::Aarch64.gcc(Linker::Bfd)]);
fn what_cannot_be_rewritten_stays(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include <stdio.h>
        unsigned run_machine(unsigned);
        int anchored(void) { return 5; }
        int main(void) {
            int (*function)(void);
            __asm__("movz %0, :abs_g1:anchored\n movk %0, :abs_g0_nc:anchored" : "=r"(function));
            return printf("%u\n", function() + run_machine(3)) < 0;
        }"#;
    compile_program(dir, tools, "machine.c", "");
    tools.compile(dir, "main.c", &(source.to_owned() + &functions(40, "")), "-fno-pic");
    tools.link_wrapped(dir, EMIT, "main.o machine.o -no-pie");
    assert_shuffles(dir, tools, 0.5);
    assert_eq!(
        objdump::symbols(dir, tools.cpu, "mixed")["anchored"],
        objdump::symbols(dir, tools.cpu, "app")["anchored"]
    );
    let report = dir.run("ldmark shuffle app --seed 1 -o mixed --explain").stdout;
    assert!(report.contains("; 1 pinned\n") && report.contains("anchored (8 bytes)  pinned: a reference"), "{report}");
}

scenario!(an_end_label_stays_with_its_function, on[GCC]);
fn an_end_label_stays_with_its_function(dir: &Scratch, tools: Toolchain) {
    let stubs = ".p2align 4\n.globl stub, stub_end, other\n.type stub, @function\n.type other, @function
        stub: mov $42, %eax; ret\n.size stub, . - stub\nstub_end:\nother: mov $1, %eax; ret\n.size other, . - other\n";
    tools.compile(dir, "stubs.s", stubs, "-Wa,--noexecstack");
    let source = r#"#include <stdio.h>
        extern char stub[], stub_end[];
        int main(void) { return printf("%td\n", stub_end - stub) < 0; }"#;
    tools.compile(dir, "main.c", source, "");
    compile_program(dir, tools, "machine.c", "");
    tools.link_wrapped(dir, EMIT, "main.o stubs.o machine.o");
    assert_shuffles(dir, tools, 0.5);
}

scenario!(an_embedded_compact_table_has_room_for_another_order, on [GCC], needs "/usr/include/sqlite3.h");
fn an_embedded_compact_table_has_room_for_another_order(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "database.c", "");
    tools.link_wrapped(dir, &format!("{EMIT} --embed --table=compact"), "database.o -l:libsqlite3.a -lm");
    assert_shuffles(dir, tools, 0.95);
}

scenario!(refusals, on[GCC]);
fn refusals(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "");
    tools.link_wrapped(dir, "--emit=calls", "main.o");
    dir.attempt("ldmark shuffle app --seed 1 -o mixed").assert_refused(&["app", "emit=blocks,fixups"]);
    tools.link_wrapped(dir, EMIT, "main.o");
    dir.attempt("ln -s app link && ldmark shuffle app --seed 1 -o link").assert_refused(&["link", "another output"]);
    dir.attempt("ldmark shuffle app --seed 1 -o absent/mixed").assert_refused(&["absent/mixed"]);

    tools.compile(dir, "go.s", ".section .go.buildinfo, \"aw\"\n.byte 1\n", "-Wa,--noexecstack");
    tools.link_wrapped(dir, EMIT, "main.o go.o");
    dir.attempt("ldmark shuffle app --seed 1 -o mixed").assert_refused(&["app", "Go code"]);

    tools.compile(dir, "odd.s", ".globl odd\n.type odd,@function\nodd: .byte 6\nret\n", "-Wa,--noexecstack");
    dir.run(format!("ldmark run {EMIT} -- {}", tools.link_command("main.o odd.o")));
    dir.attempt("ldmark shuffle app --seed 1 -o mixed").assert_refused(&["app", "not covered"]);
    assert!(!dir.exists("mixed"));
}
