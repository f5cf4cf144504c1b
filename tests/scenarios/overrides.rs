//! Command lines on which the output's symbols, sections or name are not what they seem.

use crate::fixtures::GOLD;
use crate::support::beacon::assert_marked;
use crate::support::{CLANG, Cpu, EVERY_LINKER, GCC, Linker, Scratch, Toolchain, scenario};

const MAIN: &str = "#include \"beacon.h\"\nint main(void) { MARKED(\"here\", 1); return 0; }\n";

scenario!(a_redefined_symbol_is_no_evidence, on EVERY_LINKER);
fn a_redefined_symbol_is_no_evidence(dir: &Scratch, tools: Toolchain) {
    let calling = |name: &str, mark: &str, callee: &str| {
        format!("#include \"ldmark.h\"\nint {callee}(void);\nint {name}(void) {{ {mark}; return {callee}(); }}\n")
    };
    tools.compile(dir, "foo.c", &calling("foo", "LDMARK(\"in_foo\")", "one"), "");
    tools.compile(dir, "bar.c", &calling("bar", "", "two"), "");
    tools.compile(dir, "main.c", "int one(void) { return 1; } int two(void) { return 2; } int main(void) {}", "");
    let address = tools.link(dir, "", "main.o foo.o bar.o -Wl,--defsym=foo=bar").only("in_foo").address.unwrap();
    let listing = dir.run(format!("objdump -d --start-address={address} --stop-address={} app", address + 5)).stdout;
    assert!(listing.trim_end().ends_with("<one>"), "{listing}");
}

scenario!(an_alias_in_a_stripped_link, on EVERY_LINKER);
fn an_alias_in_a_stripped_link(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", MAIN, "");
    tools.link(dir, "", "main.o -s -Wl,--defsym=alias=main");
    assert_marked(dir, "app", tools.cpu, &[("here", 1)]);
}

scenario!(an_empty_section_is_collected, on EVERY_LINKER);
fn an_empty_section_is_collected(dir: &Scratch, tools: Toolchain) {
    let source = format!("{MAIN}void nothing(void) {{ LDMARK(\"empty\"); __builtin_unreachable(); }}\n");
    tools.compile(dir, "main.c", &source, "-ffunction-sections");
    tools.link(dir, "--strict", "main.o -Wl,--gc-sections").assert_discarded("empty");
}

scenario!(no_section_headers, on[CLANG]);
fn no_section_headers(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", MAIN, "");
    let link = tools.link_command("main.o -Wl,-z,nosectionheader");
    dir.attempt(format!("ldmark run --strict -- {link}")).assert_refused(&["here", "section headers"]);
}

scenario!(an_object_that_only_a_script_names, on[GCC]);
fn an_object_that_only_a_script_names(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", MAIN, "");
    tools.compile(dir, "other.c", "void other(void) {}", "");
    dir.write("board.ld", "SECTIONS { .text 0x1000 : { main.c.obj(.text*) *(.text*) } }");
    dir.run("mv main.o main.c.obj && ldmark-ld -T board.ld other.o -e other -o app");
    assert_marked(dir, "app", tools.cpu, &[("here", 1)]);
}

scenario!(an_output_that_only_a_script_names, on[CLANG]);
fn an_output_that_only_a_script_names(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", MAIN, "");
    dir.write("all.ld", "OUTPUT(app) INPUT(main.o)");
    assert!(dir.run(format!("ldmark-ld --ldmark-linker={} -e main all.ld", tools.ld())).warns());
}

scenario!(embedding_after_raw_data, on [GCC, GOLD, CLANG]);
fn embedding_after_raw_data(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", MAIN, "");
    dir.write("blob.txt", "not an object");
    dir.run(format!(
        "ldmark-ld --ldmark-linker={} --ldmark-embed --ldmark-map=none -e main main.o -b binary blob.txt -o app",
        tools.ld()
    ));
    assert_marked(dir, "app", tools.cpu, &[("here", 1)]);
}

scenario!(accesses_in_a_large_frame, on [CLANG, Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Riscv64.clang(Linker::Lld)]);
fn accesses_in_a_large_frame(dir: &Scratch, tools: Toolchain) {
    let source = "#include \"ldmark.h\"\nint main(int n, char **v) { char far[70000], grown[n]; _Alignas(64) char aligned;\n\
        far[0] = grown[0] = aligned = 0; LDMARK_STORE(\"put\", *v, far[0]); return LDMARK_LOAD(\"get\", *v); }\n";
    tools.compile(dir, "main.c", source, "-O0");
    let map = tools.link(dir, "--strict", "main.o");
    // The marked accesses are of a byte, and the spills around them are of a pointer.
    let code = crate::support::objdump::disassemble(dir, tools.cpu, "app");
    let at = |name: &str| code.iter().find(|instruction| Some(instruction.address) == map.only(name).address).unwrap();
    assert!(at("get").is_load(tools.cpu) && at("put").is_store(tools.cpu));
    for name in ["get", "put"] {
        let text = format!("{} {}", at(name).mnemonic, at(name).operands);
        assert!(
            ["ldrb", "strb", "lbu", "lb ", "sb ", "l,", "),%al", "),%cl", "movzb"]
                .iter()
                .any(|byte| text.contains(byte)),
            "{text}"
        );
    }
}
