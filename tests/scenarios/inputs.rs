//! Every way in which an object can reach the linker.

use crate::fixtures::{GOLD, MOLD, assert_main_is_marked, compile_main, marked_function, wrapper};
use crate::support::beacon::assert_marked;
use crate::support::{CLANG, Cpu, EVERY_LINKER, GCC, Linker, Scratch, Toolchain, scenario};

/// Makes `main.o`, which calls `used`, and the marked `used.o` and `spare.o`.
fn compile_three(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int used(void); int main(void) { return used(); }", "");
    tools.compile(dir, "used.c", &marked_function("used", 1), "");
    tools.compile(dir, "spare.c", &marked_function("spare", 2), "");
}

/// Links with and without symbols, and asserts that `used` came from `object` and that `spare` is left out.
#[track_caller]
fn assert_only_used_is_linked(dir: &Scratch, tools: Toolchain, arguments: &str, object: &str) {
    for strip in ["", "-s"] {
        let map = tools.link(dir, "", &format!("main.o {arguments} {strip}"));
        assert_marked(dir, "app", tools.cpu, &[("used", 1)]);
        assert!(map.marks.len() == 1 && map.marks[0].object.ends_with(object), "{arguments}: {:#?}", map.marks);
    }
}

scenario!(archives, on EVERY_LINKER);
fn archives(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("mkdir lib && ar rcs lib/libx.a spare.o used.o");
    for arguments in ["lib/libx.a", "-Llib -lx", "-Llib -l:libx.a", "-Wl,-l,x,-L,lib lib/libx.a"] {
        assert_only_used_is_linked(dir, tools, arguments, "lib/libx.a(used.o)");
    }
}

scenario!(members_with_the_same_name, on EVERY_LINKER);
fn members_with_the_same_name(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("for name in spare used; do cp $name.o m.o && ar qcs libx.a m.o; done");
    assert_only_used_is_linked(dir, tools, "libx.a", "libx.a(m.o)");
}

scenario!(thin_archives, on EVERY_LINKER);
fn thin_archives(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("mkdir sub && ar rcsT sub/thin.a spare.o used.o");
    assert_only_used_is_linked(dir, tools, "sub/thin.a", "used.o)");
}

scenario!(whole_archives, on EVERY_LINKER);
fn whole_archives(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("ar rcs libx.a spare.o used.o");
    for strip in ["", "-s"] {
        let arguments = format!("main.o -Wl,--whole-archive libx.a -Wl,--no-whole-archive {strip}");
        tools.link(dir, "", &arguments);
        assert_marked(dir, "app", tools.cpu, &[("used", 1), ("spare", 2)]);
        tools.link(dir, "", &format!("{arguments} -Wl,--gc-sections")).assert_discarded("spare");
    }
}

scenario!(a_shared_library_hides_an_archive, on EVERY_LINKER);
fn a_shared_library_hides_an_archive(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("ar rcs libx.a spare.o used.o && gcc -shared used.o -o libx.so");
    assert_only_used_is_linked(dir, tools, "-L. -Wl,-Bstatic -lx -Wl,-Bdynamic", "libx.a(used.o)");
    tools.link_wrapped(dir, "", "main.o -L. -lx");
    assert!(!dir.exists("app.ldmark.json"), "{}", dir.read_text("app.ldmark.json"));
}

scenario!(scripts_as_inputs, on EVERY_LINKER);
fn scripts_as_inputs(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("ar rcs libx.a spare.o used.o");
    dir.write("libouter.so", "/* INPUT(spare.o) */\nINPUT(libinner.a)\n");
    dir.write("libinner.a", "OUTPUT_FORMAT(elf64-x86-64)\nGROUP ( AS_NEEDED ( -lx ) )\n");
    assert_only_used_is_linked(dir, tools, "-L. -louter", "libx.a(used.o)");
}

scenario!(start_lib, on [GOLD, CLANG, MOLD]);
fn start_lib(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    assert_only_used_is_linked(dir, tools, "-Wl,--start-lib spare.o used.o -Wl,--end-lib", "used.o");
}

scenario!(dependent_libraries, on[CLANG]);
fn dependent_libraries(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("ar rcs libx.a spare.o used.o");
    tools.compile(dir, "main.c", &format!("#pragma comment(lib, \"x\")\n{}", dir.read_text("main.c")), "");
    assert_only_used_is_linked(dir, tools, "-L.", "libx.a(used.o)");
}

