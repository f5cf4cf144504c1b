//! Links in which it is easy to say too much about a section, or to say nothing.

use crate::fixtures::{MARKED_MAIN, MOLD, STRIP, assert_main_is_marked, marked_function, wrapper, write_stand_in};
use crate::support::{CLANG, EVERY_LINKER, GCC, Scratch, Toolchain, beacon, scenario};

fn statuses(dir: &Scratch, name: &str) -> Vec<String> {
    dir.map("app").marks_named(name).iter().map(|mark| mark.status.clone()).collect()
}

scenario!(data_takes_no_address_from_a_link_in_another_order, on[CLANG]);
/// The stand-in shuffles the data anew for each link. The label's section has a twin, so its bytes prove nothing.
fn data_takes_no_address_from_a_link_in_another_order(dir: &Scratch, tools: Toolchain) {
    let mut source = String::from(".globl f\nf: ret\n");
    for number in 0..12 {
        let label = if number == 0 { "__ldmark_x:" } else { "" };
        source += &format!(".section .data.v{number},\"aw\"\n{label} .quad {}\n", number / 2);
    }
    tools.compile(dir, "data.s", &source, "-Wa,--noexecstack");
    write_stand_in(dir, tools, r#"echo >>count; exec "$REAL" "$@" "--shuffle-sections=.data.v*=$(wc -l <count)""#);
    dir.run("ldmark-ld --ldmark-linker=./stand-in -shared -s data.o -o app");
    assert!(dir.read_text("count").lines().count() > 1, "the test is broken: there was no second link");
    assert_eq!(statuses(dir, "__ldmark_x"), ["unresolved"]);

    dir.run(format!("{} -shared -s '--shuffle-sections=.data.v*=7' data.o -o app", wrapper(tools)));
    let address = dir.map("app").only("__ldmark_x").address.unwrap();
    let truth = dir.run(format!("{} -shared '--shuffle-sections=.data.v*=7' data.o -o twin && nm twin", tools.ld()));
    assert!(truth.stdout.contains(&format!("{address:x} d __ldmark_x")), "{truth}");
}

scenario!(a_path_that_the_linker_prints_otherwise, on EVERY_LINKER);
/// Another object is where the path leads once `link/..` is folded out of it.
fn a_path_that_the_linker_prints_otherwise(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "real/f.c", &marked_function("f", 1), "");
    tools.compile(dir, "f.c", &marked_function("f", 2), "");
    tools.compile(dir, "main.c", "int f(void); int main(void) { return f(); }", "");
    dir.run(r"mkdir real/deep 'back\slash' && ln -s real/deep link && cp real/f.o 'back\slash'");
    dir.run("ar rcs real/libf.a real/f.o && ar rcs libf.a f.o");
    for input in ["link/../f.o", r"'back\slash/f.o'", "-Llink/.. -lf"] {
        tools.link(dir, "--strict", &format!("main.o {input}"));
        // mold alone does open the simplified path, where it searches for a library.
        let linked = if tools.linker.is_mold() && input.starts_with("-L") { 2 } else { 1 };
        beacon::assert_marked(dir, "app", tools.cpu, &[("f", linked)]);
    }
}

scenario!(a_member_that_leaves_no_trace_is_still_listed, on EVERY_LINKER);
fn a_member_that_leaves_no_trace_is_still_listed(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "local.c", "__thread int __ldmark_local;", "");
    tools.compile(dir, "spare.c", "__thread int __ldmark_spare;", "");
    tools.compile(dir, "collected.c", &marked_function("collected", 2), "");
    tools.compile(dir, "unasked.c", &marked_function("unasked", 3), "");
    let main = "extern __thread int __ldmark_local; int collected(void);
        int unused(void) { return collected(); } int main(void) { return __ldmark_local; }";
    tools.compile(dir, "main.c", main, "-ffunction-sections");
    dir.run("ar rcs liball.a local.o spare.o collected.o unasked.o");
    for flags in [STRIP, "-Wl,--gc-sections"] {
        dir.run(format!("ldmark run -- {}", tools.link_command(&format!("{flags} main.o liball.a"))));
        let map = dir.map("app");
        let mut listed: Vec<_> = map.marks.iter().map(|mark| (mark.name.as_str(), mark.status.as_str())).collect();
        listed.sort();
        assert_eq!(listed, [("__ldmark_local", "unresolved"), ("collected", "discarded")], "{flags}");
    }
}

