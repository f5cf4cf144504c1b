//! `emit=calls`, against objdump.

use std::collections::BTreeSet;

use crate::fixtures::{compile_branchy, decoded_toolchains, every_decoded_toolchain};
use crate::support::{CLANG, Cpu, EVERY_LINKER, GCC, Linker, Map, Scratch, Toolchain, objdump, scenario};

const SQLITE: &str = "/usr/lib/x86_64-linux-gnu/libsqlite3.a";

#[track_caller]
pub fn assert_calls_match_objdump(dir: &Scratch, cpu: Cpu, map: &Map) {
    let listing = objdump::disassemble(dir, cpu, "app");
    let calls = listing.iter().filter(|instruction| instruction.is_call(cpu) && !instruction.section.contains("plt"));
    let truth: BTreeSet<_> = calls.map(|call| (call.address, call.end())).collect();
    let reported: Vec<_> = map.calls.iter().filter_map(|call| Some((call.address, call.return_address?))).collect();
    let distinct = BTreeSet::from_iter(reported.iter().copied());
    let missing = &truth - &distinct;
    let extra = &distinct - &truth;
    assert!(missing.is_empty() && extra.is_empty(), "of {} calls, missing {missing:x?}, extra {extra:x?}", truth.len());
    assert!(!truth.is_empty() && reported.len() == truth.len() && reported.is_sorted());

    for call in &map.calls {
        let index = listing.binary_search_by_key(&call.address, |instruction| instruction.address);
        let instruction = &listing[index.unwrap_or_else(|_| panic!("no instruction starts at {call:#x?}"))];
        assert_eq!(call.tail, call.return_address.is_none(), "{call:#x?}");
        // objdump does not always follow a RISC-V `auipc` to its `jalr`.
        if call.kind == "direct" && !matches!(instruction.mnemonic.as_str(), "jalr" | "jr") {
            assert_eq!(call.target, instruction.target(), "{call:#x?} {instruction:#x?}");
        }
    }
}

/// Links with symbols, for objdump, and then without, which must make no difference to the calls.
fn link_and_compare(dir: &Scratch, tools: Toolchain, arguments: &str) -> Map {
    tools.link_wrapped(dir, "--emit=calls", arguments);
    let map = dir.map("app");
    assert_calls_match_objdump(dir, tools.cpu, &map);

    tools.link_wrapped(dir, "--emit=calls", &format!("{arguments} -s"));
    let stripped = dir.map("app");
    // wild puts the section headers first, so stripping moves all of the code.
    let sites = |map: &Map| -> BTreeSet<_> {
        let offset = |address: u64| address.wrapping_sub(map.code[0].address);
        map.calls.iter().map(|call| (offset(call.address), call.tail, call.target.map(offset))).collect()
    };
    assert_eq!(&sites(&map) ^ &sites(&stripped), BTreeSet::new(), "stripping changed these calls");
    stripped
}

scenario!(every_call_is_listed_and_named, on every_decoded_toolchain());
fn every_call_is_listed_and_named(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let map = link_and_compare(dir, tools, "main.o pick.o");
    let calls_in = |function| map.calls.iter().filter(move |call| call.function == function);
    let callees: BTreeSet<_> = calls_in("pick").map(|call| (call.kind.as_str(), call.callee.as_str())).collect();
    for wanted in [("direct", "outside"), ("direct", "puts"), ("direct", "helper"), ("indirect", "")] {
        assert!(callees.contains(&wanted), "{wanted:?} is not among {callees:?}");
    }
    // Position-independent i386 code makes no tail calls.
    let forwarded = calls_in("forward").find(|call| call.callee == "helper").expect("forward calls helper");
    assert!(forwarded.tail || tools.cpu == Cpu::I386, "{forwarded:#x?}");
}

scenario!(the_c_library_agrees_with_objdump, on decoded_toolchains());
fn the_c_library_agrees_with_objdump(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let map = link_and_compare(dir, tools, "-static main.o pick.o");
    assert!(map.calls.iter().any(|call| call.function == "__libc_start_main" || call.callee == "malloc"));
}

scenario!(sqlite_agrees_with_objdump, on EVERY_LINKER, needs SQLITE);
fn sqlite_agrees_with_objdump(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int sqlite3_initialize(void); int main(void) { return sqlite3_initialize(); }", "");
    let map = link_and_compare(dir, tools, &format!("main.o {SQLITE} -lm"));
    assert!(map.calls.len() > 10_000);
}

scenario!(a_call_through_the_got_is_named, on EVERY_LINKER);
fn a_call_through_the_got_is_named(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "-fno-plt");
    let map = link_and_compare(dir, tools, "main.o pick.o");
    for callee in ["puts", "outside"] {
        assert!(map.calls.iter().any(|call| call.function == "pick" && call.callee == callee), "{:#x?}", map.calls);
    }
}

scenario!(a_call_that_relaxation_removed_is_not_listed, on EVERY_LINKER);
fn a_call_that_relaxation_removed_is_not_listed(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "__thread int slot; int main(void) { return slot; }", "");
    let callees_of_main = |kind| {
        let map = link_and_compare(dir, tools, &format!("main.o {kind}"));
        map.calls.into_iter().filter(|call| call.function == "main").map(|call| call.callee).collect::<Vec<_>>()
    };
    assert_eq!(callees_of_main("-shared"), ["__tls_get_addr"]);
    assert_eq!(callees_of_main("-pie"), [""; 0]);
}

scenario!(virtual_dispatch_is_only_likely, on [GCC, CLANG, Cpu::Aarch64.clang(Linker::Lld)], needs "c++");
fn virtual_dispatch_is_only_likely(dir: &Scratch, tools: Toolchain) {
    let source = r#"struct Shape { virtual int sides() = 0; virtual int corners() = 0; virtual int area(int) = 0; };
        extern "C" int by_class(Shape *shape) { return shape->area(2) + 1; }
        extern "C" int by_pointer(int (*function)(int)) { return function(2) + 1; }
        int main() {}"#;
    tools.compile(dir, "main.cc", source, "");
    let map = tools.link(dir, "--emit=calls", "main.o");
    let dispatch_in = |function| {
        let call = map.calls.iter().find(|call| call.function == function).unwrap();
        (call.kind.as_str(), call.dispatch.as_str(), call.slot)
    };
    assert_eq!(dispatch_in("by_class"), ("indirect", "likely-virtual", Some(2)));
    assert_eq!(dispatch_in("by_pointer"), ("indirect", "", None));
}
