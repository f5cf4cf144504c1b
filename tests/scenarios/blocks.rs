//! `emit=blocks`, against the labels that the compiler wrote.

use std::collections::{BTreeMap, BTreeSet};

use crate::fixtures::{SWITCH_CASES, compile_branchy, decoded_toolchains};
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, map::Block, objdump, scenario};

/// Builds the source again with its labels kept, and returns those that are on instructions.
fn compiler_labels(dir: &Scratch, tools: Toolchain, source: &str, flags: &str, rest: &str) -> BTreeMap<String, u64> {
    let object = tools.compile(dir, source, &dir.read_text(source), &format!("{flags} -Wa,-L"));
    dir.run(tools.link_command(&format!("{object} {rest} -Wl,--discard-none")));
    let own = objdump::symbols(dir, tools.cpu, &object);
    let listing = objdump::disassemble(dir, tools.cpu, "app");
    // On ARM, gcc also labels a literal pool and the `nop` that aligns it.
    let is_code = |at: &objdump::Instruction| !at.mnemonic.starts_with('.') && at.mnemonic != "nop";
    let is_instruction = |address| listing.iter().any(|at| at.address == address && is_code(at));
    let names_a_block = |name: &str| {
        let rest = name.strip_prefix(".LBB").or(name.strip_prefix(".L"));
        rest.is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_'))
    };
    // The start-up files can have such labels too.
    let linked = objdump::symbols(dir, tools.cpu, "app");
    let is_own = |address| linked.iter().any(|(name, extent)| own.contains_key(name) && extent.contains(&address));
    let labels = linked.iter().map(|(name, extent)| (name.clone(), extent.start));
    labels.filter(|(name, at)| names_a_block(name) && is_instruction(*at) && is_own(*at)).collect()
}

#[track_caller]
fn assert_blocks_start_at(map: &Map, labels: &BTreeMap<String, u64>) {
    let starts: BTreeSet<_> = map.blocks.iter().map(|block| block.address).collect();
    let missing: Vec<_> = labels.iter().filter(|(_, address)| !starts.contains(address)).collect();
    assert!(labels.len() > 1 && missing.is_empty(), "of {} labels, no block starts at {missing:x?}", labels.len());
    for pair in map.blocks.windows(2) {
        assert!(pair[0].size > 0 && pair[0].address + pair[0].size <= pair[1].address, "{pair:#x?}");
    }
}

fn blocks_of<'a>(map: &'a Map, function: &str) -> Vec<&'a Block> {
    map.blocks.iter().filter(|block| block.function == function).collect()
}

scenario!(jump_tables_are_followed, on decoded_toolchains());
fn jump_tables_are_followed(dir: &Scratch, tools: Toolchain) {
    for (flags, kind) in [("-O2", "-pie"), ("-O2 -fno-pic", "-no-pie"), ("-O0", "-pie")] {
        compile_branchy(dir, tools, flags);
        let rest = format!("main.o {kind}");
        let map = tools.link(dir, "--emit=blocks", &format!("pick.o {rest} -s"));
        assert_blocks_start_at(&map, &compiler_labels(dir, tools, "pick.c", flags, &rest));

        let blocks = blocks_of(&map, "pick");
        let targets: BTreeSet<_> = blocks.iter().flat_map(|block| &block.successors).collect();
        let widest = blocks.iter().map(|block| block.successors.len()).max().unwrap();
        // On ARM the jump can be conditional, and then falls through to the default.
        let default = usize::from(tools.cpu == Cpu::Arm && widest > SWITCH_CASES);
        assert_eq!(
            widest - default,
            SWITCH_CASES,
            "with {flags}, the cases are not one block's successors: {blocks:#x?}"
        );
        assert!(targets.iter().all(|&&target| blocks.iter().any(|block| block.address == target)), "{blocks:#x?}");
    }
}

scenario!(
    landing_pads_start_blocks,
    on [GCC, CLANG, Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Aarch64.clang(Linker::Lld)],
    needs "c++"
);
fn landing_pads_start_blocks(dir: &Scratch, tools: Toolchain) {
    let source = r#"extern "C" int puts(const char *);
        struct Guard { const char *text; ~Guard() { puts(text); } };
        void (*volatile risky)(int) = [](int x) { if (x > 5) throw x; };
        int main(int count, char **) {
            try { Guard outer{"outer"}; risky(count); Guard inner{"inner"}; risky(count + 1); }
            catch (int x) { return x; }
        }"#;
    tools.compile(dir, "main.cc", source, "");
    let map = tools.link(dir, "--emit=blocks", "main.o -lstdc++");
    assert_blocks_start_at(&map, &compiler_labels(dir, tools, "main.cc", "", "-lstdc++"));
}

scenario!(a_cold_part_is_reached_from_its_hot_part, on[GCC]);
fn a_cold_part_is_reached_from_its_hot_part(dir: &Scratch, tools: Toolchain) {
    let source = r#"__attribute__((cold)) int puts(const char *);
        int main(int count, char **words) { if (count > 3) count += puts(words[3]); return count * count - 1; }"#;
    tools.compile(dir, "main.c", source, "");
    let map = tools.link(dir, "--emit=blocks,calls", "main.o");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    let leads = |from: &str, to: &str| {
        let mut blocks = map.blocks.iter().filter(|block| symbols[from].contains(&block.address));
        blocks.any(|block| block.successors.iter().any(|successor| symbols[to].contains(successor)))
    };
    assert!(leads("main", "main.cold") && leads("main.cold", "main"), "{:#x?}", map.blocks);
    let mut calls = map.calls.iter().filter(|call| call.function.starts_with("main"));
    assert!(calls.all(|call| !call.tail), "a jump between the parts is no call: {:#x?}", map.calls);
}

scenario!(sizes_and_successors_are_exact, on[GCC]);
fn sizes_and_successors_are_exact(dir: &Scratch, tools: Toolchain) {
    let source = "
        .globl main
        .type main, @function
main:   test %edi, %edi     # 0
        jz 2f
1:      call leaf           # 4
        dec %edi
        jnz 1b
        jmp 3f              # 13
2:      inc %eax            # 15
3:      ret                 # 17
        .size main, . - main
        .type leaf, @function
leaf:   ret
        .size leaf, . - leaf
";
    tools.compile(dir, "main.s", source, "-Wa,--noexecstack");
    let map = tools.link(dir, "--emit=blocks", "main.o");
    let start = objdump::symbols(dir, tools.cpu, "app")["main"].start;
    let describe = |block: &Block| {
        let successors: BTreeSet<_> = block.successors.iter().map(|address| address - start).collect();
        format!("{}+{} fixups {} to {successors:?}", block.address - start, block.size, block.fixups)
    };
    let expected = [
        "0+4 fixups 1 to {4, 15}",
        "4+9 fixups 2 to {4, 13}",
        "13+2 fixups 1 to {17}",
        "15+2 fixups 0 to {17}",
        "17+1 fixups 0 to {}",
    ];
    assert_eq!(blocks_of(&map, "main").into_iter().map(describe).collect::<Vec<_>>(), expected);
}
