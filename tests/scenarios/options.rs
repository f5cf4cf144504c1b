//! The three ways to give an option, and what a bad one gets.

use crate::fixtures::{compile_main, wrapper, write_spy};
use crate::support::{GCC, Scratch, Toolchain, scenario};

scenario!(each_spelling_works_and_arguments_win, on[GCC]);
fn each_spelling_works_and_arguments_win(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("options.rsp", "--ldmark-map=from-file.json");
    let link = format!("{} -e main main.o -o app", wrapper(tools));
    for (command, sidecar) in [
        (format!("{link} --ldmark-map=argument.json"), "argument.json"),
        (format!("{link} @options.rsp"), "from-file.json"),
        (format!("LDMARK_MAP=variable.json {link}"), "variable.json"),
        ("ldmark run --map=run.json -- gcc main.o -o app".into(), "run.json"),
        (format!("LDMARK_MAP=loser.json {link} --ldmark-map=winner.json"), "winner.json"),
    ] {
        dir.run(command);
        assert_eq!(dir.map(sidecar).live("in_main").len(), 1);
        assert!(!dir.exists("app.ldmark.json") && !dir.exists("loser.json"));
    }
}

scenario!(map_none_writes_nothing, on[GCC]);
fn map_none_writes_nothing(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let before = dir.files();
    tools.link_wrapped(dir, "--map=none", "main.o");
    assert_eq!(&dir.files() - &before, ["app".to_owned()].into());
}

scenario!(a_bad_option_fails_before_the_link, on[GCC]);
fn a_bad_option_fails_before_the_link(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    write_spy(dir, tools);
    let link = "ldmark-ld --ldmark-linker=./stand-in -e main main.o -o app";
    for (option, words) in [
        ("lable=x", &["lable", "label"][..]),
        ("stritc", &["stritc", "strict"]),
        ("emit=call", &["call", "calls"]),
        ("format=xml", &["xml", "json"]),
        ("select=jump", &["jump", "branch"]),
        ("import=dtrace", &["dtrace", "usdt"]),
        ("import=pcsections:s:u33", &["u33"]),
        ("label='[a'", &["[a"]),
        ("map", &["map"]),
    ] {
        dir.attempt(format!("{link} --ldmark-{option}")).assert_refused(words);
    }
    dir.attempt(format!("LDMARK_FORMAT=xml {link}")).assert_refused(&["xml"]);
    dir.attempt(format!("ldmark run --format=xml -- {link}")).assert_refused(&["xml"]);
    assert!(!dir.exists("links.log") && !dir.exists("app"));
}

scenario!(a_missing_linker_is_named, on[GCC]);
fn a_missing_linker_is_named(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.attempt("ldmark-ld --ldmark-linker=no-such-linker main.o").assert_refused(&["no-such-linker"]);
    dir.attempt("ldmark-ld --ldmark-linker=./main.c main.o").assert_refused(&["main.c"]);
    dir.attempt("LDMARK_CC=no-such-driver ldmark-cc main.o").assert_refused(&["no-such-driver"]);
}

scenario!(lists_add_up_from_every_source, on[GCC]);
fn lists_add_up_from_every_source(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    for build in
        ["gcc -Wl,--ldmark-require=in_main", "env LDMARK_REQUIRE=in_main gcc", "ldmark run --require=in_main -- gcc"]
    {
        dir.run(format!("ldmark run -- {build} main.o -o app"));
        dir.attempt(format!("ldmark run --require=absent -- {build} main.o -o app"))
            .assert_refused(&["required absent"]);
    }
    dir.run("ldmark run --emit=calls -- env LDMARK_EMIT=blocks gcc -Wl,--ldmark-emit=fixups main.o -o app");
    let map = dir.map("app");
    assert!(!map.calls.is_empty() && !map.blocks.is_empty() && !map.fixups.is_empty());
}

scenario!(an_import_that_is_named_twice_counts_once, on[GCC]);
fn an_import_that_is_named_twice_counts_once(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "-fpatchable-function-entry=5");
    tools.link_wrapped(dir, "--import=patchable --import=patchable", "main.o -Wl,--ldmark-import=patchable");
    assert_eq!(dir.map("app").marks.len(), 1);
    dir.attempt("ldmark run --import=pcsections:s:u8,pcsections:s:u32 -- true").assert_refused(&["two schemas"]);
}

scenario!(an_option_that_no_link_used_is_named, on[GCC]);
fn an_option_that_no_link_used_is_named(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "-fpatchable-function-entry=5");
    tools.compile(dir, "other.c", "void other(void) {}", "");
    let build = "gcc -shared other.o -o library.so && gcc main.o -o app";
    for (useful, useless) in [
        ("label=main", "label=mian"),
        ("select=return:main", "select=return:mian"),
        ("select=return:main", "select=store:main"),
        ("import=patchable", "import=usdt"),
        ("only=app", "only=ap"),
    ] {
        let outcome = dir.run(format!("ldmark run --{useful} --{useless} -- sh -c '{build}'"));
        assert!(outcome.stderr.contains(&format!("warning: `{useless}` had no effect")), "{outcome}");
        assert_eq!(outcome.stderr.matches("warning").count(), 1, "{outcome}");
    }
    assert!(dir.run("ldmark run -- gcc -Wl,--ldmark-label=mian main.o -o app").stderr.contains("`label=mian`"));
    let link = "ldmark run --quiet --label=main --table=compact";
    let outcome = dir.run(format!("{link} -- gcc main.o -o app"));
    assert!(
        outcome.stderr.contains("`table=compact` had no effect") && outcome.stderr.lines().count() == 1,
        "{outcome}"
    );
    assert_eq!(dir.run(format!("{link} --embed -- gcc main.o -o app")).stderr, "");
}

scenario!(each_list_of_passes_has_flags_of_its_own, on[GCC]);
/// A compiler cache goes by the flags.
fn each_list_of_passes_has_flags_of_its_own(dir: &Scratch, _: Toolchain) {
    dir.write("pass.so", "");
    let flags = |passes: &str| dir.run(format!("LDMARK_PASS={passes} ldmark pass-flags pass.so")).stdout;
    assert_eq!(flags("observe-loads"), flags("observe-loads"));
    assert_ne!(flags("observe-loads"), flags("observe-stores"));
}
