//! Each kind of mark, and what the linkers do to code.

use crate::support::target::{APPLE_LLD, Code, LD64, LLD_LINK, MINGW_GCC, MINGW_LLD, OUTPUT, Style, Target, WINDOWS};
use crate::support::{Scratch, Trial};
use crate::{every_target, marked_function, trials};

pub fn all() -> Vec<Vec<Trial>> {
    let by_clang: Vec<_> = every_target().into_iter().filter(|target| *target != MINGW_GCC).collect();
    vec![
        trials("marks::every_macro", &every_target(), every_macro),
        trials("marks::add_no_bytes", &every_target(), add_no_bytes),
        trials("marks::in_assembly", &by_clang, in_assembly),
        trials("marks::a_range_around_a_whole_function", &[APPLE_LLD, LD64], a_range_around_a_whole_function),
        trials("marks::labels_on_data", &every_target(), labels_on_data),
        trials("marks::collected_and_stripped", &every_target(), collected_and_stripped),
        trials("marks::a_label_that_starts_a_collected_function", &[APPLE_LLD], label_of_a_collected_function),
        trials("marks::in_a_library_that_keeps_nothing", &[APPLE_LLD], in_a_library_that_keeps_nothing),
        trials("marks::folded", &[LLD_LINK, APPLE_LLD], folded),
        trials("marks::beyond_a_thunk", &[WINDOWS[3], APPLE_LLD, LD64], beyond_a_thunk),
        trials("marks::link_time_optimisation", &[LLD_LINK, MINGW_LLD, APPLE_LLD], link_time_optimisation),
        trials(
            "marks::bitcode_in_members_of_one_name",
            &[LLD_LINK, MINGW_LLD, APPLE_LLD],
            bitcode_in_members_of_one_name,
        ),
        trials("marks::where_no_record_can_be_written", &[MINGW_GCC], where_no_record_can_be_written),
    ]
}

const EVERY_MACRO: &str = r#"#include "beacon.h"
    int cell, *volatile pointer = &cell;
    int main(void) {
        LDMARK("plain"); BEACON(1);
        LDMARK_VALUE("valued", 0x123456789); BEACON(2);
        LDMARK_NOTE("noted", "a; b // c"); BEACON(3);
        LDMARK_BEGIN("range"); BEACON(4); LDMARK_END("range"); BEACON(5);
        LABELLED("__ldmark_label", 6);
        LDMARK_STORE("store", pointer, 7);
        return LDMARK_LOAD("load", pointer);
    }"#;

fn every_macro(dir: &Scratch, target: Target) {
    for source in ["main.c", "main.cc"] {
        target.compile(dir, source, EVERY_MACRO, "-Wall -Wextra -Werror");
        let map = target.link(dir, "--strict", "main.o");
        target.assert_marked(dir, &[("plain", 1), ("valued", 2), ("noted", 3), ("range", 4), ("__ldmark_label", 6)]);
        assert_eq!(map.only("valued").value, Some(0x123456789));
        assert_eq!(map.only("noted").note, "a; b // c");
        assert_eq!(map.only("plain").function, "main");
        assert_eq!(map.only("range").end, Some(Code::read(dir, target.cpu).find(5)[0].address));
        for (name, on_x86, on_arm) in [("store", ", (%r", "str"), ("load", "), %e", "ldr")] {
            let address = map.only(name).address.unwrap();
            let listing = dir
                .run(format!("llvm-objdump-22 -d --start-address={address} --stop-address={} {OUTPUT}", address + 1));
            let line = listing.stdout.lines().last().unwrap();
            assert!(line.contains(on_x86) || line.contains(on_arm), "{name}: {line}");
        }
    }
}

fn add_no_bytes(dir: &Scratch, target: Target) {
    let link = |mark: &str| {
        let source = format!(
            "#include \"ldmark.h\"\nint dead(void) {{ {mark}; return 3; }}\nint main(void) {{ {mark}; return 0; }}"
        );
        target.compile(dir, "main.c", &source, "-ffunction-sections");
        dir.run(target.link_command(&format!("main.o {} {}", target.collect_flag(), target.strip_flag())));
        dir.read(OUTPUT)
    };
    let are_equal = || link("LDMARK(\"here\")") == link("__asm__ volatile(\"\")");
    assert!(are_equal() || target.varies_by_itself() && are_equal());
}

fn in_assembly(dir: &Scratch, target: Target) {
    let main = if target.is_apple() { "_main" } else { "main" };
    let source = format!(
        "#include \"ldmark.h\"\nLDMARK_RESERVE(4096)\n.globl {main}\n.balign 4\n{main}: nop\nLDMARK_VALUE(\"at\", 9)\nret\n"
    );
    target.compile(dir, "main.S", &source, "");
    target.link_wrapped(dir, "--strict", &format!("main.o {}", target.collect_flag()));
    dir.remove(format!("{OUTPUT}.ldmark.json"));
    let map = dir.map(OUTPUT);
    let address = map.only("at").address.unwrap();
    let listing =
        dir.run(format!("llvm-objdump-22 -d --start-address={address} --stop-address={} {OUTPUT}", address + 1));
    assert!(listing.stdout.lines().last().unwrap().contains("ret"), "{listing}");
    assert_eq!(map.only("at").value, Some(9));
}

