//! Pointers to code in each packing of dynamic relocations, and signed ones. The same link with plain ones is the judge.

use std::collections::BTreeSet;

use crate::support::map::Fixup;
use crate::support::{CLANG, Cpu, Map, Scratch, Toolchain, objdump, scenario};

const POINTERS: &str = "extern int elsewhere; int n;
    static void one(void) { n++; } static void two(void) { n += elsewhere; }
    __attribute__((constructor)) static void early(void) { n = 5; }
    void (*table[])(void) = {one, two, one, one, two, one, two, two, one, two, one, two};";

fn link(dir: &Scratch, flags: &str) -> Map {
    let wrapper = "ldmark-ld --ldmark-linker=ld.lld-22 --ldmark-strict --ldmark-emit=blocks,fixups";
    dir.run(format!("{wrapper} -shared {flags} pointers.o -o app"));
    dir.run("cp app unmapped");
    dir.map("app")
}

/// The function that each word of `table` leads to, by the fixups of a file.
fn pointers_in_table(dir: &Scratch, map: &Map, file: &str) -> Vec<String> {
    let table = &objdump::symbols(dir, Cpu::X86_64, "app")["table"];
    let listing = dir.run(format!("ldmark fixups {file} --addresses {:#x}..{:#x} --json", table.start, table.end));
    let fixups: Vec<Fixup> = serde_json::from_str(&listing.stdout).unwrap();
    let function_at = |target: u64| map.functions.iter().find(|function| function.address == target).unwrap();
    fixups.iter().map(|fixup| function_at(fixup.target.unwrap()).name.clone()).collect()
}

scenario!(every_packing_gives_the_same_pointers, on[CLANG]);
fn every_packing_gives_the_same_pointers(dir: &Scratch, tools: Toolchain) {
    let expected: Vec<&str> = "one two one one two one two two one two one two".split(' ').collect();
    let packings = ["none", "android", "relr", "android+relr --use-android-relr-tags"];
    for target in ["aarch64-linux-gnu", "i386-linux-gnu", "aarch64-linux-pauthtest -march=armv8.3-a"] {
        tools.compile(dir, "pointers.c", POINTERS, &format!("--target={target}"));
        for packing in packings {
            let map = link(dir, &format!("--pack-dyn-relocs={packing}"));
            for file in ["app", "unmapped"] {
                assert_eq!(pointers_in_table(dir, &map, file), expected, "{target}, {packing}, {file}");
            }
        }
    }
}

scenario!(what_cannot_be_rewritten_says_so, on[CLANG]);
fn what_cannot_be_rewritten_says_so(dir: &Scratch, tools: Toolchain) {
    let encodings = |map: &Map, kind: &str| -> BTreeSet<String> {
        map.fixups.iter().filter(|fixup| fixup.r#type == kind).map(|fixup| fixup.encoding.clone()).collect()
    };
    let other = BTreeSet::from(["other".into()]);
    tools.compile(dir, "pointers.c", POINTERS, "--target=aarch64-linux-gnu");
    assert_eq!(encodings(&link(dir, "--pack-dyn-relocs=android"), "R_AARCH64_RELATIVE"), other);

    tools.compile(dir, "pointers.c", POINTERS, "--target=aarch64-linux-pauthtest -march=armv8.3-a -fptrauth-elf-got");
    let map = link(dir, "");
    assert_eq!(encodings(&map, "R_AARCH64_AUTH_ABS64"), other);
    let page = map.fixups.iter().find(|fixup| fixup.symbol == "elsewhere").unwrap();
    assert!(page.r#type == "R_AARCH64_AUTH_ADR_GOT_PAGE" && page.via_got && page.pc_relative, "{page:?}");
}
