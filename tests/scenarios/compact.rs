//! The compact table, as the queries read it. tests/runtime.rs has the readers inside the program.

use crate::fixtures::{MARKED_MAIN, compile_branchy, decoded_toolchains, wrapper};
use crate::support::{CLANG, Cpu, GCC, Linker, Scratch, Toolchain, scenario};

const OPTIONS: &str = "--emit=calls,blocks,fixups --embed --table=compact";

fn table_size(dir: &Scratch) -> usize {
    let sizes = dir.run("readelf -SW app").stdout;
    let row = sizes.lines().find_map(|line| line.split_once(" ldmark_table ")).unwrap().1;
    usize::from_str_radix(row.split_whitespace().nth(3).unwrap(), 16).unwrap()
}

scenario!(it_holds_all_but_the_names_of_a_large_program, on decoded_toolchains());
fn it_holds_all_but_the_names_of_a_large_program(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    tools.link_wrapped(dir, OPTIONS, "main.o pick.o -static");
    let sidecar = dir.map("app");
    let records = sidecar.calls.len() + sidecar.blocks.len() + sidecar.fixups.len();
    assert!(records > 10_000 && table_size(dir) < 4 * records, "{} bytes for {records} records", table_size(dir));

    dir.run("rm app.ldmark.json");
    assert!(dir.map("app") == sidecar.compacted());
    tools.execute(dir, "app");
}

scenario!(it_is_stale_once_the_code_changes, on[GCC]);
fn it_is_stale_once_the_code_changes(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    tools.link_wrapped(dir, &format!("{OPTIONS} --map=none"), "main.o pick.o");
    assert!(memchr::memmem::find(&dir.read("app"), b"in_main").is_some());
    dir.run("strip app && ! grep -q -e helper -e forward -e pick app");
    dir.attempt("ldmark calls app --function pick").assert_refused(&["table has no names"]);

    let mut program = dir.read("app");
    program[dir.map("app").only("in_main").file_offset.unwrap() as usize] ^= 1;
    dir.write("app", program);
    dir.attempt("ldmark verify app").assert_refused(&["stale"]);
}

scenario!(it_is_read_from_a_raw_image, on [GCC, CLANG]);
fn it_is_read_from_a_raw_image(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", &format!("{MARKED_MAIN} int start(void) {{ return main() + 1; }}"), "-O0");
    dir.write("board.ld", "SECTIONS { .text 0x8000 : { *(.text*) } .rodata : { *(.rodata*) } }");
    let options = "LDMARK_EMBED=1 LDMARK_EMIT=calls LDMARK_TABLE=compact";
    dir.run(format!("{options} {} -T board.ld -e start main.o -o app && objcopy -O binary app raw", wrapper(tools)));
    let table = dir.map("raw");
    assert!(table.calls.len() == 1 && table == dir.map("app").compacted());

    dir.run("objcopy -O binary --only-section ldmark_table app alone");
    dir.attempt("ldmark show alone").assert_refused(&["alone", "needs its code"]);
}

scenario!(it_fits_although_making_room_changes_its_size, on [Cpu::Aarch64.gcc(Linker::Bfd), GCC]);
fn it_fits_although_making_room_changes_its_size(dir: &Scratch, tools: Toolchain) {
    let source = r#"int main(void) { const void *at; LDMARK("here"); return ldmark_find("here", &at, 1) != 1; }"#;
    tools.compile(dir, "main.c", source, "-include ldmark.h");
    tools.link_wrapped(dir, "--emit=fixups --embed --table=compact", "main.o -static");
    tools.execute(dir, "app");
}
