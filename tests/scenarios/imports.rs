//! Marks that other tools recorded: `!pcsections`, USDT probes and patchable function entries.

use crate::fixtures::MOLD;
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, objdump, scenario};

/// `main` makes a load that carries the metadata `load`, and a store that carries `store`.
fn compile_accesses(dir: &Scratch, tools: Toolchain, section: &str, [load, store]: [&str; 2], flags: &str) {
    let module = format!(
        r#"define i32 @main(i32 %count, ptr %words) {{
             %byte = load volatile i8, ptr %words, !pcsections !{{!"{section}", !{{{load}}}}}
             store volatile i8 %byte, ptr %words, !pcsections !{{!"{section}", !{{{store}}}}}
             ret i32 0
           }}"#
    );
    tools.compile(dir, "main.ll", &module, &format!("-w {flags}"));
}

/// Each mark's value, and whether objdump sees a load (`l`) or a store (`s`) there.
fn describe(dir: &Scratch, tools: Toolchain, map: &Map) -> Vec<(char, Option<u64>)> {
    let listing = objdump::disassemble(dir, tools.cpu, "--disassemble=main app");
    let kind = |address| match listing.iter().find(|instruction| Some(instruction.address) == address) {
        Some(instruction) if instruction.is_load(tools.cpu) => 'l',
        Some(instruction) if instruction.is_store(tools.cpu) => 's',
        _ => '?',
    };
    map.marks_named("accesses").iter().map(|mark| (kind(mark.address), mark.value)).collect()
}

scenario!(
    pcsections_mark_their_instructions,
    on [Cpu::X86_64, Cpu::Aarch64, Cpu::Riscv64].map(|cpu| cpu.clang(Linker::Lld))
);
fn pcsections_mark_their_instructions(dir: &Scratch, tools: Toolchain) {
    compile_accesses(dir, tools, "accesses", ["i32 7", "i32 9"], "");
    let map = tools.link(dir, "--import=pcsections:accesses:u32", "main.o");
    assert_eq!(describe(dir, tools, &map), [('l', Some(7)), ('s', Some(9))]);
    assert_eq!(map.marks[0].origin, "pcsections");
}

scenario!(pcsections_in_each_encoding, on[CLANG]);
fn pcsections_in_each_encoding(dir: &Scratch, tools: Toolchain) {
    for (section, constants, flags, schema, values) in [
        ("accesses", ["i8 1, i64 5", "i8 2, i64 6"], "", "u8+u64", [1, 2]),
        ("accesses", ["i16 300", "i16 400"], "-mcmodel=large", "pc64+u16", [300, 400]),
        ("accesses", ["i32 8", "i32 8"], "", "x2+u32", [8, 8]),
        ("accesses!C", ["i32 5", "i32 70000"], "", "uleb", [5, 70000]),
    ] {
        compile_accesses(dir, tools, section, constants, flags);
        let map = tools.link(dir, &format!("--import=pcsections:accesses:{schema}"), "main.o");
        assert_eq!(describe(dir, tools, &map), [('l', Some(values[0])), ('s', Some(values[1]))], "{schema}");
    }
}

scenario!(pcsections_of_functions, on[CLANG]);
fn pcsections_of_functions(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.ll", r#"define i32 @main() !pcsections !{!"entries", !{i32 42}} { ret i32 0 }"#, "-w");
    let map = tools.link(dir, "--import=pcsections:entries:function+u32", "main.o");
    let mark = map.only("entries");
    let main = objdump::symbols(dir, tools.cpu, "app")["main"].clone();
    assert_eq!((mark.address, mark.value), (Some(main.start), Some(42)));
}

