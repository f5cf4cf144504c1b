//! clang's block address maps: where an object has one, its blocks are the compiler's.

use std::collections::BTreeSet;

use crate::fixtures::MOLD;
use crate::support::{CLANG, Cpu, Linker, Map, Scratch, Toolchain, objdump, scenario};

const LOOP: &str = "int puts(const char *);
    int NAME(int n, char **v) { while (n--) if (v[n][0] == 45) puts(v[n]); else puts(v[0]), puts(v[0]); return 0; }";

// lld refuses to merge the section types of clang 14 and 19.
scenario!(three_versions_in_one_link, on [MOLD], needs "clang-14 clang-19");
fn three_versions_in_one_link(dir: &Scratch, tools: Toolchain) {
    dir.write("loop.c", LOOP);
    for (version, flag) in [(14, "sections=labels"), (19, "address-map"), (22, "address-map")] {
        // The compiler labels the end of each block. The version goes into the labels, to keep them apart.
        let compile = format!("clang-{version} -O2 -fPIC -DNAME=by_{version} -fbasic-block-{flag} -S loop.c -o -");
        let assemble = format!("clang-{version} -x assembler -c - -o {version}.o");
        dir.run(format!("{compile} | sed 's/[.]LBB_END/end_{version}_/g' | {assemble}"));
    }
    let map = tools.link(dir, "--emit=blocks", "-shared 14.o 19.o 22.o");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    for version in [14, 19, 22] {
        let labels = symbols.iter().filter(|(name, _)| name.starts_with(&format!("end_{version}_")));
        let ends: BTreeSet<_> = labels.map(|(_, label)| label.start).collect();
        let blocks: Vec<_> = map.blocks.iter().filter(|block| block.function == format!("by_{version}")).collect();
        let ids: BTreeSet<_> = blocks.iter().filter_map(|block| block.id).collect();
        assert_eq!(blocks.iter().map(|block| block.address + block.size).collect::<BTreeSet<_>>(), ends);
        assert!(ends.len() > 3 && ids.len() == blocks.len() && blocks.iter().all(|block| block.origin == "compiler"));
    }
}

scenario!(an_unknown_version_is_decoded_with_a_warning, on[CLANG]);
fn an_unknown_version_is_decoded_with_a_warning(dir: &Scratch, tools: Toolchain) {
    dir.write("loop.c", LOOP);
    let compile = format!("{} -O2 -DNAME=main -fbasic-block-address-map -S loop.c -o -", tools.cc());
    dir.run(format!("{compile} | sed 's/.byte.*# version/.byte 99/' | {} -x assembler -c - -o main.o", tools.cc()));
    let outcome = dir.run(format!("ldmark run --emit=blocks -- {}", tools.link_command("main.o")));
    assert!(outcome.warns() && outcome.stderr.contains("main.o") && outcome.stderr.contains("99"), "{outcome}");
    let blocks: Vec<_> = dir.map("app").blocks.into_iter().filter(|block| block.function == "main").collect();
    assert!(blocks.len() > 3 && blocks.iter().all(|block| block.origin == "decoded"), "{blocks:#x?}");
}

scenario!(decoded_blocks_score_well, on [CLANG, Cpu::Aarch64.clang(Linker::Lld)], needs "c++ llvm-objcopy-22");
/// docs/support.md quotes the figures that this prints.
fn decoded_blocks_score_well(dir: &Scratch, tools: Toolchain) {
    let source = "#include <regex>\nint main(int, char **v) { return std::regex_search(v[0], std::regex(v[1])); }";
    tools.compile(dir, "main.cc", source, "-fbasic-block-address-map");
    dir.run("llvm-objcopy-22 --regex --remove-section '.*llvm_bb_addr_map' main.o bare.o");
    let [known, decoded] = ["main.o", "bare.o"].map(|object| {
        tools.link_wrapped(dir, "--emit=blocks", &format!("{object} -lstdc++"));
        dir.map("app")
    });
    assert!(decoded.blocks.iter().all(|block| block.origin == "decoded"));

    let by_compiler = known.blocks.iter().filter(|block| block.origin == "compiler");
    let functions: BTreeSet<_> = by_compiler.map(|block| &block.function).collect();
    let starts = |map: &Map| -> BTreeSet<u64> {
        map.blocks.iter().filter(|block| functions.contains(&block.function)).map(|block| block.address).collect()
    };
    let known = starts(&known);
    let decoded = starts(&decoded);
    let percent_of = |all: &BTreeSet<u64>| 100.0 * (&known & &decoded).len() as f64 / all.len() as f64;
    let found = percent_of(&known);
    let right = percent_of(&decoded);
    println!(
        "{}: {found:.1}% of {} compiler blocks found; {right:.1}% of {} decoded blocks are the compiler's",
        tools.cpu,
        known.len(),
        decoded.len()
    );
    assert!(known.len() > 1000 && found > 93.0 && right > 96.0);
}
