//! Queries on files that no link described: objects, archives, and programs with no map.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fixtures::{compile_branchy, compile_program, decoded_toolchains};
use crate::support::{GCC, Scratch, Toolchain, objdump, scenario};

#[track_caller]
fn rows(dir: &Scratch, query: &str) -> Vec<Value> {
    serde_json::from_str(&dir.run(format!("ldmark {query} --json")).stdout).unwrap()
}

fn number(value: &Value) -> u64 {
    u64::from_str_radix(value.as_str().unwrap().trim_start_matches("0x"), 16).unwrap()
}

fn returning_calls(dir: &Scratch, file: &str) -> Vec<Value> {
    rows(dir, &format!("calls {file} --kind returning"))
}

scenario!(an_object_has_the_calls_that_objdump_finds, on decoded_toolchains());
fn an_object_has_the_calls_that_objdump_finds(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "-ffunction-sections");
    let listing = objdump::disassemble(dir, tools.cpu, "pick.o");
    let truth: BTreeSet<_> =
        listing.iter().filter(|at| at.is_call(tools.cpu)).map(|at| (at.section.as_str(), at.address)).collect();
    let calls = returning_calls(dir, "pick.o");
    let found: BTreeSet<_> =
        calls.iter().map(|call| (call["section"].as_str().unwrap(), number(&call["address"]))).collect();
    assert_eq!(found, truth);
    let call_of =
        |callee: &str| calls.iter().find(|call| call["function"] == "pick" && call["callee"] == callee).unwrap();
    assert!(call_of("puts").get("target").is_none(), "{calls:#?}");
    assert_eq!(
        (&call_of("helper")["target"], &call_of("helper")["target_section"]),
        (&"0x0".into(), &".text.helper".into())
    );
}

/// The size and the number of successors of each block of the stack machine.
fn shapes(dir: &Scratch, file: &str) -> Vec<(u64, usize)> {
    let blocks = rows(dir, &format!("blocks {file} -f run_machine -f mix -f classify"));
    blocks
        .iter()
        .map(|block| (block["size"].as_u64().unwrap(), block["successors"].as_array().unwrap().len()))
        .collect()
}

scenario!(blocks_are_the_same_from_each_source, on decoded_toolchains());
fn blocks_are_the_same_from_each_source(dir: &Scratch, tools: Toolchain) {
    compile_program(dir, tools, "machine.c", "");
    compile_program(dir, tools, "c_library.c", "");
    tools.link_wrapped(dir, "--emit=blocks", "machine.o c_library.o -Wl,--no-relax");
    dir.run("cp app unmapped");
    let linked = shapes(dir, "app");
    assert!(linked.len() > 30);
    assert_eq!(shapes(dir, "unmapped"), linked);
    // An object's alignment is padded for the worst case where the linker may delete bytes, so only edges are compared.
    let edges = |shapes: Vec<(u64, usize)>| shapes.into_iter().map(|(_, count)| count).collect::<Vec<_>>();
    assert_eq!(edges(shapes(dir, "machine.o")), edges(linked));

    let listing = rows(dir, "disasm unmapped --blocks");
    let listed =
        listing.iter().filter(|row| row.get("block").is_some() && !row["section"].as_str().unwrap().contains("plt"));
    let listed: Vec<_> = listed.map(|row| (&row["address"], &row["block"]["size"], &row["block"]["fixups"])).collect();
    let table = rows(dir, "blocks unmapped");
    assert_eq!(listed, table.iter().map(|row| (&row["address"], &row["size"], &row["fixups"])).collect::<Vec<_>>());
}

scenario!(a_stripped_program_has_the_calls_that_objdump_finds, on decoded_toolchains());
fn a_stripped_program_has_the_calls_that_objdump_finds(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "-funwind-tables");
    dir.run(tools.link_command("main.o pick.o"));
    let own = objdump::symbols(dir, tools.cpu, "app")["pick"].clone();
    let listing = objdump::disassemble(dir, tools.cpu, "app");
    let truth: Vec<u64> =
        listing.iter().filter(|at| at.is_call(tools.cpu) && own.contains(&at.address)).map(|at| at.address).collect();
    dir.run(format!("{} app", tools.cpu.tool("strip")));
    let mut calls = returning_calls(dir, "app");
    calls.retain(|call| own.contains(&number(&call["address"])));
    assert_eq!(calls.iter().map(|call| number(&call["address"])).collect::<Vec<_>>(), truth);
    assert!(calls.iter().any(|call| call["callee"] == "puts"), "{calls:#?}");
    assert!(dir.run("ldmark calls app").stderr.contains("app: it has no map"));
}