fn a_range_around_a_whole_function(dir: &Scratch, target: Target) {
    let source = "#include \"ldmark.h\"\n.globl _main\n.balign 4\n_main: LDMARK_BEGIN(\"r\")\nnop\nret\nLDMARK_END(\"r\")\n\
        _dead: ret\n.subsections_via_symbols\n";
    target.compile(dir, "main.S", source, "");
    let map = target.link(dir, "--strict", &format!("main.o {}", target.collect_flag()));
    assert_eq!(map.marks.len(), 1);
    assert_eq!(map.only("r").end, map.only("r").address.map(|start| start + 8));
}

fn labels_on_data(dir: &Scratch, target: Target) {
    let source = "long long __ldmark_cell = 0x1122334455667788, __ldmark_zero;\nint main(void) { return __ldmark_cell + __ldmark_zero; }";
    target.compile(dir, "main.c", source, "-fdata-sections");
    // Otherwise a build ID would come with the symbols, and move the data.
    let id = if target == MINGW_LLD { "-Wl,--build-id" } else { "" };
    let arguments = format!("main.o {id} {}", target.collect_flag());
    let map = target.link(dir, "--strict", &format!("{arguments} {}", target.strip_flag()));
    let offset = map.only("__ldmark_cell").file_offset.unwrap() as usize;
    assert_eq!(dir.read(OUTPUT)[offset..][..8], 0x1122334455667788u64.to_le_bytes());
    let stripped = [map.addresses("__ldmark_cell"), map.addresses("__ldmark_zero")];
    let symbols = if target.style == Style::LldLink { "-Wl,/debug:symtab" } else { "" };
    dir.run(target.link_command(&format!("{arguments} {symbols}")));
    let listed = dir.run(format!("llvm-nm-22 {OUTPUT}")).stdout;
    let truth = ["__ldmark_cell", "__ldmark_zero"].map(|name| {
        let line = listed.lines().find(|line| line.ends_with(name)).unwrap();
        vec![u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap()]
    });
    assert_eq!(stripped, truth);
}

fn collected_and_stripped(dir: &Scratch, target: Target) {
    let source = marked_function("kept", 1)
        + &marked_function("dead", 2).replace("#include", "//")
        + "int main(void) { return kept() + 1; }";
    target.compile(dir, "main.c", &source, "-ffunction-sections");
    for kind in ["", "-shared"] {
        let map =
            target.link(dir, "--strict", &format!("main.o {kind} {} {}", target.collect_flag(), target.strip_flag()));
        target.assert_marked(dir, &[("kept", 1)]);
        // A library may export it.
        if Code::read(dir, target.cpu).find(2).is_empty() {
            map.assert_discarded("dead");
        } else {
            target.assert_marked(dir, &[("dead", 2)]);
        }
        assert_eq!(map.output.kind == "shared", !kind.is_empty());
    }
}

/// lld keeps the label's symbol, at the end of the function before.
fn label_of_a_collected_function(dir: &Scratch, target: Target) {
    let source = marked_function("kept", 1)
        + "int dead(void) { LABELLED(\"__ldmark_first\", 2); return 3; } int main(void) { return kept() + 1; }";
    target.compile(dir, "main.c", &source, "");
    target.link(dir, "--strict", &format!("main.o {}", target.collect_flag())).assert_discarded("__ldmark_first");
    target.assert_marked(dir, &[("kept", 1)]);
}

fn in_a_library_that_keeps_nothing(dir: &Scratch, target: Target) {
    target.compile(dir, "unit.c", &marked_function("dead", 1), "");
    target.link(dir, "--strict", "unit.o -shared -Wl,-dead_strip,-no_exported_symbols").assert_discarded("dead");
}

fn folded(dir: &Scratch, target: Target) {
    for name in ["first", "second", "dead"] {
        target.compile(dir, &format!("{name}.c"), &marked_function(name, 1), "-ffunction-sections");
    }
    target.compile(dir, "main.c", "int first(void), second(void); int main(void) { return first() + second(); }", "");
    let flags = [target.collect_flag(), target.fold_flag(), target.strip_flag()].join(" ");
    let map = target.link(dir, "--strict", &format!("main.o first.o second.o dead.o {flags}"));
    assert_eq!(Code::read(dir, target.cpu).find(1).len(), 1, "the test is broken: nothing was folded");
    target.assert_marked(dir, &[("first", 1), ("second", 1)]);
    assert!(map.only("first").folded || map.only("second").folded);
    map.assert_discarded("dead");
}

