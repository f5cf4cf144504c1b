//! A map belongs to one program, and stays with it through stripping and installing.

use crate::fixtures::{MARKED_MAIN, old_and_new_linkers, wrapper};
use crate::support::{CLANG, GCC, Scratch, Toolchain, repository, scenario};

const BUILD_IDS: [&str; 3] = ["-Wl,--build-id", "-Wl,--build-id=none", "-Wl,--build-id=0x0123456789abcdef"];

#[track_caller]
fn assert_stale(dir: &Scratch, query: &str) {
    let outcome = dir.attempt(format!("ldmark {query}"));
    outcome.assert_refused(&["stale"]);
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
}

fn code_of(dir: &Scratch, file: &str) -> Vec<u8> {
    dir.run(format!("objcopy -O binary -j .text {file} text"));
    dir.read("text")
}

scenario!(a_relink_that_keeps_the_code_is_noticed, on [GCC, CLANG]);
fn a_relink_that_keeps_the_code_is_noticed(dir: &Scratch, tools: Toolchain) {
    let changes = [
        ("int values[] = {7, 0};", "int values[] = {0, 7};"),
        ("const char version[] = \"old\";", "const char version[] = \"new\";"),
        ("char zeros[64];", "char zeros[128];"),
        // In a PIE from lld, only the loader's relocations tell these apart.
        (
            "static int a = 1, b = 1; int *both[] = {&a, &b}, *one = &a;",
            "static int a = 1, b = 1; int *both[] = {&a, &b}, *one = &b;",
        ),
        ("int getuid(void); int (*import)(void) = getuid;", "int getgid(void); int (*import)(void) = getgid;"),
    ];
    tools.compile(dir, "main.c", MARKED_MAIN, "");
    for (old, new) in changes {
        for build_id in BUILD_IDS {
            let arguments = format!("-pie main.o data.o {build_id}");
            tools.compile(dir, "data.c", old, "");
            tools.link_wrapped(dir, "", &arguments);
            let code = code_of(dir, "app");
            dir.run(format!("{} && ldmark verify app", tools.link_command(&arguments)));

            tools.compile(dir, "data.c", new, "");
            dir.run(tools.link_command(&arguments));
            assert!(code_of(dir, "app") == code, "the test is broken: {new} changes the code");
            for query in ["verify app", "lookup app in_main", "show app.ldmark.json"] {
                assert_stale(dir, query);
            }
        }
    }
}

scenario!(a_label_that_moves_alone_is_noticed, on [GCC, CLANG]);
/// The programs differ only in their symbols, which GNU ld's build ID does not cover.
fn a_label_that_moves_alone_is_noticed(dir: &Scratch, tools: Toolchain) {
    let compile = |labels: &str| tools.compile(dir, "data.s", &format!(".bss\n{labels}\n"), "-Wa,--noexecstack");
    tools.compile(dir, "main.c", MARKED_MAIN, "");
    for build_id in BUILD_IDS {
        let arguments = format!("main.o data.o {build_id}");
        compile("__ldmark_a: .zero 8; b: .zero 8");
        tools.link_wrapped(dir, "--store=maps", &arguments);
        for strip in ["strip", "strip -x", "strip -g"] {
            dir.run(format!("{strip} app -o stripped && ldmark verify stripped --map app.ldmark.json"));
        }
        for labels in ["b: .zero 8; __ldmark_a: .zero 8", "__ldmark_c: .zero 8; b: .zero 8"] {
            compile(labels);
            dir.run(format!("{} && cp app installed", tools.link_command(&arguments)));
            assert_stale(dir, "verify app");
            dir.attempt("LDMARK_STORE=maps ldmark verify installed").assert_refused(&[]);
        }
    }

    // The symbols of this link contradict its labels from the start.
    compile(".globl __ldmark_a, b; __ldmark_a: .zero 8; b: .zero 8");
    tools.link_wrapped(dir, "", "main.o data.o -Wl,--defsym=__ldmark_a=b");
    dir.run("ldmark verify app");
}

