//! `emit=fixups`, against LLVM's assembler, the linker's `--emit-relocs` and objdump.

use std::collections::{BTreeMap, BTreeSet};

use crate::fixtures::{SWITCH_CASES, compile_branchy, decoded_toolchains};
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, map::Fixup, objdump, scenario};

fn fixups_in<'a>(map: &'a Map, function: &str) -> Vec<&'a Fixup> {
    let extent = map.functions.iter().find(|row| row.name == function).expect(function);
    map.fixups.iter().filter(|fixup| extent.contains(fixup.address)).collect()
}

scenario!(
    as_many_as_the_assembler_made,
    on [Cpu::X86_64, Cpu::Aarch64, Cpu::I386].map(|cpu| cpu.clang(Linker::Lld)),
    needs "llvm-mc-22"
);
fn as_many_as_the_assembler_made(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let map = tools.link(dir, "--emit=blocks,fixups", "main.o pick.o");
    let assemble = format!("llvm-mc-22 -triple={} -show-encoding", tools.cpu.triple());
    let encoded = dir.run(format!("{} -O2 -fPIC -S pick.c -o - | {assemble}", tools.cc())).stdout;
    let found: usize = ["pick", "forward", "helper"].iter().map(|name| fixups_in(&map, name).len()).sum();
    assert_eq!(found, encoded.matches(" fixup ").count(), "{:#x?}", fixups_in(&map, "pick"));

    for block in &map.blocks {
        let inside = map.fixups.iter().filter(|fixup| fixup.address.wrapping_sub(block.address) < block.size);
        assert_eq!(inside.count(), block.fixups, "{block:#x?}");
    }
}

scenario!(every_relocation_that_the_linker_kept, on decoded_toolchains());
fn every_relocation_that_the_linker_kept(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let map = tools.link(dir, "--emit=fixups", "main.o pick.o -Wl,--emit-relocs,--no-relax");
    let pick = objdump::symbols(dir, tools.cpu, "app")["pick"].clone();
    let listing = dir.run("readelf -rW app").stdout;
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        Some((u64::from_str_radix(fields.first()?, 16).ok()?, fields.get(2)?.to_string()))
    };
    let is_operand = |kind: &str| !["NONE", "RELAX", "ALIGN", "V4BX"].iter().any(|hint| kind.ends_with(hint));
    let of_text =
        listing.split("Relocation section").find(|table| table.contains("rel.text'") || table.contains("rela.text'"));
    let truth: BTreeMap<_, _> =
        of_text.unwrap().lines().filter_map(parse).filter(|(at, kind)| pick.contains(at) && is_operand(kind)).collect();
    let relocated = fixups_in(&map, "pick").into_iter().filter(|fixup| fixup.origin == "relocation");
    let reported: BTreeMap<_, _> = relocated.map(|fixup| (fixup.address, fixup)).collect();
    assert!(truth.len() > 3 && truth.keys().eq(reported.keys()), "{truth:#x?} {reported:#x?}");
    // readelf spells some ARM relocations differently, and the linker renames one that it relaxes.
    let is_comparable = |fixup: &&Fixup| !fixup.relaxed && !matches!(tools.cpu, Cpu::Arm | Cpu::Thumb);
    for fixup in reported.into_values().filter(is_comparable) {
        assert_eq!(fixup.r#type, truth[&fixup.address], "{fixup:#x?}");
    }
}

scenario!(every_branch_has_one_with_its_target, on decoded_toolchains());
fn every_branch_has_one_with_its_target(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let map = tools.link(dir, "--emit=fixups", "main.o pick.o");
    let mut branches = objdump::disassemble(dir, tools.cpu, "--disassemble=pick app");
    branches.retain(|at| at.is_direct_jump(tools.cpu) || at.is_call(tools.cpu) && at.names_its_target());
    assert!(branches.len() > 8, "the test is broken: {branches:#x?}");
    for branch in branches {
        let fixup = map.fixups.iter().find(|fixup| (branch.address..branch.end()).contains(&fixup.address));
        assert!(fixup.is_some_and(|it| it.pc_relative && it.target == branch.target()), "{branch:#x?} {fixup:#x?}");
    }
}

