//! The table inside the program: how it gets there, what it survives, and reading it from outside.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::Stdio;

use goblin::elf::{Elf, SectionHeader};

use crate::fixtures::{MARKED_MAIN, assert_main_is_marked, compile_branchy, wrapper};
use crate::support::{CLANG, EVERY_LINKER, GCC, SUPPORTED, Scratch, Toolchain, scenario};

/// Prints how many copies of its mark its table holds, and where the first is. Then waits for its input to end.
const SELF_FINDING: &str = r#"#include <stdio.h>
#include "beacon.h"
RESERVATION
NOINLINE void marked(void) { MARKED("in_main", 1); }
int main(void) {
    const void *place = 0;
    marked();
    size_t count = ldmark_find("in_main", &place, 1);
    printf("%zu %p\n", count, place);
    fflush(stdout);
    return getchar() != EOF;
}
"#;

fn compile(dir: &Scratch, tools: Toolchain, room: Option<&str>, flags: &str) {
    let reservation = room.map(|room| format!("LDMARK_RESERVE({room});")).unwrap_or_default();
    tools.compile(dir, "main.c", &SELF_FINDING.replace("RESERVATION", &reservation), flags);
}

fn finds_its_mark(dir: &Scratch, tools: Toolchain) -> bool {
    tools.execute(dir, "app").starts_with("1 0x")
}

fn section(file: &[u8], name: &str) -> SectionHeader {
    let elf = Elf::parse(file).unwrap();
    let header = elf.section_headers.iter().find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(name));
    header.expect(name).clone()
}

fn extent(file: &[u8], name: &str) -> Range<usize> {
    section(file, name).file_range().unwrap()
}

fn build_id(dir: &Scratch) -> String {
    let notes = dir.run("readelf -n app").stdout;
    notes.split_once("Build ID: ").unwrap().1.lines().next().unwrap().into()
}

scenario!(only_the_table_and_the_build_id_change, on SUPPORTED);
fn only_the_table_and_the_build_id_change(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, Some("4096"), "");
    let arguments = "main.o -Wl,--gc-sections,--build-id";
    dir.run(tools.link_command(arguments));
    assert!(!finds_its_mark(dir, tools), "without the wrapper the table reads as empty");
    let plain = dir.read("app");

    tools.link_wrapped(dir, "--map=none", arguments);
    let patched = dir.read("app");
    let may_change = [extent(&plain, "ldmark_table"), extent(&plain, ".note.gnu.build-id")];
    let stray = (0..plain.len()).find(|at| plain[*at] != patched[*at] && !may_change.iter().any(|it| it.contains(at)));
    assert_eq!((stray, patched.len()), (None, plain.len()));
    assert!(finds_its_mark(dir, tools) && !section(&patched, "ldmark_table").is_writable());
    assert_main_is_marked(dir, tools, "app");
}

scenario!(the_build_id_covers_the_table, on EVERY_LINKER);
fn the_build_id_covers_the_table(dir: &Scratch, tools: Toolchain) {
    // Marks add no bytes, so the linker sees the same program under either name.
    let id_with = |name: &str| {
        tools.compile(dir, "main.c", &(MARKED_MAIN.replace("in_main", name) + "LDMARK_RESERVE(4096);"), "");
        tools.link_wrapped(dir, "", "main.o -Wl,--build-id=sha1");
        assert_eq!(dir.map("app.ldmark.json").output.build_id, build_id(dir));
        build_id(dir)
    };
    let first = id_with("one");
    let other = id_with("two");
    let again = id_with("one");
    assert_eq!(first, again);
    assert_ne!(first[..16], other[..16], "some tools compare only the start of an ID");
}

scenario!(a_fixed_build_id_is_left_alone, on EVERY_LINKER);
fn a_fixed_build_id_is_left_alone(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, Some("4096"), "");
    tools.link_wrapped(dir, "", "main.o -Wl,--build-id=0x0123456789abcdef");
    assert_eq!(build_id(dir), "0123456789abcdef");
    assert!(finds_its_mark(dir, tools));
}

