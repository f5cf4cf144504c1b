//! The real linker is often a script, whose name says nothing of what it runs or adds.

use crate::fixtures::{
    GOLD, MOLD2, assert_main_is_marked, compile_main, compile_twins, marked_function, old_and_new_linkers,
    write_stand_in,
};
use crate::support::{CLANG, GCC, Scratch, Toolchain, beacon, scenario};

scenario!(ld_may_be_any_linker, on old_and_new_linkers());
/// gcc passes its LTO plugin to every link, so a flag that was meant for GNU ld would reach another linker.
fn ld_may_be_any_linker(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write_script("bin/ld", &format!("exec {} \"$@\"", tools.ld()));
    for strip in ["", "-s"] {
        dir.run(format!("gcc -Bbin {strip} main.o -o plain"));
        let outcome = dir.run(format!("ldmark run --strict -- gcc -Bbin {strip} main.o -o app"));
        assert!(dir.read("plain") == dir.read("app") && !outcome.warns(), "{outcome}");
        assert_main_is_marked(dir, tools, "app");
    }
}

scenario!(a_wrapper_may_run_another_linker_tomorrow, on [GCC], needs "ld.lld-22");
fn a_wrapper_may_run_another_linker_tomorrow(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write_script("script", "exec \"$CHOSEN\" \"$@\"");
    dir.write("program.c", "int main(int count, char **words) { execvp(*words = getenv(\"CHOSEN\"), words); }");
    dir.run("gcc -include stdlib.h -include unistd.h program.c -o program");
    for wrapper in ["script", "program"] {
        for (linker, name) in [("ld.bfd", "GNU ld"), ("ld.lld-22", "LLD")] {
            let link = format!("ldmark-ld --ldmark-linker=./{wrapper} --ldmark-verbose -e main main.o -o app");
            let outcome = dir.run(format!("CHOSEN={linker} {link}"));
            assert!(outcome.stderr.contains(name), "{outcome}");
        }
    }
}

scenario!(mold_run_puts_mold_in_the_linkers_place, on [GCC], needs "mold");
fn mold_run_puts_mold_in_the_linkers_place(dir: &Scratch, tools: Toolchain) {
    let twin = |name| format!("static NOINLINE int {name}(int x) {{ MARKED(\"{name}\", 2); return x * 3; }}\n");
    let main = "int main(int x) { return one(x) + two(x + 1); }";
    let source = format!("#include \"beacon.h\"\n{}{}{main}", twin("one"), twin("two"));
    tools.compile(dir, "main.c", &source, "-w -O1 -ffunction-sections");
    tools.link_wrapped(dir, "", "main.o");
    let outcome = dir.run("ldmark run --strict --verbose -- mold -run gcc main.o -Wl,--icf=all -o app");
    assert!(outcome.stderr.contains("calls itself \"mold"), "{outcome}");
    beacon::assert_marked(dir, "app", tools.cpu, &[("one", 2), ("two", 2)]);
}

