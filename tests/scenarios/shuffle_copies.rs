//! The files that `ldmark shuffle` writes: its seeds, the soundness of a copy, and the way back to the source.

use crate::fixtures::MOLD;
use crate::shuffle::EMIT;
use crate::shuffle_pieces::functions;
use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, objdump, repository, scenario};

fn link_many_functions(dir: &Scratch, tools: Toolchain, options: &str, flags: &str) {
    tools.compile(dir, "main.c", &(functions(40, "") + "int main(void) { return 0; }"), flags);
    tools.link_wrapped(dir, options, "main.o");
}

scenario!(seeds_and_entropy, on[GCC]);
fn seeds_and_entropy(dir: &Scratch, tools: Toolchain) {
    link_many_functions(dir, tools, EMIT, "");
    let shuffle = |options: &str| -> serde_json::Value {
        serde_json::from_str(&dir.run(format!("ldmark shuffle app --json {options}")).stdout).unwrap()
    };
    let drawn = shuffle("-o one");
    let seed = drawn["seed"].as_str().unwrap();
    assert!(seed.len() == 32 && shuffle("-o two")["seed"] != seed);
    shuffle(&format!("--seed {seed} -o again"));
    assert!(dir.read("one") == dir.read("again") && dir.read("one") != dir.read("two"));
    assert!(dir.run("ldmark shuffle app -o one").stdout.contains("; seed "));

    let bits = drawn["entropy_bits"].as_u64().unwrap();
    let all_orders: f64 = (1..=drawn["pieces"].as_u64().unwrap()).map(|factor| (factor as f64).log2()).sum();
    assert!(bits >= 159 && bits as f64 <= all_orders, "40 functions have 2^159 orders: {drawn}");
    shuffle(&format!("--min-entropy {bits} -o one"));
    dir.attempt(format!("ldmark shuffle app --min-entropy {} -o weak", bits + 1)).assert_refused(&["entropy"]);
    dir.attempt("ldmark shuffle app --seed '' -o weak").assert_refused(&["empty"]);
    assert!(!dir.exists("weak") && !dir.exists("weak.ldmark"));
}

scenario!(stored_programs, on[GCC]);
/// A vendor must get a client's layout from its seed, whichever release each of them has.
fn stored_programs(dir: &Scratch, _: Toolchain) {
    let fixtures = repository().join("fixtures");
    dir.run(format!("cp '{0}/pieces-v1/sample' '{0}/pieces-v1/copy' . && cp '{0}/v1/sample' old", fixtures.display()));
    dir.run("ldmark shuffle sample --seed frozen -o again");
    let code = |file: &str| dir.run(format!("objdump -s -j .text {file} | tail -n+4")).stdout;
    assert!(code("again") == code("copy") && code("again") != code("sample"));
    dir.attempt("ldmark shuffle old -o again").assert_refused(&["old", "link it again"]);
}

scenario!(other_tools_accept_the_copy, on [GCC, MOLD, CLANG], needs "llvm-readelf-22 llvm-strip-22 patchelf");
fn other_tools_accept_the_copy(dir: &Scratch, tools: Toolchain) {
    let table = r#"__asm__(".pushsection .addresses; .quad f3; .popsection; .pushsection .licence; .ascii \"MIT\"; .popsection");"#;
    let flags = if tools == GCC { "-g -Wa,--gsframe" } else { "-g" };
    tools.compile(dir, "main.c", &(functions(40, "") + table + "int main(void) { return 0; }"), flags);
    tools.link_wrapped(dir, EMIT, "main.o -Wl,--emit-relocs");
    dir.run("printf payload >>app && ldmark shuffle app --seed 1 -o mixed");
    assert!(dir.read("mixed").ends_with(b"payload"));

    let headers = dir.run("readelf -SlW mixed").stdout;
    for stale in [".debug", ".sframe", "SFRAME", ".rela.text", ".addresses"] {
        assert!(!headers.contains(stale), "{stale}: {headers}");
    }
    assert!(dir.run("readelf -p .licence mixed").stdout.contains("MIT"));
    assert_eq!(dir.run("readelf -SW mixed").stdout.matches(" NULL ").count(), 1);
    for command in [
        "readelf -aW mixed",
        "llvm-readelf-22 -a mixed",
        "strip mixed -o edited && ./edited",
        "llvm-strip-22 mixed -o edited && ./edited",
        "patchelf --set-rpath /opt/lib --output edited mixed && ./edited",
    ] {
        let complaints = dir.run(command).stderr;
        assert!(
            complaints.lines().count() <= dir.run(command.replace("mixed", "app")).stderr.lines().count(),
            "{command}: {complaints}"
        );
    }
    // patchelf puts loaded sections after those that are not.
    dir.run("patchelf --set-rpath /opt/lib app && ldmark shuffle app -o mixed && ./mixed");
}

