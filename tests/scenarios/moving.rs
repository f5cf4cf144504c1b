//! Moving code at run time. The CPU judges each copy.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fixtures::compile_program;
use crate::support::objdump::disassemble;
use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, scenario};

const MOVERS: [Toolchain; 4] = [GCC, Cpu::Aarch64.gcc(Linker::Bfd), CLANG, Cpu::Aarch64.clang(Linker::Lld)];

scenario!(each_encoding_and_each_refusal, on MOVERS);
fn each_encoding_and_each_refusal(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", include_str!("../runtime/move.c"), "");
    tools.compile(dir, "movable.S", include_str!("../runtime/movable.S"), "");
    tools.link_wrapped(dir, "", "main.o movable.o");
    assert!(tools.execute(dir, "app").contains("--ldmark-emit=fixups"));
    for form in ["full", "compact"] {
        tools.link_wrapped(dir, &format!("--emit=fixups --table={form}"), "main.o movable.o");
        assert_eq!(tools.execute(dir, "app"), "all moved\n");
    }
}

scenario!(a_copy_runs_without_its_original, on MOVERS, needs "c++");
fn a_copy_runs_without_its_original(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "library.c", "__thread int in_library;", "");
    dir.run(format!("{} && mv app library.so", tools.link_command("-shared library.o")));
    dir.write("apart.ld", "SECTIONS { moving : { *(moving) } after : ALIGN(65536) { *(after) } } INSERT AFTER .text;");
    let rest = "main.o ./library.so -lstdc++ -Wl,-T,apart.ld";
    for (compiling, linking) in [("-fPIC", "-pie"), ("-fPIC -fno-plt -O0", "-pie"), ("-fno-pic", "-no-pie")] {
        tools.compile(dir, "main.cc", include_str!("../runtime/relocate.cc"), compiling);
        tools.link_wrapped(dir, "--emit=fixups --embed", &format!("{linking} {rest}"));
        let verdicts = tools.execute(dir, "app");
        assert!(verdicts.contains("near, relocate: moved"), "{compiling}: {verdicts}");
        // Such code holds the address of its jump table in 32 bits.
        let is_tied_down = tools.cpu == Cpu::X86_64 && linking == "-no-pie";
        assert_eq!(verdicts.contains("far, relocate: moved"), !is_tied_down, "{compiling}: {verdicts}");
        // On AArch64 a jump table counts from a label, which moves with the code.
        assert_eq!(
            verdicts.contains("near, move: control could pass"),
            tools.cpu == Cpu::X86_64,
            "{compiling}: {verdicts}"
        );
    }
}

scenario!(a_copy_is_of_the_code_as_it_is_now, on MOVERS);
fn a_copy_is_of_the_code_as_it_is_now(dir: &Scratch, tools: Toolchain) {
    for (flags, form) in [("-fPIE -pie", "plain"), ("-fno-pic -no-pie", "compact")] {
        dir.write("main.c", include_str!("../runtime/patched.c"));
        tools.link_wrapped(dir, &format!("--emit=fixups --embed --table={form}"), &format!("-O2 {flags} main.c"));
        tools.execute(dir, "app");
    }
}

scenario!(a_copy_never_mixes_its_labels_with_the_originals, on MOVERS);
fn a_copy_never_mixes_its_labels_with_the_originals(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", include_str!("../runtime/labels.c"));
    for flags in ["-O2 -fPIE -pie", "-O2 -fno-pic -no-pie", "-Os -fPIE -pie"] {
        tools.link_wrapped(dir, "--emit=fixups --embed", &format!("-w {flags} main.c"));
        let moved = tools.execute(dir, "app");
        // AArch64 reaches a table of addresses in two halves, and that is not followed.
        assert_eq!(moved, if tools.cpu == Cpu::X86_64 { "only_jumps\n" } else { "" }, "{flags}");
    }
    let report = dir.run("ldmark movable app -f compares_a_stored_label --json").stdout;
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()[0]["obstacle"]["kind"], "exposes-label");
}

scenario!(a_copy_does_not_run_off_its_code_or_its_table, on[GCC]);
fn a_copy_does_not_run_off_its_code_or_its_table(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", include_str!("../runtime/ends.c"));
    tools.link_wrapped(dir, "--emit=fixups --embed", "main.c");
    tools.execute(dir, "app");
    let reports: Vec<Value> =
        serde_json::from_str(&dir.run("ldmark movable app -f runs_on -f search --json").stdout).unwrap();
    assert_eq!(reports[0]["range_obstacle"]["kind"], "falls-through");
    assert_eq!(reports[1]["obstacle"]["kind"], "reentered");
}

