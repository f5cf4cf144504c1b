//! Links in which the obvious reading of the output, or of the linker's map, is wrong.

use crate::fixtures::{GOLD, MOLD, WILD, compile_twins, old_and_new_linkers, wrapper, write_stand_in};
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, beacon, objdump, scenario};

scenario!(a_call_that_is_aimed_past_its_callee, on [CLANG, Cpu::Aarch64.clang(Linker::Lld)]);
/// At `-O2`, lld sends the call to `hop` straight to `end`. That is where the collected twin's call would lead.
fn a_call_that_is_aimed_past_its_callee(dir: &Scratch, tools: Toolchain) {
    for (name, callee, caller) in [("kept", "hop", "main"), ("collected", "end", "unused")] {
        let source = format!(
            "#include \"beacon.h\"\nint {callee}(int);
            static NOINLINE int helper(int x) {{ MARKED(\"{name}\", 1); return {callee}(x) * 3; }}
            int {caller}(int x, char **words) {{ return helper(x) - 6; }}"
        );
        tools.compile(dir, &format!("{name}.c"), &source, "-ffunction-sections");
    }
    tools.compile(dir, "hop.c", "int end(int); int hop(int x) { return end(x); }", "-ffunction-sections");
    tools.compile(dir, "end.c", "int end(int x) { return x + 1; }", "");
    for strip in ["-s", ""] {
        let arguments = format!("{strip} -Wl,-O2,--gc-sections collected.o kept.o hop.o end.o");
        tools.link(dir, "--strict --emit=calls", &arguments).assert_discarded("collected");
        beacon::assert_marked(dir, "app", tools.cpu, &[("kept", 1)]);
    }
    let listing = objdump::disassemble(dir, tools.cpu, "app");
    let call = listing.iter().find(|instruction| instruction.symbol == "helper" && instruction.is_call(tools.cpu));
    assert!(call.unwrap().operands.contains("<end>"), "the test is broken: the call was not re-aimed");
}

scenario!(a_symbol_that_is_set_to_its_twin, on [GCC, CLANG]);
fn a_symbol_that_is_set_to_its_twin(dir: &Scratch, tools: Toolchain) {
    compile_twins(dir, tools);
    tools.compile(dir, "main.c", "int f(int); int main(int x) { return f(x); }", "-w");
    dir.write("alias.ld", "f =/* the same */ g;");
    write_stand_in(dir, tools, r#"exec "$REAL" "$@" --defsym=f=g"#);
    let mut ways = vec![("", "-Wl,--defsym=f=g"), ("", "alias.ld"), ("--linker=./stand-in", "")];
    if tools.linker.is_gnu_ld() {
        ways.extend([("", "-Wl,--defs=f=g"), ("", "'-Wl,--defsym=\"f\"=g'")]);
    }
    for (options, flag) in ways {
        tools.link_wrapped(dir, &format!("--strict {options}"), &format!("twins.o main.o {flag}"));
        let map = dir.map("app");
        let reported = ["f", "g"].map(|name| map.only(name).place().unwrap());
        assert_eq!(reported[..], beacon::find(&dir.read("app"), tools.cpu, 2), "with {options}{flag}");
    }
}

scenario!(a_damaged_map_discards_nothing, on [GCC, GOLD, CLANG, MOLD]);
/// On a full disk, linkers cut the map short and succeed. The twins are what makes ldmark ask for one.
fn a_damaged_map_discards_nothing(dir: &Scratch, tools: Toolchain) {
    const COUNT: u32 = 60;
    let function = |n| format!("__attribute__((used)) static int f{n}(int x) {{ MARKED(\"m{n}\", {n}); return x; }}\n");
    let functions: String = (10..10 + COUNT).map(function).collect();
    let source = format!("#include \"beacon.h\"\n{functions}int main(void) {{ return 0; }}");
    tools.compile(dir, "main.c", &source, "-ffunction-sections");
    compile_twins(dir, tools);
    for damage in ["truncate -s 0", "truncate -s 3000", "sed -i 0~2d", "sed -i s/text/t?xt/"] {
        let spoil =
            format!(r#"for word; do case $word in -Map=*) {damage} "${{word#-Map=}}"; touch seen;; esac; done"#);
        write_stand_in(dir, tools, &format!("\"$REAL\" \"$@\" || exit\n{spoil}"));
        tools.link_wrapped(dir, "--strict --linker=./stand-in", "-s main.o twins.o");
        dir.remove("seen");
        let names: Vec<_> = (10..10 + COUNT).map(|n| (format!("m{n}"), n)).collect();
        let marks: Vec<_> = names.iter().map(|(name, n)| (name.as_str(), *n)).collect();
        beacon::assert_marked(dir, "app", tools.cpu, &marks);
    }
}

scenario!(with_no_map_at_all_a_doubt_stays_a_doubt, on [GCC, CLANG]);
fn with_no_map_at_all_a_doubt_stays_a_doubt(dir: &Scratch, tools: Toolchain) {
    let twin = |name| format!("static NOINLINE __attribute__((used)) int twin(void) {{ MARKED(\"{name}\", 2); }}");
    for name in ["first", "second"] {
        tools.compile(dir, &format!("{name}.c"), &format!("#include \"beacon.h\"\n{}", twin(name)), "-w");
    }
    let empty_the_map = r#"for word; do case $word in -Map=*) : >"${word#-Map=}";; esac; done"#;
    write_stand_in(dir, tools, &format!("\"$REAL\" \"$@\" >/dev/null || exit\n{empty_the_map}"));
    assert!(dir.run("ldmark-ld --ldmark-linker=./stand-in -s -e 0 first.o second.o -o app").warns());
    let statuses: Vec<_> = dir.map("app").marks.into_iter().map(|mark| mark.status).collect();
    assert_eq!(statuses, ["unresolved"; 2]);
}

scenario!(twins_in_a_stripped_program, on old_and_new_linkers());
/// Neither has a symbol or a caller, so only the linker can say which is which.
fn twins_in_a_stripped_program(dir: &Scratch, tools: Toolchain) {
    let twin = |name| format!("static NOINLINE __attribute__((used)) int twin(void) {{ MARKED(\"{name}\", 2); }}");
    for name in ["first", "second"] {
        tools.compile(dir, &format!("{name}.c"), &format!("#include \"beacon.h\"\n{}", twin(name)), "-w");
    }
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "");
    let map = tools.link(dir, "--strict", "-s -Wl,--no-gc-sections main.o first.o second.o");
    let reported = ["first", "second"].map(|name| map.only(name).place().unwrap());
    assert_eq!(reported[..], beacon::find(&dir.read("app"), tools.cpu, 2));
}

scenario!(a_losing_copy_whose_bytes_remain, on [WILD], needs "c++");
fn a_losing_copy_whose_bytes_remain(dir: &Scratch, tools: Toolchain) {
    let shared = "#include \"beacon.h\"\ninline NOINLINE void shared() { MARKED(\"shared\", 1); }\n";
    tools.compile(dir, "main.cc", &format!("{shared}void other(); int main() {{ shared(); other(); }}"), "");
    tools.compile(dir, "other.cc", &format!("{shared}void other() {{ shared(); }}"), "");
    for strip in ["", "-s"] {
        tools.link(dir, "--strict", &format!("{strip} -Wl,--no-gc-sections main.o other.o"));
        assert_eq!(beacon::find(&dir.read("app"), tools.cpu, 1).len(), 2, "the test is broken: one copy is gone");
        beacon::assert_marked(dir, "app", tools.cpu, &[("shared", 1)]);
    }
}

const RISCV_LLD: Toolchain = Cpu::Riscv64.clang(Linker::Lld);
const RISCV_MOLD2: Toolchain = Cpu::Riscv64.clang(Linker::Mold2);

scenario!(a_riscv_descriptor_loses_its_first_instructions, on [RISCV_LLD, RISCV_MOLD2]);
fn a_riscv_descriptor_loses_its_first_instructions(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "beacon.h"
        __thread int own;
        NOINLINE int get(void) {
            LDMARK("entry");
            int value = own;
            __asm__ volatile("" : "+r"(value));
            MARKED("after", 1);
            return value;
        }
        void _start(void) { for (;;) get(); }"#;
    tools.compile(dir, "main.c", source, "-ffreestanding -mtls-dialect=desc");
    dir.run(format!("{} --ldmark-strict -m elf64lriscv main.o -o app", wrapper(tools)));
    beacon::assert_marked(dir, "app", tools.cpu, &[("after", 1)]);
    assert_eq!(dir.map("app").only("entry").address, Some(objdump::symbols(dir, tools.cpu, "app")["get"].start));
}

scenario!(
    every_riscv_relaxation_in_a_row,
    on [Cpu::Riscv64.gcc(Linker::Bfd), RISCV_LLD, Cpu::Riscv64.clang(Linker::Mold), RISCV_MOLD2]
);
/// Each pair of neighbours, since one sequence's remains can pass for the next one's.
fn every_riscv_relaxation_in_a_row(dir: &Scratch, tools: Toolchain) {
    const SEQUENCES: [&str; 9] = [
        "call near",
        "tail near",
        "lui s1, %hi(small)",
        "lui a0, %hi(small); lw a0, %lo(small)(a0)",
        "lui a0, %hi(absolute); addi a0, a0, %lo(absolute)",
        "lla a0, small",
        ".option push; .option pic; la a0, absolute; la a1, small; .option pop",
        "lui a0, %tprel_hi(own); add a0, a0, tp, %tprel_add(own); lw a0, %tprel_lo(own)(a0)",
        ".balign 16",
    ];
    let mut source = String::from("#include \"beacon.h\"\n__thread int own; int small; void near(void) {}\n");
    let mut marks = Vec::new();
    source += "void _start(void) {\n";
    for first in SEQUENCES {
        for second in SEQUENCES {
            let number = marks.len() as u32;
            source += &format!("__asm__(\"{first}; {second}\"); MARKED(\"m{number}\", {number});\n");
            marks.push((format!("m{number}"), number));
        }
    }
    tools.compile(dir, "main.c", &(source + "}"), "-fno-pic -ffunction-sections");
    tools.compile(dir, "absolute.s", ".globl absolute\nabsolute = 20\n", "");
    let marks: Vec<_> = marks.iter().map(|(name, number)| (name.as_str(), *number)).collect();
    for strip in ["", "-s"] {
        dir.run(format!("{} --ldmark-strict -m elf64lriscv {strip} main.o absolute.o -o app", wrapper(tools)));
        beacon::assert_marked(dir, "app", tools.cpu, &marks);
    }
}

/// Assembles functions that have a section each, from their names, alignments and bodies, and links them stripped.
/// Only those that are `kept` are in the output, and nothing refers to them.
fn link_unreferenced(dir: &Scratch, tools: Toolchain, functions: &[(&str, u32, &str)], kept: &[&str]) -> Map {
    let mut source = String::from(if tools.cpu == Cpu::Thumb { ".syntax unified\n.thumb\n" } else { "" });
    for (name, alignment, body) in functions {
        source += &format!(".section .text.{name}, \"ax\"\n.balign {alignment}\n.globl {name}\n");
        source += &format!(".type {name}, %function\n{name}: {body}\n");
    }
    tools.compile(dir, "all.s", &source, "-Wa,--noexecstack");
    let kept: String = kept.iter().map(|name| format!(",-u,{name}")).collect();
    tools.link(dir, "", &format!("-s -nostdlib -static -Wl,--gc-sections,-e,start{kept} all.o"))
}

scenario!(a_masked_branch_does_not_fit_any_bytes, on[Cpu::Thumb.clang(Linker::Lld)]);
/// Were it so, `hop` and `skip` would fit the padding and then each word of `long`, and `gone` the middle of it.
fn a_masked_branch_does_not_fit_any_bytes(dir: &Scratch, tools: Toolchain) {
    let functions = [
        ("start", 4, "b.n ."),
        ("long", 4, "movs r0, #1; movs r0, #2; movs r0, #3; mov r3, r1; .rept 13; adds r0, #1; .endr; bx lr"),
        ("hop", 2, "b.w start"),
        ("skip", 2, "b.w long"),
        ("gone", 2, "__ldmark_gone: mov r3, r1; b.w start"),
    ];
    link_unreferenced(dir, tools, &functions, &["long"]).assert_discarded("__ldmark_gone");
}

scenario!(padding_and_the_next_function_are_not_one, on[CLANG]);
fn padding_and_the_next_function_are_not_one(dir: &Scratch, tools: Toolchain) {
    let functions = [("start", 4, "nop; hlt; hlt"), ("empty", 4, "ret"), ("gone", 1, "__ldmark_gone: int3; ret")];
    link_unreferenced(dir, tools, &functions, &["empty"]).assert_discarded("__ldmark_gone");
}

scenario!(a_small_function_is_not_taken_for_a_thunk, on[Cpu::Arm.clang(Linker::Lld)]);
/// Read as Thumb code, the twins start with a short jump. Only their callers tell them apart.
fn a_small_function_is_not_taken_for_a_thunk(dir: &Scratch, tools: Toolchain) {
    for unit in ["one", "two"] {
        let source = format!(
            r#"#include "beacon.h"
            static NOINLINE int twin(int x) {{ x *= 9; __asm__("" : "+r"(x)); MARKED("{unit}", 1); return x; }}
            int {unit}(int x) {{ return twin(x) + 1; }}"#
        );
        tools.compile(dir, &format!("{unit}.c"), &source, "-ffunction-sections");
    }
    let outcome = dir.run(format!("ldmark run --strict --verbose -- {}", tools.link_command("-shared one.o two.o")));
    assert!(!outcome.stderr.contains("linking again"), "{outcome}");
    let map = dir.map("app");
    assert!(map.only("one").address < map.only("two").address);
}
