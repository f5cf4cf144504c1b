//! Counting samples, which are put on instructions that binutils found.

use serde_json::{Value, json};

use crate::support::objdump::symbols;
use crate::support::{CLANG, GCC, Scratch, Toolchain, beacon, scenario};

const PROGRAM: &str = r#"#include "beacon.h"
volatile int sink;
NOINLINE void work(void) {
    LDMARK_BEGIN("outer"); BEACON(1);
    LDMARK_BEGIN("inner"); BEACON(2); LDMARK_END("inner"); LDMARK_END("outer");
    if (__builtin_expect(sink, 1)) BEACON(3);
}
int main(void) { BEACON(4); work(); return 0; }
"#;

/// Links, and writes 1, 2, 3 and 4 samples of the beacons with those numbers, and 10 of other code.
fn sample(dir: &Scratch, tools: Toolchain, options: &str, spell: impl Fn(u64) -> String) {
    tools.link_wrapped(dir, options, &tools.compile(dir, "main.c", PROGRAM, ""));
    let mut text = String::from("\u{feff}# a heading\n\n");
    for number in 1..=4 {
        text += &spell(beacon::find(&dir.read("app"), tools.cpu, number)[0].address).repeat(number as usize);
    }
    dir.write("samples", text + &"ffffffff81000123 work+0x1\n".repeat(10));
}

#[track_caller]
fn counts(dir: &Scratch, arguments: &str) -> Value {
    let rows: Vec<Value> =
        serde_json::from_str(&dir.run(format!("ldmark profile {arguments} --json <samples")).stdout).unwrap();
    assert!(rows.iter().all(|row| row["share"] == row["samples"].as_f64().unwrap() / 20.0), "{rows:?}");
    rows.iter().map(|row| json!([row["name"], row["samples"]])).collect()
}

scenario!(by_function_block_and_range, on [GCC, CLANG]);
fn by_function_block_and_range(dir: &Scratch, tools: Toolchain) {
    sample(dir, tools, "", |address| format!("{address:16x}\r\n"));
    let by_function = json!([["work", 6], ["main", 4], [null, 10]]);
    assert_eq!(counts(dir, "app"), by_function);
    assert_eq!(counts(dir, "app --by range"), json!([["outer", 3], ["inner", 2], [null, 17]]));
    let third = beacon::find(&dir.read("app"), tools.cpu, 3)[0].address - symbols(dir, tools.cpu, "app")["work"].start;
    assert_eq!(
        counts(dir, "app --by block"),
        json!([["main", 4], ["work", 3], [format!("work+{third:#x}"), 3], [null, 10]])
    );

    let text = dir.run("ldmark profile app <samples").stdout;
    assert!(text.lines().nth(1).unwrap().starts_with("      6   30.0%  #########  "), "{text}");
    dir.remove("app.ldmark.json");
    assert_eq!(counts(dir, "app"), by_function);
}

scenario!(samples_of_a_loaded_program, on[GCC]);
fn samples_of_a_loaded_program(dir: &Scratch, tools: Toolchain) {
    const BASE: u64 = 0x5555_5555_4000;
    let expected = json!([["outer", 3], ["inner", 2], [null, 17]]);
    sample(dir, tools, "", |address| format!("{:#x}\n", BASE + address));
    assert_eq!(counts(dir, &format!("app --by range --base {BASE:x}")), expected);
    let outcome = dir.attempt("ldmark profile app <samples");
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("--base"), "{outcome}");

    // As perf prints them, which needs no base.
    let functions = symbols(dir, tools.cpu, "app");
    sample(dir, tools, "", |address| {
        let name = if functions["work"].contains(&address) { "work" } else { "main" };
        format!("{:16x} {name}+{:#x}\n", BASE + address, address - functions[name].start)
    });
    assert_eq!(counts(dir, "app --by range"), expected);
    dir.attempt("printf '1139\\nsamples: 3\\n' | ldmark profile app").assert_refused(&["stdin", "line 2"]);
    dir.attempt("printf '1139\\r1140\\r' | ldmark profile app").assert_refused(&["stdin", "carriage return"]);
}

scenario!(a_graph_is_coloured_by_its_samples, on [GCC], needs "dot");
fn a_graph_is_coloured_by_its_samples(dir: &Scratch, tools: Toolchain) {
    sample(dir, tools, "--emit=blocks", |address| format!("{address:x}\n"));
    let graph = dir.run("ldmark export app --to dot -f work -f main --samples samples | dot -Tjson");
    assert_eq!(graph.stderr, "");
    let graph: Value = serde_json::from_str(&graph.stdout).unwrap();
    let mut coloured = Vec::new();
    for node in graph["objects"].as_array().unwrap().iter().filter(|node| node["fillcolor"].is_string()) {
        let share = node["label"].as_str().unwrap().split("\\l").nth(2).unwrap();
        coloured.push(format!("{share} {}", node["fillcolor"].as_str().unwrap()));
    }
    coloured.sort();
    assert_eq!(coloured, ["3 samples, 15.0% /ylorrd9/6", "3 samples, 15.0% /ylorrd9/6", "4 samples, 20.0% /ylorrd9/7"]);
}
