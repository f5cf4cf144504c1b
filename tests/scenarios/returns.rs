//! `ldmark returns` and `ldmark_may_return`, against the returns that programs make. With `--nocapture`, it prints the figures that
//! docs/hardening.md quotes.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::fixtures::{compile_program, decoded_toolchains};
use crate::support::trace::{Trace, holding};
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, objdump, repository, scenario};

const EMIT: &str = "--emit=calls,blocks,fixups";

#[derive(Deserialize)]
struct Returns {
    function: String,
    address: String,
    return_addresses: BTreeSet<String>,
    #[serde(default)]
    address_taken: bool,
    virtual_return_addresses: Option<BTreeSet<String>>,
}

fn returns(dir: &Scratch) -> Vec<Returns> {
    serde_json::from_str(&dir.run("ldmark returns app --json").stdout).unwrap()
}

fn shared(dir: &Scratch) -> BTreeSet<String> {
    serde_json::from_str(&dir.run("ldmark returns app --shared --json").stdout).unwrap()
}

/// Links `app` so that `ask` can question it.
fn link_for_questions(dir: &Scratch, tools: Toolchain, options: &str, arguments: &str) -> Map {
    if !dir.exists("ask.o") {
        tools.compile(dir, "ask.c", include_str!("../runtime/ask.c"), "");
    }
    tools.link_wrapped(dir, &format!("--emit=returns --embed {options}"), &format!("ask.o {arguments}"));
    dir.map("app")
}

/// What `ldmark_may_return` says of each pair of addresses.
fn ask(dir: &Scratch, tools: Toolchain, pairs: &[(u64, u64)]) -> Vec<bool> {
    dir.write("pairs", pairs.iter().map(|(from, to)| format!("{from:x} {to:x}\n")).collect::<String>());
    let answers: Vec<bool> = tools.execute(dir, "app").chars().map(|digit| digit == '1').collect();
    dir.remove("pairs");
    assert_eq!(answers.len(), pairs.len());
    answers
}

/// Runs `app`, which is static, one instruction at a time, and then asks it about each return that it made.
#[track_caller]
fn assert_no_return_is_rejected(dir: &Scratch, tools: Toolchain) {
    let map = dir.map("app");
    let trace = Trace::of(dir, tools.cpu, &tools.cpu.qemu());
    let name_at = |address| holding(&map.functions, address).map(|function| function.name.as_str());
    let mut pairs: Vec<(u64, u64)> = trace.returns().map(|step| (step.from, step.to)).collect();
    // A retpoline's `ret` is a jump in disguise, and follows the store that makes it one.
    pairs.retain(|(from, _)| {
        let before = trace.code.range(..from).next_back();
        name_at(*from).is_some()
            && !before.is_some_and(|(_, one)| one.mnemonic == "mov" && one.operands.ends_with(",(%rsp)"))
    });
    let answers = ask(dir, tools, &pairs);
    let rejected = pairs.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed);
    let rejected: Vec<String> =
        rejected.map(|((from, to), _)| format!("{:?} to {to:#x} in {:?}", name_at(*from), name_at(*to))).collect();
    assert!(rejected.is_empty() && pairs.len() > 50, "of {} returns: {rejected:#?}", pairs.len());
}

scenario!(a_return_that_no_call_explains_is_allowed, on decoded_toolchains(), needs "qemu-x86_64");
fn a_return_that_no_call_explains_is_allowed(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "returning.c", "-fexceptions");
    link_for_questions(dir, tools, "", "returning.o -static -no-pie");
    assert_no_return_is_rejected(dir, tools);
}

scenario!(cxx_returns_are_allowed, on [GCC, CLANG, Cpu::Aarch64.gcc(Linker::Bfd)], needs "c++ qemu-x86_64");
fn cxx_returns_are_allowed(dir: &Scratch, tools: Toolchain) {
    let mut variants = vec![""];
    if tools == CLANG {
        variants.push("-fbasic-block-sections=all");
    }
    for flags in variants {
        compile_program(dir, tools, "shapes.cc", flags);
        link_for_questions(dir, tools, "", "shapes.o -lstdc++ -lm -static -no-pie");
        assert_no_return_is_rejected(dir, tools);
    }
}

