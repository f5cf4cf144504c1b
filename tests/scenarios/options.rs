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