scenario!(data_references_are_named, on [GCC, CLANG, Cpu::Aarch64.gcc(Linker::Bfd)]);
fn data_references_are_named(dir: &Scratch, tools: Toolchain) {
    let source = "static volatile int counter = 1; int main(void) { counter = 7; return 0; }";
    tools.compile(dir, "main.c", source, "");
    let map = tools.link(dir, "--emit=fixups", "main.o");
    let counter = objdump::symbols(dir, tools.cpu, "app")["counter"].start;
    let fixups = fixups_in(&map, "main");
    let are_named = fixups.iter().all(|fixup| fixup.symbol == "counter" && fixup.target == Some(counter));
    assert!(!fixups.is_empty() && are_named, "counter is at {counter:#x}: {fixups:#x?}");
}

scenario!(data_that_points_into_code, on [GCC, CLANG]);
fn data_that_points_into_code(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let map = tools.link(dir, "--emit=blocks,fixups", "main.o pick.o");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    let pointer = map.fixups.iter().find(|fixup| fixup.address == symbols["hook"].start).expect("a fixup in `hook`");
    assert_eq!((pointer.target, pointer.size, pointer.pc_relative), (Some(symbols["outside"].start), 8, false));

    // An entry's addend is biased by its place in the table, so the target is not simply symbol plus addend.
    let in_data = map.fixups.iter().filter(|fixup| !map.code.iter().any(|section| section.contains(fixup.address)));
    let cases: BTreeSet<_> =
        in_data.filter_map(|fixup| fixup.target).filter(|target| symbols["pick"].contains(target)).collect();
    let switch = map.blocks.iter().max_by_key(|block| block.successors.len()).unwrap();
    assert!(
        cases.len() >= SWITCH_CASES && switch.successors.iter().all(|case| cases.contains(case)),
        "{cases:x?} {switch:x?}"
    );
}

scenario!(a_rewritten_relocation_is_flagged, on [GCC, CLANG]);
fn a_rewritten_relocation_is_flagged(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int total; int main(void) { return total; }", "");
    let link = |kind: &str| {
        let map = tools.link(dir, "--emit=fixups", &format!("main.o {kind}"));
        let fixup = fixups_in(&map, "main")[0];
        let total = objdump::symbols(dir, tools.cpu, "app")["total"].start;
        (fixup.relaxed, fixup.via_got, fixup.target == Some(total))
    };
    assert_eq!(link("-pie"), (true, false, true));
    assert_eq!(link("-shared"), (false, true, false));
}

scenario!(a_pointer_in_a_merged_constant, on [GCC, CLANG]);
fn a_pointer_in_a_merged_constant(dir: &Scratch, tools: Toolchain) {
    let source = ".globl main\n.type main, @function\nmain: movq constant(%rip), %xmm0\nmov $main, %edi\nret
        .section .rodata.cst8, \"aM\", @progbits, 8\n.quad 7\nconstant: .quad main";
    tools.compile(dir, "main.s", source, "-Wa,--noexecstack");
    let map = tools.link(dir, "--emit=fixups", "main.o -no-pie");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    let pointer = map.fixups.iter().find(|fixup| fixup.address == symbols["constant"].start).unwrap();
    assert_eq!((pointer.target, pointer.encoding.as_str()), (Some(symbols["main"].start), "absolute"));
    let own = map.fixups.iter().filter(|fixup| fixup.address.wrapping_sub(symbols["main"].start) < 14);
    assert_eq!(
        own.map(|fixup| (fixup.encoding.as_str(), fixup.relaxed)).collect::<Vec<_>>(),
        [("rel32", false), ("absolute", false)]
    );
}

scenario!(every_page_has_a_target, on[Cpu::Aarch64.gcc(Linker::Bfd)]);
fn every_page_has_a_target(dir: &Scratch, tools: Toolchain) {
    let source = "extern int shared; extern __thread int own; int sum(void) { return shared + own; }";
    tools.compile(dir, "sum.c", source, "-fno-PIC -fpic");
    let map = tools.link(dir, "--emit=fixups", "-shared sum.o");
    let slots = dir.run("readelf -rW app").stdout;
    let listing = objdump::disassemble(dir, tools.cpu, "--disassemble=sum app");
    for adrp in listing.iter().filter(|at| at.mnemonic == "adrp") {
        let fixup = map.fixups.iter().find(|fixup| fixup.address == adrp.address).unwrap();
        assert!(fixup.pc_relative && fixup.encoding == "page21", "{fixup:#x?}");
        assert_eq!(fixup.target.map(|target| target & !0xfff), adrp.target());
    }
    for symbol in ["shared", "own"] {
        let low = map.fixups.iter().find(|fixup| fixup.symbol == symbol && fixup.encoding == "low").unwrap();
        let slot = format!("{:016x}", low.target.unwrap());
        assert!(slots.lines().any(|line| line.starts_with(&slot) && line.contains(symbol)), "{low:#x?} in {slots}");
    }
}

