//! What a shuffle may part, and where it may put it. `tests/shuffling/` tries many more programs, by running them.

use std::collections::BTreeSet;

use crate::fixtures::compile_program;
use crate::shuffle::{EMIT, assert_shuffles, median_move};
use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, objdump, scenario};

const A64_GCC: Toolchain = Cpu::Aarch64.gcc(Linker::Bfd);
const A64_CLANG: Toolchain = Cpu::Aarch64.clang(Linker::Lld);

/// `count` functions `f0`, `f1` and so on, of many sizes.
pub fn functions(count: usize, attributes: &str) -> String {
    let function =
        |n: usize| format!("{attributes} int f{n}(volatile int *p) {{ {} return {n}; }}\n", "*p += 3;".repeat(n % 9));
    (0..count).map(function).collect()
}

fn summary(dir: &Scratch, options: &str) -> serde_json::Value {
    serde_json::from_str(&dir.run(format!("ldmark shuffle app -o mixed --json {options}")).stdout).unwrap()
}

scenario!(a_section_is_cut_only_if_a_compiler_alone_wrote_it, on[GCC, CLANG]);
fn a_section_is_cut_only_if_a_compiler_alone_wrote_it(dir: &Scratch, tools: Toolchain) {
    let distance = |file: &str| {
        let symbols = objdump::symbols(dir, tools.cpu, file);
        symbols["f30"].start.wrapping_sub(symbols["f1"].start)
    };
    let assembly = r#"__asm__(".pushsection .rodata; distance: .long f30 - f1; .popsection");"#;
    for (more, options, is_cut) in [("", "", true), ("", "--unit section", false), (assembly, "", false)] {
        tools.compile(
            dir,
            "main.c",
            &format!("{} {more} int main(void) {{}}", functions(40, "static __attribute__((used))")),
            "",
        );
        tools.link_wrapped(dir, EMIT, "main.o");
        let found = summary(dir, &format!("--seed 1 {options}"));
        assert_eq!(distance("mixed") != distance("app"), is_cut, "{more} {options}");
        assert_eq!(found["entropy_bits"].as_u64().unwrap() > 100, is_cut, "{found}");
    }
    let explained = summary(dir, "--explain");
    let is_ours = |row: &&serde_json::Value| row["functions"].as_u64() >= Some(40);
    assert_eq!(explained["explanations"].as_array().unwrap().iter().find(is_ours).unwrap()["joined"], "assembly");
}

scenario!(alignment_is_kept_and_holds_nothing_back, on[GCC, A64_GCC]);
fn alignment_is_kept_and_holds_nothing_back(dir: &Scratch, tools: Toolchain) {
    let source = functions(400, "") + "__attribute__((aligned(256))) int main(void) {}";
    for flags in ["-Os -ffunction-sections", "-falign-functions=32", "-O1 -ffunction-sections -falign-functions=16"] {
        tools.compile(dir, "main.c", &source, flags);
        tools.link_wrapped(dir, EMIT, "main.o");
        assert_shuffles(dir, tools, 0.9);
        assert!(median_move(dir, tools) > 0.2, "{flags}");
        let symbols = objdump::symbols(dir, tools.cpu, "mixed");
        assert_eq!(symbols["main"].start % 256, 0);
        assert!(flags.starts_with("-Os") || (0..400).all(|n| symbols[&format!("f{n}")].start.is_multiple_of(16)));
    }
}

scenario!(basic_blocks_move_on_their_own, on [CLANG, Cpu::X86_64.clang(Linker::Bfd)], needs "c++");
fn basic_blocks_move_on_their_own(dir: &Scratch, tools: Toolchain) {
    let neighbours = |file: &str| {
        let names = dir.run(format!("nm -n --format=just-symbols {file} | grep -F .__part.")).stdout;
        names.lines().zip(names.lines().skip(1)).map(|(one, next)| format!("{one} {next}")).collect::<BTreeSet<_>>()
    };
    compile_program(dir, tools, "shapes.cc", "-fbasic-block-sections=all");
    tools.link_wrapped(dir, EMIT, "shapes.o -lstdc++ -lm");
    assert_shuffles(dir, tools, 0.9);
    let before = neighbours("app");
    assert!(before.len() > 100 && before.intersection(&neighbours("mixed")).count() * 10 < before.len());
    // Nothing then shows where the tables of handlers are, but the unwind tables.
    tools.link_wrapped(dir, EMIT, "shapes.o -lstdc++ -lm -s");
    dir.run("ldmark shuffle app -o mixed");
    assert_eq!(tools.execute(dir, "mixed"), tools.execute(dir, "app"));
}

