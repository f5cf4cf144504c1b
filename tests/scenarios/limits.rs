//! Input past a stated limit, and links under a limit that the system sets.

use goblin::elf::Elf;

use crate::fixtures::{assert_main_is_marked, compile_branchy, compile_main, wrapper};
use crate::support::{GCC, Scratch, Toolchain, program, scenario};

/// 100 MB of memory, and ten seconds of a CPU.
const CAPS: &str = "ulimit -c 0; ulimit -v 100000; ulimit -t 10";

scenario!(a_line_may_have_a_mebibyte, on[GCC]);
fn a_line_may_have_a_mebibyte(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let address = tools.link(dir, "--emit=blocks", "main.o").only("in_main").address.unwrap();
    let start = format!("{address:#x}");
    dir.write("longest", format!("{start}{}\n", " ".repeat((1 << 20) - start.len())));
    for query in ["lookup app", "profile app", "export app --to dot --function main --samples /dev/stdin"] {
        assert!(dir.run(format!("{CAPS}; ldmark {query} <longest")).stdout.contains("main"));
        let endless = dir.attempt(format!("{CAPS}; ldmark {query} </dev/zero"));
        endless.assert_refused(&["stdin", "1 MiB"]);
        assert_eq!(endless.status.code(), Some(2));
    }
}

/// Has the header of a compressed section claim 4 GiB.
fn exaggerate(dir: &Scratch, file: &str, section: &str) {
    let mut bytes = dir.read(file);
    let elf = Elf::parse(&bytes).unwrap();
    let header = elf.section_headers.iter().find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(section));
    let start = header.expect(section).sh_offset as usize;
    let size: u64 = (4 << 30) - 1;
    if section.starts_with(".z") {
        bytes[start + 4..][..8].copy_from_slice(&size.to_be_bytes());
    } else {
        bytes[start + 8..][..8].copy_from_slice(&size.to_le_bytes());
    }
    dir.write(file, bytes);
}

scenario!(debug_sections_inflate_only_so_far, on[GCC]);
fn debug_sections_inflate_only_so_far(dir: &Scratch, tools: Toolchain) {
    let source = "#include <stdio.h>\nint main(void) { return fileno(stdin); }";
    let lookup = format!("{CAPS}; ldmark lookup app --lines main");
    for (flags, method, file, section) in [
        ("", "zlib", "app", ".debug_info"),
        ("", "zlib-gnu", "app", ".zdebug_info"),
        ("", "zstd", "app", ".debug_info"),
        ("-gsplit-dwarf", "zlib", "main.dwo", ".debug_info.dwo"),
    ] {
        tools.compile(dir, "main.c", source, &format!("-g {flags}"));
        dir.run(format!("{} && objcopy --compress-debug-sections={method} {file}", tools.link_command("main.o")));
        assert!(dir.run(&lookup).stdout.contains("main  at "));
        exaggerate(dir, file, section);
        dir.attempt(&lookup).assert_refused(&[file, "limit of 64 MiB"]);
    }
}

scenario!(a_link_fits_where_the_linker_does, on[GCC]);
fn a_link_fits_where_the_linker_does(dir: &Scratch, tools: Toolchain) {
    compile_branchy(dir, tools, "");
    let link = tools.link_command("main.o pick.o");
    for limit in ["-v 64000", "-d 20000", "-v 2000000"] {
        for options in ["", "--emit=calls,blocks,fixups --embed"] {
            // The variable stands in for a machine with that many cores.
            dir.run(format!("ulimit {limit}; {link} && RAYON_NUM_THREADS=256 ldmark run --strict {options} -- {link}"));
            assert_main_is_marked(dir, tools, "app");
        }
    }
}

scenario!(a_link_with_no_memory_left_for_its_map_still_links, on[GCC]);
fn a_link_with_no_memory_left_for_its_map_still_links(dir: &Scratch, tools: Toolchain) {
    // The linker only skips these records, and ldmark needs hundreds of bytes for each.
    let source = "#include \"ldmark.h\"\n.globl _start\n_start:\n.rept 150000\nLDMARK(\"m\")\nnop\n.endr\n";
    tools.compile(dir, "main.S", source, "");
    let limit = "ulimit -d 40000";
    dir.run(format!("{limit}; {} main.o -o plain", tools.ld()));
    let before = dir.files();
    let link = format!("{limit}; {} main.o -o app", wrapper(tools));
    dir.attempt(format!("{link} --ldmark-strict")).assert_refused(&["out of memory"]);
    assert_eq!(dir.files(), before);
    let outcome = dir.run(link);
    assert!(outcome.warns() && outcome.stderr.contains("out of memory"), "{outcome}");
    assert!(dir.read("app") == dir.read("plain"));
    assert_eq!(&dir.files() - &before, ["app".to_owned()].into());
}

scenario!(a_name_with_no_room_for_the_suffix_still_links, on[GCC]);
fn a_name_with_no_room_for_the_suffix_still_links(dir: &Scratch, tools: Toolchain) {
    compile_main(dir, tools);
    let name = "n".repeat(250);
    let link = format!("{} -e main main.o -o {name}", wrapper(tools));
    let outcome = dir.run(&link);
    assert!(outcome.warns() && outcome.stderr.contains("`map`") && dir.exists(&name), "{outcome}");
    assert!(!dir.run(format!("{link} --ldmark-map=short.json")).warns());
    dir.run(format!("ldmark verify {name} --map short.json"));
}

scenario!(ldmark_is_position_independent, on[GCC]);
fn ldmark_is_position_independent(_: &Scratch, _: Toolchain) {
    let bytes = std::fs::read(program("ldmark")).unwrap();
    assert_eq!(Elf::parse_header(&bytes).unwrap().e_type, goblin::elf::header::ET_DYN);
}
