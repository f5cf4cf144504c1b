//! Calls and blocks, judged by running programs under qemu. With `--nocapture`, each prints the figures that
//! docs/analysis.md quotes.

use crate::fixtures::{compile_program, decoded_toolchains};
use crate::support::trace::Trace;
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, repository, scenario};

const STATIC: &str = "-static -no-pie";

#[track_caller]
fn assert_allowed(dir: &Scratch, cpu: Cpu, qemu: &str, what: &str) -> Map {
    let map = dir.map("app");
    let trace = Trace::of(dir, cpu, qemu);
    let misses = trace.misses(&map);
    let open: Vec<&str> = map.blocks.iter().filter(|block| block.open).map(|block| block.function.as_str()).collect();
    println!(
        "{what}: {} steps, {} misses, {} of {} blocks open",
        trace.steps.len(),
        misses.len(),
        open.len(),
        map.blocks.len()
    );
    assert!(misses.is_empty(), "{what}: {:#?}", &misses[..misses.len().min(10)]);
    assert!(open.len() * 1000 <= map.blocks.len() && !open.contains(&"run_machine"), "{what}: open blocks in {open:?}");
    map
}

#[track_caller]
fn link_and_judge(dir: &Scratch, tools: Toolchain, arguments: &str, what: &str) -> Map {
    tools.link_wrapped(dir, "--emit=calls,blocks", &format!("{arguments} {STATIC}"));
    assert_allowed(dir, tools.cpu, &tools.cpu.qemu(), &format!("{what} {tools}"))
}

scenario!(the_c_library, on decoded_toolchains(), needs "qemu-x86_64");
fn the_c_library(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "machine.c", "");
    compile_program(dir, tools, "c_library.c", "-fno-builtin");
    link_and_judge(dir, tools, "machine.o c_library.o", "C library");
}

/// A program of the stack machine alone.
fn start_up(cpu: Cpu) -> String {
    let exit = match cpu {
        Cpu::X86_64 => "mov $60, %eax; xor %edi, %edi; syscall",
        Cpu::I386 => "mov $1, %eax; xor %ebx, %ebx; int $0x80",
        Cpu::Aarch64 => "mov x8, 93; mov x0, 0; svc 0",
        Cpu::Riscv64 => "li a7, 93; li a0, 0; ecall",
        _ => "movs r7, #1; movs r0, #0; svc 0",
    };
    format!("unsigned run_machine(unsigned); void _start(void) {{ run_machine(90); __asm__ volatile(\"{exit}\"); }}")
}

scenario!(an_interpreter_at_each_level, on decoded_toolchains(), needs "qemu-x86_64");
fn an_interpreter_at_each_level(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "start.c", &start_up(tools.cpu), "-fno-pic");
    for flags in ["-O0", "-O1 -fno-pic", "-O2", "-O3 -fno-pic -ffunction-sections", "-Os"] {
        compile_program(dir, tools, "machine.c", flags);
        // gcc's start-up code would have set `gp`, which relaxed code relies on.
        let relaxing = if tools.cpu == Cpu::Riscv64 { "-Wl,--no-relax" } else { "" };
        link_and_judge(dir, tools, &format!("-nostdlib start.o machine.o {relaxing}"), &format!("interpreter {flags}"));
    }
}

scenario!(riscv32, on [Cpu::Riscv64.clang(Linker::Lld), Cpu::Riscv64.gcc(Linker::Bfd)], needs "qemu-riscv32");
fn riscv32(dir: &Scratch, tools: Toolchain) {
    let target = if tools.linker == Linker::Lld { "--target=riscv32-linux-gnu" } else { "" };
    let target = format!("{target} -march=rv32imac -mabi=ilp32 -msmall-data-limit=0");
    tools.compile(dir, "start.c", &start_up(tools.cpu), &target);
    for flags in ["-O0", "-O2 -fno-pic", "-Os"] {
        compile_program(dir, tools, "machine.c", &format!("{target} {flags}"));
        // No start-up code sets `gp`, so the linker must find nothing near it.
        let emulation = "-m elf32lriscv '--defsym=__global_pointer$=0x40000000'";
        dir.run(format!("ldmark-ld --ldmark-linker={} --ldmark-emit=calls,blocks --ldmark-strict {emulation} start.o machine.o -o app", tools.ld()));
        assert_eq!(
            assert_allowed(dir, tools.cpu, "qemu-riscv32", &format!("RV32 {flags} {tools}")).output.arch,
            "riscv32"
        );
    }
}

scenario!(exceptions, on [GCC, CLANG, Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Aarch64.clang(Linker::Lld)], needs "c++ qemu-x86_64");
fn exceptions(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "shapes.cc", "");
    let map = link_and_judge(dir, tools, "shapes.o -lstdc++ -lm", "C++");
    assert!(map.blocks.iter().any(|block| block.landing_pad && block.function.contains("measure")));
}

scenario!(assembly_with_tables, on [GCC], needs "qemu-x86_64 /usr/include/openssl/aes.h /usr/lib/x86_64-linux-gnu/libgmp.a");
fn assembly_with_tables(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "hand_written.c", "");
    let map = link_and_judge(dir, tools, "hand_written.o -lgmp -lcrypto", "GMP and OpenSSL");
    assert!(map.coverage.data > 1000, "the tables among the code are taken for code: {:?}", map.coverage);
}

scenario!(sqlite, on [GCC], needs "qemu-x86_64 /usr/include/sqlite3.h");
fn sqlite(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "database.c", "");
    link_and_judge(dir, tools, "database.o -lsqlite3 -lm", "SQLite");
}

scenario!(rust, on [GCC], needs "qemu-x86_64 rustc");
fn rust(dir: &Scratch, tools: Toolchain) {
    let source = repository().join("tests/programs/words.rs");
    let flags = "-O -A warnings -C target-feature=+crt-static -C relocation-model=static";
    dir.run(format!(
        "ldmark run --strict --emit=calls,blocks -- rustc --edition 2021 {flags} '{}' -o app",
        source.display()
    ));
    assert_allowed(dir, tools.cpu, &tools.cpu.qemu(), "Rust");
}