scenario!(with_a_build_id_the_data_may_be_stamped_afterwards, on[GCC]);
fn with_a_build_id_the_data_may_be_stamped_afterwards(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", &format!("{MARKED_MAIN} const char stamp[] = \"unstamped\";"), "");
    let stamp = "sed -i s/unstamped/version-2/ app";
    tools.link_wrapped(dir, "--embed", "main.o -Wl,--build-id");
    dir.run(format!("{stamp} && ldmark verify app && rm app.ldmark.json && ldmark verify app"));
    tools.link_wrapped(dir, "--embed", "main.o -Wl,--build-id=none");
    dir.run(stamp);
    assert_stale(dir, "verify app");
}

scenario!(editing_tools_leave_a_map_valid, on old_and_new_linkers(), needs "patchelf llvm-strip-22 llvm-objcopy-22");
fn editing_tools_leave_a_map_valid(dir: &Scratch, tools: Toolchain) {
    let source = format!("{MARKED_MAIN} __thread int own = 1; int counter = 2, *pointer = &counter, zeros[9];");
    tools.compile(dir, "main.c", &source, "-g");
    let long = "/long".repeat(900);
    let edits = [
        "strip".to_owned(),
        "llvm-strip-22".into(),
        "llvm-objcopy-22 --strip-sections".into(),
        format!("patchelf --set-rpath {long}"),
        "patchelf --add-needed libm.so.6".into(),
        "patchelf --set-soname libother.so".into(),
    ];
    for kind in ["-pie", "-no-pie", "-shared"] {
        for options in ["", "--embed --map=none"] {
            tools.link_wrapped(dir, options, &format!("main.o {kind} -Wl,--build-id=none"));
            let address = dir.map("app").only("in_main").address;
            dir.run("cp app linked");
            for edit in &edits {
                dir.run(format!("cp linked app && {edit} app"));
                assert_eq!(dir.map("app").only("in_main").address, address, "{edit}");
            }
        }
    }
}

scenario!(installing_leaves_a_map_valid, on [GCC], needs "cmake meson ninja");
fn installing_leaves_a_map_valid(dir: &Scratch, _: Toolchain) {
    dir.write("main.c", format!("{MARKED_MAIN} int work(void); int (*used)(void) = work;"));
    dir.write("work.c", "int work(void) { return 0; }");
    dir.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.19)\nproject(shop C)\nadd_library(work SHARED work.c)\n\
         add_executable(app main.c)\ntarget_link_libraries(app work)\ninstall(TARGETS app)\n",
    );
    dir.write(
        "meson.build",
        "project('shop', 'c')\nexecutable('app', 'main.c', link_with: shared_library('work', 'work.c'), install: true)\n",
    );
    for (configure, install) in [
        ("cmake -G Ninja -B build -DCMAKE_INSTALL_PREFIX=\"$PWD/root\"", "cmake --install build"),
        ("meson setup build --prefix=\"$PWD/root\"", "meson install -C build"),
    ] {
        dir.run(format!("rm -rf build root && LDFLAGS=-Wl,--build-id=none {configure}"));
        dir.run(format!("ldmark run -- ninja -C build && {install}"));
        assert!(dir.read("build/app") != dir.read("root/bin/app"), "the test is broken: installing changed nothing");
        dir.run("ldmark verify root/bin/app --map build/app.ldmark.json --require in_main");
    }
}

scenario!(the_store_keeps_programs_with_one_code_apart, on[GCC]);
fn the_store_keeps_programs_with_one_code_apart(dir: &Scratch, tools: Toolchain) {
    for build_id in BUILD_IDS {
        dir.run("rm -rf maps");
        for name in ["one", "two", "not"] {
            let mark = if name == "not" { "__asm__ volatile(\"\")".into() } else { format!("LDMARK(\"{name}\")") };
            let source = format!("const char text[] = \"{name}\"; int main(void) {{ {mark}; return 0; }}");
            tools.compile(dir, "main.c", &source, "-include ldmark.h");
            tools.link_wrapped(dir, "--store=maps --map=none", &format!("main.o {build_id}"));
            dir.run(format!("mv app {name}"));
        }
        assert!(code_of(dir, "one") == code_of(dir, "not"), "the test is broken");
        dir.run("export LDMARK_STORE=maps && ldmark verify one --require one && ldmark verify two --require two");
        dir.attempt("LDMARK_STORE=maps ldmark verify not").assert_refused(&["no map"]);
    }
}

