//! Every name of a function, against nm; and every direct call leads to a function that has its callee's name.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::fixtures::{GOLD, MOLD, compile_branchy, decoded_toolchains};
use crate::support::{CLANG, Cpu, EVERY_LINKER, GCC, Linker, Scratch, Toolchain, objdump, scenario};

const ALIASED: &str = r#"#include "ldmark.h"
volatile int v;
void real(void) { LDMARK("inside"); v++; }
void other(void) __attribute__((weak, alias("real")));
"#;
const CALLER: &str = "void real(void), other(void); int main(void) { real(); other(); other(); return 0; }";

fn rows(dir: &Scratch, command: &str) -> Vec<Value> {
    serde_json::from_str(&dir.run(format!("ldmark {command} --json")).stdout).unwrap()
}

fn address(value: &Value) -> u64 {
    u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap()
}

fn names_by_address(dir: &Scratch, file: &str) -> BTreeMap<u64, BTreeSet<String>> {
    let mut names: BTreeMap<u64, BTreeSet<String>> = BTreeMap::new();
    for function in rows(dir, &format!("functions {file}")) {
        let all = function["aliases"].as_array().into_iter().flatten().chain([&function["name"]]);
        names.entry(address(&function["address"])).or_default().extend(all.map(|name| name.as_str().unwrap().into()));
    }
    names
}

fn names(list: &str) -> BTreeSet<String> {
    list.split(' ').map(String::from).collect()
}

scenario!(every_command_takes_every_name, on[GCC, Cpu::Thumb.clang(Linker::Lld)]);
fn every_command_takes_every_name(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "aliased.c", ALIASED, "");
    tools.compile(dir, "caller.c", CALLER, "");
    for format in ["json", "binary"] {
        let options = format!("--emit=calls,blocks,fixups --select=return:other --format={format}");
        let map = tools.link(dir, &options, "aliased.o caller.o");
        assert_eq!(map.only("return").function, "real");
        dir.run("cp app unmapped");
        let start = objdump::symbols(dir, tools.cpu, "app")["real"].start & !1;
        for file in ["app", "unmapped", "aliased.o"] {
            let [function] = &rows(dir, &format!("functions {file} -f other"))[..] else { panic!("{file}") };
            assert_eq!((&function["name"], &function["aliases"]), (&"real".into(), &vec!["other"].into()), "{file}");
            for command in ["disasm", "blocks", "fixups"] {
                let [by_alias, by_name] =
                    ["other", "real"].map(|name| dir.run(format!("ldmark {command} {file} -f {name}")).stdout);
                assert_eq!(by_alias, by_name);
            }
        }
        for (file, name) in [("app", "real"), ("app", "other"), ("unmapped", "other")] {
            assert_eq!(rows(dir, &format!("calls {file} --callee {name}")).len(), 3, "{file} {name}");
            assert!(dir.run(format!("ldmark lookup {file} {name}")).stdout.contains(&format!("{start:#x}")));
            assert!(dir.run(format!("ldmark lookup {file} {name}+0x2")).stdout.contains("real+0x2"));
        }
        assert_eq!(rows(dir, "fixups app -f main --symbol real").len(), 3);
        assert_eq!(rows(dir, "returns app -f other")[0]["return_addresses"].as_array().unwrap().len(), 3);
        assert!(dir.run("ldmark export app --to csv -f other").stdout.contains("inside"));
        assert!(dir.run("echo other+0x2 | ldmark profile app").stdout.contains("real"));
    }
}

scenario!(a_name_that_was_overridden_is_no_alias, on EVERY_LINKER);
fn a_name_that_was_overridden_is_no_alias(dir: &Scratch, tools: Toolchain) {
    let defaults = r#"static void unexpected(void) { for (;;); }
        void on_timer(void) __attribute__((weak, alias("unexpected")));
        void on_uart(void) __attribute__((weak, alias("unexpected")));
        void (*const vectors[])(void) = {on_timer, on_uart};"#;
    tools.compile(dir, "defaults.c", defaults, "");
    for (overridden, kept) in [("on_timer", "on_uart"), ("on_uart", "on_timer")] {
        tools.compile(dir, "main.c", &format!("int v; void {overridden}(void) {{ v++; }} int main(void) {{}}"), "");
        tools.link(dir, "--emit=calls", "defaults.o main.o");
        let symbols = objdump::symbols(dir, tools.cpu, "app");
        let found = names_by_address(dir, "app");
        assert_eq!(found[&symbols[overridden].start], names(overridden));
        assert!(found[&symbols[kept].start].contains(kept) && !found[&symbols[kept].start].contains(overridden));
    }
}

scenario!(a_name_that_the_linker_gives_is_an_alias, on[GCC, CLANG]);
fn a_name_that_the_linker_gives_is_an_alias(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "real.c", "int v; void real(void) { v++; }", "");
    tools.compile(dir, "caller.c", CALLER, "");
    tools.link(dir, "--emit=calls", "real.o caller.o -Wl,--defsym=other=real");
    let start = objdump::symbols(dir, tools.cpu, "app")["real"].start;
    assert_eq!(names_by_address(dir, "app")[&start], names("real other"));
}

scenario!(a_static_function_of_the_same_name_is_another, on[GCC]);
fn a_static_function_of_the_same_name_is_another(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "aliased.c", ALIASED, "");
    tools.compile(dir, "caller.c", CALLER, "");
    tools.compile(dir, "stranger.c", "static void real(void) {} void stranger(void) { real(); }", "-O0");
    tools.link(dir, "--emit=calls", "aliased.o caller.o stranger.o");
    assert_eq!((rows(dir, "calls app --callee other").len(), rows(dir, "calls app --callee real").len()), (3, 4));
}