/// Twins on the far side of 128 MiB, which their callers reach through thunks.
fn beyond_a_thunk(dir: &Scratch, target: Target) {
    let main = "#include \"beacon.h\"\nint first(void), second(void); int main(void) { MARKED(\"main\", 3); return second() + first(); }";
    target.compile(dir, "main.c", main, "");
    let filler: String = (0..33)
        .map(|n| {
            format!(
                ".section {}\n.globl f{n}\nf{n}: .zero 1 << 22\n",
                match target.is_apple() {
                    true => "__TEXT,__text,regular,pure_instructions".into(),
                    false => format!(".text,\"xr\",one_only,f{n}"),
                }
            )
        })
        .collect();
    let divisible = if target.is_apple() { ".subsections_via_symbols" } else { "" };
    target.compile(dir, "filler.s", &(filler + divisible), "");
    target.compile(dir, "first.c", &marked_function("first", 1), "");
    target.compile(dir, "second.c", &marked_function("second", 1), "");
    let keep_all = if target.is_apple() { "-Wl,-x" } else { "-Wl,/opt:noref,/opt:noicf" };
    target.link_wrapped(dir, "--strict", &format!("main.o filler.o first.o second.o {keep_all}"));
    let map = dir.map(OUTPUT);
    let bytes = dir.read(OUTPUT);
    let truth: Vec<_> = memchr::memmem::find_iter(&bytes, &crate::support::beacon::encoding(target.cpu, 1))
        .map(|at| Some(at as u64))
        .collect();
    assert_eq!([map.only("first").file_offset, map.only("second").file_offset], truth[..]);
    assert!(map.only("first").address.unwrap() - map.only("main").address.unwrap() > 128 << 20);
}

/// Debug information changes how the objects can be kept, and so does a mix of the two modes.
fn link_time_optimisation(dir: &Scratch, target: Target) {
    let main = "#include \"beacon.h\"\nint work(void); int main(void) { MARKED(\"main\", 1); return work() + 1; }";
    for (first, second) in [("-flto", "-flto"), ("-flto=thin", "-flto=thin"), ("-flto", "-flto=thin")] {
        for debug in ["", "-g"] {
            target.compile(dir, "main.c", main, &format!("{first} {debug}"));
            target.compile(dir, "sub/work.c", &marked_function("work", 2), &format!("{second} {debug}"));
            dir.run(format!("rm -f sub/libwork.a && {} rcs sub/libwork.a sub/work.o", target.archiver()));
            target.link(dir, "--strict", &format!("main.o sub/libwork.a {first} {debug}"));
            target.assert_marked(dir, &[("main", 1), ("work", 2)]);
        }
    }
    // The second link, which makes room, must not take the first one's objects for its inputs.
    target.link_wrapped(dir, "--strict --embed", "main.o sub/libwork.a -flto");
    assert_eq!(dir.map(OUTPUT).marks.len(), 2);
    // Here clang compiles first, and for Apple's systems it asks for the objects itself.
    target.link_wrapped(dir, "--strict", "-O2 -flto -g -I. main.c sub/work.c");
    target.assert_marked(dir, &[("main", 1), ("work", 2)]);
}

/// Debug information forces a private link. The last member is machine code that the link has no use for.
fn bitcode_in_members_of_one_name(dir: &Scratch, target: Target) {
    let main = "int a(void), b(void); int main(void) { return a() + b(); }";
    target.compile(dir, "a/unit.c", &marked_function("a", 1), "-g -flto=thin");
    target.compile(dir, "b/unit.c", &marked_function("b", 2), "-g -flto=thin");
    target.compile(dir, "c/unit.c", &marked_function("a", 1).replace("\"a\"", "\"unused\""), "");
    dir.run(format!("{} qcs libunits.a a/unit.o b/unit.o c/unit.o", target.archiver()));
    let debug = if target == MINGW_LLD { "-Wl,--pdb=" } else { "-g" };
    for mode in ["-flto=thin", "-flto"] {
        target.compile(dir, "main.c", main, &format!("-g {mode}"));
        let map = target.link(dir, "--strict", &format!("main.o libunits.a {mode} {debug}"));
        target.assert_marked(dir, &[("a", 1), ("b", 2)]);
        assert!(map.live("unused").is_empty());
    }
}

fn where_no_record_can_be_written(dir: &Scratch, target: Target) {
    dir.write("main.c", "#include \"ldmark.h\"\nint main(void) { LDMARK(\"here\"); return 0; }");
    dir.write("unmarked.c", "#include \"ldmark.h\"\nint main(void) { return 0; }");
    dir.write("code.S", "#include \"ldmark.h\"\nLDMARK(\"here\")\nret");
    for (compiler, advice) in [
        (format!("{} -fno-asynchronous-unwind-tables -fno-unwind-tables", target.cc()), "unwind tables"),
        ("clang-22 --target=i686-pc-windows-msvc".into(), "x86-64 or ARM64"),
        ("clang-14 --target=x86_64-pc-windows-msvc".into(), "clang 17"),
    ] {
        dir.attempt(format!("{compiler} -c main.c")).assert_refused(&["ldmark: ", advice]);
        dir.run(format!("{compiler} -c unmarked.c"));
    }
    dir.attempt(format!("{} -c code.S", target.cc())).assert_refused(&["need clang"]);
}