scenario!(folders_and_inputs_that_a_wrapper_adds, on old_and_new_linkers());
/// Nix's wrapper puts its own `-L` first, and so another `libwork.a` than the command line suggests.
fn folders_and_inputs_that_a_wrapper_adds(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int work(void), extra(void); int main(void) { return work() + extra(); }", "");
    tools.compile(dir, "extra.c", &marked_function("extra", 3), "");
    for (folder, beacon) in [("expected", 1), ("hidden", 2)] {
        let source = marked_function("work", beacon).replace("MARKED(\"work", &format!("MARKED(\"{folder}"));
        tools.compile(dir, &format!("{folder}/work.c"), &source, "");
        dir.run(format!("ar rc {folder}/libwork.a {folder}/work.o"));
    }
    write_stand_in(dir, tools, r#"exec "$REAL" -Lhidden "$@" extra.o"#);
    for strip in ["", "-s"] {
        tools.link_wrapped(dir, "--strict --linker=./stand-in", &format!("{strip} main.o -Lexpected -lwork"));
        beacon::assert_marked(dir, "app", tools.cpu, &[("hidden", 2), ("extra", 3)]);
        assert!(dir.map("app").marks_named("expected").is_empty());
    }
}

scenario!(a_wrapper_that_reorders_the_inputs, on old_and_new_linkers());
/// The two weak definitions have the same bytes, and the first that the linker reads wins.
fn a_wrapper_that_reorders_the_inputs(dir: &Scratch, tools: Toolchain) {
    for name in ["first", "second"] {
        let body = format!("MARKED(\"{name}\", 1); return 0;");
        let source = format!("#include \"beacon.h\"\n__attribute__((weak)) int main(void) {{ {body} }}");
        tools.compile(dir, &format!("{name}.c"), &source, "-ffunction-sections");
    }
    let without_second = r#"for word; do shift; [ "$word" = second.o ] || set -- "$@" "$word"; done"#;
    write_stand_in(dir, tools, &format!("{without_second}\nexec \"$REAL\" second.o \"$@\""));
    tools.link_wrapped(dir, "--strict --linker=./stand-in", "-Wl,--gc-sections first.o second.o");
    beacon::assert_marked(dir, "app", tools.cpu, &[("second", 1)]);
    dir.map("app").assert_discarded("first");
}

scenario!(folding_that_a_wrapper_asks_for, on [GOLD, CLANG, MOLD2]);
fn folding_that_a_wrapper_asks_for(dir: &Scratch, tools: Toolchain) {
    compile_twins(dir, tools);
    tools.compile(dir, "main.c", "int f(int), g(int); int main(int x) { return f(x) + g(x); }", "-w");
    write_stand_in(dir, tools, r#"exec "$REAL" --icf=all "$@""#);
    for strip in ["", "-s"] {
        tools.link_wrapped(dir, "--strict --linker=./stand-in", &format!("{strip} twins.o main.o"));
        beacon::assert_marked(dir, "app", tools.cpu, &[("f", 2), ("g", 2)]);
        assert_eq!(dir.map("app").marks.iter().filter(|mark| mark.folded).count(), 1);
    }
}

scenario!(a_wrapper_that_refuses_flags_it_does_not_know, on [GCC, CLANG]);
fn a_wrapper_that_refuses_flags_it_does_not_know(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let refusal = r#"case "$*" in *--dependency-file*) echo "unknown flag" >&2; exit 1 ;; esac"#;
    dir.write_script("picky", &format!("{refusal}\nexec {} \"$@\"", tools.ld()));
    let outcome = dir.run("ldmark-ld --ldmark-linker=./picky --ldmark-strict -e main main.o -o app");
    assert!(outcome.stderr.is_empty(), "{outcome}");
    assert_main_is_marked(dir, tools, "app");
}

scenario!(a_wrappers_own_side_files_stay, on [GCC, CLANG]);
fn a_wrappers_own_side_files_stay(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    write_stand_in(dir, tools, r#"exec "$REAL" --dependency-file=own.d -Map=own.map "$@""#);
    let link = "-s -e main main.o -o app";
    dir.run(format!("./stand-in {link} && mv own.d plain.d && mv own.map plain.map"));
    dir.run(format!("ldmark-ld --ldmark-linker=./stand-in {link} && cmp own.d plain.d && cmp own.map plain.map"));
    assert_main_is_marked(dir, tools, "app");
}

scenario!(a_linker_that_fails_when_asked_for_a_map_still_tells_what_it_folded, on[CLANG]);
fn a_linker_that_fails_when_asked_for_a_map_still_tells_what_it_folded(dir: &Scratch, tools: Toolchain) {
    let twin = |name| format!("NOINLINE int {name}(int x) {{ MARKED(\"{name}\", 2); return x * 3; }}\n");
    let main = "int main(int x) { return one(x) + two(x + 1); }";
    let source = format!("#include \"beacon.h\"\n{}{}{main}", twin("one"), twin("two"));
    tools.compile(dir, "main.c", &source, "-w -O1 -ffunction-sections -fvisibility=hidden");
    write_stand_in(dir, tools, r#"case "$*" in *-Map=*) exit 1 ;; esac; exec "$REAL" "$@" --icf=all"#);
    tools.link_wrapped(dir, "--linker=./stand-in", "main.o");
    beacon::assert_marked(dir, "app", tools.cpu, &[("one", 2), ("two", 2)]);
    assert_eq!(dir.map("app").marks.iter().filter(|mark| mark.folded).count(), 1);
}

scenario!(a_wrappers_own_side_files_are_not_of_the_private_link, on [GCC, CLANG]);
fn a_wrappers_own_side_files_are_not_of_the_private_link(dir: &Scratch, tools: Toolchain) {
    let source = "void _start(void) {} void dead(void) { LDMARK(\"dead\"); }";
    tools.compile(dir, "main.c", source, "-include ldmark.h -ffunction-sections");
    let flags = "--dependency-file=own.d -Map=own.map";
    dir.write_script("direct", &format!("exec {} \"$@\" {flags}", tools.ld()));
    dir.write_script("nested", r#"exec "$(dirname "$0")/direct" "$@""#);
    dir.write_script("by-variable", &format!("exec {} $MORE \"$@\"", tools.ld()));
    let link = "-s --gc-sections main.o -o app";
    for script in ["direct", "nested", "by-variable"] {
        dir.run(format!(
            "MORE='{flags}' ./{script} {link} && mv own.d plain.d && mv own.map plain.map && mv app plain"
        ));
        let outcome = dir.run(format!("MORE='{flags}' ldmark-ld --ldmark-linker=./{script} --ldmark-verbose {link}"));
        assert!(outcome.stderr.contains("in private"), "the test is broken: {outcome}");
        dir.run("cmp own.d plain.d && cmp own.map plain.map && cmp app plain && ldmark verify app");
    }
}