scenario!(pcsections_in_collected_and_folded_code, on [CLANG, Cpu::X86_64.clang(Linker::Gold)]);
/// The output's own copy of the section would not do: gold drops it, and lld drops a folded function's part.
fn pcsections_in_collected_and_folded_code(dir: &Scratch, tools: Toolchain) {
    let function = |name: &str, value: u32| {
        let load = format!(r#"%x = load volatile i32, ptr %p, !pcsections !{{!"loads", !{{i32 {value}}}}}"#);
        format!("define hidden i32 @{name}(ptr %p) unnamed_addr {{\n{load}\nret i32 %x\n}}\n")
    };
    tools.compile(
        dir,
        "f.ll",
        &(function("left", 1) + &function("right", 2) + &function("unused", 3)),
        "-w -ffunction-sections",
    );
    tools.compile(
        dir,
        "main.c",
        "int left(void *), right(void *); int main(int n, char **v) { return left(v) - right(v); }",
        "",
    );
    let map = tools.link(dir, "--import=pcsections:loads:u32", "main.o f.o -Wl,--gc-sections,--icf=all");
    let shared = Some(objdump::symbols(dir, tools.cpu, "app")["left"].start);
    let mut marks: Vec<_> =
        map.marks.iter().map(|mark| (mark.value.unwrap(), mark.status.as_str(), mark.address)).collect();
    marks.sort();
    assert_eq!(marks, [(1, "live", shared), (2, "live", shared), (3, "discarded", None)]);
}

scenario!(a_schema_that_does_not_fit_says_where, on[CLANG]);
fn a_schema_that_does_not_fit_says_where(dir: &Scratch, tools: Toolchain) {
    compile_accesses(dir, tools, "accesses", ["i32 7", "i32 9"], "");
    for schema in ["u8", "u64", "u32+u32+u32", "x2+u32"] {
        let link = format!("ldmark run --import=pcsections:accesses:{schema} -- {}", tools.link_command("main.o"));
        dir.attempt(link).assert_refused(&["main.o", "accesses", "0x"]);
    }
}

// gold refuses to collect a function that has a probe.
scenario!(usdt_probes, on [GCC, CLANG, MOLD], needs "/usr/include/x86_64-linux-gnu/sys/sdt.h");
fn usdt_probes(dir: &Scratch, tools: Toolchain) {
    let source = "#include <sys/sdt.h>
        void unused(void) { DTRACE_PROBE(shop, refund); }
        int main(int count, char **words) { DTRACE_PROBE1(shop, sale, count); return 0; }";
    tools.compile(dir, "main.c", source, "-ffunction-sections");
    let map = tools.link(dir, "--import=usdt", "main.o");
    let notes = dir.run("readelf -n app").stdout;
    for probe in ["sale", "refund"] {
        let location = notes.split_once(&format!("Name: {probe}")).unwrap().1.split("0x").nth(1).unwrap();
        assert_eq!(map.only(&format!("shop:{probe}")).address, u64::from_str_radix(&location[..16], 16).ok());
    }

    // Some linkers keep a function for the sake of its probe.
    let map = tools.link(dir, "--import=usdt", "main.o -Wl,--gc-sections");
    match objdump::symbols(dir, tools.cpu, "app").get("unused") {
        Some(kept) => assert_eq!(map.addresses("shop:refund"), [kept.start]),
        None => map.assert_discarded("shop:refund"),
    }
}

scenario!(patchable_entries, on [GCC, CLANG, Cpu::Aarch64.clang(Linker::Lld), Cpu::Riscv64.gcc(Linker::Bfd)]);
fn patchable_entries(dir: &Scratch, tools: Toolchain) {
    let source = "int other(int x) { return x + 1; } int main(void) { return 0; }";
    tools.compile(dir, "main.c", source, "-fpatchable-function-entry=2");
    let map = tools.link(dir, "--import=patchable", "main.o");
    let symbols = objdump::symbols(dir, tools.cpu, "app");
    let mut marks: Vec<_> = map.marks.iter().map(|mark| (mark.function.as_str(), mark.address.unwrap())).collect();
    marks.sort();
    assert_eq!(marks, ["main", "other"].map(|name| (name, symbols[name].start)));
}