scenario!(one_load_of_a_symbol_is_relaxed_and_another_is_not, on[Cpu::Aarch64.clang(Linker::Lld)]);
/// lld relaxes only a pair of neighbours with one register.
fn one_load_of_a_symbol_is_relaxed_and_another_is_not(dir: &Scratch, tools: Toolchain) {
    let source = ".globl start\n.type start, %function\nstart: adrp x1, :got:total\nnop\nldr x2, [x1, :got_lo12:total]
        adrp x0, :got:total\nldr x0, [x0, :got_lo12:total]\nret\n.size start, . - start
        .data\n.space 0x200100\n.globl total\ntotal: .word 0";
    tools.compile(dir, "start.s", source, "");
    let map = tools.link(dir, "--emit=fixups", "-nostdlib -pie -Wl,-e,start start.o");
    let listing = objdump::disassemble(dir, tools.cpu, "--disassemble=start app");
    let total = objdump::symbols(dir, tools.cpu, "app")["total"].start;
    let relocations = dir.run("readelf -rW app").stdout;
    let slot = relocations.lines().find(|line| line.contains("RELATIVE")).unwrap();
    let slot = u64::from_str_radix(&slot[..16], 16).unwrap();
    let second = if listing[4].mnemonic == "ldr" { slot } else { total };
    let targets: Vec<_> = fixups_in(&map, "start").iter().map(|fixup| fixup.target).collect();
    assert_eq!(targets, [slot, slot, second, second].map(Some), "{listing:#x?}");
}

scenario!(an_addend_is_read_from_its_own_bits, on[Cpu::Thumb.clang(Linker::Lld)]);
fn an_addend_is_read_from_its_own_bits(dir: &Scratch, tools: Toolchain) {
    let source = ".syntax unified\n.thumb\n.globl start\nstart: movs r0, :lower0_7:table + 8\nldr.w r1, near + 4\nadr.w r2, near\nbx lr
        .section .text.near, \"ax\"\n.balign 4\n.globl near\nnear: .word 0, 0\n.data\n.globl table\ntable: .space 16";
    tools.compile(dir, "start.s", source, "");
    let map = tools.link(dir, "--emit=fixups", "-nostdlib -static -Wl,-e,start start.o");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    let own: Vec<_> = map.fixups.iter().filter(|fixup| fixup.origin == "relocation").collect();
    assert_eq!(own.iter().map(|fixup| fixup.addend).collect::<Vec<_>>(), [8, 4, 0]);
    assert!(
        own.iter().all(|fixup| fixup.target == Some(symbols[&fixup.symbol].start + fixup.addend as u64)),
        "{own:#x?}"
    );
}

scenario!(an_address_that_the_assembler_works_out_is_taken, on decoded_toolchains());
fn an_address_that_the_assembler_works_out_is_taken(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "beacon.h"
        volatile int sink;
        static int pointed_at(int x) { return sink += x; }
        NOINLINE static int called(int x) { return sink ^= x; }
        int (*volatile pointer)(int);
        int main(int n, char **v) { pointer = pointed_at; return pointer(1) + called(n) + 1; }"#;
    let relaxing = if tools.cpu == Cpu::Riscv64 { "-mno-relax" } else { "" };
    tools.compile(dir, "main.c", source, &format!("-fPIC {relaxing}"));
    let map = tools.link(dir, "--emit=fixups", "main.o");
    let is_taken = |name: &str| map.functions.iter().find(|function| function.name == name).unwrap().address_taken;
    assert!(is_taken("pointed_at"), "{:#x?}", fixups_in(&map, "main"));
    assert!(!is_taken("called"));
}