scenario!(the_signature_of_a_restartable_sequence_is_no_operand, on[GCC, CLANG]);
fn the_signature_of_a_restartable_sequence_is_no_operand(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include <stdio.h>
        extern const unsigned *const __start_aborts[];
        int main(void) {
            __asm__ goto(".pushsection aborts, \"aw\"; .quad 1f; .popsection; .pushsection .text.unlikely, \"ax\";"
                         ".byte 0x0f, 0x1f, 0x05; .long 0x53053053; 1: jmp %l[again]; .popsection" :::: again);
        again:
            return printf("%x\n", __start_aborts[0][-1]) < 0;
        }"#;
    tools.compile(dir, "main.c", &(functions(40, "") + source), "");
    tools.link_wrapped(dir, EMIT, "main.o");
    assert_shuffles(dir, tools, 0.7);
}

scenario!(an_operand_with_a_short_reach_holds_only_its_own_function, on[A64_CLANG]);
/// lld turns each `adrp` and `add` into an `adr` if that reaches, as it does for only the first megabyte here.
fn an_operand_with_a_short_reach_holds_only_its_own_function(dir: &Scratch, tools: Toolchain) {
    let mut assembly = String::new();
    for number in 0..900 {
        let load = if number % 10 == 0 { "adrp x1, one; add x1, x1, :lo12:one; ldr w1, [x1]" } else { "mov w1, 2" };
        assembly += &format!(
            ".section .text.{number}, \"ax\"; .p2align 4; .type f{number}, %function; f{number}: {load}; add w0, w0, w1; \
             b f{}; .fill {}, 4, 0xd503201f; .size f{number}, . - f{number}\n",
            number + 1,
            500 + number % 7 * 4
        );
    }
    assembly += ".text; .globl f0; .type f900, %function; f900: ret; .size f900, 4; .section .rodata; one: .long 1\n";
    tools.compile(dir, "far.s", &assembly, "-Wno-unused-command-line-argument");
    tools.compile(dir, "main.c", "int f0(int); int main(void) { return f0(0) != 90 + 2 * 810; }", "");
    tools.link_wrapped(dir, EMIT, "main.o far.o");
    assert!(dir.run("ldmark fixups app --json").stdout.matches("adr21").count() > 30);
    assert_shuffles(dir, tools, 0.9);
    assert!(median_move(dir, tools) > 0.2);
}

scenario!(no_sequence_of_erratum_843419_is_made, on[A64_GCC, A64_CLANG]);
fn no_sequence_of_erratum_843419_is_made(dir: &Scratch, tools: Toolchain) {
    let mut assembly = ".globl main; .type main, %function; main: mov w0, 0; ret; .size main, 8\n".to_owned();
    for number in 0..1500 {
        assembly += &format!(
            ".section .text.{number}, \"ax\"; .p2align 2; .type f{number}, %function; f{number}: .rept {}; add x3, x3, 1; .endr
             adrp x0, far; ldr x1, [x2]; ldr x0, [x0, :lo12:far]; ret; .size f{number}, . - f{number}\n",
            number % 5
        );
    }
    tools.compile(dir, "main.s", &(assembly + ".bss; .p2align 3; .zero 4000000; far: .quad 0\n"), "-w");
    tools.link_wrapped(dir, EMIT, "main.o -Wl,--fix-cortex-a53-843419");
    let sequences = |file: &str| {
        let listing = format!("{} -d --no-show-raw-insn {file}", tools.cpu.tool("objdump"));
        dir.run(format!(r"{listing} | grep -A2 -E 'ff[8c]:\s+adrp' | grep -E 'ldr\s+x0, \[x0' | wc -l")).stdout
    };
    for seed in 1..5 {
        assert!(summary(dir, &format!("--seed {seed}"))["moved"].as_u64() > Some(1400));
        assert_eq!([sequences("app"), sequences("mixed")], ["0\n", "0\n"]);
    }
}

scenario!(what_androids_relocations_lead_to_is_pinned, on[A64_CLANG], needs "llvm-readelf-22");
fn what_androids_relocations_lead_to_is_pinned(dir: &Scratch, tools: Toolchain) {
    let source = functions(40, "__attribute__((visibility(\"hidden\")))") + "void *table[] = {f3, f20};";
    tools.compile(dir, "library.c", &source, "");
    tools.link_wrapped(dir, EMIT, "library.o -shared -nostdlib -Wl,--pack-dyn-relocs=android");
    let explained = summary(dir, "--explain");
    assert!(
        explained["explanations"].as_array().unwrap().iter().any(|row| row["pinned"] == "reference"),
        "{explained}"
    );
    let symbols = objdump::symbols(dir, tools.cpu, "mixed");
    let addends = dir.run("llvm-readelf-22 -r mixed | awk '/RELATIVE/ {print $NF}'").stdout;
    assert_eq!(addends, format!("{:x}\n{:x}\n", symbols["f3"].start, symbols["f20"].start));
}

