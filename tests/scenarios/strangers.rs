//! A name leads to bytes that fit its marked definition, but belong to something else.

use crate::fixtures::{STRIP, old_and_new_linkers, write_stand_in};
use crate::support::{Cpu, EVERY_LINKER, GCC, Linker, Scratch, Toolchain, beacon, objdump, scenario};

/// The start of a `main` that has a mark, so that there is a map, and that can be found by its bytes.
const MAIN: &str = r#"#include "beacon.h"
    #define START MARKED("main", 1); BEACON(2); BEACON(3); BEACON(4); BEACON(5); BEACON(6); BEACON(7); BEACON(8)
    "#;

scenario!(a_weak_reference_extracts_no_member, on [Cpu::Aarch64.clang(Linker::Lld), Cpu::Aarch64.gcc(Linker::Bfd)]);
/// lld aims a branch to an undefined weak symbol at the next instruction, which here is all of `nothing`.
fn a_weak_reference_extracts_no_member(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.s", ".globl start\n.weak hook\nstart:\n__ldmark_start: b hook", "");
    tools.compile(dir, "other.c", "void nothing(void) {}", "");
    tools.compile(dir, "hook.c", &format!("{MAIN} void hook(void) {{ LDMARK(\"hook\"); }}"), "");
    dir.run("ar rcs libhook.a hook.o");
    let map = tools.link(dir, "--strict", "-s -nostdlib -static -Wl,-e,start main.o other.o libhook.a");
    assert_eq!(map.marks.iter().map(|mark| mark.name.as_str()).collect::<Vec<_>>(), ["__ldmark_start"]);
}

scenario!(a_hidden_option_leads_into_a_larger_section, on[GCC]);
fn a_hidden_option_leads_into_a_larger_section(dir: &Scratch, tools: Toolchain) {
    let body = "BEACON(11); BEACON(12); return 7;";
    tools.compile(dir, "get.c", &format!("{MAIN} int get(void) {{ LDMARK(\"get\"); {body} }}"), "");
    let wrap = format!("{MAIN} int first(void) {{ return 1; }} int __wrap_get(void) {{ {body} }}");
    tools.compile(dir, "wrap.c", &wrap, "");
    tools.compile(dir, "main.c", &format!("{MAIN} int get(void); int main(void) {{ START; return get(); }}"), "");
    for option in ["--wrap=get", "--defsym=get=__wrap_get"] {
        write_stand_in(dir, tools, &format!(r#"exec "$REAL" {option} "$@""#));
        tools.link_wrapped(dir, "--linker=./stand-in", &format!("{STRIP} main.o get.o wrap.o"));
        assert_eq!(beacon::find(&dir.read("app"), tools.cpu, 11).len(), 1, "the test is broken");
        dir.map("app").assert_discarded("get");
    }
}

scenario!(a_section_whose_name_starts_like_the_gots, on EVERY_LINKER);
fn a_section_whose_name_starts_like_the_gots(dir: &Scratch, tools: Toolchain) {
    let data =
        r#"int main(void); void *inner[] = {main}; __attribute__((section(".goto_table"))) void *table[] = {inner};"#;
    tools.compile(dir, "data.c", data, "");
    let main = format!("{MAIN} extern void *table[]; int main(int n) {{ START; return !table[n]; }}");
    tools.compile(dir, "main.c", &main, "-w");
    let map = tools.link(dir, "--label=table", &format!("{STRIP} main.o data.o"));
    let headers = dir.run("objdump -h app").stdout;
    let address = headers.lines().find(|line| line.contains(".goto_table")).unwrap().split_whitespace().nth(3);
    assert_eq!(map.only("table").address, u64::from_str_radix(address.unwrap(), 16).ok());
}

fn compile_user_of_counter(dir: &Scratch, tools: Toolchain) {
    let main = format!("{MAIN} extern int counter; int main(void) {{ START; return counter; }}");
    tools.compile(dir, "main.c", &main, "-fno-PIC");
}

scenario!(a_shared_librarys_variable_is_not_the_archives, on old_and_new_linkers());
fn a_shared_librarys_variable_is_not_the_archives(dir: &Scratch, tools: Toolchain) {
    compile_user_of_counter(dir, tools);
    tools.compile(dir, "counter.c", "int counter;", "");
    dir.run(format!("{} -shared counter.o -o libcounter.so && ar rcs libcounter.a counter.o", tools.cc()));
    for strip in [STRIP, ""] {
        let link = |libraries: &str| {
            tools.link(dir, "--strict --label='{counter*,main}'", &format!("{strip} -no-pie main.o {libraries}"))
        };
        let map = link("./libcounter.so libcounter.a");
        assert!(dir.run("readelf -rW app").stdout.contains("_COPY"), "the test is broken");
        assert!(map.marks_named("counter").is_empty(), "{:#x?}", map.marks);
        assert_eq!(link("libcounter.a").live("counter").len(), 1);
    }
}

scenario!(a_common_symbol_wins_over_a_weak_one, on EVERY_LINKER);
fn a_common_symbol_wins_over_a_weak_one(dir: &Scratch, tools: Toolchain) {
    compile_user_of_counter(dir, tools);
    tools.compile(dir, "weak.c", "__attribute__((weak)) int counter;", "-fno-common");
    tools.compile(dir, "common.c", "int counter;", "-fcommon");
    for strip in [STRIP, "-Wl,--gc-sections"] {
        let link = tools.link_command(&format!("{strip} -no-pie main.o weak.o common.o"));
        dir.run(format!("ldmark run --label=counter -- {link}"));
        // mold alone prefers the weak definition.
        assert_eq!(dir.map("app").live("counter").len(), usize::from(tools.linker.is_mold()));
    }
    let map = tools.link(dir, "--label=counter", "-no-pie main.o weak.o");
    assert_eq!(map.only("counter").address, Some(objdump::symbols(dir, tools.cpu, "app")["counter"].start));
}

scenario!(a_refusal_in_an_archive_is_reported_if_the_member_was_linked, on EVERY_LINKER);
fn a_refusal_in_an_archive_is_reported_if_the_member_was_linked(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "own.c", "__thread int __ldmark_own = 1; int get(void) { return __ldmark_own; }", "");
    dir.run("ar rcs libown.a own.o");
    for (result, statuses) in [("get()", &["unresolved"][..]), ("0", &[])] {
        tools.compile(
            dir,
            "main.c",
            &format!("{MAIN} int get(void); int main(void) {{ START; return {result}; }}"),
            "",
        );
        dir.run(format!("ldmark run -- {}", tools.link_command(&format!("{STRIP} main.o libown.a"))));
        let map = dir.map("app");
        let own = map.marks.iter().filter(|mark| mark.name.ends_with("own"));
        assert_eq!(own.map(|mark| mark.status.as_str()).collect::<Vec<_>>(), statuses);
    }
}