scenario!(a_return_after_a_retpoline_is_allowed, on[GCC], needs "qemu-x86_64");
fn a_return_after_a_retpoline_is_allowed(dir: &Scratch, tools: Toolchain) {
    let source = "volatile int sink;
        static int called(int x) { return sink += x; }
        static int jumped(int x) { return sink -= x; }
        int (*volatile first)(int) = called, (*volatile second)(int) = jumped;
        static __attribute__((noipa)) int hop(int x) { return second(x); }
        int main(int n, char **v) { return first(n) + hop(n) - 1; }";
    for thunk in ["thunk-inline", "thunk"] {
        tools.compile(dir, "main.c", source, &format!("-fcf-protection=none -mindirect-branch={thunk}"));
        link_for_questions(dir, tools, "", "main.o -static -no-pie");
        assert_no_return_is_rejected(dir, tools);
    }
}

scenario!(a_method_in_a_relative_vtable_may_return, on [CLANG, Cpu::Aarch64.clang(Linker::Lld)], needs "qemu-x86_64");
fn a_method_in_a_relative_vtable_may_return(dir: &Scratch, tools: Toolchain) {
    // The methods are local, so that their relocations name only a section, and shorter than their place in the table.
    let source = "#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
        #define DEFINE(n) virtual int method##n() { return n; }
        #define CALL(n) + any->method##n()
        namespace { struct Base { EACH(DEFINE) }; struct Derived : Base { EACH(DEFINE) }; }
        static Base base; static Derived derived;
        int main(int n, char **) { Base *volatile any = n ? &derived : &base; return EACH(CALL) - 28; }";
    tools.compile(dir, "main.cc", source, "-Os -fno-rtti -fno-exceptions -fexperimental-relative-c++-abi-vtables");
    link_for_questions(dir, tools, "", "main.o -static -no-pie");
    assert_no_return_is_rejected(dir, tools);
}

/// Every function with every return address, as `ldmark returns` lists them and as the program answers.
#[track_caller]
fn assert_the_check_is_the_list(dir: &Scratch, tools: Toolchain) {
    let number = |text: &String| u64::from_str_radix(&text[2..], 16).unwrap();
    let all = returns(dir);
    let shared = shared(dir);
    let sites: BTreeSet<&String> = all.iter().flat_map(|one| &one.return_addresses).chain(&shared).collect();
    let inside_an_instruction = objdump::symbols(dir, tools.cpu, "app")["main"].start + 1;
    let mut pairs = Vec::new();
    let mut expected = Vec::new();
    for function in &all {
        let from = number(&function.address);
        for site in &sites {
            pairs.push((from, number(site)));
            expected
                .push(function.return_addresses.contains(*site) || function.address_taken && shared.contains(*site));
        }
        // The first is in another module.
        pairs.extend([(from, 0x7000_0000), (from, inside_an_instruction)]);
        expected.extend([function.address_taken, false]);
    }
    assert!(expected.contains(&true) && sites.len() > 20);
    let answers = ask(dir, tools, &pairs);
    assert_eq!((0..pairs.len()).find(|index| answers[*index] != expected[*index]).map(|index| pairs[index]), None);
}

scenario!(the_check_allows_exactly_the_listed_returns, on [GCC, Cpu::Aarch64.clang(Linker::Lld)]);
fn the_check_allows_exactly_the_listed_returns(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "machine.c", "");
    compile_program(dir, tools, "c_library.c", "");
    let listing = || dir.run("ldmark returns app --json | sed 's/\"function\":\"[^\"]*\"//'").stdout;
    for form in ["--table=plain", "--table=full --format=binary", "--table=compact"] {
        link_for_questions(dir, tools, &format!("{form} --emit=blocks,fixups"), "machine.o c_library.o -pie");
        assert_the_check_is_the_list(dir, tools);
        dir.run("ldmark shuffle app --seed 1 -o copy && rm app.ldmark* && mv copy app");
        assert_the_check_is_the_list(dir, tools);
    }
    link_for_questions(dir, tools, "--emit=calls,blocks,fixups", "machine.o c_library.o -pie");
    let from_sidecar = listing();
    dir.remove("app.ldmark.json");
    assert_eq!(listing(), from_sidecar);
}

scenario!(uncovered_code_is_refused, on[GCC]);
fn uncovered_code_is_refused(dir: &Scratch, tools: Toolchain) {
    let source = ".globl main\n.type main, @function\nmain: .byte 0x06, 0x07\nret\n.size main, . - main\n";
    tools.compile(dir, "main.s", source, "-Wa,--noexecstack");
    dir.attempt("ldmark run --emit=returns -- gcc main.o -o app").assert_refused(&["not covered", "return sets"]);
}