scenario!(a_script_that_hides_references_is_refused, on[GCC]);
fn a_script_that_hides_references_is_refused(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "void _start(void) { for (;;); }", "");
    let merged = "SECTIONS { . = 0x10000; .text : { *(.text*) } .rodata : { *(.rodata*) *(.eh_frame) } }";
    let measured = "SECTIONS { . = 0x10000; .text : { *(.text*) middle = .; } .data : { QUAD(middle) } }";
    for (script, flags, cause) in [(merged, "", "unwind tables"), (measured, "-s", "without -s")] {
        dir.write("script.ld", script);
        dir.run(format!("ldmark-ld --ldmark-emit=blocks,fixups main.o -T script.ld {flags} -o app"));
        dir.attempt("ldmark shuffle app -o mixed").assert_refused(&["app", cause]);
    }
}

scenario!(a_fence_that_only_a_constant_names_needs_its_symbol, on[GCC]);
/// The linker turns the operand into the fence's address, and no field is left that is known to lead there.
fn a_fence_that_only_a_constant_names_needs_its_symbol(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.s", ".globl _start; _start: add middle@GOTPCREL(%rip), %rax; ret", "-Wa,--noexecstack");
    tools.compile(dir, "others.c", &functions(9, ""), "");
    dir.write("script.ld", "SECTIONS { . = 0x10000; .text : { main.o(.text) middle = .; *(.text*) } }");
    dir.write("kept", "_start\n");
    let link = "ldmark-ld --ldmark-emit=blocks,fixups main.o others.o -T script.ld -o app";
    dir.run(link);
    let explained = summary(dir, "--explain");
    assert!(explained["explanations"].as_array().unwrap().iter().any(|row| row["pinned"] == "fence"), "{explained}");
    for flag in ["-s", "--retain-symbols-file=kept"] {
        dir.run(format!("{link} {flag}"));
        dir.attempt("ldmark shuffle app -o mixed").assert_refused(&["app", "without -s"]);
    }
}

scenario!(pinned_functions_hold_no_others_back, on[GCC, A64_CLANG]);
fn pinned_functions_hold_no_others_back(dir: &Scratch, tools: Toolchain) {
    // Few of these have the same size.
    let mut assembly = ".weak absent; .globl main; main: ret\n".to_owned();
    let call = if tools == GCC { "call" } else { "bl" };
    for number in 0..1200 {
        let size = 4 * (1 + number * 37 % 101);
        assembly += &format!(
            ".section .text.{number}, \"ax\"; .p2align 4; .globl f{number}; .type f{number}, %function; f{number}: \
             {call} absent; .rept {size}; nop; .endr; ret; .size f{number}, . - f{number}\n"
        );
    }
    tools.compile(dir, "main.s", &assembly, "-Wa,--noexecstack -w");
    let aliases: String = (1..5).map(|number| format!(" -Wl,--defsym=alias{number}=f{}", 240 * number)).collect();
    tools.link_wrapped(dir, EMIT, &format!("main.o -no-pie {aliases}"));
    assert_eq!(summary(dir, "--seed 1")["pinned"], 4);
    assert!(median_move(dir, tools) > 0.22, "{}", median_move(dir, tools));
}

scenario!(a_block_that_is_only_a_relaxed_jump_is_code, on[Cpu::X86_64.clang(Linker::Gold)]);
/// gold turns a jump through the GOT into a direct one and a `nop`.
fn a_block_that_is_only_a_relaxed_jump_is_code(dir: &Scratch, tools: Toolchain) {
    let source = "int f5(volatile int *), f7(volatile int *); volatile int cell;
        __attribute__((noinline)) int choose(volatile int *p) { if (*p) { cell++; return f5(p) + 1; } return f7(p); }
        int main(void) { return choose(&cell) != 7; }";
    tools.compile(dir, "main.c", source, "-fno-plt -fbasic-block-sections=all");
    tools.compile(dir, "others.c", &functions(40, ""), "");
    tools.link_wrapped(dir, EMIT, "main.o others.o -no-pie");
    assert_shuffles(dir, tools, 0.7);
    assert_eq!(summary(dir, "")["pinned_bytes"], 0);
}

scenario!(a_constant_made_of_a_got_slot_holds_what_it_may_mean, on[GCC, CLANG]);
/// The linker turns the operand into the function's address, and `--wrap` leaves open which function that is.
fn a_constant_made_of_a_got_slot_holds_what_it_may_mean(dir: &Scratch, tools: Toolchain) {
    let source = r#"int main(void) {
        long address = 0;
        __asm__("add f3@GOTPCREL(%%rip), %0" : "+r"(address));
        return ((int (*)(void))address)() != 77;
    }"#;
    tools.compile(dir, "main.c", source, "");
    tools.compile(dir, "others.c", &(functions(40, "") + "int __wrap_f3(void) { return 77; }"), "");
    tools.link_wrapped(dir, EMIT, "main.o others.o -no-pie -Wl,--wrap=f3");
    assert_shuffles(dir, tools, 0.7);
}