scenario!(no_function_comes_to_lie_under_a_symbol_for_data, on[Cpu::Aarch64.gcc(Linker::Bfd)]);
fn no_function_comes_to_lie_under_a_symbol_for_data(dir: &Scratch, tools: Toolchain) {
    let pools: String = (0..10)
        .map(|n| format!(".section .text.{n}, \"ax\"; p{n}: ldr x0, =0x112233445566{n}; ret; .ltorg\n"))
        .collect();
    tools.compile(dir, "pools.s", &pools, "");
    tools.compile(dir, "main.c", &(functions(40, "") + "int main(void) { return 0; }"), "-O1");
    tools.link_wrapped(dir, EMIT, "main.o pools.o");
    dir.run("ldmark shuffle app --seed 1 -o mixed");
    let count =
        |file: &str, word: &str| dir.run(format!("{} -d {file} | grep -cw {word}", tools.cpu.tool("objdump"))).stdout;
    assert_eq!(count("mixed", "ret"), count("app", "ret"));
}

scenario!(only_our_own_maps_are_replaced, on[GCC]);
fn only_our_own_maps_are_replaced(dir: &Scratch, tools: Toolchain) {
    link_many_functions(dir, tools, EMIT, "");
    dir.write("mixed.ldmark", "my notes");
    dir.attempt("ldmark shuffle app -o mixed").assert_refused(&["mixed.ldmark", "not a map"]);
    assert!(dir.read_text("mixed.ldmark") == "my notes" && !dir.exists("mixed"));

    dir.run("ldmark show app --json >other.ldmark.json && ldmark shuffle app -o other");
    assert!(dir.exists("other.ldmark") && !dir.exists("other.ldmark.json"), "a stale map stayed");
}

scenario!(a_signal_leaves_no_litter, on[GCC]);
fn a_signal_leaves_no_litter(dir: &Scratch, tools: Toolchain) {
    let functions: String =
        (0..20_000).map(|n| format!(".section .text.{n}, \"ax\"; f{n}: call main; ret\n")).collect();
    tools.compile(dir, "main.s", &format!(".globl main; main: ret\n{functions}"), "-Wa,--noexecstack");
    tools.link_wrapped(dir, "--emit=blocks,fixups", "main.o");
    dir.run("mkdir out");
    let mut child = dir.command("ldmark").args(["shuffle", "app", "-o", "out/mixed"]).spawn().unwrap();
    while child.try_wait().unwrap().is_none() && std::fs::read_dir(dir.path("out")).unwrap().count() < 2 {}
    if child.try_wait().unwrap().is_none() {
        dir.run(format!("kill {}", child.id()));
    }
    child.wait().unwrap();
    let left = dir.run("ls -A out").stdout;
    assert!(left.is_empty() || left == "mixed\nmixed.ldmark.json\n", "{left}");
}