scenario!(merged_constants_of_an_unused_member_are_left_out, on [GCC, CLANG]);
fn merged_constants_of_an_unused_member_are_left_out(dir: &Scratch, tools: Toolchain) {
    for name in ["used", "unused"] {
        let source = format!(
            ".globl {name}\n{name}: lea .Ltext_{name}(%rip), %rax; ret
            .section .rodata.str1.1,\"aMS\",@progbits,1\n.Ltext_{name}: .string \"{name}\"\n"
        );
        tools.compile(dir, &format!("{name}.s"), &source, "-Wa,--noexecstack,-L");
    }
    tools.compile(dir, "main.c", "char *used(void); int main(void) { return *used(); }", "");
    dir.run("ar rcs liball.a used.o unused.o");
    for flags in ["", "-Wl,--gc-sections", STRIP] {
        dir.run(format!(
            "ldmark run --label '.Ltext_*' -- {}",
            tools.link_command(&format!("{flags} main.o liball.a"))
        ));
        assert_eq!(statuses(dir, ".Ltext_used"), ["unresolved"], "{flags}");
        assert!(statuses(dir, ".Ltext_unused").is_empty(), "{flags}");
    }
}

scenario!(a_merged_constant_outlives_its_neighbour, on [CLANG, MOLD]);
fn a_merged_constant_outlives_its_neighbour(dir: &Scratch, tools: Toolchain) {
    let source = ".section .rodata.str1.1,\"aMS\",@progbits,1\n.globl kept, dropped
        kept: .string \"one\"\ndropped: .string \"two\"\n";
    tools.compile(dir, "texts.s", source, "-Wa,--noexecstack");
    tools.compile(dir, "main.c", "extern char kept[]; int main(int n) { return kept[n]; }", "-w -ffreestanding");
    dir.run("ar rcs liball.a texts.o");
    for flags in ["", "-s"] {
        let link = tools.link_command(&format!("{flags} -Wl,--gc-sections main.o liball.a"));
        dir.run(format!("ldmark run --label kept -- {link}"));
        assert_eq!(statuses(dir, "kept"), ["unresolved"], "{flags}");
    }
}

scenario!(a_section_outlives_the_name_that_it_lost, on [GCC, CLANG, MOLD]);
/// The strong `hook` wins and is collected, so the output has no such symbol. The weak one's code stays.
fn a_section_outlives_the_name_that_it_lost(dir: &Scratch, tools: Toolchain) {
    let weak = r#"#include "ldmark.h"
        __attribute__((weak, retain, used)) int hook(int x) { LDMARK("weak"); return x * 77 + 12345; }"#;
    tools.compile(dir, "weak.c", weak, "-ffunction-sections");
    tools.compile(dir, "strong.c", "int hook(int x) { return x; }", "");
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "");
    for flags in ["-Wl,--gc-sections", STRIP] {
        tools.link_wrapped(dir, "--strict", &format!("{flags} main.o weak.o strong.o"));
        let address = dir.map("app").only("weak").address.unwrap();
        let code = dir.run(format!("objdump -d --start-address={address} --stop-address={} app", address + 24));
        assert!(code.stdout.contains("$0x3039"), "{code}");
    }
}

scenario!(a_label_outlives_the_weak_variable_beside_it, on [GCC, CLANG]);
fn a_label_outlives_the_weak_variable_beside_it(dir: &Scratch, tools: Toolchain) {
    let weak = ".data\n.weak table\ntable: .quad 1\n.Linside: .ascii \"in-weak!\"\n";
    tools.compile(dir, "weak.s", weak, "-Wa,--noexecstack,-L");
    tools.compile(dir, "main.c", "long table[2] = {1, 2}; int main(void) { return 0; }", "");
    tools.link_wrapped(dir, "--strict --label=.Linside", "main.o weak.o");
    let address = dir.map("app").only(".Linside").address.unwrap();
    let data = dir.run(format!("objdump -s -j .data --start-address={address} --stop-address={} app", address + 8));
    assert!(data.stdout.contains("in-weak!"), "{data}");
}

