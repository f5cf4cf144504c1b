//! Every executable byte is accounted for, data among the code is not decoded, and both formats say the same.

use goblin::elf::Elf;

use crate::fixtures::{compile_branchy, compile_main, decoded_toolchains, every_decoded_toolchain, wrapper};
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, objdump, scenario};

const EVERYTHING: &str = "--emit=calls,blocks,fixups";

#[track_caller]
fn assert_adds_up(dir: &Scratch, map: &Map) {
    let bytes = dir.read("app");
    let sections = Elf::parse(&bytes).unwrap().section_headers;
    let executable: u64 =
        sections.iter().filter(|section| section.is_executable()).map(|section| section.sh_size).sum();
    let uncovered: u64 = map.uncovered.iter().map(|span| span.size).sum();
    let coverage = &map.coverage;
    assert_eq!(map.code.iter().map(|section| section.size).sum::<u64>(), executable);
    assert_eq!(
        coverage.code + coverage.data + coverage.padding + coverage.stubs + uncovered,
        executable,
        "{coverage:?}"
    );
    assert_eq!(map.data.iter().map(|span| span.size).sum::<u64>(), coverage.data);
}

#[track_caller]
fn assert_covered(dir: &Scratch, tools: Toolchain, arguments: &str) {
    tools.link_wrapped(dir, EVERYTHING, arguments);
    let map = dir.map("app");
    assert_adds_up(dir, &map);
    assert_eq!(map.uncovered, [], "{arguments}");
    assert!(map.sections.iter().any(|section| section.object == "pick.o"), "{arguments}");
}

scenario!(every_byte_adds_up, on every_decoded_toolchain());
fn every_byte_adds_up(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "-ffunction-sections");
    for flags in ["-Wl,--gc-sections", "-shared -s"] {
        assert_covered(dir, tools, &format!("main.o pick.o {flags}"));
    }
}

scenario!(every_byte_of_a_static_program_adds_up, on decoded_toolchains());
fn every_byte_of_a_static_program_adds_up(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    assert_covered(dir, tools, "main.o pick.o -static -Wl,--gc-sections");
}

scenario!(bytes_from_nowhere_are_uncovered, on[GCC]);
fn bytes_from_nowhere_are_uncovered(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("odd.ld", "SECTIONS { .text 0x10000 : { *(.text*) odd = .; QUAD(0x1122334455667788) } }");
    let outcome = dir.run(format!("{} --ldmark-emit=calls -T odd.ld -e main main.o -o app", wrapper(tools)));
    let map = dir.map("app");
    let odd = objdump::symbols(dir, tools.cpu, "app")["odd"].start;
    assert!(outcome.warns() && map.uncovered.iter().any(|span| span.contains(odd)), "{outcome}{:#x?}", map.uncovered);
    assert_adds_up(dir, &map);
}

/// Asserts that nothing was decoded in the eight bytes at `table`, which read as calls, and that the call after it was.
fn assert_table_is_data(dir: &Scratch, tools: Toolchain, source: &str) {
    tools.compile(dir, "main.s", source, "-Wa,--noexecstack");
    let map = tools.link(dir, EVERYTHING, "main.o");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    let table = symbols["table"].start..symbols["table"].start + 8;
    assert!(table.clone().all(|byte| map.data.iter().any(|span| span.contains(byte))), "{table:x?} {:#x?}", map.data);
    assert!(!map.blocks.iter().any(|block| block.address < table.end && table.start < block.address + block.size));
    let calls: Vec<_> = map.calls.iter().filter(|call| call.function == "main").map(|call| call.address).collect();
    assert_eq!(calls, [symbols["after"].start]);
    assert_adds_up(dir, &map);
}

scenario!(a_table_in_x86_assembly_is_data, on [GCC, CLANG]);
fn a_table_in_x86_assembly_is_data(dir: &Scratch, tools: Toolchain) {
    let source = "
        .globl main
        .type main, @function
main:   lea table(%rip), %rax
        jmp after
table:  .byte 0xe8, 0, 0, 0, 0, 0xe8, 1, 2
after:  call abort@PLT
        .size main, . - main
";
    assert_table_is_data(dir, tools, source);
}

scenario!(mapping_symbols_mark_data, on [Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Arm.clang(Linker::Lld)]);
fn mapping_symbols_mark_data(dir: &Scratch, tools: Toolchain) {
    let call = if tools.cpu == Cpu::Aarch64 { "0x94000001" } else { "0xeb000001" };
    let head = ".globl main; .type main, %function; .balign 4\nmain: b after";
    assert_table_is_data(
        dir,
        tools,
        &format!("{head}\ntable: .word {call}, {call}\nafter: bl abort\n.size main, . - main\n"),
    );
}

scenario!(a_cpu_without_a_decoder_says_so, on[Cpu::S390x.gcc(Linker::Bfd)]);
fn a_cpu_without_a_decoder_says_so(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let outcome = dir.run(format!("ldmark run --emit=calls -- {}", tools.link_command("main.o")));
    let map = dir.map("app");
    let main = map.only("in_main").address.unwrap();
    assert!(outcome.warns() && map.uncovered.iter().any(|span| span.contains(main)), "{outcome}");
}

scenario!(binary_and_json_hold_the_same, on [GCC, Cpu::Thumb.clang(Linker::Lld)]);
fn binary_and_json_hold_the_same(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let options = format!("{EVERYTHING} --select=return:pick");
    tools.link_wrapped(dir, &options, "main.o pick.o -static");
    let json = dir.read_text("app.ldmark.json");
    tools.link_wrapped(dir, &format!("{options} --format=binary"), "main.o pick.o -static");
    assert!(dir.run("ldmark show app.ldmark --json").stdout == json);
    assert!(dir.read("app.ldmark").len() * 3 < json.len(), "the binary map is not compact");
}
