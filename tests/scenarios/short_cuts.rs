//! What is done only to save time does happen, and does not show in the map.

use crate::fixtures::{assert_main_is_marked, compile_main, wrapper, write_stand_in};
use crate::support::{GCC, Scratch, Toolchain, scenario};

scenario!(a_linkers_answers_are_remembered, on[GCC]);
fn a_linkers_answers_are_remembered(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let log_help = r#"case "$*" in *--help*) echo asked >>questions ;; esac"#;
    dir.write_script("stand-in", &format!("{log_help}\nexec {} \"$@\"", tools.ld()));
    let questions_after_a_link = || {
        dir.run("XDG_CACHE_HOME=$PWD/cache ldmark-ld --ldmark-linker=./stand-in -e main main.o -o app");
        assert_main_is_marked(dir, tools, "app");
        dir.read_text("questions").lines().count()
    };
    assert_eq!([questions_after_a_link(), questions_after_a_link()], [1, 1]);
    dir.run("echo '# edited' >>stand-in");
    assert_eq!(questions_after_a_link(), 2);
    dir.run("for file in cache/ldmark/linkers/*; do echo damaged >\"$file\"; done");
    assert_eq!(questions_after_a_link(), 3);
}

scenario!(inputs_are_read_while_the_linker_runs, on[GCC]);
/// This linker does not start until ldmark has mapped its input.
fn inputs_are_read_while_the_linker_runs(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    write_stand_in(dir, tools, r#"until grep -q main.o "/proc/$PPID/maps"; do sleep 0.01; done; exec "$REAL" "$@""#);
    dir.run("timeout 60 ldmark-ld --ldmark-linker=./stand-in -e main main.o -o app");
    assert_main_is_marked(dir, tools, "app");
}

/// Its binary map has 9 MB.
fn link_many_calls(dir: &Scratch, tools: Toolchain) -> String {
    tools.compile(dir, "main.s", ".globl main\nmain:\n.rept 300000\ncall main\n.endr\nret\n", "-Wa,--noexecstack");
    format!("{} --ldmark-emit=calls --ldmark-format=binary -e main main.o -o app", wrapper(tools))
}

scenario!(a_large_map_is_the_same_in_a_file_and_in_a_pipe, on[GCC]);
fn a_large_map_is_the_same_in_a_file_and_in_a_pipe(dir: &Scratch, tools: Toolchain) {
    let link = link_many_calls(dir, tools);
    dir.run(format!("{link} --ldmark-map=/dev/stdout | cat >piped && {link}"));
    assert!(dir.read("piped").len() > 9_000_000 && dir.read("piped") == dir.read("app.ldmark"));
}

scenario!(no_room_for_a_large_map, on[GCC]);
fn no_room_for_a_large_map(dir: &Scratch, tools: Toolchain) {
    let link = link_many_calls(dir, tools);
    let before = dir.files();
    dir.attempt(format!("trap '' XFSZ; ulimit -f 8000; {link}")).assert_refused(&["app.ldmark"]);
    assert_eq!(dir.files(), before);
}
