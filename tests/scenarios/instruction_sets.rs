//! Extensions that are too new for qemu and for GNU objdump here, against llvm-objdump.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::fixtures::compile_program;
use crate::support::{CLANG, Scratch, Toolchain, scenario};

struct Extension {
    flags: &'static str,
    /// What llvm-objdump must be told, where the file does not say.
    objdump_flags: &'static str,
    /// The start of a mnemonic, or a register, that only this extension has.
    sign: &'static str,
    calls: &'static [&'static str],
    /// Whether an instruction, as llvm-objdump prints it, returns.
    is_return: fn(&str) -> bool,
}

fn starts_with_ret(text: &str) -> bool {
    text.starts_with("ret") || text.starts_with("cm.popret")
}

/// Each instruction's text, by its address.
fn llvm_listing(dir: &Scratch, flags: &str) -> BTreeMap<u64, String> {
    let listing = dir.run(format!("llvm-objdump-22 -d --no-show-raw-insn {flags} app")).stdout;
    let rows = listing.lines().filter_map(|line| {
        let (address, text) = line.split_once(": ")?;
        Some((u64::from_str_radix(address.trim(), 16).ok()?, text.split_whitespace().collect::<Vec<_>>().join(" ")))
    });
    // Data among the code starts with its bytes.
    rows.filter(|(_, text)| !text.contains(" .")).collect()
}

/// The address that llvm-objdump prints before a name, as in `cbgt w0, w1, 0x210 <f+0x10>`.
fn named_address(text: &str) -> Option<u64> {
    let (before, _) = text.split_once(" <")?;
    u64::from_str_radix(before.rsplit_once("0x")?.1, 16).ok()
}

fn assert_agrees(dir: &Scratch, tools: Toolchain, extension: Extension) {
    compile_program(dir, tools, "machine.c", &format!("-fno-pic {}", extension.flags));
    assert_link_agrees(dir, extension);
}

/// Links `machine.o`.
fn assert_link_agrees(dir: &Scratch, extension: Extension) {
    let options = "--ldmark-strict --ldmark-emit=calls,blocks,fixups --ldmark-select=return";
    dir.run(format!("ldmark-ld --ldmark-linker=ld.lld-22 {options} -e run_machine machine.o -o app"));
    let map = dir.map("app");
    let listing = llvm_listing(dir, extension.objdump_flags);
    assert!(listing.values().any(|text| text.contains(extension.sign)), "the compiler did not use {}", extension.sign);
    let chosen = |test: &dyn Fn(&str) -> bool| {
        listing.iter().filter(|(_, text)| test(text)).map(|(address, _)| *address).collect::<Vec<_>>()
    };

    assert_eq!(map.addresses("return"), chosen(&extension.is_return));
    let calls: Vec<u64> = map.calls.iter().filter(|call| !call.tail).map(|call| call.address).collect();
    assert_eq!(calls, chosen(&|text| extension.calls.contains(&text.split(' ').next().unwrap())));
    let odd = map.blocks.iter().find(|block| block.open || !listing.contains_key(&block.address));
    assert!(odd.is_none(), "{odd:#x?}");

    let targets: BTreeSet<u64> = map.fixups.iter().filter_map(|fixup| fixup.target).collect();
    for text in listing.values().filter(|text| !text.starts_with("adrp")) {
        assert!(named_address(text).is_none_or(|target| targets.contains(&target)), "no fixup for {text}");
    }

    // An instruction that the printer does not know is shown as data, and never as another.
    let rows: Vec<Value> = serde_json::from_str(&dir.run("ldmark disasm app --json").stdout).unwrap();
    for (address, text) in listing.iter().filter(|(_, text)| text.starts_with(extension.sign)) {
        let row = rows.iter().find(|row| row["address"] == format!("{address:#x}")).unwrap();
        let shown = row["text"].as_str().unwrap();
        assert!(
            shown.starts_with('.') || shown.split(' ').next() == text.split(' ').next(),
            "{text} is shown as {shown}"
        );
    }
}

scenario!(apx, on [CLANG], needs "llvm-objdump-22");
fn apx(dir: &Scratch, tools: Toolchain) {
    for flags in ["-mapxf", "-mapxf -fPIC"] {
        let calls = &["callq"];
        assert_agrees(
            dir,
            tools,
            Extension { flags, objdump_flags: "", sign: "push2", calls, is_return: starts_with_ret },
        );
    }
}

scenario!(compare_and_branch_with_signed_returns, on [CLANG], needs "llvm-objdump-22");
fn compare_and_branch_with_signed_returns(dir: &Scratch, tools: Toolchain) {
    let flags = "--target=aarch64-linux-gnu -march=armv9.6-a+cmpbr+pauth-lr -mbranch-protection=pac-ret+pc";
    assert_agrees(
        dir,
        tools,
        Extension { flags, objdump_flags: "", sign: "cbh", calls: &["bl", "blr"], is_return: starts_with_ret },
    );
}

scenario!(riscv_push_and_pop, on [CLANG], needs "llvm-objdump-22");
fn riscv_push_and_pop(dir: &Scratch, tools: Toolchain) {
    let flags = "--target=riscv32 -march=rv32imac_zcmp_zcmt -Os";
    assert_agrees(
        dir,
        tools,
        Extension { flags, objdump_flags: "", sign: "cm.p", calls: &["jal", "jalr"], is_return: starts_with_ret },
    );
}

scenario!(riscv_long_instructions, on [CLANG], needs "llvm-objdump-22");
fn riscv_long_instructions(dir: &Scratch, tools: Toolchain) {
    let source = ".option exact\n.globl run_machine\n.type run_machine, @function
        run_machine: qc.e.li a0, 0x6f6f6f6f
        1: qc.e.lw a1, 0x12345(a0)
        qc.e.beqi a1, 1000, 2f
        qc.e.jal far
        qc.bnei a0, 3, 1b
        qc.e.j 1b
        2: ret
        .size run_machine, . - run_machine
        .fill 70000, 2, 1
        .type far, @function
        far: qc.e.jal 1b
        ret
        .size far, . - far\n";
    let flags = "--target=riscv32 -march=rv32imac_xqcili_xqcilo_xqcibi_xqcilb -mno-relax";
    tools.compile(dir, "machine.s", source, flags);
    let calls = &["qc.e.jal"];
    assert_link_agrees(dir, Extension { flags, objdump_flags: "", sign: "qc.", calls, is_return: starts_with_ret });
}

scenario!(low_overhead_loops, on [CLANG], needs "llvm-objdump-22");
fn low_overhead_loops(dir: &Scratch, tools: Toolchain) {
    let extension = Extension {
        flags: "--target=thumbv8.1m.main-none-eabi -mcpu=cortex-m55 -fno-unroll-loops",
        objdump_flags: "--mcpu=cortex-m55",
        sign: "le lr",
        calls: &["bl", "blx"],
        is_return: |text| text.starts_with("bx") && text.ends_with(" lr") || text.ends_with("pc}"),
    };
    assert_agrees(dir, tools, extension);
}
