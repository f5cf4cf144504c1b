//! Link-time optimisation: the code is in objects that the link makes and deletes.

use crate::fixtures::{GOLD, MOLD, marked_function, take_spied_links, write_spy, write_stand_in};
use crate::support::beacon::assert_marked;
use crate::support::{CLANG, Cpu, GCC, LLVM_GOLD, Linker, Scratch, Toolchain, scenario};

const GCC_LINKERS: [Toolchain; 3] = [GCC, GOLD, Cpu::X86_64.gcc(Linker::Mold)];
const CLANG_LINKERS: [Toolchain; 4] = [Cpu::X86_64.clang(Linker::Bfd), Cpu::X86_64.clang(Linker::Gold), CLANG, MOLD];

const MAIN: &str = r#"#include "beacon.h"
int one(void), two(void);
int main(void) { MARKED("main", 3); return one() + two(); }
"#;

fn compile(dir: &Scratch, tools: Toolchain, [main, one, two]: [&str; 3]) {
    tools.compile(dir, "main.c", MAIN, main);
    tools.compile(dir, "one.c", &marked_function("one", 1), one);
    tools.compile(dir, "two.c", &marked_function("two", 2), two);
}

/// Also asserts that a second link gives the same map, which a temporary name in it would spoil.
#[track_caller]
fn assert_found_in_one_link(dir: &Scratch, tools: Toolchain, arguments: &str) {
    write_spy(dir, tools);
    for strip in ["", "-s"] {
        let arguments = format!("-O2 {arguments} {strip}");
        let map = tools.link(dir, "", &arguments);
        assert_marked(dir, "app", tools.cpu, &[("one", 1), ("two", 2), ("main", 3)]);
        tools.link_wrapped(dir, "--linker=./stand-in", &arguments);
        assert_eq!(take_spied_links(dir).len(), 1, "{arguments}");
        assert_eq!(dir.map("app").marks, map.marks);
    }
}

scenario!(a_linker_that_filters_its_environment, on GCC_LINKERS);
fn a_linker_that_filters_its_environment(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto"; 3]);
    let kept =
        ["PATH", "TMPDIR", "COLLECT_GCC", "COLLECT_GCC_OPTIONS"].map(|name| format!("{name}=\"${name}\"")).join(" ");
    write_stand_in(dir, tools, &format!("exec env -i {kept} \"$REAL\" \"$@\""));
    tools.link(dir, "--linker=./stand-in", "-O2 -flto main.o one.o two.o");
    assert_marked(dir, "app", tools.cpu, &[("one", 1), ("two", 2), ("main", 3)]);
}

scenario!(full_lto_links_once, on GCC_LINKERS);
scenario!(full_lto_links_once, on CLANG_LINKERS, needs LLVM_GOLD);
fn full_lto_links_once(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto"; 3]);
    assert_found_in_one_link(dir, tools, "-flto main.o one.o two.o");
}

scenario!(thin_lto_links_once, on CLANG_LINKERS, needs LLVM_GOLD);
fn thin_lto_links_once(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto=thin"; 3]);
    assert_found_in_one_link(dir, tools, "-flto=thin main.o one.o two.o");
}

scenario!(full_thin_and_native_together, on CLANG_LINKERS, needs LLVM_GOLD);
fn full_thin_and_native_together(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto=thin", "-flto", ""]);
    assert_found_in_one_link(dir, tools, "-flto=thin main.o one.o two.o");
}

scenario!(fat_objects_are_linked_either_way, on CLANG_LINKERS, needs LLVM_GOLD);
scenario!(fat_objects_are_linked_either_way, on GCC_LINKERS);
/// The linker takes a fat object's bitcode or its machine code, and does not say which.
fn fat_objects_are_linked_either_way(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto", "-flto -ffat-lto-objects", "-flto -ffat-lto-objects"]);
    for flags in ["-flto", "-flto -ffat-lto-objects", "-flto -s"] {
        let map = tools.link(dir, "--strict", &format!("-O2 {flags} main.o one.o two.o"));
        assert_marked(dir, "app", tools.cpu, &[("one", 1), ("two", 2), ("main", 3)]);
        assert!(map.marks.iter().all(|mark| mark.status == "live"), "{flags}: {:#?}", map.marks);
    }
}

