//! Counting samples, which are put on instructions that binutils found.

use serde_json::{Value, json};

use crate::support::objdump::symbols;
use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, beacon, repository, scenario};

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

/// The rows of `ldmark profile`, each as `NAME SAMPLES` with the name as perf spells it.
fn as_perf_reports(dir: &Scratch, command: &str) -> (Vec<String>, Vec<Value>) {
    let rows: Vec<Value> = serde_json::from_str(&dir.run(format!("{command} --json")).stdout).unwrap();
    let mut lines = Vec::new();
    for row in rows.iter().filter(|row| row["name"].is_string() && row["samples"] != 0) {
        lines.push(format!("{} {}", row["samples"], dir.run(format!("c++filt -p {}", row["name"])).stdout.trim()));
    }
    lines.sort();
    (lines, rows)
}

scenario!(recordings_are_counted_as_perf_counts_them, on [GCC], needs "c++filt");
fn recordings_are_counted_as_perf_counts_them(dir: &Scratch, _: Toolchain) {
    dir.run(format!("cp '{}'/fixtures/perf/* .", repository().display()));
    for recording in ["samples", "chains"] {
        let report = dir.read_text(format!("{recording}.report"));
        let lines = report.lines().map(|line| line.trim().split_once(' ').unwrap());
        let mut expected: Vec<String> = lines.map(|(count, name)| format!("{count} {}", name.trim())).collect();
        expected.sort();
        // The second drops the modules, as `-F ip,sym,symoff` does.
        for filter in ["cat", "sed 's| (/.*||'"] {
            let (counted, rows) =
                as_perf_reports(dir, &format!("{filter} {recording}.txt | ldmark profile shop libstock.so"));
            assert_eq!(counted, expected, "{filter} {recording}");
            let row = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap();
            assert_eq!(row("stock")["file"], "libstock.so");
            if recording == "chains" {
                assert_eq!(row("main")["inclusive"], dir.read_text("chains.txt").matches(" main+").count());
                assert_eq!(row("_Z7descendi")["inclusive"], row("_ZN12_GLOBAL__N_16hiddenEv")["samples"]);
            }
        }
        expected.retain(|line| !line.ends_with(" stock"));
        assert_eq!(as_perf_reports(dir, &format!("ldmark profile shop <{recording}.txt")).0, expected);
    }
}

scenario!(every_name_of_a_cxx_library_is_known, on [GCC], needs "c++ c++filt");
fn every_name_of_a_cxx_library_is_known(dir: &Scratch, _: Toolchain) {
    dir.write("main.c", "int main(void) { return 0; }");
    dir.run("gcc -pie main.c -Wl,--whole-archive -l:libstdc++.a -Wl,--no-whole-archive -lm -o app");
    dir.run("nm -S app | grep ' [TtW] _Z' >symbols && cut -c37- symbols | c++filt -p -i >names");
    let mut samples = String::new();
    for (symbol, name) in dir.read_text("symbols").lines().zip(dir.read_text("names").lines()) {
        let address = u64::from_str_radix(&symbol[..16], 16).unwrap();
        samples += &format!("\t{address:16x} {name}+0x0\n\n");
    }
    dir.write("samples", &samples);
    let printed = dir.run("ldmark profile app <samples").stdout;
    assert!(samples.len() > 100_000 && !printed.contains("(elsewhere)"), "{}", printed.lines().last().unwrap());
}

const LOADS: &str = r#"#include "ldmark.h"
long cell;
int main(int n, char **v) {
    long sum = 0;
    for (int i = 0; i < 99 + n; i++) sum += LDMARK_LOAD("often", &cell);
    if (n > 5) sum += LDMARK_LOAD("never", &cell);
    return sum + LDMARK_LOAD("once", &cell);
}"#;

scenario!(a_trace_by_mark, on [Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Aarch64.clang(Linker::Lld), Cpu::Thumb.gcc(Linker::Bfd)]);
fn a_trace_by_mark(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", LOADS, "-O1");
    let root = format!("/usr/{}", tools.cpu.triple());
    let qemu = format!("{} -L {root} -E LD_LIBRARY_PATH={root}/lib", tools.cpu.qemu());
    let has_new_option = dir.attempt(format!("{qemu} -h")).stdout.contains("-one-insn-per-tb");
    let one_at_a_time = if has_new_option { "-one-insn-per-tb" } else { "-singlestep" };
    for kind in ["-static", "-pie"] {
        tools.link_wrapped(dir, "", &format!("main.o {kind}"));
        dir.run(format!("{qemu} {one_at_a_time} -d exec,nochain,page -D trace ./app"));
        let printed = dir.run("ldmark profile app --by mark --json <trace").stdout;
        let rows: Vec<Value> = serde_json::from_str(&printed).unwrap();
        let count = |name: &str| {
            rows.iter().filter(|row| row["name"] == name).map(|row| row["samples"].as_u64()).sum::<Option<u64>>()
        };
        assert_eq!([count("often"), count("once"), count("never")], [Some(100), Some(1), Some(0)], "{printed}");
    }
    tools.link_wrapped(dir, "", &tools.compile(dir, "main.c", &LOADS.replace("long sum = 0", "long sum = **v"), "-O0"));
    let other = dir.attempt("ldmark profile app --by mark <trace");
    assert!(other.status.code() == Some(1) && other.stderr.contains("another program"), "{other}");
    dir.attempt(format!("{qemu} -d exec,nochain,page -D trace ./app"));
    dir.attempt("ldmark profile app --by mark <trace").assert_refused(&["each block", "-one-insn-per-tb"]);
}

scenario!(memory_does_not_grow_with_the_input, on[GCC]);
fn memory_does_not_grow_with_the_input(dir: &Scratch, tools: Toolchain) {
    tools.link_wrapped(dir, "", &tools.compile(dir, "main.c", PROGRAM, ""));
    let main = symbols(dir, tools.cpu, "app")["main"].start;
    // Every line differs, and together they are larger than the limit.
    let lines = format!("seq -f '{:>900} 7 %.0f.5: 1 cpu-clock: {main:16x} main+0x0' 150000", "app");
    let printed = dir.run(format!("{lines} | (ulimit -v 100000; ldmark profile app)")).stdout;
    assert!(printed.contains("150000  100.0%"), "{printed}");
}
