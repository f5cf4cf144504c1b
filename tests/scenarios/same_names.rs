//! Thousands of sections or members with one name must not cost the square of their number.

use crate::fixtures::{assert_main_is_marked, compile_main, compile_twins, wrapper};
use crate::support::{CLANG, Scratch, Toolchain, same_names, scenario};

const COUNT: usize = 10_000;

/// Stripped twins make ldmark read the linker's map, where the names are all that there is.
fn link_in_little_memory(dir: &Scratch, tools: Toolchain, inputs: &str) {
    compile_main(dir, tools);
    compile_twins(dir, tools);
    let link = format!("{} --ldmark-strict --ldmark-verbose -s -e main main.o twins.o {inputs} -o app", wrapper(tools));
    let outcome = dir.run(format!("ulimit -v 4000000; {link}"));
    assert!(outcome.stderr.contains("linking again in private"), "the test is broken: {outcome}");
    assert_main_is_marked(dir, tools, "app");
}

scenario!(sections_with_one_name, on[CLANG]);
fn sections_with_one_name(dir: &Scratch, tools: Toolchain) {
    link_in_little_memory(dir, tools, &same_names::write_sections(dir, COUNT));
}

scenario!(members_with_one_name, on[CLANG]);
fn members_with_one_name(dir: &Scratch, tools: Toolchain) {
    link_in_little_memory(dir, tools, &same_names::write_members(dir, COUNT));
}