scenario!(a_program_runs_from_copies_of_its_functions, on MOVERS, needs "c++");
fn a_program_runs_from_copies_of_its_functions(dir: &Scratch, tools: Toolchain) {
    for (compiling, linking) in [("-fPIC", "-pie"), ("-fno-pic", "-no-pie")] {
        tools.compile(dir, "mover.c", include_str!("../runtime/from_copies.c"), compiling);
        for program in ["machine.c", "c_library.c", "shapes.cc"] {
            compile_program(dir, tools, program, compiling);
        }
        for objects in ["machine.o c_library.o", "shapes.o -lstdc++"] {
            dir.run(tools.link_command(&format!("{linking} {objects}")));
            let expected = tools.execute(dir, "app");
            tools.link_wrapped(
                dir,
                "--emit=blocks,fixups --embed --table=full",
                &format!("{linking} mover.o {objects}"),
            );
            assert_eq!(tools.execute(dir, "app"), expected);
            // The threaded interpreter may leave its labels in registers that its callees could read.
            let stayed = dir.read_text("stayed");
            assert!(stayed.lines().all(|name| name == "run_machine"), "{compiling} {objects}: {stayed}");
        }
        let has_cold_part = dir.map("app").functions.iter().any(|function| function.name.ends_with(".cold"));
        assert!(has_cold_part || tools != GCC, "the test is broken: there is no cold part");
    }
}

scenario!(the_header_finds_the_instructions_of_libc, on[GCC]);
fn the_header_finds_the_instructions_of_libc(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", include_str!("../runtime/lengths.c"), "");
    tools.link_wrapped(dir, "--emit=calls --embed", "-static main.o");
    let truth: BTreeSet<String> =
        disassemble(dir, tools.cpu, "app").iter().map(|found| format!("{:x} {}", found.address, found.size)).collect();
    let printed = tools.execute(dir, "app");
    assert!(printed.lines().count() > 100_000);
    assert_eq!(printed.lines().find(|line| !truth.contains(*line)), None);
}

scenario!(movable_agrees_on_every_function_of_libc, on [GCC, Cpu::Aarch64.gcc(Linker::Bfd)]);
fn movable_agrees_on_every_function_of_libc(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", include_str!("../runtime/verdicts.c"), "");
    tools.link_wrapped(dir, "--emit=fixups --embed", "-static main.o");
    let at_run_time = tools.execute(dir, "app");
    let reports: Vec<Value> = serde_json::from_str(&dir.run("ldmark movable app -f '*' --json").stdout).unwrap();
    assert_eq!(at_run_time.lines().count(), reports.len());
    for (line, report) in at_run_time.lines().zip(&reports) {
        let [of_function, of_range] = ["obstacle", "range_obstacle"].map(|field| &report[field]["kind"]);
        assert_eq!(line, format!("{} {of_function} {of_range}", report["address"]), "{}", report["name"]);
        assert_eq!(report["copy"]["reach"] == "none", report["obstacle"].is_object());
    }
    assert!(at_run_time.contains("reentered") && at_run_time.matches("null null").count() > 500);
}

scenario!(a_relaxed_load_is_not_taken_for_a_vector_instruction, on[GCC]);
fn a_relaxed_load_is_not_taken_for_a_vector_instruction(dir: &Scratch, tools: Toolchain) {
    // The constant's bytes are those of an EVEX prefix.
    let function = r#".globl work, work_end
        .type work, @function
        work: movl $0x01026200, (%rdi); mov counter@GOTPCREL(%rip), %rax; ret
        work_end: .size work, . - work
        "#;
    let source = r#"#include <sys/mman.h>
        #include "ldmark.h"
        extern char work[], work_end[];
        long counter;
        int main(int count, char **words) {
            char *far = (char *)((uintptr_t)work & ~4095ul) + (64l << 30);
            char *room = mmap(far, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            struct ldmark_copy copy;
            if (room != far || ldmark_relocate(ldmark_own_table(), work, work_end, room, 4096, &copy)) return 2;
            return ((long *(*)(int *))room)(&count) != &counter;
        }"#;
    tools.compile(dir, "work.s", function, "-Wa,--noexecstack");
    tools.compile(dir, "main.c", source, "");
    tools.link_wrapped(dir, "--emit=fixups --embed", "main.o work.o");
    tools.execute(dir, "app");
}
