//! Calls that never return, in compiled programs. `execution` checks that no such claim is wrong; this checks that they are made.

use crate::fixtures::decoded_toolchains;
use crate::support::{CLANG, GCC, Map, Scratch, Toolchain, scenario};

const HELPERS: &str = r#"#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
jmp_buf escape;
void die(const char *why) { puts(why); exit(3); }
void give_up(void) { longjmp(escape, 1); }
void check(int bad) { if (bad) abort(); }
void err(int code) { printf("%d\n", code); }
"#;
/// This file's compiler is not told that any of them never returns.
const CALLERS: &str = r#"void die(const char *), give_up(void), check(int), err(int);
volatile int v;
__attribute__((noinline)) void usage(void) { die("usage"); v++; }
int main(int n, char **arguments) {
    if (n == 5) { usage(); v += 2; }
    if (n == 6) { give_up(); v += 3; }
    check(n == 7);
    err(n);
    return 0;
}
"#;

/// Whether the function's call of `callee` is the end of a block that has no successor.
fn ends_the_path(map: &Map, function: &str, callee: &str) -> bool {
    let call = map.calls.iter().find(|call| call.function == function && call.callee == callee).unwrap();
    let block = map.blocks.iter().find(|block| call.address.wrapping_sub(block.address) < block.size).unwrap();
    call.return_address == Some(block.address + block.size) && block.successors.is_empty()
}

scenario!(it_is_worked_out_across_objects, on decoded_toolchains());
fn it_is_worked_out_across_objects(dir: &Scratch, tools: Toolchain) {
    for (compiling, linking) in [("-O0", ""), ("-O2", ""), ("-O2", "-static")] {
        tools.compile(dir, "helpers.c", HELPERS, &format!("{compiling} -fno-builtin"));
        tools.compile(dir, "callers.c", CALLERS, compiling);
        let map = tools.link(dir, "--emit=calls,blocks", &format!("{linking} helpers.o callers.o"));
        let found = ["usage", "give_up", "check", "err"].map(|callee| ends_the_path(&map, "main", callee));
        assert_eq!(found, [true, true, false, false], "{compiling} {linking}");
    }
}

scenario!(an_import_is_known_through_its_got_slot, on[GCC]);
fn an_import_is_known_through_its_got_slot(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "helpers.c", HELPERS, "-fno-plt");
    tools.compile(dir, "callers.c", CALLERS, "-fno-plt");
    assert!(ends_the_path(&tools.link(dir, "--emit=calls,blocks", "helpers.o callers.o"), "main", "usage"));
}

scenario!(a_library_function_that_can_be_replaced_may_return, on[GCC]);
fn a_library_function_that_can_be_replaced_may_return(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "helpers.c", HELPERS, "");
    tools.compile(dir, "callers.c", CALLERS, "");
    assert!(!ends_the_path(&tools.link(dir, "--emit=calls,blocks", "-shared helpers.o callers.o"), "usage", "die"));
    let bound = tools.link(dir, "--emit=calls,blocks", "-shared -Wl,-Bsymbolic helpers.o callers.o");
    assert!(ends_the_path(&bound, "usage", "die"));
}

scenario!(a_function_returns_through_its_handler, on[GCC, CLANG]);
fn a_function_returns_through_its_handler(dir: &Scratch, tools: Toolchain) {
    let source = r#"extern "C" void raise_it() { throw 1; }
        extern "C" int catch_it() { try { raise_it(); } catch (int) { return 0; } __builtin_trap(); }"#;
    let caller = r#"extern "C" int catch_it(), raise_it();
        int main(int n, char **) { if (n == 5) return raise_it() + 1; return catch_it() * 3; }"#;
    tools.compile(dir, "main.cc", caller, "");
    let splits: &[&str] = if tools == CLANG { &["", "-fbasic-block-sections=all"] } else { &[""] };
    for split in splits {
        tools.compile(dir, "thrower.cc", source, &format!("-fno-inline {split}"));
        let map = tools.link(dir, "--emit=calls,blocks", "thrower.o main.o -lstdc++");
        assert_eq!(
            ["raise_it", "catch_it"].map(|callee| ends_the_path(&map, "main", callee)),
            [true, false],
            "{split}"
        );
    }
}