scenario!(the_table_can_be_dropped, on[GCC]);
fn the_table_can_be_dropped(dir: &Scratch, tools: Toolchain) {
    link_many_functions(dir, tools, "--emit=blocks,fixups --embed --map=none --table=compact", "");
    dir.run("ldmark shuffle app --seed 1 -o kept && ldmark shuffle app --seed 1 --drop-table -o bare && ./bare");
    dir.run("ldmark verify kept");
    dir.attempt("ldmark verify bare").assert_refused(&["bare"]);
    assert!(!dir.read("bare").windows(7).any(|bytes| bytes == b"\x7fLDMARK"));
    assert_eq!(objdump::symbols(dir, tools.cpu, "bare"), objdump::symbols(dir, tools.cpu, "kept"));
}

scenario!(a_copy_has_the_lines_of_its_original, on[GCC, CLANG]);
fn a_copy_has_the_lines_of_its_original(dir: &Scratch, tools: Toolchain) {
    let source = "static inline void bump(volatile int *p) {\n*p += 7;\n}\nint outer(volatile int *p) {\nbump(p);\nreturn 1;\n}\n";
    tools.compile(dir, "main.c", &format!("{source}{} int main(void) {{}}", functions(40, "")), "-g");
    tools.link_wrapped(dir, "--emit=blocks,fixups --embed --table=compact", "main.o -Wl,--build-id");
    let lines = |prefix: &str, file: &str, symbols_from: &str| {
        let symbols = objdump::symbols(dir, tools.cpu, symbols_from);
        let addresses = ["outer", "f7", "f30"].map(|name| format!("{:#x}", symbols[name].start)).join(" ");
        dir.run(format!("{prefix} ldmark lookup {file} --lines {addresses} | grep -oE '(inlined|line) .*'")).stdout
    };
    let expected = lines("", "app", "app");
    assert!(expected.contains("bump") && expected.contains("main.c:2") && expected.contains("main.c:5"), "{expected}");
    dir.run("ldmark shuffle app --seed 1 -o once && ldmark shuffle once --seed 2 -o twice");
    assert_eq!([lines("", "once", "once"), lines("", "twice", "twice")], [expected.clone(), expected.clone()]);
    assert!(dir.run("ldmark disasm once --function outer --lines").stdout.contains("main.c:2"));

    // A client has only the stripped program, and the vendor only its debug file.
    dir.run("mkdir client && strip app -o client/app && objcopy --only-keep-debug app app.debug && rm app");
    dir.run("ldmark shuffle client/app --seed 1 -o client/copy");
    dir.attempt("ldmark lookup client/copy --lines 0x1000").assert_refused(&["shuffled copy", "LDMARK_DEBUG_PATH"]);
    assert_eq!(lines("LDMARK_DEBUG_PATH=app.debug", "client/copy", "once"), expected);
    // Another build at the recorded path is not the original.
    tools.compile(dir, "main.c", &format!("\n{source}{} int main(void) {{}}", functions(40, "")), "-g");
    dir.run(tools.link_command("main.o -Wl,--build-id"));
    dir.attempt("ldmark lookup once --lines 0x1000").assert_refused(&["shuffled copy"]);
}

scenario!(the_guides_work, on[GCC], needs "jq");
fn the_guides_work(dir: &Scratch, _: Toolchain) {
    let page = std::fs::read_to_string(repository().join("docs/guides.md")).unwrap();
    let follow = |heading: &str| {
        let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
        let blocks: String = section.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();
        dir.run(format!("set -e\n{blocks}")).stdout
    };
    for name in ["main.c", "old.c", "new.c"] {
        dir.write(name, functions(40, "") + "int main(int count, char **words) { return f8(&count) != 8; }");
    }
    assert!(follow("One program").contains("main.c:41"));
    let code = |file: &str| dir.run(format!("./{file} && objdump -s -j .text {file} | tail -n+4")).stdout;
    assert!(code("installed") == code("theirs") && code("installed") != code("app"));
    follow("A real speed-up");
    assert_eq!(dir.read_text("new.times").lines().count(), 20);
}