scenario!(every_return_that_runs_is_allowed, on decoded_toolchains(), needs "qemu-x86_64");
fn every_return_that_runs_is_allowed(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "machine.c", "");
    compile_program(dir, tools, "c_library.c", "-fno-builtin");
    let map = link_for_questions(dir, tools, "--emit=calls", "machine.o c_library.o -static -no-pie");
    assert_no_return_is_rejected(dir, tools);

    let all = returns(dir);
    let shared = shared(dir);
    let mut sizes: Vec<usize> =
        all.iter().filter(|one| !one.address_taken).map(|one| one.return_addresses.len()).collect();
    sizes.sort_unstable();
    let any = map.calls.iter().filter(|call| !call.tail).count();
    let mean = sizes.iter().sum::<usize>() as f64 / sizes.len() as f64;
    let median = sizes[sizes.len() / 2];
    println!(
        "{tools}: {any} return addresses; {} of {} functions are exact, with median {median}, mean {mean:.1}; {} shared",
        sizes.len(),
        all.len(),
        shared.len()
    );
}

scenario!(a_tail_call_hands_its_callers_on, on [GCC, Cpu::Aarch64.clang(Linker::Lld)]);
fn a_tail_call_hands_its_callers_on(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "beacon.h"
        volatile int sink;
        NOINLINE int last(int x) { return sink += x; }
        NOINLINE int middle(int x) { return last(x * 3); }
        NOINLINE int first(int x) { return middle(x + 1); }
        NOINLINE int behind(int x) { return sink ^= x; }
        NOINLINE int pointed_at(int x) { return behind(x - 1); }
        int (*volatile pointer)(int) = pointed_at;
        int main(int n, char **v) { return first(n) + middle(n) * pointer(n) + 1; }"#;
    tools.compile(dir, "main.c", source, "-fvisibility=hidden");
    let map = tools.link(dir, EMIT, "main.o");
    let after = |callee: &str| {
        let call = map.calls.iter().find(|call| call.function == "main" && call.callee == callee).unwrap();
        format!("{:#x}", call.return_address.unwrap())
    };
    let all = returns(dir);
    for (name, addresses, is_taken) in [
        ("first", vec![after("first")], false),
        ("last", vec![after("first"), after("middle")], false),
        ("pointed_at", vec![], true),
        ("behind", vec![], true),
    ] {
        let record = all.iter().find(|record| record.function == name).unwrap();
        assert_eq!(
            (&record.return_addresses, record.address_taken),
            (&addresses.into_iter().collect(), is_taken),
            "{name}"
        );
    }
    tools.link_wrapped(dir, "--emit=calls", "main.o");
    dir.attempt("ldmark returns app").assert_refused(&["app", "emit=calls,blocks,fixups"]);
}

scenario!(a_method_returns_to_calls_of_its_class_and_slot, on [CLANG], needs "c++ make llvm-config-22");
fn a_method_returns_to_calls_of_its_class_and_slot(dir: &Scratch, tools: Toolchain) {
    let folder = repository().join("llvm-plugin");
    dir.run(format!("make -C '{}' LLVM_CONFIG=llvm-config-22 OUT=\"$PWD/pass.so\"", folder.display()));
    compile_program(dir, tools, "shapes.cc", "$(ldmark pass-flags \"$PWD/pass.so\")");
    for kind in ["-pie", "-no-pie"] {
        let map = tools.link(dir, EMIT, &format!("shapes.o -lstdc++ {kind}"));
        let after = |class: &str, slot: u64| -> BTreeSet<String> {
            let calls = map.calls.iter().filter(|call| call.class == class && call.slot == Some(slot));
            calls.map(|call| format!("{:#x}", call.return_address.unwrap())).collect()
        };
        let all = returns(dir);
        let narrowed =
            |name: &str| all.iter().find(|record| record.function == name).unwrap().virtual_return_addresses.clone();
        assert!(!after("Shape", 1).is_empty() && !after("Named", 0).is_empty(), "{:#x?}", map.calls);
        assert_eq!(narrowed("_ZNK6Square7cornersEv"), Some(after("Shape", 1)));
        assert!(narrowed("_ZThn8_NK3Dot4nameB5cxx11Ev").unwrap().is_superset(&after("Named", 0)));
        assert_eq!(narrowed("main"), None);
    }
}
