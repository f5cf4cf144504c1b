//! `select=KIND[:GLOB]`, against objdump.

use std::collections::BTreeSet;

use crate::fixtures::{compile_branchy, decoded_toolchains};
use crate::support::objdump::{self, Instruction};
use crate::support::{Cpu, GCC, Linker, Scratch, Toolchain, scenario};

fn selected(dir: &Scratch, tools: Toolchain, selector: &str) -> BTreeSet<u64> {
    tools.link_wrapped(dir, &format!("'--select={selector}'"), "main.o pick.o");
    dir.map("app").marks.iter().filter(|mark| mark.origin == "select").map(|mark| mark.address.unwrap()).collect()
}

#[track_caller]
fn listed(dir: &Scratch, tools: Toolchain, function: &str, wanted: fn(&Instruction, Cpu) -> bool) -> BTreeSet<u64> {
    let listing = objdump::disassemble(dir, tools.cpu, &format!("--disassemble={function} app"));
    let addresses: BTreeSet<_> = listing.iter().filter(|at| wanted(at, tools.cpu)).map(|at| at.address).collect();
    assert!(!addresses.is_empty(), "the test is broken: {listing:#x?}");
    addresses
}

scenario!(loads_and_stores, on [Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Riscv64.clang(Linker::Lld)]);
fn loads_and_stores(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    assert_eq!(selected(dir, tools, "load:pick"), listed(dir, tools, "pick", Instruction::is_load));
    assert_eq!(selected(dir, tools, "store:pick"), listed(dir, tools, "pick", Instruction::is_store));
}

scenario!(calls_and_branches, on decoded_toolchains());
fn calls_and_branches(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    assert_eq!(selected(dir, tools, "call:pick"), listed(dir, tools, "pick", Instruction::is_call));
    let branches = selected(dir, tools, "branch:pick");
    let indirect = &branches - &listed(dir, tools, "pick", Instruction::is_direct_jump);
    assert!(branches.is_superset(&listed(dir, tools, "pick", Instruction::is_direct_jump)));
    assert_eq!(indirect.len(), 1, "only the switch jumps through a register: {indirect:x?}");
}

scenario!(returns_of_the_functions_that_match, on[GCC]);
fn returns_of_the_functions_that_match(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let returns_in = |function| listed(dir, tools, function, |at, _| at.mnemonic == "ret");
    assert_eq!(selected(dir, tools, "return:p*k,return:help*"), &returns_in("pick") | &returns_in("helper"));
    assert!(selected(dir, tools, "return").is_superset(&(&returns_in("pick") | &returns_in("main"))));
}