scenario!(a_map_with_no_identity_is_judged_by_its_build_id, on[GCC]);
fn a_map_with_no_identity_is_judged_by_its_build_id(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", &format!("{MARKED_MAIN} int data = 1;"), "");
    tools.link_wrapped(dir, "", "main.o -Wl,--build-id");
    dir.run("grep -v '^.identity' app.ldmark.json >old.json && ldmark verify app --map old.json");
    tools.compile(dir, "main.c", &format!("{MARKED_MAIN} int data = 2;"), "");
    dir.run(tools.link_command("main.o -Wl,--build-id"));
    assert_stale(dir, "verify app --map old.json");
}

scenario!(a_store_of_the_first_version_opens, on[GCC]);
fn a_store_of_the_first_version_opens(dir: &Scratch, _: Toolchain) {
    let frozen = repository().join("fixtures/store-v1");
    for (program, mark) in [("with-id", "first"), ("without-id", "second")] {
        dir.run(format!("cd '{}' && LDMARK_STORE=maps ldmark verify {program} --require {mark}", frozen.display()));
    }
    // It has the code of `with-id`, and another build ID.
    dir.attempt(format!("cd '{}' && LDMARK_STORE=maps ldmark verify other-id", frozen.display()))
        .assert_refused(&["no map"]);
}

scenario!(a_raw_image_is_compared_byte_for_byte, on [GCC, CLANG]);
fn a_raw_image_is_compared_byte_for_byte(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "ldmark.h"
        LDMARK_RESERVE(2048);
        const char constant[] = "CONSTANT";
        char variable[] = "VARIABLE";
        __attribute__((section(".fast"))) void fast(void) { __asm__ volatile(".ascii \"IN_RAM\""); }
        void start(void) { LDMARK("boot"); __asm__ volatile(".ascii \"IN_FLASH\""); }"#;
    tools.compile(dir, "main.c", source, "-fno-PIC -fno-asynchronous-unwind-tables");
    dir.write(
        "board.ld",
        "MEMORY { FLASH : ORIGIN = 0x8000000, LENGTH = 64K  RAM : ORIGIN = 0x20000000, LENGTH = 16K }
         SECTIONS { .text : { *(.text*) } > FLASH
                    .rodata : { *(.rodata*) __start_ldmark_table = ALIGN(8); *(ldmark_table) __stop_ldmark_table = .; } > FLASH
                    .fast : { *(.fast) } > RAM AT > FLASH
                    .data : { *(.data*) } > RAM AT > FLASH }",
    );
    for form in ["plain", "full"] {
        dir.run(format!("LDMARK_TABLE={form} {} -T board.ld -e start main.o -o app", wrapper(tools)));
        dir.run("ldmark verify app && objcopy -O binary app good && ldmark verify good --require boot");
        for word in ["IN_FLASH", "IN_RAM", "CONSTANT", "VARIABLE"] {
            dir.run(format!("sed s/{word}/{}/ good >bad && ! cmp -s good bad", word.to_lowercase()));
            assert_stale(dir, "verify bad");
        }
        dir.attempt("head -c -4 good >short && ldmark verify short").assert_refused(&["short", "cannot be compared"]);
    }
}

scenario!(verify_gives_its_verdict_as_json, on[GCC]);
fn verify_gives_its_verdict_as_json(dir: &Scratch, tools: Toolchain) {
    let verdict = |arguments: &str, status: i32| {
        let outcome = dir.attempt(format!("ldmark verify app --json {arguments}"));
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        let verdict: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert!(verdict["ok"] == (status == 0) && verdict["file"] == "app" && verdict["map"] == "app.ldmark.json");
        verdict
    };
    tools.compile(dir, "main.c", MARKED_MAIN, "");
    tools.link_wrapped(dir, "", "main.o");
    assert_eq!(verdict("", 0)["live_marks"], 1);
    assert_eq!(verdict("--require in_main,absent", 1)["unmet"], serde_json::json!(["absent"]));
    tools.compile(dir, "main.c", "int main(void) { return 1; }", "");
    dir.run(tools.link_command("main.o"));
    assert_eq!(verdict("", 1)["stale"], true);
}