scenario!(unified_bitcode_is_linked_either_way, on[CLANG]);
fn unified_bitcode_is_linked_either_way(dir: &Scratch, tools: Toolchain) {
    for compiled in ["-flto=thin -funified-lto", "-flto -funified-lto"] {
        compile(dir, tools, [compiled; 3]);
        for linked in ["-flto", "-flto -Wl,--lto=full", "-flto -Wl,--lto=thin"] {
            tools.link(dir, "--strict", &format!("-O2 {linked} main.o one.o two.o"));
            assert_marked(dir, "app", tools.cpu, &[("one", 1), ("two", 2), ("main", 3)]);
        }
    }
}

scenario!(a_private_link_of_thin_modules, on[Cpu::Riscv64.clang(Linker::Lld)]);
fn a_private_link_of_thin_modules(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto=thin"; 3]);
    crate::fixtures::compile_twins(dir, tools);
    let arguments = "-flto=thin -Wl,--icf=all main.o one.o two.o twins.o";
    let outcome = tools.link_wrapped(dir, "--strict --verbose", arguments);
    assert!(outcome.stderr.contains("linking again in private"), "the test is broken: {outcome}");
    assert_marked(dir, "app", tools.cpu, &[("one", 1), ("main", 3)]);
}

scenario!(a_plugin_under_another_name, on [Cpu::X86_64.clang(Linker::Bfd), MOLD], needs LLVM_GOLD);
fn a_plugin_under_another_name(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto"; 3]);
    dir.run(format!("ln -s {LLVM_GOLD} optimiser.so"));
    let link = "--ldmark-strict -m elf_x86_64 -plugin ./optimiser.so -shared main.o one.o two.o -o app";
    dir.run(format!("{} {link}", crate::fixtures::wrapper(tools)));
    assert_marked(dir, "app", tools.cpu, &[("one", 1), ("two", 2), ("main", 3)]);
}

scenario!(a_library_that_only_bitcode_names, on[CLANG]);
fn a_library_that_only_bitcode_names(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto", "", ""]);
    tools.compile(dir, "main.c", &format!("#pragma comment(lib, \"x\")\n{MAIN}"), "-flto");
    dir.run("ar rcs libx.a one.o two.o");
    tools.link(dir, "--strict", "-O2 -flto main.o -L.");
    assert_marked(dir, "app", tools.cpu, &[("one", 1), ("two", 2), ("main", 3)]);
}

scenario!(many_partitions, on [GCC], needs "make");
fn many_partitions(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["-flto -fno-inline"; 3]);
    assert_found_in_one_link(dir, tools, "-flto=2 -flto-partition=max main.o one.o two.o");
}

scenario!(bitcode_in_an_archive, on [GCC, CLANG], needs "gcc-ar llvm-ar-22");
fn bitcode_in_an_archive(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, ["", "-flto", "-flto"]);
    dir.run(format!("{} rcs libx.a one.o two.o", if tools == GCC { "gcc-ar" } else { "llvm-ar-22" }));
    assert_found_in_one_link(dir, tools, "-flto main.o -L. -lx");
}

scenario!(the_users_own_cache, on CLANG_LINKERS, needs LLVM_GOLD);
/// The cache comes to hold two objects with the same code and different marks.
fn the_users_own_cache(dir: &Scratch, tools: Toolchain) {
    let cache = if tools.linker == Linker::Lld { "--thinlto-cache-dir" } else { "-plugin-opt=cache-dir" };
    for name in ["old", "new", "old"] {
        let source = format!("#include \"beacon.h\"\nint main(void) {{ MARKED(\"{name}\", 1); return 0; }}");
        tools.compile(dir, "main.c", &source, "-flto=thin");
        tools.link_wrapped(dir, "", &format!("-flto=thin -Wl,{cache}=cache main.o"));
        assert_marked(dir, "app", tools.cpu, &[(name, 1)]);
        assert_eq!(dir.map("app").marks.len(), 1);
    }
    assert_eq!(dir.files().iter().filter(|name| name.starts_with("cache/llvmcache-")).count(), 2);
}

scenario!(calls_are_covered, on [GCC, CLANG]);
fn calls_are_covered(dir: &Scratch, tools: Toolchain) {
    crate::fixtures::compile_branchy(dir, tools, "-flto");
    let map = tools.link(dir, "--emit=calls,blocks,fixups", "-O2 -flto main.o pick.o");
    crate::calls::assert_calls_match_objdump(dir, tools.cpu, &map);
    assert_eq!(map.uncovered, []);
}
