//! What is done only to save time must not show in the map.

use crate::calls::assert_calls_match_objdump;
use crate::fixtures::{compile_branchy, wrapper, write_stand_in};
use crate::support::{EVERY_LINKER, GCC, Scratch, Toolchain, scenario};

/// Linking this into a program changes the lengths of its instructions.
const RELAXED: &str = "__thread int own; int outside(int);
int relaxed(void) { return own++ + outside(1) + (long)outside; }";

scenario!(work_done_during_the_link_changes_no_table, on EVERY_LINKER);
/// Code is studied during the link only in objects that are sure to be linked, and only until the linker ends.
fn work_done_during_the_link_changes_no_table(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    tools.compile(dir, "relaxed.c", RELAXED, "-fno-plt");
    dir.run(format!("{} -r main.o pick.o relaxed.o -o all.o && ar rc liball.a all.o", tools.ld()));
    write_stand_in(dir, tools, r#"sleep 0.5; exec "$REAL" "$@""#);
    let tables = |input: &str| {
        tools.link_wrapped(dir, "--emit=calls,blocks,fixups --linker=./stand-in", input);
        assert_calls_match_objdump(dir, tools.cpu, &dir.map("app"));
        ["calls", "blocks", "fixups"].map(|table| dir.run(format!("ldmark {table} app --json")).stdout)
    };
    let prepared = tables("all.o");
    assert!(prepared[2].contains(r#""relaxed":true"#));
    assert_eq!(prepared, tables("liball.a"));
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
    let (link, before) = (link_many_calls(dir, tools), dir.files());
    dir.attempt(format!("trap '' XFSZ; ulimit -f 8000; {link}")).assert_refused(&["app.ldmark"]);
    assert_eq!(dir.files(), before);
}
