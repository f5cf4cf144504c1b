//! Comparing two builds, and checking one, as a project's CI would.

use serde_json::{Value, json};

use crate::fixtures::compile_main;
use crate::support::{CLANG, GCC, Scratch, Toolchain, beacon, scenario};

/// Each function has an address of its own whatever else is in the program, so a mark moves only when it is meant to.
const PROGRAM: &str = r#"#include "beacon.h"
#define AT(name) NOINLINE __attribute__((section("." #name))) void name(void)
static inline __attribute__((always_inline)) void shared(void) { MARKED("inlined", 1); }
AT(steady) { MARKED("steady", 2); }
#ifdef NEW
AT(first) { BEACON(9); }
AT(third) { BEACON(9); MARKED("pushed", 3); MARKED("fresh", 4); }
#else
AT(first) { shared(); }
AT(third) { MARKED("pushed", 3); }
#endif
AT(second) { shared(); }
void optional(void) { MARKED("optional", 5); }
int main(void) {
    steady(), first(), second(), third();
#ifndef NEW
    void (*volatile call)(void) = optional;
    call();
#endif
    return 0;
}
"#;

fn link_both(dir: &Scratch, tools: Toolchain) {
    let mut flags = String::from("main.o -no-pie -Wl,--gc-sections");
    for (number, name) in ["steady", "first", "second", "third"].iter().enumerate() {
        flags += &format!(" -Wl,--section-start=.{name}={:#x}", 0x80_0000 + 0x1_0000 * number);
    }
    for (output, definition) in [("old", ""), ("new", "-DNEW")] {
        tools.compile(dir, "main.c", PROGRAM, &format!("-ffunction-sections {definition}"));
        tools.link_wrapped(dir, "", &flags);
        dir.run(format!("cp app {output} && cp app.ldmark.json {output}.ldmark.json"));
    }
}

fn first_beacon(dir: &Scratch, tools: Toolchain, file: &str, number: u32) -> String {
    format!("{:#x}", beacon::find(&dir.read(file), tools.cpu, number)[0].address)
}

scenario!(each_kind_of_change, on [GCC, CLANG]);
fn each_kind_of_change(dir: &Scratch, tools: Toolchain) {
    link_both(dir, tools);
    let outcome = dir.attempt("ldmark diff old new --json");
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    let rows: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
    let found: Value = rows.iter().map(|row| json!([row["name"], row["change"], row["old"], row["new"]])).collect();
    let expected = json!([
        ["fresh", "added", null, first_beacon(dir, tools, "new", 4)],
        // The copy in `second` stays where it was.
        ["inlined", "removed", first_beacon(dir, tools, "old", 1), null],
        ["optional", "status", first_beacon(dir, tools, "old", 5), "discarded"],
        ["pushed", "moved", first_beacon(dir, tools, "old", 3), first_beacon(dir, tools, "new", 3)],
    ]);
    assert_eq!(found, expected);

    let text = dir.attempt("ldmark diff old new --change removed,status").stdout;
    let changes: Vec<&str> = text.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(changes, ["CHANGE", "removed", "status"], "{text}");
    assert_eq!(dir.run("ldmark diff old new --mark 'st*' && ldmark diff old old").stdout, "");
    assert_eq!(dir.attempt("ldmark diff old absent").status.code(), Some(2));
}

scenario!(a_kept_map_stands_for_a_build_that_is_gone, on[GCC]);
fn a_kept_map_stands_for_a_build_that_is_gone(dir: &Scratch, tools: Toolchain) {
    link_both(dir, tools);
    let expected = dir.attempt("ldmark diff old new").stdout;
    dir.run("mv old.ldmark.json kept.json && rm old");
    assert_eq!(dir.attempt("ldmark diff kept.json app").stdout, expected);
}

scenario!(verify_requires_live_marks, on[GCC]);
fn verify_requires_live_marks(dir: &Scratch, tools: Toolchain) {
    link_both(dir, tools);
    dir.run("ldmark verify old --require 'optional, st*' --require '{pushed,absent}'");
    let outcome = dir.attempt("ldmark verify new --require steady,optional,absent");
    outcome.assert_refused(&["required optional, absent"]);
    assert_eq!(outcome.status.code(), Some(1));
    for globs in ["''", "'['"] {
        assert_eq!(dir.attempt(format!("ldmark verify new --require {globs}")).status.code(), Some(2), "{globs}");
    }
}

scenario!(a_debug_file_is_matched_by_its_build_id, on[GCC]);
fn a_debug_file_is_matched_by_its_build_id(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    for (name, id) in [("unnamed", "none"), ("other", "0x1234"), ("own", "sha1")] {
        tools.link_wrapped(dir, "", &format!("main.o -Wl,--build-id={id}"));
        dir.run(format!("objcopy --only-keep-debug app {name}.debug"));
    }
    dir.run("ldmark verify own.debug --map app.ldmark.json --require in_main");
    dir.attempt("ldmark verify other.debug --map app.ldmark.json").assert_refused(&["stale"]);
    dir.attempt("ldmark verify unnamed.debug --map app.ldmark.json").assert_refused(&["no build ID"]);
}
