//! Arguments that come from `@file`.

use crate::fixtures::{GOLD, assert_main_is_marked, compile_main, wrapper};
use crate::support::{CLANG, EVERY_LINKER, GCC, Scratch, Toolchain, scenario};

#[track_caller]
fn assert_links_as_without_us(dir: &Scratch, tools: Toolchain, output: &str) {
    dir.run(format!("{} @link.rsp && mv '{output}' plain", tools.ld()));
    // An option of our own means that the wrapper cannot hand the file on as it is.
    dir.write("link.rsp", dir.read_text("link.rsp") + " --ldmark-strict\n");
    dir.run(format!("{} @link.rsp", wrapper(tools)));
    assert!(dir.read(output) == dir.read("plain"));
    assert_main_is_marked(dir, tools, output);
}

scenario!(quotes_and_escapes, on EVERY_LINKER);
fn quotes_and_escapes(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.run("mv main.o \"it's here.o\"");
    dir.write("link.rsp", "-e\tmain\r\n  \"it's here.o\" -s\n-o 'my \"app\"'");
    assert_links_as_without_us(dir, tools, "my \"app\"");
}

// mold 1.10 does not look for `@file` in a response file.
scenario!(nesting, on [GCC, GOLD, CLANG]);
fn nesting(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.run("mv main.o 'one two.o'");
    dir.write("link.rsp", "-e main @sub/middle.rsp");
    dir.write("sub/middle.rsp", "@inner.rsp -o app");
    dir.write("inner.rsp", "one\\ two.o");
    assert_links_as_without_us(dir, tools, "app");
}

scenario!(longer_than_a_command_line, on[CLANG]);
fn longer_than_a_command_line(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    // Linux takes at most 6 MiB of arguments.
    let padding = format!("-L{}\n", "x".repeat(200)).repeat(35_000);
    dir.write("link.rsp", padding + "-s -e main main.o -o app");
    assert_links_as_without_us(dir, tools, "app");
}

scenario!(from_the_driver, on [GCC, CLANG]);
fn from_the_driver(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("driver.rsp", "main.o -Wl,--gc-sections");
    tools.link(dir, "", "@driver.rsp");
    assert_main_is_marked(dir, tools, "app");
}

scenario!(a_cycle_is_refused, on[GCC]);
fn a_cycle_is_refused(dir: &Scratch, tools: Toolchain) {
    dir.write("loop.rsp", "@loop.rsp @loop.rsp");
    dir.attempt(format!("{} @loop.rsp", wrapper(tools))).assert_refused(&["loop.rsp"]);
}