scenario!(a_section_that_is_kept_but_not_loaded, on [GCC, CLANG]);
fn a_section_that_is_kept_but_not_loaded(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "ldmark.h"
        .globl _start
        _start: ret
        .section .overlay,"ax"
        LDMARK("code")
        nop; nop; ret
        .section .kept,"aw"
        __ldmark_data: .quad 0x1122334455667788"#;
    tools.compile(dir, "main.S", source, "-Wa,--noexecstack");
    for kind in ["INFO", "NOLOAD"] {
        let sections = format!(".overlay 0x8000 ({kind}) : {{ *(.overlay) }} .kept 0x9000 ({kind}) : {{ *(.kept) }}");
        dir.write("layout.ld", format!("SECTIONS {{ .text 0x1000 : {{ *(.text) }} {sections} }}"));
        for strip in ["", "-s"] {
            dir.run(format!("{} {strip} -T layout.ld main.o -o app", wrapper(tools)));
            assert_eq!([statuses(dir, "code"), statuses(dir, "__ldmark_data")], [["unresolved"]; 2], "{kind} {strip}");
        }
    }
}

scenario!(a_collecting_partial_link_keeps_its_marks, on [GCC, CLANG]);
fn a_collecting_partial_link_keeps_its_marks(dir: &Scratch, tools: Toolchain) {
    let main = format!("{}int member(void); int (*hook)(void) = member;\n{MARKED_MAIN}", marked_function("unused", 2));
    tools.compile(dir, "main.c", &main, "-ffunction-sections");
    tools.compile(dir, "member.c", &marked_function("member", 3), "");
    let arguments = "-r --gc-sections -u main -u hook main.o -L. -lmember";
    dir.run(format!("ar rcs libmember.a member.o && {} {arguments} -o plain.o", tools.ld()));
    let outcome = dir.run(format!("{} {arguments} -o part.o", wrapper(tools)));
    assert!(!outcome.warns(), "{outcome}");
    let code = |object: &str| dir.run(format!("objdump -dr {object} | tail -n +3")).stdout;
    assert_eq!(code("part.o"), code("plain.o"));

    tools.link(dir, "--strict", "part.o").assert_discarded("unused");
    beacon::assert_marked(dir, "app", tools.cpu, &[("in_main", 1), ("member", 3)]);
    assert!(!dir.run("readelf -SW app").stdout.contains("ldmark"));
}

scenario!(a_collected_short_function_needs_no_map, on [CLANG, MOLD]);
/// `gone` has the bytes of `kept`, which nothing that can be read back refers to. Only a symbol tells them apart.
fn a_collected_short_function_needs_no_map(dir: &Scratch, tools: Toolchain) {
    let source =
        format!("#include \"ldmark.h\"\nvoid gone(void) {{ LDMARK(\"gone\"); }} void kept(void) {{}}\n{MARKED_MAIN}");
    tools.compile(dir, "main.c", &source, "-ffunction-sections");
    let outcome = tools.link_wrapped(dir, "--verbose", &format!("{STRIP} -Wl,-u,kept main.o"));
    assert!(
        outcome.stderr.contains("with its symbols") && !outcome.stderr.contains("with the linker's map"),
        "{outcome}"
    );
    dir.map("app").assert_discarded("gone");
    assert_main_is_marked(dir, tools, "app");
}

scenario!(lookup_does_not_pick_one_of_several_objects, on [GCC], needs "c++");
fn lookup_does_not_pick_one_of_several_objects(dir: &Scratch, tools: Toolchain) {
    let inline = "template <class T> __attribute__((noinline)) T twice(T x) { return x * 7; }";
    tools.compile(dir, "a.cc", &format!("{inline} int a(int x) {{ return twice(x); }}"), "");
    tools.compile(dir, "b.cc", &format!("{inline} int a(int); int b(int x) {{ return twice(x) + a(x); }}"), "");
    tools.compile(dir, "main.cc", "int b(int); int main(int n, char **) { return b(n); }", "");
    dir.run("ar rcs libab.a a.o b.o");
    tools.link(dir, "--emit=calls", "main.o libab.a");
    let address = dir.run("nm app | awk '/twice/ { print $1 }'").stdout;
    // GNU ld takes the twin in b.o, which it extracts first.
    let answer = dir.run(format!("ldmark lookup app 0x{}", address.trim())).stdout;
    assert!(answer.contains("twice") && (!answer.contains("(a.o)") || answer.contains("one of its twins")), "{answer}");
}
