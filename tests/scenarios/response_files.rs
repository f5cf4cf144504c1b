//! Arguments that come from `@file`.

use crate::Suite;
use crate::fixtures::{assert_main_is_marked, compile_main, wrapper};
use crate::support::{CLANG, EVERY_LINKER, GCC, Scratch, Toolchain};

pub fn register(suite: &mut Suite) {
    let [bfd, gold, lld, _] = EVERY_LINKER;
    suite.add(quotes_and_escapes, EVERY_LINKER, "");
    // mold 1.10 does not look for `@file` in a response file.
    suite.add(nesting, [bfd, gold, lld], "");
    suite.add(longer_than_a_command_line, [CLANG], "");
    suite.add(from_the_driver, [GCC, CLANG], "");
    suite.add(a_cycle_is_refused, [GCC], "");
}

#[track_caller]
fn assert_links_as_without_us(dir: &Scratch, tools: Toolchain, output: &str) {
    dir.run(format!("{} @link.rsp && mv '{output}' plain", tools.ld()));
    // An option of our own means that the wrapper cannot hand the file on as it is.
    dir.write("link.rsp", dir.read_text("link.rsp") + " --ldmark-strict\n");
    dir.run(format!("{} @link.rsp", wrapper(tools)));
    assert!(dir.read(output) == dir.read("plain"));
    assert_main_is_marked(dir, tools, output);
}

fn quotes_and_escapes(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.run("mv main.o \"it's here.o\"");
    dir.write("link.rsp", "-e\tmain\r\n  \"it's here.o\" -s\n-o 'my \"app\"'");
    assert_links_as_without_us(dir, tools, "my \"app\"");
}

fn nesting(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.run("mv main.o 'one two.o'");
    dir.write("link.rsp", "-e main @sub/middle.rsp");
    dir.write("sub/middle.rsp", "@inner.rsp -o app");
    dir.write("inner.rsp", "one\\ two.o");
    assert_links_as_without_us(dir, tools, "app");
}

fn longer_than_a_command_line(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    // Linux takes at most 6 MiB of arguments.
    let padding = format!("-L{}\n", "x".repeat(200)).repeat(35_000);
    dir.write("link.rsp", padding + "-s -e main main.o -o app");
    assert_links_as_without_us(dir, tools, "app");
}

fn from_the_driver(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    dir.write("driver.rsp", "main.o -Wl,--gc-sections");
    tools.link(dir, "", "@driver.rsp");
    assert_main_is_marked(dir, tools, "app");
}

fn a_cycle_is_refused(dir: &Scratch, tools: Toolchain) {
    dir.write("loop.rsp", "@loop.rsp @loop.rsp");
    dir.attempt(format!("{} @loop.rsp", wrapper(tools))).assert_refused(&["loop.rsp"]);
}