scenario!(archives_and_partial_links, on[GCC]);
fn archives_and_partial_links(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    dir.run("ar rc libboth.a main.o pick.o && ar rcT libthin.a main.o pick.o && ld -r main.o pick.o -o both.o");
    let count = returning_calls(dir, "main.o").len() + returning_calls(dir, "pick.o").len();
    for file in ["libboth.a", "libthin.a", "both.o"] {
        assert_eq!(returning_calls(dir, file).len(), count, "{file}");
    }
    assert_eq!(rows(dir, "calls libboth.a --callee pick")[0]["object"], "libboth.a(main.o)");
    assert_eq!(
        rows(dir, "calls libboth.a --object '*pick*' --kind returning").len(),
        returning_calls(dir, "pick.o").len()
    );

    let listing = objdump::disassemble(dir, tools.cpu, "main.o");
    let beacon = listing.iter().find(|at| at.mnemonic == "nopl").unwrap();
    let mark = &dir.map("libboth.a").marks[0];
    assert_eq!((mark.name.as_str(), &mark.section, mark.address), ("in_main", &beacon.section, Some(beacon.address)));
    let place = format!("{}+{:#x}", beacon.section, beacon.address);
    assert!(dir.run("ldmark lookup main.o in_main").stdout.starts_with(&format!("{place}  mark")));
    assert!(
        dir.run(format!("ldmark lookup main.o {:#x}", beacon.address))
            .stdout
            .contains(&format!("{place}  function  main"))
    );
    let table = rows(dir, "fixups pick.o --symbol pick --origin relocation");
    assert!(
        table.iter().any(|fixup| fixup["section"] == ".rodata" && fixup["target_section"] == ".text"),
        "{table:#?}"
    );
}

scenario!(a_stale_map_is_not_passed_over, on[GCC]);
fn a_stale_map_is_not_passed_over(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    tools.link_wrapped(dir, "", "main.o pick.o");
    assert!(dir.run("ldmark lookup app pick+0x1").stderr.contains("rests on the file's code"));
    assert_eq!(dir.run("ldmark lookup app in_main").stderr, "");
    dir.run(tools.link_command("pick.o main.o"));
    assert_eq!(dir.attempt("ldmark calls app").status.code(), Some(1));
}

scenario!(a_stripped_function_with_no_unwind_entry_is_found_by_its_caller, on[GCC]);
fn a_stripped_function_with_no_unwind_entry_is_found_by_its_caller(dir: &Scratch, tools: Toolchain) {
    // Alone, `in` would not pass for code.
    tools.compile(dir, "port.s", ".globl port\n.hidden port\nport: insb; call port; ret\n", "-Wa,--noexecstack");
    let source = r#"void port(void); int main(void) { __asm__(".fill 40000, 1, 0x50"); port(); return 0; }
        int last(void) { return 1; }"#;
    tools.compile(dir, "main.c", source, "-fno-reorder-functions");
    dir.run(format!("{} && strip app -o stripped", tools.link_command("main.o port.o")));
    let port = objdump::symbols(dir, tools.cpu, "app")["port"].start;
    assert!(returning_calls(dir, "stripped").iter().any(|call| number(&call["address"]) == port + 1));
}

scenario!(a_goto_whose_labels_cannot_be_seen_is_no_tail_call, on[GCC]);
fn a_goto_whose_labels_cannot_be_seen_is_no_tail_call(dir: &Scratch, tools: Toolchain) {
    let source = "volatile int v; void *const *labels;
        int run(void **code) {
            static void *const table[] = {&&add, &&flip, &&done};
            if (!code) return labels = table, 0;
            int sum = 0;
            goto **code++;
            add: sum += v; goto **code++;
            flip: v = sum ^= 5; goto **code++;
            done: return sum;
        }
        int main(void) { return 0; }";
    tools.compile(dir, "main.c", source, "-fno-pic");
    dir.run(tools.link_command("main.o -no-pie"));
    assert_eq!(dir.attempt("ldmark calls app -f run").status.code(), Some(1));
    assert!(rows(dir, "blocks app -f run").iter().any(|block| block["open"] == true));
}

scenario!(a_file_with_no_machine_code_says_so, on[GCC]);
fn a_file_with_no_machine_code_says_so(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", "int main(void) { return 0; }", "-g -flto");
    dir.attempt("ldmark calls main.o").assert_refused(&["main.o", "no machine code"]);
    dir.run(format!("{} && objcopy --only-keep-debug app app.debug", tools.link_command("-flto main.o")));
    dir.attempt("ldmark calls app.debug").assert_refused(&["app.debug", "no machine code"]);
}

scenario!(a_table_that_a_cold_part_enters_is_read_to_its_end, on[GCC]);
fn a_table_that_a_cold_part_enters_is_read_to_its_end(dir: &Scratch, tools: Toolchain) {
    let source = r#".globl _start; .type _start, @function
        _start: cmp $1, %eax; ja _start.cold
        dispatch: jmp *table(, %rax, 8)
        0: inc %eax; 1: inc %eax; 2: inc %eax; 3: ret
        .size _start, . - _start
        .section far, "ax"; .type _start.cold, @function
        _start.cold: mov $3, %eax; jmp dispatch
        .size _start.cold, . - _start.cold
        .section .rodata; table: .quad 0b, 1b, 2b, 3b"#;
    tools.compile(dir, "main.s", source, "-Wa,--noexecstack");
    dir.run(tools.link_command("-nostdlib -static main.o"));
    let table = objdump::symbols(dir, tools.cpu, "app")["table"].start;
    assert_eq!(rows(dir, &format!("fixups app --addresses {table:#x}..")).len(), 4);
    let jump = dir.run("ldmark disasm app -f _start | grep targets").stdout;
    assert!(jump.contains(".L1 .L2 .L3 .L4"), "{jump}");
    assert_eq!(dir.run("ldmark lookup app _start+10").stdout, dir.run("ldmark lookup app _start+0xa").stdout);
}