scenario!(too_little_room_names_the_size, on[GCC]);
fn too_little_room_names_the_size(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, Some("64"), "");
    let outcome = dir.attempt(format!("ldmark run --emit=calls -- {}", tools.link_command("main.o")));
    outcome.assert_refused(&["LDMARK_RESERVE("]);
    assert!(!dir.exists("app") && !dir.exists("app.ldmark.json"));

    let advice = outcome.stderr.split("LDMARK_RESERVE(").nth(1).unwrap().split(')').next();
    compile(dir, tools, advice, "");
    tools.link_wrapped(dir, "--emit=calls", "main.o");
    assert!(finds_its_mark(dir, tools));
}

scenario!(embed_needs_no_reservation, on SUPPORTED);
fn embed_needs_no_reservation(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, None, "");
    let before = dir.files();
    let arguments = "main.o -Wl,--gc-sections -s";
    tools.link_wrapped(dir, "--embed --map=none", arguments);
    assert!(finds_its_mark(dir, tools));
    assert_main_is_marked(dir, tools, "app");
    assert_eq!(&dir.files() - &before, ["app".to_owned()].into());

    let bytes = dir.read("app");
    let elf = Elf::parse(&bytes).unwrap();
    let table = section(&bytes, "ldmark_table");
    let mut relocations = elf.dynrelas.iter().chain(elf.dynrels.iter());
    assert!(!relocations.any(|relocation| table.vm_range().contains(&(relocation.r_offset as usize))));
    assert!(table.sh_size < 2048, "{} bytes for one mark", table.sh_size);

    tools.link_wrapped(dir, "--embed --map=none", arguments);
    assert!(dir.read("app") == bytes, "the same link gave another program");
}

scenario!(embed_follows_a_script_into_a_raw_image, on [GCC, CLANG]);
fn embed_follows_a_script_into_a_raw_image(dir: &Scratch, tools: Toolchain) {
    tools.compile(dir, "main.c", MARKED_MAIN, "");
    dir.write("board.ld", "SECTIONS { .text 0x8000 : { *(.text*) } .rodata : { *(.rodata*) } }");
    dir.run(format!("LDMARK_EMBED=1 {} -T board.ld --gc-sections -e main main.o -o app", wrapper(tools)));
    dir.run("rm app.ldmark.json && objcopy -O binary app raw");
    assert_main_is_marked(dir, tools, "app");

    let file = dir.read("app");
    let raw = dir.read("raw");
    assert!(memchr::memmem::find(&raw, &file[extent(&file, "ldmark_table")]).is_some());
}

scenario!(the_table_survives_lto_and_stripping, on [GCC, CLANG], needs "llvm-strip-22 llvm-objcopy-22");
fn the_table_survives_lto_and_stripping(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, Some("65536"), "-flto");
    tools.link_wrapped(dir, "--emit=calls,blocks,fixups --table=full", "-O2 -flto main.o -Wl,--gc-sections");
    let mut sidecar = dir.map("app.ldmark.json");
    dir.remove("app.ldmark.json");
    for strip in ["strip", "llvm-strip-22", "llvm-objcopy-22 --strip-sections"] {
        dir.run(format!("{strip} app && ldmark verify app"));
        let embedded = dir.map("app");
        // The table cannot hold the ID that covers it.
        sidecar.output.build_id.clone_from(&embedded.output.build_id);
        assert!(embedded == sidecar && finds_its_mark(dir, tools), "after {strip}");
    }
}

