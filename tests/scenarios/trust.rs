//! The options and commands that let a build insist on a right map.

use crate::fixtures::{MARKED_MAIN, compile_main, marked_function, wrapper, write_stand_in};
use crate::support::{CLANG, EVERY_LINKER, GCC, Scratch, Toolchain, beacon, scenario};

scenario!(require_wants_a_live_mark_for_each_glob, on[GCC]);
fn require_wants_a_live_mark_for_each_glob(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", &(marked_function("unused", 2) + MARKED_MAIN), "-ffunction-sections");
    let link = |globs: &str| {
        dir.attempt(format!("{} --ldmark-require='{globs}' --gc-sections -e main main.o -o app", wrapper(tools)))
    };
    for missing in ["absent", "unused"] {
        assert!(link("in_*,*main").status.success());
        link(&format!("in_*,{missing}")).assert_refused(&[missing]);
        assert!(!dir.exists("app"), "make would take the failed link's output as up to date");
    }
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "");
    link("in_main").assert_refused(&["in_main"]);
}

scenario!(rewritten_code_is_unresolved_and_fails_a_strict_link, on [GCC, CLANG]);
fn rewritten_code_is_unresolved_and_fails_a_strict_link(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.run(format!("{} -e main main.o -o app", tools.ld()));
    let offset = beacon::find(&dir.read("app"), tools.cpu, 1)[0].file_offset + 3;
    let rewrite = format!("printf X | dd of=app bs=1 seek={offset} conv=notrunc status=none");
    write_stand_in(dir, tools, &format!("\"$REAL\" \"$@\" && {rewrite}"));
    let link = "ldmark-ld --ldmark-linker=./stand-in -e main main.o -o app";

    let lenient = dir.run(link);
    assert!(lenient.warns() && lenient.stderr.contains("in_main"), "{lenient}");
    let mark = &dir.map("app").marks[0];
    assert!(mark.status == "unresolved" && mark.address.is_none() && !mark.reason.is_empty(), "{mark:#?}");

    dir.attempt(format!("LDMARK_STRICT=1 {link}")).assert_refused(&["in_main"]);
    assert!(!dir.exists("app"));
}

scenario!(only_passes_other_links_through, on[GCC]);
fn only_passes_other_links_through(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    tools.compile(dir, "tool.c", "int main(void) { return 0; }", "");
    let build = "mkdir out && gcc tool.o -o tool && gcc main.o -o other && gcc main.o -o out/app";
    dir.run(format!("ldmark run --only='ap*' --require=in_main -- sh -c '{build}'"));
    assert!(dir.exists("out/app.ldmark.json") && !dir.exists("other.ldmark.json"));
}

scenario!(verbose_names_the_linker, on EVERY_LINKER);
fn verbose_names_the_linker(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let outcome = dir.run(format!("{} --ldmark-verbose -e main main.o -o app", wrapper(tools)));
    assert!(outcome.stderr.contains(&tools.ld()) && outcome.stderr.contains("ms"), "{outcome}");
    assert!(outcome.stdout.is_empty() && outcome.foreign_stderr().is_empty(), "{outcome}");
}

scenario!(stripping_does_not_make_a_map_stale, on [GCC], needs "llvm-objcopy-22");
fn stripping_does_not_make_a_map_stale(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let address = tools.link(dir, "", "main.o").only("in_main").address.unwrap();
    for strip in ["strip", "llvm-objcopy-22 --strip-sections"] {
        let answer = dir.run(format!("{strip} app && ldmark verify app && ldmark lookup app in_main")).stdout;
        assert!(answer.contains(&format!("{address:#x}")), "{answer}");
    }
}

scenario!(every_query_refuses_a_stale_map, on[GCC]);
fn every_query_refuses_a_stale_map(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    for format in ["json", "binary"] {
        let map = tools.link(dir, &format!("--emit=calls,blocks,fixups --format={format}"), "main.o");
        // One byte of code changes. The size and the build ID stay.
        let mut bytes = dir.read("app");
        bytes[map.only("in_main").file_offset.unwrap() as usize + 3] ^= 1;
        dir.write("app", bytes);
        let queries = ["verify", "show", "show --json", "calls", "blocks", "fixups", "disasm", "export --to csv"];
        let with_arguments = ["lookup app in_main".into(), "movable app --function main".into()];
        for query in queries.map(|query| format!("{query} app")).into_iter().chain(with_arguments) {
            let outcome = dir.attempt(format!("ldmark {query}"));
            outcome.assert_refused(&["stale"]);
            assert!(outcome.status.code() == Some(1) && !outcome.stdout.contains("0x"), "{outcome}");
        }
    }
}

scenario!(doctor_tries_a_link, on[GCC]);
fn doctor_tries_a_link(dir: &Scratch, _: Toolchain) {
    let before = dir.files();
    let healthy = dir.run("ldmark doctor");
    assert!(healthy.stdout.contains("GNU ld"), "{healthy}");
    let sick = dir.attempt("LDMARK_LINKER=no-such-linker ldmark doctor");
    assert!(!sick.status.success() && (sick.stdout.clone() + &sick.stderr).contains("no-such-linker"), "{sick}");
    assert_eq!(dir.files(), before);
}

scenario!(doctor_passes_a_compiler_with_no_c_library, on [GCC], needs "arm-none-eabi-gcc");
fn doctor_passes_a_compiler_with_no_c_library(dir: &Scratch, _: Toolchain) {
    for flags in ["", "-nostdlib -ffunction-sections -Wl,--gc-sections"] {
        let outcome = dir.run(format!("ldmark doctor -- arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb {flags}"));
        assert!(outcome.stdout.contains("ok: its mark"), "{outcome}");
    }
    dir.attempt("ldmark doctor -- arm-none-eabi-gcc -Wl,--no-such-flag").assert_refused(&["no-such-flag"]);
}
