//! Firmware and kernel layouts, and code that the linker adds or moves.

use crate::fixtures::{GOLD, wrapper};
use crate::support::beacon::assert_marked;
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, objdump, scenario};

fn bfd_and_lld(cpu: Cpu) -> [Toolchain; 2] {
    [cpu.gcc(Linker::Bfd), cpu.clang(Linker::Lld)]
}

const FIRMWARE: &str = r#"#include "beacon.h"
__attribute__((section(".one"))) NOINLINE int one(int x) { MARKED("one", 1); return x + 1; }
__attribute__((section(".two"))) NOINLINE int two(int x) { MARKED("two", 2); return x + 2; }
int start(int x) { x = one(x); MARKED("start", 3); return two(x) * 3; }
void __aeabi_unwind_cpp_pr0(void) {}
"#;

/// Links [`FIRMWARE`] with and without symbols, checks its marks, and returns the second map.
#[track_caller]
fn link_firmware(dir: &Scratch, tools: Toolchain, sections: &str, options: &str) -> Map {
    tools.compile(dir, "board.c", FIRMWARE, "-fno-asynchronous-unwind-tables");
    dir.write("board.ld", format!("ENTRY(start) SECTIONS {{ {sections} /DISCARD/ : {{ *(.ARM.exidx*) }} }}"));
    for strip in ["-s", ""] {
        tools.link(dir, options, &format!("-nostdlib -static -Wl,--build-id=none -T board.ld board.o {strip}"));
        assert_marked(dir, "app", tools.cpu, &[("one", 1), ("two", 2), ("start", 3)]);
    }
    dir.map("app")
}

scenario!(kernel_addresses, on [GCC, GOLD, CLANG]);
fn kernel_addresses(dir: &Scratch, tools: Toolchain) {
    let map = link_firmware(dir, tools, ".text 0xffffffff80000000 : { *(.text*) *(.one) *(.two) }", "--emit=calls");
    assert!(map.only("start").address.unwrap() > 1 << 63);
    assert_eq!(map.calls.iter().map(|call| call.callee.as_str()).collect::<Vec<_>>(), ["one", "two"]);
    assert!(dir.run(format!("ldmark lookup app {:#x}", map.only("two").address.unwrap())).stdout.contains("two"));
}

scenario!(load_addresses, on [Cpu::X86_64, Cpu::Thumb, Cpu::Riscv64].into_iter().flat_map(bfd_and_lld));
fn load_addresses(dir: &Scratch, tools: Toolchain) {
    let sections = ".text 0x10000 : { *(.text*) *(.two) } .one 0x80000 : AT(0x20000) { *(.one) }";
    let map = link_firmware(dir, tools, sections, "");
    let in_ram = map.only("one");
    assert_eq!(in_ram.load_address, Some(in_ram.address.unwrap() - 0x80000 + 0x20000));
    assert_eq!(map.only("start").load_address, None);
}

scenario!(overlays, on [GCC, CLANG]);
fn overlays(dir: &Scratch, tools: Toolchain) {
    let sections = ".text 0x10000 : { *(.text*) } OVERLAY 0x80000 : AT(0x20000) { .a { *(.one) } .b { *(.two) } }";
    let map = link_firmware(dir, tools, sections, "");
    let one = map.only("one");
    let two = map.only("two");
    assert_eq!((one.address, two.address), (Some(0x80000), Some(0x80000)));
    let size_of_one = objdump::symbols(dir, tools.cpu, "app")["one"].end - 0x80000;
    assert!(one.load_address == Some(0x20000) && two.load_address >= Some(0x20000 + size_of_one), "{:#x?}", map.marks);
}

scenario!(discarded_by_the_script, on [GCC, GOLD, CLANG]);
fn discarded_by_the_script(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "beacon.h"
        __attribute__((section(".exit"))) void leave(void) { MARKED("leave", 1); }
        void start(void) { MARKED("start", 2); }"#;
    tools.compile(dir, "board.c", source, "");
    dir.write("board.ld", "SECTIONS { .text 0 : { *(.text*) } /DISCARD/ : { *(.exit) *(.eh_frame) } }");
    dir.run(format!("{} -T board.ld -e start board.o -o app", wrapper(tools)));
    dir.map("app").assert_discarded("leave");
    assert_marked(dir, "app", tools.cpu, &[("start", 2)]);
}

