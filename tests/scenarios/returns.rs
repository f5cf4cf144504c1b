//! `ldmark returns`, against the returns that programs make. With `--nocapture`, it prints the figures that
//! docs/hardening.md quotes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::fixtures::{compile_program, decoded_toolchains};
use crate::support::trace::{Trace, holding};
use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, repository, scenario};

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

scenario!(every_return_that_runs_is_allowed, on decoded_toolchains(), needs "qemu-x86_64");
fn every_return_that_runs_is_allowed(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "machine.c", "");
    compile_program(dir, tools, "c_library.c", "-fno-builtin");
    let map = tools.link(dir, EMIT, "machine.o c_library.o -static -no-pie");
    let all = returns(dir);
    let by_address: BTreeMap<&str, &Returns> = all.iter().map(|record| (record.address.as_str(), record)).collect();
    let shared: BTreeSet<String> = serde_json::from_str(&dir.run("ldmark returns app --shared --json").stdout).unwrap();
    let mut exact = 0;
    let mut after_direct_calls = 0;
    for step in Trace::of(dir, tools.cpu, &tools.cpu.qemu()).returns() {
        let Some(function) = holding(&map.functions, step.from) else { continue };
        let record = by_address[format!("{:#x}", function.address).as_str()];
        let to = format!("{:#x}", step.to);
        if record.return_addresses.contains(&to) {
            exact += 1;
        // On some CPUs `longjmp` ends in a return, to where `setjmp` was called.
        } else if !function.name.contains("longjmp") {
            assert!(record.address_taken && shared.contains(&to), "{} -> {to}", function.name);
            let call = map.calls.iter().find(|call| call.return_address == Some(step.to)).unwrap();
            after_direct_calls += usize::from(call.target.is_some());
        }
    }
    assert!(exact > 100 && after_direct_calls > 0, "{exact} returns are exact, and {after_direct_calls} handed on");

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
