//! Marks that leave the code alone. The oracles are an unmarked build, and objdump.

use std::collections::BTreeSet;

use crate::llvm::{LLVM_19, LLVM_22, instruction_at};
use crate::support::map::Mark;
use crate::support::objdump::{Instruction, disassemble, symbols};
use crate::support::{CLANG, Cpu, Linker, Map, Scratch, Toolchain, Trial};

const AARCH64: Toolchain = Cpu::Aarch64.clang(Linker::Lld);
const RISCV: Toolchain = Cpu::Riscv64.clang(Linker::Lld);
const EVERY_OBSERVER: &str = "observe-loads,observe-stores,observe-atomics,observe-calls";
const PROGRAM: &str = include_str!("observed.c");

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        LLVM_22.trial("observe::names_and_values_are_those_of_marks", CLANG, names_and_values_are_those_of_marks),
        LLVM_22.trial("observe::virtual_calls", CLANG, virtual_calls),
        LLVM_22.trial("observe::lto_without_the_plugin", CLANG, lto_without_the_plugin),
        LLVM_22.trial("observe::flags_that_get_in_the_way", CLANG, flags_that_get_in_the_way),
        LLVM_22.trial("observe::outlined_atomics", AARCH64, outlined_atomics),
        LLVM_19.trial("observe::an_llvm_with_no_hook", CLANG, an_llvm_with_no_hook),
    ];
    for cpu in [Cpu::Thumb, Cpu::Arm] {
        trials.push(LLVM_22.trial("observe::atomics_among_fences", cpu.clang(Linker::Lld), atomics_among_fences));
    }
    for tools in [CLANG, AARCH64, RISCV] {
        for flags in ["-O0", "-O2", "-Os", "-O2 -flto=thin", "-O2 -flto=full"] {
            let name = format!("observe::everything{}", flags.replace(' ', ""));
            trials.push(LLVM_22.trial(&name, tools, move |dir, tools| everything(dir, tools, flags)));
        }
    }
    trials
}

/// Builds `source` with and without the observers, checks that the programs are the same, and returns the map.
fn build_both_ways(dir: &Scratch, tools: Toolchain, source: &str, flags: &str) -> Map {
    let link = format!("{flags} -Wl,--build-id=none -rdynamic main.o");
    dir.run(format!("{} {flags} -c {source}", LLVM_22.plain_compiler(tools)));
    dir.run(format!("{} && mv app plain", tools.link_command(&link)));

    let compiled = dir.run(format!("{} {flags} -c {source}", LLVM_22.compiler(dir, tools, EVERY_OBSERVER)));
    assert_eq!(compiled.stderr, "");
    let link = tools.link_command(&format!("{link} -Wl,--load-pass-plugin='{}'", LLVM_22.plugin(dir).display()));
    let linked = dir.run(format!("LDMARK_PASS={EVERY_OBSERVER} ldmark run -- {link}"));
    assert!(!linked.warns(), "{linked}");

    // A profiler would show any symbol that the marks left behind.
    assert_eq!(symbols(dir, tools.cpu, "app"), symbols(dir, tools.cpu, "plain"));
    let strip = tools.cpu.tool("strip");
    dir.run(format!("{strip} plain && {strip} app -o stripped && cmp plain stripped"));
    dir.map("app")
}

fn everything(dir: &Scratch, tools: Toolchain, flags: &str) {
    dir.write("main.c", PROGRAM);
    let inline_atomics = if tools.cpu == Cpu::Aarch64 { "-mno-outline-atomics" } else { "" };
    let without_lines = build_both_ways(dir, tools, "main.c", &format!("{flags} {inline_atomics}"));
    let map = build_both_ways(dir, tools, "main.c", &format!("{flags} {inline_atomics} -g"));
    tools.execute(dir, "app");
    assert_eq!(fates(&map), fates(&without_lines));

    let code = disassemble(dir, tools.cpu, "app");
    for mark in &map.marks {
        assert_eq!(mark.status, "live", "{mark:?}");
        let found = instruction_at(&code, mark.address);
        let is_right = match mark.name.as_str() {
            "call" => found.operands.ends_with(&format!("<{}>", mark.note)),
            "atomic" => is_atomic(found, tools.cpu),
            _ => accesses_memory(found, tools.cpu) && is_on_its_line(mark, found),
        };
        assert!(is_right, "{mark:?} is on {found:?}");
    }
    assert_eq!(values(&map, "atomic").len(), 3);
    if flags != "-O0" {
        assert_eq!(count_marks_and_addresses(&map, "load", "atomics"), (2, 2));
    }
    if flags == "-O2" {
        assert_the_hard_cases_occurred(&map, tools.cpu);
    }
}