scenario!(a_shuffle_that_depends_on_the_symbols, on[CLANG]);
/// lld numbers every section for the shuffle, its own symbol table included.
fn a_shuffle_that_depends_on_the_symbols(dir: &Scratch, tools: Toolchain) {
    crate::fixtures::compile_main(dir, tools);
    crate::fixtures::compile_twins(dir, tools);
    for seed in 1..5 {
        let map = tools.link(dir, "--strict", &format!("-s '-Wl,--shuffle-sections=*={seed}' main.o twins.o"));
        let mut reported = ["f", "g"].map(|name| map.only(name).place().unwrap());
        reported.sort();
        assert_eq!(reported[..], crate::support::beacon::find(&dir.read("app"), tools.cpu, 2));
    }
}

scenario!(reordered_sections, on[CLANG]);
/// The sections have one name and the same bytes, and the map lists them in the reverse of their order in the object.
fn reordered_sections(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "beacon.h"
        int first(void) { MARKED("first", 1); return 0; }
        int second(void) { MARKED("second", 1); return 0; }
        int main(void) { return 0; }"#;
    tools.compile(dir, "main.c", source, "-ffunction-sections -fno-unique-section-names");
    dir.write("order", "second\nfirst\n");
    for strip in ["", "-s"] {
        let map = tools.link(dir, "", &format!("main.o -Wl,--symbol-ordering-file=order {strip}"));
        let copies = crate::support::beacon::find(&dir.read("app"), tools.cpu, 1);
        assert_eq!([map.addresses("second"), map.addresses("first")], [[copies[0].address], [copies[1].address]]);
    }
}

scenario!(range_thunks, on [Cpu::Aarch64, Cpu::Thumb, Cpu::Arm].into_iter().flat_map(bfd_and_lld));
fn range_thunks(dir: &Scratch, tools: Toolchain) {
    let sections = ".text 0x10000 : { *(.text*) *(.two) } .one 0x40000000 : { *(.one) }";
    let map = link_firmware(dir, tools, sections, "--emit=calls");
    let far = map.calls.iter().find(|call| call.function == "start").unwrap();
    assert!(far.callee == "one" && far.target.unwrap() < 0x40000000, "{far:#x?}");
    assert!(map.coverage.stubs > 0 && map.uncovered.is_empty(), "{:#x?}", map.uncovered);
}

scenario!(erratum_843419, on bfd_and_lld(Cpu::Aarch64).into_iter().chain([Cpu::Aarch64.gcc(Linker::Gold)]));
/// An `adrp` at the end of a page, then two accesses: the linker moves the second one to a veneer.
fn erratum_843419(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "ldmark.h"
        .globl start
        .type start, %function
        .balign 4096
start:  .rept 1022; nop; .endr
        adrp x0, far
        ldr x1, [sp]
        LDMARK("moved")
        ldr x17, [x0, #:lo12:far]
        LDMARK("after")
        ret
        .size start, . - start
        .bss
        .balign 8
        .space 0x400000
far:    .space 8
"#;
    tools.compile(dir, "start.S", source, "");
    let map = tools.link(dir, "", "-nostdlib -static -Wl,-e,start,--fix-cortex-a53-843419 start.o");
    let listing = objdump::disassemble(dir, tools.cpu, "-D -j .text app");
    let address_of = |wanted: fn(&objdump::Instruction) -> bool| listing.iter().find(|i| wanted(i)).unwrap().address;
    let load = address_of(|i| i.operands.starts_with("x17,"));
    let ret = address_of(|i| i.mnemonic == "ret");
    assert_ne!(load + 4, ret, "the test is broken: the linker moved nothing");
    assert_eq!((map.addresses("moved"), map.addresses("after")), (vec![load], vec![ret]));
}