scenario!(the_c_library_has_all_its_names, on decoded_toolchains());
fn the_c_library_has_all_its_names(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    tools.link(dir, "--emit=calls", "-static main.o pick.o");
    dir.run("cp app unmapped");
    let listing = dir.run(format!("{} -sW app", tools.cpu.tool("readelf"))).stdout;
    for file in ["app", "unmapped"] {
        let found = names_by_address(dir, file);
        let mut count = 0;
        for line in listing.lines() {
            let [_, value, _, "FUNC" | "IFUNC", _, _, .., section, name] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let mode_bit = u64::from(matches!(tools.cpu, Cpu::Arm | Cpu::Thumb));
            let start = u64::from_str_radix(value, 16).unwrap() & !mode_bit;
            // The linker's thunks are in no input.
            if section != "UND"
                && let Some(names) = found.get(&start)
            {
                assert!(names.contains(name), "{file}: {name} is not among {names:?}");
                count += usize::from(names.len() > 1);
            }
        }
        assert!(count > 300, "{file}: {count}");
        assert_calls_lead_to_functions(dir, file);
    }
}

/// The calls that lead to no function's start are those of absent weak functions, and those through the PLT.
fn assert_calls_lead_to_functions(dir: &Scratch, file: &str) {
    let functions = rows(dir, &format!("functions {file}"));
    let all_names: BTreeSet<String> = names_by_address(dir, file).into_values().flatten().collect();
    let starts: BTreeSet<u64> = functions.iter().map(|function| address(&function["address"])).collect();
    for call in rows(dir, &format!("calls {file} --kind direct")) {
        let callee = call["callee"].as_str().unwrap_or_default();
        // lld aims a call of an absent function at the next instruction, which may start another.
        let is_to_a_function = starts.contains(&address(&call["target"])) && call["target"] != call["return_address"];
        assert!(all_names.contains(callee) || !is_to_a_function, "{file}: {call}");
    }
}

scenario!(a_call_through_a_veneer_names_its_function, on[
    Cpu::Aarch64.gcc(Linker::Bfd),
    Cpu::Aarch64.gcc(Linker::Gold),
    Cpu::Aarch64.clang(Linker::Lld),
    Cpu::Thumb.gcc(Linker::Bfd),
    Cpu::Thumb.clang(Linker::Lld),
]);
fn a_call_through_a_veneer_names_its_function(dir: &Scratch, tools: Toolchain) {
    let source = r#"volatile int v;
        __attribute__((section(".far"), noinline)) void far_global(void) { v++; }
        __attribute__((section(".far"), noinline)) static void far_static(void) { v--; }
        void start(void) { far_global(); far_static(); far_global(); }"#;
    tools.compile(dir, "far.c", source, "-fno-pic");
    dir.write("far.ld", "SECTIONS { .text 0x10000 : { *(.text*) } .bss : { *(.bss*) } .far 0x20000000 : { *(.far) } }");
    tools.link(dir, "--emit=calls", "-nostdlib -static -Wl,-e,start,-T,far.ld far.o");
    dir.run("cp app unmapped");
    for file in ["app", "unmapped"] {
        let calls = rows(dir, &format!("calls {file} -f start"));
        assert!(calls.iter().all(|call| address(&call["target"]) < 0x1000_0000), "no veneer was made: {calls:?}");
        let callees: Vec<&Value> = calls.iter().map(|call| &call["callee"]).collect();
        assert_eq!(callees, ["far_global", "far_static", "far_global"], "{file}");
    }
}

scenario!(folded_functions_keep_their_own_aliases, on[CLANG, GOLD, MOLD]);
fn folded_functions_keep_their_own_aliases(dir: &Scratch, tools: Toolchain) {
    let source = r#"int one(int x) { return x * 7; } int uno(int) __attribute__((alias("one")));
        int two(int x) { return x * 7; } int dos(int) __attribute__((alias("two")));"#;
    tools.compile(dir, "twins.c", source, "-O1 -ffunction-sections");
    tools.compile(dir, "main.c", "int uno(int), dos(int); int main(int n, char **v) { return uno(n) - dos(n); }", "");
    tools.link(dir, "--emit=calls", "-Wl,--icf=all twins.o main.o");
    let [first, second] = ["uno", "dos"].map(|name| rows(dir, &format!("functions app -f {name}")));
    assert_eq!((first.len(), second.len(), &first[0]["address"]), (1, 1, &second[0]["address"]));
    assert_eq!([&first[0]["name"], &second[0]["name"]], ["one", "two"]);
}

scenario!(many_queries_get_the_answers_of_a_few, on[GCC]);
fn many_queries_get_the_answers_of_a_few(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "shape.cc", "struct Shape { Shape(); int v; }; Shape::Shape() : v(3) {} int main() {}", "");
    tools.link(dir, "--emit=calls", "shape.o");
    dir.write("few", "Shape::Shape\nShape::Shape()\n_ZN5ShapeC1Ev\n_ZN5ShapeC2Ev+0x1\nmain+0x1\n");
    dir.write("many", dir.read_text("few").repeat(100));
    let few = dir.run("ldmark lookup app <few").stdout;
    assert_eq!(dir.run("ldmark lookup app <many").stdout, few.repeat(100));
}