fn fates(map: &Map) -> BTreeSet<(&str, Option<u64>, Option<u64>)> {
    map.marks.iter().map(|mark| (mark.name.as_str(), mark.value, mark.address)).collect()
}

fn values(map: &Map, name: &str) -> BTreeSet<Option<u64>> {
    map.marks_named(name).iter().map(|mark| mark.value).collect()
}

fn accesses_memory(found: &Instruction, cpu: Cpu) -> bool {
    match cpu {
        Cpu::X86_64 => found.operands.contains('(') && found.mnemonic != "lea" && !found.mnemonic.contains("nop"),
        _ => found.is_load(cpu) || found.is_store(cpu),
    }
}

fn is_atomic(found: &Instruction, cpu: Cpu) -> bool {
    let starts: &[&str] = match cpu {
        // A compare-and-swap loop begins with a plain load.
        Cpu::X86_64 => return found.mnemonic == "lock" || found.is_load(cpu),
        Cpu::Aarch64 => &["ldaxr", "stlxr"],
        _ => &["amo", "lr.", "sc."],
    };
    starts.iter().any(|start| found.mnemonic.starts_with(start))
}

/// Whether an access to a cell is at the offset that its line implies; see observed.c. True of any other access.
fn is_on_its_line(mark: &Mark, found: &Instruction) -> bool {
    let is_of_a_variable = ["sp", "%rbp", "x29", "(s0)"].iter().any(|register| found.operands.contains(register));
    if !mark.function.starts_with("cell_") || is_of_a_variable {
        return true;
    }
    let line: u64 = mark.source.rsplit(':').next().unwrap().parse().unwrap();
    let first_cell = displacement(found) / 8;
    let is_pair = matches!(found.mnemonic.as_str(), "ldp" | "stp");
    line == first_cell || is_pair && line == first_cell + 1
}

/// The number in `0x58(%rdi)`, `88(a0)` or `[x0, #88]`.
fn displacement(found: &Instruction) -> u64 {
    let text = match found.operands.split_once('(') {
        Some((before, _)) => before.rsplit(',').next().unwrap(),
        None => found.operands.rsplit('#').next().unwrap().trim_end_matches(']'),
    };
    let number = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.unwrap_or_else(|_| panic!("{found:?} has no displacement"))
}

/// Otherwise the test would pass on a compiler that no longer merged or split anything.
fn assert_the_hard_cases_occurred(map: &Map, cpu: Cpu) {
    // RISC-V joins two stores only if it knows them to be aligned.
    if cpu != Cpu::Riscv64 {
        assert_eq!(count_marks_and_addresses(map, "store", "cell_joined"), (2, 1));
    }
    if cpu == Cpu::Aarch64 {
        assert_eq!(count_marks_and_addresses(map, "load", "cell_paired"), (2, 1));
    } else {
        assert_eq!(count_marks_and_addresses(map, "load", "split"), (1, 2));
    }
    let (calls, call_instructions) = count_marks_and_addresses(map, "call", "calls_merged");
    assert!(calls > call_instructions, "no calls were merged");
}

fn count_marks_and_addresses(map: &Map, name: &str, function: &str) -> (usize, usize) {
    let mut values = BTreeSet::new();
    let mut addresses = BTreeSet::new();
    for mark in map.live(name) {
        if mark.function == function {
            values.insert(mark.value);
            addresses.insert(mark.address);
        }
    }
    (values.len(), addresses.len())
}

fn names_and_values_are_those_of_marks(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", include_str!("accesses.c"));
    let mut descriptions = Vec::new();
    for passes in ["loads,stores", "observe-loads,observe-stores"] {
        dir.run(format!("{} -O2 -g -c main.c", LLVM_22.compiler(dir, tools, passes)));
        let marks = tools.link(dir, "", "main.o").marks.into_iter();
        descriptions.push(BTreeSet::from_iter(marks.map(|mark| (mark.name, mark.value, mark.note, mark.source))));
    }
    assert!(descriptions[0].len() > 10);
    assert_eq!(descriptions[0], descriptions[1]);
}

fn virtual_calls(dir: &Scratch, tools: Toolchain) {
    dir.write("main.cc", include_str!("dispatch.cc"));
    let map = build_both_ways(dir, tools, "main.cc", "-O2 -Wl,-lstdc++ -Wno-unused-command-line-argument");
    let code = disassemble(dir, tools.cpu, "app");
    let mut found = Vec::new();
    for mark in map.live("call") {
        let call = instruction_at(&code, mark.address);
        if mark.note.starts_with('(') && mark.function != "one_of_two" {
            assert!(call.operands.starts_with('*'), "{mark:?} is on {call:?}");
            found.push((call.symbol.as_str(), mark.note.as_str()));
        }
    }
    found.sort();
    let expected = [
        ("none_by_table", "(indirect)"),
        ("one_plain", "(virtual)"),
        ("one_tail", "(virtual)"),
        ("one_that_may_throw", "(virtual)"),
        ("one_with_large_arguments", "(virtual)"),
        ("two_inlined", "(virtual)"),
        ("two_inlined", "(virtual)"),
    ];
    assert_eq!(found, expected);
}