// gold does not know `-L=`.
scenario!(sysroot, on [GCC, CLANG, MOLD]);
fn sysroot(dir: &Scratch, tools: Toolchain) {
    compile_three(dir, tools);
    dir.run("mkdir -p root/lib root/opt && ar rcs root/opt/libx.a spare.o used.o");
    dir.write("root/lib/libscript.a", "GROUP(/opt/libx.a)");
    for arguments in ["-L=/opt -lx", "-L=/lib -lscript"] {
        dir.run(format!("{} --sysroot=\"$PWD/root\" -e main main.o {arguments} -o app", wrapper(tools)));
        assert_marked(dir, "app", tools.cpu, &[("used", 1)]);
    }
}

scenario!(the_linker_picks_the_comdat_winner, on [CLANG, MOLD], needs "c++");
/// With the archive first, lld and mold keep different copies.
fn the_linker_picks_the_comdat_winner(dir: &Scratch, tools: Toolchain) {
    let shared = "#include \"beacon.h\"\ntemplate <class T> NOINLINE T twice(T x) { MARKED(WHO, 1); return x * 2; }\n";
    let main = "int other(int); int main(int n, char **) { return twice(n) - other(n); }";
    tools.compile(dir, "member.cc", &format!("{shared}int other(int n) {{ return twice(n); }}"), "-DWHO='\"member\"'");
    tools.compile(dir, "main.cc", &format!("{shared}{main}"), "-DWHO='\"main\"'");
    dir.run(format!("ar rcs libx.a member.o && {}", tools.link_command("libx.a main.o -Wl,-Map=truth.map")));
    let main_won = dir.read_text("truth.map").contains("main.o:(.text._Z5twice");
    let (winner, loser) = if main_won { ("main", "member") } else { ("member", "main") };

    tools.link(dir, "", "libx.a main.o").assert_discarded(loser);
    assert_marked(dir, "app", tools.cpu, &[(winner, 1)]);
}

scenario!(objects_without_local_symbols, on EVERY_LINKER);
fn objects_without_local_symbols(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "beacon.h"
        static NOINLINE int nameless(int x) { MARKED("nameless", 1); return x - 1; }
        static NOINLINE int dropped(int x) { MARKED("dropped", 2); return x - 2; }
        int unused(int x) { return dropped(x) * 3; }
        int main(int count, char **words) { return nameless(count) * 3; }"#;
    tools.compile(dir, "main.c", source, "-ffunction-sections");
    dir.run("strip -x main.o");
    tools.link(dir, "", "main.o -Wl,--gc-sections").assert_discarded("dropped");
    assert_marked(dir, "app", tools.cpu, &[("nameless", 1)]);
}

scenario!(compact_relocations, on [CLANG, Cpu::Aarch64.clang(Linker::Lld)]);
fn compact_relocations(dir: &Scratch, tools: Toolchain) {
    crate::fixtures::compile_branchy(dir, tools, "");
    let ordinary = tools.link(dir, "--emit=fixups", "main.o pick.o");
    for source in ["main.c", "pick.c"] {
        tools.compile(dir, source, &dir.read_text(source), "-Wa,--crel,--allow-experimental-crel");
    }
    assert_eq!(tools.link(dir, "--emit=fixups", "main.o pick.o").fixups, ordinary.fixups);
    assert_main_is_marked(dir, tools, "app");
}

scenario!(more_sections_than_a_header_can_count, on [GCC, CLANG]);
fn more_sections_than_a_header_can_count(dir: &Scratch, tools: Toolchain) {
    let filler: String = (0..66_000).map(|n| format!(".section .text.f{n},\\\"ax\\\"; ret\\n")).collect();
    let source = format!("__asm__(\"{filler}.text\");\n{}", crate::fixtures::MARKED_MAIN);
    tools.compile(dir, "main.c", &source, "-ffunction-sections");
    tools.link(dir, "", "main.o");
    assert_main_is_marked(dir, tools, "app");
}

scenario!(odd_paths, on EVERY_LINKER);
fn odd_paths(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    for folder in ["'with space'", "'a (1)'", "'b[2]:(.text)'", "\"$(printf 'not\\377utf8')\""] {
        for strip in ["", "-s"] {
            let link = format!("{} {strip} -e main {folder}/main.o -o {folder}/app", wrapper(tools));
            let outcome = dir.run(format!("mkdir {folder} && cp main.o {folder} && {link}"));
            assert!(!outcome.warns(), "{outcome}");
            dir.run(format!("ldmark verify {folder}/app && mv {folder}/app* . && rm -r {folder}"));
            assert_main_is_marked(dir, tools, "app");
        }
    }
    assert_eq!(dir.map("app").only("in_main").object, "not\\xffutf8/main.o");
}