scenario!(lookup_adds_the_load_bias, on EVERY_LINKER);
/// With lld and mold a segment's address and file offset differ, which a bias taken from offsets gets wrong.
fn lookup_adds_the_load_bias(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, Some("4096"), "");
    for kind in ["-no-pie", "-pie"] {
        tools.link_wrapped(dir, "", &format!("main.o {kind}"));
        let mut program = dir.command(dir.path("app")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(program.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let pid = program.id();
        let running = line.strip_prefix("1 ").unwrap();
        let by_name = dir.attempt(format!("ldmark lookup app in_main --pid {pid}"));
        let by_address = dir.attempt(format!("ldmark lookup app {running} --pid {pid}"));
        assert!(program.wait().unwrap().success());
        assert!(by_name.stdout.contains(running) && by_address.stdout.contains("in_main"), "{by_name}{by_address}");
    }
    let moved = 0x7f00_0000_0000 + dir.map("app").only("in_main").address.unwrap();
    assert!(dir.run("ldmark lookup app in_main --base 0x7f0000000000").stdout.contains(&format!("{moved:#x}")));
}

scenario!(by_default_it_gives_away_no_name_or_path, on [GCC, CLANG]);
fn by_default_it_gives_away_no_name_or_path(dir: &Scratch, tools: Toolchain) {
    let source = r#"#include "ldmark.h"
        static __attribute__((noinline)) int secret_check(int x) { LDMARK_NOTE("kept", "a note"); return x * 3; }
        void secret_feature(void) { LDMARK("dropped"); }
        int main(int x) { return secret_check(x) == 0; }"#;
    let object = tools.compile(dir, "secret_folder/secret_file.c", source, "-w -ffunction-sections");
    let link = format!("{} -fuse-ld={} -s -Wl,--gc-sections {object} -o secret_folder/app", tools.cc(), tools.linker);
    let leaks = |file: &str| memchr::memmem::find(&dir.read(file), b"secret").is_some();
    for (form, is_leaky) in [("", false), ("--table=compact", false), ("--table=full", true)] {
        dir.run(format!(
            "ldmark run --embed --emit=calls,blocks,fixups {form} -- {link} && cp secret_folder/app alone"
        ));
        // A shuffled copy gets a new table, made from the sidecar.
        dir.run("ldmark shuffle secret_folder/app --seed 1 -o shuffled && ./shuffled");
        assert_eq!([leaks("alone"), leaks("shuffled")], [is_leaky; 2], "{form}");
        assert_eq!(dir.map("secret_folder/app").only("kept").function, "secret_check");
        assert_eq!(dir.map("alone").only("kept").note, "a note");
    }
}

scenario!(by_default_it_holds_all_but_the_names, on[GCC]);
fn by_default_it_holds_all_but_the_names(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    tools.link_wrapped(dir, "--embed --emit=calls,blocks,fixups", "main.o pick.o");
    let sidecar = dir.map("app");
    dir.remove("app.ldmark.json");
    assert!(dir.map("app") == sidecar.without_names());
}

scenario!(the_linkers_map_is_of_the_link_with_the_table, on EVERY_LINKER);
fn the_linkers_map_is_of_the_link_with_the_table(dir: &Scratch, tools: Toolchain) {
    compile(dir, tools, None, "");
    for name in ["first", "second"] {
        tools.link_wrapped(dir, "--embed", &format!("main.o -Wl,-Map={name}"));
    }
    let map = dir.read_text("first");
    assert!(map == dir.read_text("second") && map.contains("ldmark_table"));
    assert!(!map.contains(dir.temporary_folder().to_str().unwrap()), "it names a file that is gone");
    assert!(tools.link_wrapped(dir, "--embed", "main.o -Wl,-M").stdout == map);
}

scenario!(a_table_with_no_names_keeps_a_shuffle_right, on[GCC]);
/// `stub_end` has the address of `other`, and only their names would show which of the two a reference means.
fn a_table_with_no_names_keeps_a_shuffle_right(dir: &Scratch, tools: Toolchain) {
    let function =
        |name| format!(".globl {name}\n.type {name},@function\n{name}: mov $1,%eax; ret\n.size {name},.-{name}\n");
    let stubs = format!("{}.globl stub_end\nstub_end:\n{}", function("stub"), function("other"));
    tools.compile(dir, "stubs.s", &format!("{stubs}.section .note.GNU-stack,\"\",@progbits\n"), "");
    let main = "extern char stub[], stub_end[]; int main(void) { return stub_end - stub != 6; }";
    tools.compile(dir, "main.c", main, "-fPIE");
    tools.link_wrapped(dir, "--embed --emit=blocks,fixups --map=none", "main.o stubs.o");
    for seed in 1..9 {
        dir.run(format!("ldmark shuffle app --seed {seed} -o shuffled && ./shuffled"));
    }
}