fn lto_without_the_plugin(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", PROGRAM);
    for lto in ["-flto=thin", "-flto=full"] {
        dir.run(format!("{} -O2 {lto} -c main.c", LLVM_22.compiler(dir, tools, "observe-loads")));
        let linked = dir.run(format!("ldmark run -- {}", tools.link_command(&format!("{lto} main.o"))));
        assert!(linked.warns() && linked.stderr.contains("--load-pass-plugin"), "{linked}");
        assert_eq!(dir.map("app").marks_named("load")[0].status, "unresolved");
    }
}

fn flags_that_get_in_the_way(dir: &Scratch, tools: Toolchain) {
    dir.write("main.cc", include_str!("dispatch.cc"));
    let compile = format!("{} -O2 -c main.cc", LLVM_22.compiler(dir, tools, "observe-loads"));
    dir.attempt(format!("{compile} -mbranches-within-32B-boundaries")).assert_refused(&["cannot observe", "aligns"]);
    let outcome = dir.run(format!("{compile} -Xclang -fwhole-program-vtables"));
    assert!(outcome.stderr.contains("-fwhole-program-vtables changes the code"), "{outcome}");

    // clang then generates the code in a second process, which does not load the plugin.
    dir.run(format!("{compile} -fembed-bitcode"));
    let linked = dir.run(format!("ldmark run -- {}", tools.link_command("main.o -lstdc++")));
    assert!(linked.warns() && linked.stderr.contains("-fembed-bitcode"), "{linked}");
}

/// On ARM an atomic operation comes with barriers, with `clrex`, and with loads from a literal pool.
fn atomics_among_fences(dir: &Scratch, tools: Toolchain) {
    let source = "long cell; __thread long own;
        long update(long old) {
            __atomic_compare_exchange_n(&cell, &old, 5, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
            return __atomic_fetch_add(&own, old, __ATOMIC_SEQ_CST);
        }
        long get(void) { return __atomic_load_n(&cell, __ATOMIC_SEQ_CST); }";
    dir.write("main.c", source);
    for level in ["-O0", "-O2"] {
        let map = build_both_ways(dir, tools, "main.c", &format!("{level} -shared -Wno-unused-command-line-argument"));
        let code = disassemble(dir, tools.cpu, "app");
        let exclusive = code.iter().filter(|found| matches!(found.mnemonic.as_str(), "ldrex" | "strex"));
        let mut others = map.addresses("atomic");
        for found in exclusive {
            others.remove(others.iter().position(|marked| *marked == found.address).expect("it is not marked"));
        }
        // Unoptimised, the addition reads the variable once before its loop.
        assert_eq!(others.len(), usize::from(level == "-O0"), "{others:x?}");
        for address in others {
            let found = instruction_at(&code, Some(address));
            assert!(found.mnemonic == "ldr" && !found.operands.contains(['#', 'p']), "{found:?}");
        }
        assert_eq!(values(&map, "atomic").len(), 2);
        for mark in map.live("load") {
            let found = instruction_at(&code, mark.address);
            assert!(found.is_load(tools.cpu) && !found.operands.contains("pc"), "{mark:?} is on {found:?}");
        }
        if level == "-O2" {
            assert_eq!(count_marks_and_addresses(&map, "load", "get"), (1, 1));
        }
    }
}

fn outlined_atomics(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", PROGRAM);
    let compiler = LLVM_22.compiler(dir, tools, "observe-atomics");
    let compiled = dir.run(format!("{compiler} -O2 -moutline-atomics -c main.c"));
    assert_eq!(compiled.stderr.matches("becomes a library call").count(), 1, "{compiled}");

    let map = tools.link(dir, "", "main.o");
    assert_eq!(map.marks.len(), 3);
    for mark in &map.marks {
        assert!(
            mark.status == "unresolved" && mark.reason.contains("library") && mark.function == "atomics",
            "{mark:?}"
        );
    }
    dir.attempt(format!("ldmark run --strict -- {}", tools.link_command("main.o"))).assert_refused(&["library"]);
}

fn an_llvm_with_no_hook(dir: &Scratch, tools: Toolchain) {
    dir.write("main.c", PROGRAM);
    let outcome = dir.attempt(format!("{} -c main.c", LLVM_19.compiler(dir, tools, "observe-loads")));
    outcome.assert_refused(&["nothing can be observed", "LLVM 22"]);
}
